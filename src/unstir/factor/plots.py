"""Plots of a factorisation. Each draws on the axes given, or on new ones."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator, NullFormatter

from unstir.engine.arrays import Array
from unstir.engine.matrices.passes import evenly_spaced
from unstir.factor.result import Factorisation
from unstir.io.tables import looks_numeric
from unstir.report.style import ACCENT, CONTRAST, MUTED, axes_or_new, plain

MOST_ROWS = 600  # of the heat map of weights
_MOST_BARS = 400
_MOST_POINTS = 4000
_FEWEST_RANKS = 15  # shown, so that the tail is seen
_LEAST_FLOW = 0.15  # of a part's signal, from a part of the rank before
_LETTER = 0.075  # inches, in a tick's label


def _numeric_axis(names: pd.Index) -> Array | None:
    """The names as numbers, if they run one way as wavelengths and times do."""
    if not looks_numeric(str(names[0])):
        return None
    values = pd.to_numeric(names.astype(str), errors="coerce")
    is_ordered = values.is_monotonic_increasing or values.is_monotonic_decreasing
    return np.asarray(values, float) if is_ordered and np.isfinite(values).all() else None


def _name_ticks(ax: Axes, names: pd.Index, most: int, *, upright: bool = False) -> None:
    """At most `most` names along the bottom, and no more than fit side by side."""
    longest = max(len(plain(name, 14)) for name in names[evenly_spaced(len(names), 50)])
    room = ax.bbox.width / ax.figure.dpi / (_LETTER * (2 if upright else longest + 3))
    shown = _every_few(len(names), min(most, max(int(room), 1)))
    labels = [plain(name, 14) for name in names[shown]]
    ax.set_xticks(shown, labels, fontsize=8, rotation=90 * upright)


def _every_few(length: int, most: int) -> Array:
    step = -(-length // most)
    return np.arange(step // 2, length - step // 3, step)


def _tallest(values: Array, most: int) -> tuple[Array, Array]:
    """The start and the largest value of each of `most` stretches: more could not be seen."""
    starts = np.arange(min(len(values), most)) * len(values) // min(len(values), most)
    return starts, np.fmax.reduceat(values, starts)


def plot_component(result: Factorisation, name: str, ax: Axes | None = None) -> Axes:
    """One row of H: a curve over numeric column names, else a bar for each column.

    Grey shows how far it could turn.

    Parameters
    ----------
    result
        That of `factorise`.
    name
        The component.
    ax
        The axes to draw on; by default new ones.

    Returns
    -------
    Axes
        Those drawn on.
    """
    ax = axes_or_new(ax, (6, 2))
    place, columns = list(result.components.index).index(name), result.components.columns
    values = result.components.iloc[place].to_numpy()
    if (axis := _numeric_axis(columns)) is not None:
        starts, heights = _tallest(values, _MOST_POINTS)
        ax.plot(axis[starts], heights, color=ACCENT, linewidth=1)
        ax.fill_between(axis[starts], *result.band[:, place, starts], color=MUTED, linewidth=0)
        values = np.fmax(values, result.band[1, place])
    else:
        starts, heights = _tallest(values, _MOST_BARS)
        width = np.clip(180 / len(starts), 0.7, 8)
        ax.vlines(starts, 0, heights, ACCENT, linewidth=width)
        lowest, highest = (_tallest(edge, _MOST_BARS)[1] for edge in result.band[:, place])
        ax.vlines(starts, lowest, highest, MUTED, linewidth=width, alpha=0.7)
        ax.set_xlim(-0.5 - len(values) / 100, len(values) * 1.01 - 0.5)
        _name_ticks(ax, columns, 12)
    ax.set_ylim(0, 1.05 * np.nanmax(values) or 1)
    ax.set_yticks([])
    share = result.summary["share"].iloc[place]
    ax.set_title(f"{plain(name)}: {share:.1%}", loc="left", fontsize=10, y=1)
    return ax


def plot_weights(result: Factorisation, ax: Axes | None = None) -> Axes:
    """W in the input's order, each component over its largest weight.

    Parameters
    ----------
    result
        That of `factorise`.
    ax
        The axes to draw on; by default new ones.

    Returns
    -------
    Axes
        Those drawn on.
    """
    ax = axes_or_new(ax, (9, 3))
    weights = result.weights.iloc[evenly_spaced(len(result.weights), MOST_ROWS)]
    largest = weights.max().to_numpy()
    image = ax.imshow(
        (weights.to_numpy() / np.where(largest > 0, largest, 1)).T,
        aspect="auto",
        cmap="Blues",
        interpolation="nearest",
        vmin=0,
        vmax=1,
    )
    shown = _every_few(weights.shape[1], 40)
    ax.set_yticks(shown, [plain(name, 20) for name in weights.columns[shown]], fontsize=8)
    _name_ticks(ax, weights.index, 6)
    ax.figure.colorbar(image, ax=ax, label="weight / largest", pad=0.01)
    return ax


def plot_rank(result: Factorisation, ax: Axes | None = None) -> Axes:
    """What set the rank: the gaps between the sizes of the directions, or the objective.

    Parameters
    ----------
    result
        That of `factorise`.
    ax
        The axes to draw on; by default new ones.

    Returns
    -------
    Axes
        Those drawn on.
    """
    ax = axes_or_new(ax)
    rank = result.model.n_components_
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if result.model.rank_rule_ == "gap":
        gaps = -result.ranks.iloc[: max(3 * rank, _FEWEST_RANKS)]
        ax.bar(gaps.index, gaps, color=[CONTRAST if x == gaps.max() else ACCENT for x in gaps])
        ax.set(xlabel="rank", ylabel="weighted gap to the next direction")
        return ax
    excess = (result.ranks - result.ranks[rank]) / (result.model.component_penalty_ or 1)
    ax.axhline(0, color=MUTED)
    ax.plot(excess.index, excess, "o-", color=ACCENT)
    ax.plot(rank, 0, "o", color=CONTRAST, markersize=10)
    ax.set_yscale("symlog", linthresh=1)
    ax.set_ylim(min(1.5 * excess.min(), -0.3), max(2 * excess.max(), 1))
    ax.set(xlabel="rank", ylabel="objective above the fit's,\nin prices")
    return ax


def plot_worth(result: Factorisation, ax: Axes | None = None) -> Axes:
    """What the fit loses without each component, against the price of one.

    Parameters
    ----------
    result
        That of `factorise`.
    ax
        The axes to draw on; by default new ones.

    Returns
    -------
    Axes
        Those drawn on.
    """
    ax = axes_or_new(ax)
    worth = result.summary["worth"].fillna(0).clip(lower=0.1)
    ax.bar(np.arange(len(worth)), worth, color=ACCENT, log=True)
    ax.axhline(1, color="black", linestyle="--", linewidth=1)
    ax.set_ylim(0.1, max(2 * worth.max(), 10))
    ax.minorticks_off()
    ax.set_xlim(-1, len(worth))
    _name_ticks(ax, worth.index, 25, upright=len(worth) > 10 or worth.index.str.len().max() > 4)
    ax.set_ylabel("worth, in prices")
    return ax


def plot_sizes(result: Factorisation, ax: Axes) -> None:
    """The singular values, with those of the fitted components and of the minor ones marked."""
    model = result.model
    rank, minor = model.n_components_, model.n_components_ + model.n_minor_
    sizes = model.singular_values_[: max(3 * rank, minor + 2, _FEWEST_RANKS)].clip(1e-6)
    places = np.arange(1, len(sizes) + 1)
    kinds = slice(rank), slice(rank, minor), slice(minor, None)
    for kind, colour, label in zip(
        kinds, (CONTRAST, ACCENT, MUTED), ("fitted", "minor", "rest"), strict=True
    ):
        if len(places[kind]):
            ax.semilogy(places[kind], sizes[kind], "o", color=colour, label=label)
    axes_or_new(ax).legend(frameon=False)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="direction", ylabel="size over the first's")


def plot_survey(result: Factorisation, axes: list[Axes]) -> None:
    """By rank: the misfit, the stability, and a tree whose areas and widths are shares."""
    survey, (misfit, stability, tree) = result.survey, axes
    misfit.semilogy(survey.ranks, survey.unexplained.clip(1e-12), "o-", color=ACCENT)
    misfit.set_ylabel("share left unexplained")
    stability.plot(survey.ranks, survey.stability, "o-", color=ACCENT)
    stability.set(ylabel="stability of the least stable part", ylim=(0, 1.05))
    heights = np.arange(float(len(survey.shares[0])))
    for level, (rank, shares) in enumerate(zip(survey.ranks, survey.shares, strict=True)):
        if level:
            flows, parents = survey.splits[level - 1], heights - heights.mean()
            heights = np.argsort(np.argsort(parents @ flows / (flows.sum(axis=0) + 1e-300)))
            ends = heights - heights.mean()
            pairs = np.argwhere(flows > _LEAST_FLOW * flows.sum(axis=0))
            lines = [[(rank - 1, parents[a]), (rank, ends[b])] for a, b in pairs]
            widths = 0.3 + 12 * flows[*pairs.T]
            tree.add_collection(LineCollection(lines, linewidths=widths, color=MUTED, zorder=1))
        tree.scatter(
            np.full(len(shares), rank), heights - heights.mean(), 8 + 300 * shares, ACCENT, zorder=2
        )
    tree.set(ylabel="parts, and how they split", yticks=[])
    for ax in axes:
        ax.axvline(result.model.n_components_, color=CONTRAST, linewidth=1, zorder=0)
        axes_or_new(ax).set(xlabel="rank", xticks=survey.ranks)


def plot_residuals(residuals: Array, ax: Axes) -> None:
    image = ax.imshow(
        residuals, aspect="auto", cmap="RdBu_r", vmin=-4, vmax=4, interpolation="nearest"
    )
    ax.set(xlabel="columns", ylabel="rows", xticks=[], yticks=[])
    ax.figure.colorbar(image, ax=ax, label="standard deviations", pad=0.01)


def plot_spread(mean: Array, residuals: Array, ax: Axes) -> None:
    """The residuals' root mean square, in bins of the fitted mean. The right family gives 1."""
    axes_or_new(ax)
    used = np.isfinite(residuals) & (mean > 1e-4 * np.nanmean(mean))
    order = np.argsort(mean[used])
    n_bins = np.clip(len(order) // 100, 1, 20)
    bins = np.array_split(order, n_bins) if len(order) else []
    mean, squares = mean[used], residuals[used] ** 2
    spreads = [np.sqrt(squares[part].mean()) for part in bins]
    ax.axhline(1, color=MUTED)
    ax.semilogx([np.median(mean[part]) for part in bins], spreads, "o-", color=ACCENT)
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.set(xlabel="fitted mean", ylabel="spread of residuals", ylim=(0, 1.1 * max(2, *spreads, 0)))

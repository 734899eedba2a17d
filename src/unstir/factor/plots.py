"""Plots of a factorisation. Each draws on the axes given, or on new ones."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullFormatter

from unstir.engine.arrays import Array
from unstir.engine.matrices.passes import evenly_spaced
from unstir.factor.result import Factorisation
from unstir.io.tables import looks_numeric
from unstir.report.style import ACCENT, CONTRAST, MUTED, axes_or_new, plain

MOST_ROWS = 600  # of the heat map of weights
_MOST_BARS = 400
_MOST_POINTS = 4000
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
    else:
        starts, heights = _tallest(values, _MOST_BARS)
        ax.vlines(starts, 0, heights, ACCENT, linewidth=np.clip(180 / len(starts), 0.7, 8))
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
    """The objective at the ranks around the chosen one.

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
    excess = (result.ranks - result.ranks[rank]) / (result.model.component_penalty_ or 1)
    ax.axhline(0, color=MUTED)
    ax.plot(excess.index, excess, "o-", color=ACCENT)
    ax.plot(rank, 0, "o", color=CONTRAST, markersize=10)
    ax.set_yscale("symlog", linthresh=1)
    ax.set_ylim(min(1.5 * excess.min(), -0.3), max(2 * excess.max(), 1))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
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

"""Plots of a `Deconvolution`. Each draws on `ax`, or on new axes, and returns them."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from textwrap import shorten
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from unstir.errors import InputError, listing
from unstir.report.style import ACCENT, CONTRAST, MOST_COLOURS, MUTED, axes_or_new, colours, plain
from unstir.spatial.cvae.diagnostics import CvaeDiagnostics
from unstir.spatial.data.genes import top_markers
from unstir.spatial.plots.maps import SpotMap

if TYPE_CHECKING:
    from unstir.spatial.result import Deconvolution

_maps: WeakKeyDictionary[Deconvolution, SpotMap] = WeakKeyDictionary()


def also_stored(plot: Callable[..., Axes]) -> Callable[..., Axes]:
    """Let a plot take the result's folder, or the AnnData that it filled, in its place."""

    @wraps(plot)
    def draw(result: Any, *args: Any, **options: Any) -> Axes:
        from unstir.spatial.result import Deconvolution

        loaded = result if isinstance(result, Deconvolution) else Deconvolution.load(result)
        return plot(loaded, *args, **options)

    return draw


def has_map(result: Deconvolution) -> bool:
    return result.coordinates is not None and bool(
        np.isfinite(result.coordinates).all(axis=1).any()
    )


def spot_map(result: Deconvolution) -> SpotMap:
    if result.coordinates is None or not has_map(result):
        raise InputError("A map needs the spots' positions; pass coordinates to deconvolve.")
    if result not in _maps:
        _maps[result] = SpotMap(result.coordinates, result.sections)
    return _maps[result]


@also_stored
def proportion(
    result: Deconvolution, cell_type: str, ax: Axes | None = None, colorbar: bool = True
) -> Axes:
    """Map one type's proportion. The title gives the top of the colour scale."""
    if cell_type not in result.proportions:
        raise InputError(f"{cell_type!r} is not one of {listing(result.proportions.columns, 12)}.")
    ax, values = axes_or_new(ax), result.proportions[cell_type].to_numpy()
    top = float(np.clip(np.ceil(10 * np.nanquantile(values, 0.998)) / 10, 0.2, 1))
    drawn = spot_map(result).draw(ax, values, cmap="viridis", vmin=0, vmax=top)
    ax.set_title(f"{plain(cell_type, 26)}\n0 to {top:.0%}", fontsize=10, y=1)
    if colorbar:
        ax.figure.colorbar(drawn, ax=ax, shrink=0.7, label=f"Share of {result.share_of}")
    return ax


@also_stored
def observed_markers(result: Deconvolution, cell_type: str, ax: Axes | None = None) -> Axes:
    """Map the share of each spot's counts that is in one type's markers."""
    if result.marker_shares is None or cell_type not in result.marker_shares:
        raise InputError(f"This result holds no observed markers of {cell_type!r}.")
    ax, values = axes_or_new(ax), result.marker_shares[cell_type].to_numpy()
    top = max(float(np.nanquantile(values, 0.995)), 1e-3)
    spot_map(result).draw(ax, values, cmap="magma", vmin=0, vmax=top)
    genes = plain(shorten(str(result.types.loc[cell_type, "markers"]), 26, placeholder=" …"), 26)
    ax.set_title(f"{genes}\n0 to {top:.1%} of counts", fontsize=9, y=1)
    return ax


def categories(where: SpotMap, values: pd.Series, ax: Axes | None = None) -> Axes:
    """Map a categorical column. Past the colours that can be told apart, the rarest are grey."""
    ax, counts = axes_or_new(ax, (7, 4.5)), values.value_counts(sort=False)
    occurring = counts[counts > 0]
    names = occurring.index[occurring.index.isin(occurring.nlargest(MOST_COLOURS).index)]
    palette, labels = colours(len(names)), [plain(name, 26) for name in names]
    if n_others := len(occurring) - len(names):
        palette, labels = [*palette, MUTED], [*labels, f"{n_others} more"]
    ranks = np.where(values.isna(), np.nan, names.get_indexer(values) % len(palette))
    where.draw(
        ax, ranks, average=False, cmap=ListedColormap(palette), vmin=-0.5, vmax=len(palette) - 0.5
    )
    handles = [Patch(color=c, label=label) for c, label in zip(palette, labels, strict=True)]
    ax.legend(
        handles=handles, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=9
    )
    return ax


@also_stored
def dominant_type(result: Deconvolution, ax: Axes | None = None) -> Axes:
    """Map each spot's most abundant type."""
    return categories(spot_map(result), result.spots["dominant_type"], ax)


@also_stored
def composition(result: Deconvolution, ax: Axes | None = None) -> Axes:
    """Bars of each type's mean proportion."""
    ax, means = axes_or_new(ax), result.proportions.mean().sort_values()
    ax.barh(range(len(means)), 100 * means, color=ACCENT, tick_label=list(map(plain, means.index)))
    ax.set(xlabel=f"Mean share of a spot's {result.share_of} (%)", ylim=(-0.7, len(means) - 0.3))
    return ax


@also_stored
def fit_quality(result: Deconvolution, column: str = "misfit", ax: Axes | None = None) -> Axes:
    """Map a column of `result.spots`, or without positions, draw its histogram."""
    ax, values = axes_or_new(ax), result.spots[column].to_numpy(float)
    title = {"misfit": "Misfit (1 is as expected)", "counts": "Counts used"}.get(column, column)
    if has_map(result):
        top = max(float(np.nanquantile(values, 0.99)), 2.0)
        drawn = spot_map(result).draw(ax, values, cmap="cividis", vmin=0, vmax=top)
        ax.figure.colorbar(drawn, ax=ax, shrink=0.7, extend="max")
    else:
        ax.hist(values[np.isfinite(values)], 40, color=ACCENT)
        ax.set_ylabel("Spots")
    ax.set_title(title, fontsize=10, y=1)
    return ax


@also_stored
def markers(result: Deconvolution, per_type: int = 3, ax: Axes | None = None) -> Axes:
    """A heat map of each type's top markers in the corrected profiles."""
    ax = axes_or_new(ax, (10, 4))
    genes = np.concatenate(top_markers(result.profiles, per_type))
    shown = result.profiles.loc[:, ~result.profiles.columns.duplicated()][pd.unique(genes)]
    drawn = ax.imshow(
        shown / shown.max(), cmap="Blues", vmin=0, aspect="auto", interpolation="nearest"
    )
    ax.set_xticks(range(shown.shape[1]), [plain(g, 18) for g in shown], rotation=90, fontsize=8)
    ax.set_yticks(range(len(shown)), list(map(plain, shown.index)), fontsize=9)
    ax.figure.colorbar(drawn, ax=ax, pad=0.01, label="Relative expression")
    return ax


@also_stored
def tuning(result: Deconvolution, strength: str = "selection", ax: Axes | None = None) -> Axes:
    """The held-out loss of each strength of "selection" or "smoothing", with the choice marked."""
    if strength not in result.tuning:
        raise InputError(f"The strength of {strength} was not tuned in this fit.")
    ax, curve = axes_or_new(ax), result.tuning[strength]
    ax.errorbar(curve.index, curve["loss"], curve["error"], color=ACCENT, marker="o")
    chosen = curve[curve["strength"] == result.chosen[strength]]
    ax.plot(chosen.index, chosen["loss"], "o", ms=13, mfc="none", color=CONTRAST)
    ax.set_xticks(curve.index, [f"{value:.2g}" for value in curve["strength"]])
    ax.set(xlabel=f"Strength of {strength}", ylabel="Excess loss per spot")
    ax.set_title(f"Chosen: {result.chosen[strength]:.2g}", fontsize=10)
    return ax


def _learnt(result: Deconvolution) -> CvaeDiagnostics:
    if result.cvae is None:
        raise InputError('This plot needs a fit with platform="cvae".')
    return result.cvae


def cvae_training(result: Deconvolution, ax: Axes | None = None) -> Axes:
    """The autoencoder's loss in each epoch, with the one that was kept marked."""
    history, ax = _learnt(result).history, axes_or_new(ax)
    ax.plot(history["training"], color=ACCENT, label="Training")
    ax.plot(history["validation"], color=CONTRAST, label="Validation")
    kept = history["validation"].idxmin()
    ax.plot(kept, history["validation"][kept], "o", ms=13, mfc="none", color=CONTRAST)
    ax.set(xlabel="Epoch", ylabel="Loss per spot")
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    ax.legend(frameon=False)
    return ax


def cvae_latent(result: Deconvolution, by_type: bool = False, ax: Axes | None = None) -> Axes:
    """Pseudo-spots and the slide's spots in the latent space, by platform or by main type."""
    latent, ax = _learnt(result).latent, axes_or_new(ax)
    if by_type:
        groups = {plain(n, 20): rows for n, rows in latent.groupby("main_type", observed=True)}
    else:
        groups = {"Pseudo-spots": latent[~latent["on_slide"]], "Slide": latent[latent["on_slide"]]}
    palette = colours(len(groups)) if by_type else [MUTED, ACCENT]
    for (name, rows), colour in zip(groups.items(), palette, strict=True):
        ax.scatter(rows["PC1"], rows["PC2"], 5, colour, linewidths=0, label=name)
    ax.set(xlabel="Latent PC 1", ylabel="Latent PC 2")
    if len(groups) <= 20:
        ax.legend(
            loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=8, markerscale=3
        )
    return ax


def cvae_profiles(result: Deconvolution, ax: Axes | None = None) -> Axes:
    """Each gene's share of each type's counts, in the reference and as the network decoded it."""
    learnt, ax = _learnt(result), axes_or_new(ax)
    ax.scatter(learnt.given, learnt.decoded, 4, ACCENT, alpha=0.3, linewidths=0)
    ax.set(xscale="log", yscale="log", xlabel="In the reference", ylabel="As decoded")
    ax.axline((1e-3, 1e-3), (1e-2, 1e-2), color=CONTRAST, linewidth=1)
    return ax


def cvae_guess(result: Deconvolution, ax: Axes | None = None) -> Axes:
    """The starting guess of each share of RNA against its final estimate."""
    guess, ax = _learnt(result).guess, axes_or_new(ax)
    final = result.rna_shares.iloc[guess.index][guess.columns]
    ax.scatter(guess, final, 4, ACCENT, alpha=0.3, linewidths=0)
    ax.plot([0, 1], [0, 1], color=CONTRAST, linewidth=1)
    ax.set(xlabel="Starting guess", ylabel="Final share of RNA")
    return ax

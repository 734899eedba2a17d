"""Plots of an `Imputation`, of `Niches`, or of an AnnData that holds them.

Each draws on `ax` or new axes, and returns them.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from unstir.errors import InputError, listing
from unstir.report.style import ACCENT, CONTRAST, axes_or_new, plain
from unstir.spatial.data.lattice import axis_scales
from unstir.spatial.plots.deconvolution import categories
from unstir.spatial.plots.maps import SpotMap

if TYPE_CHECKING:
    from anndata import AnnData

    from unstir.spatial.downstream.composition import Composition
    from unstir.spatial.downstream.imputation import Imputation
    from unstir.spatial.downstream.niches import Niches


def _as_imputation(source: Any) -> Imputation:
    from unstir.spatial.downstream.imputation import Imputation

    return source if isinstance(source, Imputation) else Imputation.load(source)


def _as_niches(source: Any) -> Niches:
    from unstir.spatial.downstream.niches import Niches

    return source if isinstance(source, Niches) else Niches.load(source)


def spot_layout(spots: Composition) -> SpotMap:
    return SpotMap(spots.positions(), spots.layout.sections)


def grid_layout(result: Imputation) -> SpotMap:
    points = result.points[["x", "y"]].to_numpy() * axis_scales(result.spots.positions())
    sections = result.points["section"].to_numpy() if "section" in result.points else None
    return SpotMap(points, sections, is_grid=result.spacing is not None)


def shaded(where: SpotMap, values: pd.Series, top: float, title: str, ax: Axes | None) -> Axes:
    ax = axes_or_new(ax)
    where.draw(ax, values.to_numpy(), cmap="viridis", vmin=0, vmax=top or 1)
    ax.set_title(title, fontsize=10, y=1)
    return ax


def imputed(result: Imputation | AnnData, name: str, ax: Axes | None = None) -> Axes:
    """Map a type's proportion or a gene's expression on the fine grid."""
    result = _as_imputation(result)
    genes = pd.DataFrame() if result.expression is None else result.expression
    if name not in result.proportions and name not in genes:
        raise InputError(
            f"{name!r} is neither an imputed gene nor one of {listing(result.proportions, 12)}."
        )
    values = (result.proportions if name in result.proportions else genes)[name]
    top = float(values.quantile(0.998))
    return shaded(grid_layout(result), values, top, f"{plain(name)}\n0 to {top:.2g}", ax)


def niche_map(result: Niches | AnnData, ax: Axes | None = None) -> Axes:
    """Map each spot's niche."""
    result = _as_niches(result)
    return categories(spot_layout(result.spots), result.labels["niche"], ax)


def niche_make_up(result: Niches | AnnData, ax: Axes | None = None) -> Axes:
    """A heat map of each niche's mean proportions."""
    result = _as_niches(result)
    return _heat_map(100 * result.make_up, "Share of cells (%)", ax, cmap="Blues", vmin=0)


def types_together(result: Niches | AnnData, ax: Axes | None = None) -> Axes:
    """A heat map of which types occur together (red) or apart (blue)."""
    result = _as_niches(result)
    top = float(np.clip(result.together.abs().max(axis=None), 0.5, 2))
    return _heat_map(
        result.together, "log2 of observed / expected", ax, cmap="RdBu_r", vmin=-top, vmax=top
    )


def niche_number(result: Niches | AnnData, ax: Axes | None = None) -> Axes:
    """The ICL of each number of niches, with the best ringed."""
    result = _as_niches(result)
    ax, (x, y) = axes_or_new(ax), result.tuning.to_numpy().T
    ax.plot(x, y, "o-", color=ACCENT)
    ax.plot(x[y.argmin()], y.min(), "o", ms=13, mfc="none", color=CONTRAST)
    ax.set(xlabel="Niches", ylabel="ICL")
    return ax


def _heat_map(
    table: pd.DataFrame,
    label: str,
    ax: Axes | None,
    cmap: str,
    vmin: float,
    vmax: float | None = None,
) -> Axes:
    ax = axes_or_new(ax, (7, 5))
    drawn = ax.imshow(table, cmap, aspect="auto", interpolation="nearest", vmin=vmin, vmax=vmax)
    ax.set_xticks(
        range(table.shape[1]), [plain(name, 22) for name in table], rotation=90, fontsize=9
    )
    ax.set_yticks(range(len(table)), [plain(name, 22) for name in table.index], fontsize=9)
    ax.figure.colorbar(drawn, ax=ax, label=label)
    return ax

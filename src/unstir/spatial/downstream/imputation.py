"""Proportions and gene expression on a finer grid."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

import numpy as np
import pandas as pd
from scipy import sparse

from unstir.engine.arrays import Array, Matrix
from unstir.engine.parallel.blocks import map_blocks, use_threads
from unstir.engine.row_solver.rows import proportions_of
from unstir.errors import InputError, listing
from unstir.io.samples import Samples
from unstir.io.tables import TableOptions
from unstir.results import BySample, Result, Writer, recorded, stage, table_writer
from unstir.spatial.data.lattice import axis_scales
from unstir.spatial.data.spots import Spots, mean_shares, samples_in, title_of
from unstir.spatial.downstream.composition import Composition, load_composition
from unstir.spatial.downstream.expression import (
    GeneCounts,
    Genes,
    check_size,
    counted_slide,
    gene_counts,
)
from unstir.spatial.downstream.outline import Tissue
from unstir.spatial.reading.inputs import with_layout

if TYPE_CHECKING:
    from unstir.report.page import Page

log = logging.getLogger(__name__)

MOST_POINTS = 50_000_000
_BANDWIDTHS = (0.15, 0.22, 0.33, 0.5, 0.75, 1.1)  # in spot pitches
_NEIGHBOURS = 24  # two rings of a square grid; further spots have next to no weight
_LEFT_OUT = 4000  # spots that choose the bandwidths
_BLOCK = 8192
_VALUES_AT_ONCE = 100_000_000


@dataclass(frozen=True, repr=False, eq=False)
class Imputation(Result):
    """All tables have a row for each grid point.

    Attributes
    ----------
    points : x, y, piece, and section if there are several
    proportions : points x types
    expression : points x genes, or None
        Each gene's share of the counts.
    spacing, bandwidths
        Of the grid, and of each type's kernel, in the units of x.
    spots
        What was imputed from.
    """

    command: ClassVar[str] = "impute"

    points: pd.DataFrame
    proportions: pd.DataFrame
    expression: pd.DataFrame | None
    spacing: float
    bandwidths: pd.Series
    spots: Composition
    samples: Samples
    chosen: dict[str, Any]

    def files(self) -> dict[str, Writer]:
        return {
            f"{name}.csv": table_writer(table.rename_axis("point"))
            for name in ("points", "proportions", "expression")
            if (table := getattr(self, name)) is not None
        }

    def by_sample(self) -> BySample:
        """Each sample's mean over its points; the totals are its spots."""
        sample_of, sections = self.spots.origins["sample"], self.spots.sections()
        firsts = pd.Series({name: rows[0] for name, rows in sections.items()})
        of_points = self.points.get("section", np.repeat(firsts.index[0], len(self.points)))
        means = mean_shares(self.proportions, sample_of.iloc[firsts[of_points]])
        return replace(means, totals=self.spots.by_sample().totals)

    def report(self) -> "Page":
        from unstir.spatial.output.map_reports import imputation_page

        return imputation_page(self, title_of(self.samples))

    def as_composition(self) -> Composition:
        table = self.proportions.rename(index=str)
        points = self.points[["x", "y"]].to_numpy() * axis_scales(self.spots.positions())
        sections = self.points["section"].to_numpy(str) if "section" in self.points else None
        return Composition(table, Spots(table.index, points, sections), samples_in(None, sections))


class Interpolator:
    """A weighted average of the nearest spots of the same piece of one section."""

    def __init__(self, points: Array, values: Array, largest_filled_hole: int = 1) -> None:
        self.values, self.tissue = values, Tissue(points, largest_filled_hole)
        self._is_speck = np.bincount(self.tissue.pieces) < 3

    def left_out_errors(self, bandwidths: Array) -> Array:
        """Summed squared errors of spots predicted from the others, (n_bandwidths, n_types)."""
        spots = np.arange(0, len(self.values), len(self.values) // _LEFT_OUT + 1)
        distances, nearest = (x[:, 1:] for x in self.nearest(self.tissue.tree.data[spots]))
        predicted = (self.weights(distances, nearest, h) @ self.values for h in bandwidths)
        return np.array([((p - self.values[spots]) ** 2).sum(axis=0) for p in predicted])

    def nearest(self, places: Array) -> tuple[Array, Array]:
        distances, nearest = self.tissue.tree.query(places, min(_NEIGHBOURS, len(self.values)))
        return distances, nearest

    def predict(self, distances: Array, nearest: Array, bandwidths: Array) -> Array:
        """Each type has its own bandwidth: layers are sharp, and scattered cells are not."""
        shares = np.empty((len(nearest), len(bandwidths)), np.float32)
        for bandwidth in np.unique(bandwidths):
            types = bandwidths == bandwidth
            shares[:, types] = (self.weights(distances, nearest, bandwidth) @ self.values)[:, types]
        return proportions_of(shares)

    def weights(self, distances: Array, nearest: Array, bandwidth: float) -> Matrix:
        """A sparse (n_places, n_spots) matrix whose rows sum to 1."""
        # Exponential tails predict better than Gaussian ones; the rounded top avoids bull's-eyes.
        reach = np.sqrt(distances.astype(np.float32) ** 2 + self.tissue.pitch**2 / 4) / float(
            bandwidth
        )
        pieces = self.tissue.pieces[nearest]
        is_near = (pieces == pieces[:, :1]) | self._is_speck[pieces[:, :1]]
        weights = proportions_of(np.exp(reach[:, :1] - reach) * is_near)
        starts = np.arange(len(nearest) + 1) * nearest.shape[1]
        return sparse.csr_array(
            (weights.ravel(), nearest.ravel(), starts), (len(nearest), len(self.values))
        )


@recorded
def impute(
    proportions: Any,
    slide: Any = None,
    *,
    coordinates: Any = None,
    genes: Genes | None = None,
    factor: float = 3,
    spacing: float | None = None,
    fill_holes: int = 1,
    on_expression: Callable[[pd.DataFrame], object] | None = None,
    key: str | None = None,
    **table: Unpack[TableOptions],
) -> Imputation:
    """Estimate proportions, and with a `slide` also expression, on a square grid over the tissue.

    Parameters
    ----------
    proportions : Deconvolution, its output folder or AnnData, or a table of spots x types
    slide : AnnData, DataFrame or path, or a list or dict of them
        Raw counts. With `genes`, by default those that were deconvolved.
    coordinates : array, DataFrame or path
        Needed if `proportions` has none.
    genes : names or path
        By default all.
    factor, spacing
        The grid is `factor` times finer than the spots, or has this `spacing` in the units of x.
    fill_holes
        Holes of up to this many missing spots count as tissue.
    on_expression
        Is given the expression some rows at a time, in place of the result, so that it may be
        larger than memory.
    key
        The `key_added` of a run in an AnnData; by default the latest.
    **table
        `header`, `row_names`, `skip_rows`, `ignore` and `decimal`, for proportions in a table.

    Returns
    -------
    Imputation
    """
    if not (0 < factor < np.inf and (spacing is None or 0 < spacing < np.inf)):
        raise InputError("The factor and the spacing must be positive numbers.")
    if not fill_holes >= 0:
        raise InputError(f"The largest hole to fill must be 0 spots or more, not {fill_holes}.")
    with use_threads(), stage("fit"):
        spots, counted = load_composition(proportions, coordinates, key, **table), None
        if slide is not None or genes is not None:
            counted, layout = counted_slide(spots, slide)
            spots = _placed_as(spots, layout)
        scales, sections = axis_scales(spots.positions()), _sections(spots)
        points, values = spots.positions() * scales, spots.proportions.to_numpy()
        models = [
            Interpolator(points[rows], values[rows], fill_holes) for rows in sections.values()
        ]
        pitch = float(np.median([model.tissue.pitch for model in models]))
        candidates, spacing = pitch * np.array(_BANDWIDTHS), spacing or pitch / factor
        errors = np.sum([model.left_out_errors(candidates) for model in models], axis=0)
        bandwidths = candidates[errors.argmin(axis=0)]
        grids = [_grid(model.tissue, spacing) for model in models]
        if not sum(map(len, grids)):
            raise InputError(
                f"A spacing of {spacing:g} misses the tissue; the spots are {pitch:g} apart."
            )
        found = gene_counts(spots, counted, genes) if counted else None
        n_kept = len(found.names) if found and not on_expression else 0
        check_size(sum(map(len, grids)), values.shape[1] + n_kept)
        most = _VALUES_AT_ONCE // len(found.names) + 1 if found and on_expression else MOST_POINTS
        parts, done = [], 0
        for model, grid, rows in zip(models, grids, sections.values(), strict=True):
            for start in range(0, len(grid), most):
                part = _on_grid(model, grid[start : start + most], rows, bandwidths, found)
                if found and on_expression:
                    points_now = pd.RangeIndex(done, done := done + len(part[2]))
                    on_expression(pd.DataFrame(part[2], points_now, found.names, copy=False))
                    part = *part[:2], np.empty(0)
                parts.append(part)
        pieces, shares, expression = zip(*parts, strict=True)

    places = pd.DataFrame(np.concatenate(grids) / scales, columns=["x", "y"])
    places["piece"] = np.concatenate(pieces)
    if len(spots.sections()) > 1:
        places["section"] = pd.Categorical(np.repeat(list(sections), list(map(len, grids))))
    widths = pd.Series(bandwidths, spots.proportions.columns)
    return Imputation(
        places,
        _table(shares, spots.proportions.columns),
        _table(expression, found.names) if found and n_kept else None,
        spacing,
        widths,
        spots,
        spots.samples,
        {"spacing": spacing, "bandwidths": widths.to_dict()},
    )


def _table(parts: tuple[Array, ...], columns: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(
        parts[0] if len(parts) == 1 else np.concatenate(parts), None, columns, copy=False
    )


def _placed_as(spots: Composition, slide: Spots) -> Composition:
    """Proportions without positions take those that came with the counts."""
    if spots.layout.coordinates is not None or slide.coordinates is None:
        return spots
    places = pd.DataFrame(slide.coordinates[:, :2], slide.names, ["x", "y"])
    places = places if slide.sections is None else places.assign(section=slide.sections)
    return replace(spots, layout=with_layout(spots.layout, places))


def _sections(spots: Composition) -> dict[str, Array]:
    sections = spots.sections()
    small = [name for name, rows in sections.items() if len(rows) < 3]
    if len(small) == len(sections):
        raise InputError(f"The sections {listing(small)} have under three spots each, too few.")
    if small:
        log.warning("Sections of under three spots were left out: %s.", listing(small))
    return {name: rows for name, rows in sections.items() if len(rows) >= 3}


def _grid(tissue: Tissue, spacing: float) -> Array:
    margin = np.floor(tissue.pitch / 2 / spacing - 1e-6) * spacing
    low, high = tissue.tree.mins - margin, tissue.tree.maxes + margin
    columns, rows = (high - low + 1e-9 * spacing) // spacing + 1
    if rows * columns > MOST_POINTS:
        raise InputError(
            f"A spacing of {spacing:g} gives {rows * columns:,.0f} grid points, and the limit is "
            f"{MOST_POINTS:,}; the spots are {tissue.pitch:g} apart."
        )

    def inside(cells: slice) -> Array:
        row, column = np.divmod(np.arange(cells.start, cells.stop), columns)
        places = low + spacing * np.column_stack([column, row])
        return np.asarray(places[tissue.covers(places)])

    return np.concatenate(map_blocks(inside, int(rows * columns), 8 * _BLOCK))


def _on_grid(
    model: Interpolator, grid: Array, spots: Array, bandwidths: Array, found: GeneCounts | None
) -> tuple[Array, Array, Array]:
    n_genes = len(found.names) if found else 0
    pieces = np.empty(len(grid), np.int32)
    shares, expression = (
        np.empty((len(grid), n), np.float32) for n in (model.values.shape[1], n_genes)
    )
    if found:
        counts, exposure = (
            found.counts[spots],
            (found.depth[spots, None] * model.values).astype(np.float32),
        )

    def fill(rows: slice) -> None:
        distances, nearest = model.nearest(grid[rows])
        pieces[rows] = model.tissue.pieces[nearest[:, 0]]
        shares[rows] = model.predict(distances, nearest, bandwidths)
        if found:
            weights = model.weights(distances, nearest, float(np.median(bandwidths)))
            # The types' rates give the level; nearby counts correct it for variation within types.
            local = (weights @ counts + 1) / (weights @ exposure @ found.rates + 1)
            expression[rows] = shares[rows] @ found.rates * local

    map_blocks(fill, len(grid), int(np.clip(4_000_000 // (n_genes + 1), 64, _BLOCK)), "Imputing")
    return pieces, shares, expression

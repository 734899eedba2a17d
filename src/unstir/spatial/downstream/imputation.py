"""Proportions and gene expression on a finer grid."""

import logging
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.engine.parallel.blocks import map_blocks, use_threads
from unstir.errors import InputError, listing
from unstir.io.anndata_files import write_h5ad
from unstir.io.samples import Samples
from unstir.io.tables import TableOptions, read_table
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
from unstir.spatial.downstream.interpolation import (
    Interpolator,
    accuracy_of_genes,
    accuracy_of_types,
    expression_at,
)
from unstir.spatial.downstream.outline import Tissue
from unstir.spatial.output.into_anndata import can_hold_results, fillable, storable
from unstir.spatial.reading.from_anndata import SECTION_COLUMNS, points_of
from unstir.spatial.reading.inputs import with_layout
from unstir.spatial.reading.stored_runs import StoredRun

if TYPE_CHECKING:
    from unstir.report.page import Page

log = logging.getLogger(__name__)

MOST_POINTS = 50_000_000
_BANDWIDTHS = (0.15, 0.22, 0.33, 0.5, 0.75, 1.1)  # in spot pitches
_REACH = 3  # spot pitches; a given point that is further from every spot gets no estimate
_BLOCK = 8192
_VALUES_AT_ONCE = 100_000_000


@dataclass(frozen=True, repr=False, eq=False)
class Imputation(Result):
    """All tables have a row for each point of the grid, or each that was given.

    Attributes
    ----------
    points : x, y, piece, and section if there are several
    proportions : points x types
    expression : points x genes, or None
        Each gene's share of the counts.
    spacing, bandwidths
        Of the grid (None for given points), and of each type's kernel, in the units of x.
    accuracy : types x (rmse, rmse_of_mean, r2)
        Of spots predicted from the others, beside the error of their section's mean.
    gene_accuracy : genes x correlation, or None
        Between such spots' predicted and observed shares of the gene.
    spots
        What was imputed from.
    """

    command: ClassVar[str] = "impute"

    points: pd.DataFrame
    proportions: pd.DataFrame
    expression: pd.DataFrame | None
    spacing: float | None
    bandwidths: pd.Series
    spots: Composition
    samples: Samples
    chosen: dict[str, Any]
    accuracy: pd.DataFrame
    gene_accuracy: pd.DataFrame | None = None

    def files(self) -> dict[str, Writer]:
        files = {
            f"{name}.csv": table_writer(table.rename_axis("point"))
            for name in ("points", "proportions", "expression")
            if (table := getattr(self, name)) is not None
        }
        files["accuracy.csv"] = table_writer(self.accuracy)
        if self.gene_accuracy is not None:
            files["gene_accuracy.csv"] = table_writer(self.gene_accuracy)
        return files | {"imputation.h5ad": lambda path: write_h5ad(self.to_anndata(), path)}

    def to_anndata(self) -> Any:
        """Points x genes, with `obsm["spatial"]` and `obsm["proportions"]`, as a slide has them."""
        from anndata import AnnData

        points = self.points.set_axis(self.points.index.astype(str).rename(None))
        values = (
            np.zeros((len(points), 0), np.float32)
            if self.expression is None
            else self.expression.to_numpy()
        )
        genes = None if self.expression is None else self.gene_accuracy
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about repeated names
            data = AnnData(
                values, points.drop(columns=["x", "y"]), None if genes is None else genes.copy()
            )
        columns = storable(self.proportions.columns)
        data.obsm["spatial"] = points[["x", "y"]].to_numpy()
        data.obsm["proportions"] = self.proportions.set_axis(data.obs_names).set_axis(
            columns, axis=1
        )
        data.uns["proportions"] = {"types": self._about_types().assign(column=columns)}
        return data

    def _about_types(self) -> pd.DataFrame:
        return self.accuracy.assign(bandwidth=self.bandwidths)

    def store(self, data: Any, key: str = "proportions") -> None:
        """Put all but the expression in `uns[key + "_imputed"]`, as the points are not its rows."""
        if can_hold_results(data):
            data.uns[f"{key}_imputed"] = {
                "points": self.points.copy(),
                "proportions": self.proportions.to_numpy(),
                "types": self._about_types(),
                "spacing": self.spacing or 0.0,
            }

    @classmethod
    def load(cls, source: Any, key: str | None = None) -> "Imputation":
        """From an AnnData that it was stored in; by default that of its latest run."""
        run = StoredRun.open(source, key)
        if (notes := run.data.uns.get(f"{run.key}_imputed")) is None:
            raise InputError(f"{run.name} has no imputed maps; run impute on it first.")
        spots, points, types = (
            load_composition(source, key=run.key),
            notes["points"],
            notes["types"],
        )
        shares, spacing = (
            pd.DataFrame(notes["proportions"], points.index, types.index),
            notes["spacing"] or None,
        )
        accuracy = types.drop(columns="bandwidth")
        return cls(
            points, shares, None, spacing, types["bandwidth"], spots, spots.samples, {}, accuracy
        )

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


@recorded
def impute(
    proportions: Any,
    slide: Any = None,
    *,
    coordinates: Any = None,
    genes: Genes | None = None,
    points: Any = None,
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
    points : array, DataFrame or path
        Where to predict, in place of a grid: x, y and, if there are several, each point's section.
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
        An AnnData that was given also gains `uns["proportions_imputed"]`; see `store`.
    """
    if points is not None and (spacing is not None or on_expression):
        raise InputError("Given points take no spacing, and no on_expression.")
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
        centres, values = spots.positions() * scales, spots.proportions.to_numpy()
        models = [
            Interpolator(centres[rows], values[rows], fill_holes) for rows in sections.values()
        ]
        pitch = float(np.median([model.tissue.pitch for model in models]))
        candidates, spacing = pitch * np.array(_BANDWIDTHS), spacing or pitch / factor
        errors = np.sum([model.left_out_errors(candidates) for model in models], axis=0)
        bandwidths = candidates[errors.argmin(axis=0)]
        wanted = None if points is None else _read_points(points, list(sections), table)
        if wanted is None:
            grids = [_grid(model.tissue, spacing) for model in models]
        else:
            own = [np.flatnonzero(wanted["section"] == name) for name in sections]
            grids = [wanted[["x", "y"]].to_numpy()[rows] * scales for rows in own]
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
                part = _on_grid(
                    model, grid[start : start + most], rows, bandwidths, found, wanted is not None
                )
                if found and on_expression:
                    points_now = pd.RangeIndex(done, done := done + len(part[2]))
                    on_expression(pd.DataFrame(part[2], points_now, found.names, copy=False))
                    part = *part[:2], np.empty(0)
                parts.append(part)
        pieces, shares, expression = zip(*parts, strict=True)
        widths = pd.Series(bandwidths, spots.proportions.columns)
        accuracy = accuracy_of_types(models, widths)
        of_genes = found and accuracy_of_genes(models, [*sections.values()], bandwidths, found)

    places = pd.DataFrame(np.concatenate(grids) / scales, columns=["x", "y"])
    places["piece"] = np.concatenate(pieces)
    if len(spots.sections()) > 1:
        places["section"] = pd.Categorical(np.repeat(list(sections), list(map(len, grids))))
    tables = [places, _table(shares, spots.proportions.columns)]
    tables += [_table(expression, found.names)] if found and n_kept else []
    if wanted is not None:
        back, spacing = np.argsort(np.concatenate(own)), None
        tables = [part.iloc[back].set_axis(wanted.index) for part in tables]
        if n_far := int((places["piece"] < 0).sum()):
            log.warning("Points too far from any spot, whose rows are empty: %d.", n_far)
    r2 = 1 - (accuracy["rmse"] ** 2).sum() / max((accuracy["rmse_of_mean"] ** 2).sum(), 1e-12)
    log.info("The others predict a spot that is left out with an R² of %.2f.", r2)
    chosen = {"spacing": spacing, "bandwidths": widths.to_dict(), "held_out_r2": r2}
    by_gene = tables[2] if tables[2:] else None
    result = Imputation(
        tables[0],
        tables[1],
        by_gene,
        spacing,
        widths,
        spots,
        spots.samples,
        chosen,
        accuracy,
        of_genes,
    )
    if (data := fillable(proportions)) is not None and spots.key is not None:
        result.store(data, spots.key)
    return result


def _read_points(given: Any, sections: list[str], table: TableOptions) -> pd.DataFrame:
    """With the columns x, y and section."""
    name = "The points"
    if isinstance(given, str | os.PathLike):
        name, read = str(given), read_table(Path(given).expanduser(), decimal=table.get("decimal"))
        given = pd.concat([read.numbers, read.text], axis=1)
    frame = pd.DataFrame(given)
    columns = frame.reset_index(allow_duplicates=True) if frame.index.name else frame
    named = [c for usual in SECTION_COLUMNS for c in columns if str(c).lower() == usual]
    places = points_of(frame.drop(columns=named, errors="ignore"), name)[:, :2]
    if np.isnan(places).any() or not len(places):
        raise InputError(f"{name} must have an x and a y in every row.")
    points = pd.DataFrame(places, frame.index, ["x", "y"]).assign(section=sections[0])
    if sections[1:]:
        points["section"] = columns[named[0]].astype(str).to_numpy() if named else ""
        if not points["section"].isin(sections).all():
            raise InputError(
                f"{name} must have a column 'section' with one of {listing(sections)}."
            )
    return points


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
    model: Interpolator,
    grid: Array,
    spots: Array,
    bandwidths: Array,
    found: GeneCounts | None,
    is_given: bool,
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
            expression[rows] = expression_at(shares[rows], weights, counts, exposure, found.rates)
        if is_given:
            far = rows.start + np.flatnonzero(distances[:, 0] > _REACH * model.tissue.pitch)
            pieces[far], shares[far], expression[far] = -1, np.nan, np.nan

    map_blocks(fill, len(grid), int(np.clip(4_000_000 // (n_genes + 1), 64, _BLOCK)), "Imputing")
    return pieces, shares, expression

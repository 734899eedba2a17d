"""Proportions with positions: the input of every step that follows a deconvolution."""

import logging
import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.engine.row_solver.rows import proportions_of
from unstir.errors import InputError, listing
from unstir.io.files import file_kind
from unstir.io.samples import Samples, sample_name
from unstir.io.tables import TableOptions, as_text
from unstir.results import BySample
from unstir.spatial.data.spots import Spots, mean_shares, origins, samples_in
from unstir.spatial.reading.formats.spatialdata import table_in
from unstir.spatial.reading.from_anndata import SECTION_COLUMNS, axes_of
from unstir.spatial.reading.from_table import read_counts
from unstir.spatial.reading.inputs import with_layout
from unstir.spatial.reading.layout_checks import check_order, told_apart
from unstir.spatial.reading.share_tables import split_columns
from unstir.spatial.reading.side_tables import Joined, positions_in
from unstir.spatial.reading.stored_runs import StoredRun
from unstir.spatial.result import Deconvolution

log = logging.getLogger(__name__)

_MOST_COINCIDING = 0.05  # of a section's spots; cells on a slice may share a rounded position
_ROUNDING = 0.05  # of a row's sum, as tables come with two decimals
_SOLVER_SLACK = 1e-3  # RCTD leaves shares this far below zero


@dataclass(frozen=True, eq=False)
class Composition:
    """What the next steps need of a deconvolution.

    Attributes
    ----------
    proportions : spots x types, NaN for a spot without any
    samples
        Each sample's source holds its counts, or is None if they are not known.
    rna_shares : spots x types, or None
        Shares of the spot's RNA; another program's table has none.
    key
        Their place in `obsm`, if they came from an AnnData.
    """

    proportions: pd.DataFrame
    layout: Spots
    samples: Samples
    rna_shares: pd.DataFrame | None = None
    key: str | None = None

    @cached_property
    def origins(self) -> pd.DataFrame:
        """Each spot's `sample`, and its `name` in that sample's source."""
        return origins(self.samples, self.proportions.index, self.layout.sections)

    def by_sample(self) -> BySample:
        return mean_shares(self.proportions, self.origins["sample"])

    @cached_property
    def is_known(self) -> Array:
        return np.asarray(self.proportions.notna().all(axis=1))

    def positions(self) -> Array:
        """(n_spots, 2), NaN where unknown."""
        points = self.layout.coordinates
        if points is None or (np.isfinite(points).all(axis=1) & self.is_known).sum() < 3:
            raise InputError("This needs the positions of three spots or more; give --coords.")
        return points[:, :2]

    def sections(self, n_axes: int = 2) -> dict[str, Array]:
        """The rows of each section's spots that have both proportions and a position."""
        self.positions()
        points = np.asarray(self.layout.coordinates)[:, :n_axes]
        usable = np.flatnonzero(self.is_known & np.isfinite(points).all(axis=1))
        places = pd.DataFrame(points[usable])
        places["section"] = "" if self.layout.sections is None else self.layout.sections[usable]
        if places.duplicated().mean() > _MOST_COINCIDING:
            raise InputError(
                "Many spots share a position, as if several slides were joined; give --coords "
                "with a column 'section' that tells them apart."
            )
        groups = places.groupby("section", sort=False, dropna=False).indices
        return {str(name): usable[rows] for name, rows in groups.items()}


def load_composition(
    source: Any, coordinates: Any = None, key: str | None = None, **table: Unpack[TableOptions]
) -> Composition:
    """From any spatial result, its folder or AnnData, or any table of spots x types."""
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    name, samples, rna_shares = str(path or "The table of proportions"), None, None
    if path and (path / "points.csv").exists():  # the folder of an imputation
        coordinates = path / "points.csv" if coordinates is None else coordinates
        path = path / "proportions.csv"
    is_anndata = hasattr(table_in(source), "obsm")
    is_anndata |= bool(path and (path.is_dir() or file_kind(path) == ".h5ad"))
    if key is not None and not is_anndata:
        raise InputError("--key chooses among the runs in an AnnData, and none was given.")
    if hasattr(source, "as_composition"):
        given: Composition = source.as_composition()
        return replace(given, layout=with_layout(given.layout, coordinates))
    if isinstance(source, Deconvolution):
        shares, rna_shares, samples = source.proportions, source.rna_shares, source.samples
        layout = Spots(shares.index, source.coordinates, source.sections)
    elif is_anndata:
        run = StoredRun.open(source, key)
        shares, rna_shares = run.table("proportions"), run.table("rna_shares")
        layout, samples, key = run.spots, run.samples, run.key
    elif path or isinstance(source, pd.DataFrame) or np.ndim(source) == 2:
        frame = read_counts(path, **table) if path else pd.DataFrame(source)
        shares, layout = _from_table(frame, name, coordinates, table)
    else:
        raise InputError("The proportions must be a deconvolution, a table or a path.")
    shares = _checked(shares, name)
    layout = replace(layout, names=shares.index)
    layout = with_layout(layout, coordinates, decimal=table.get("decimal"))
    if layout.sections is not None and pd.Index(layout.sections).is_unique:  # they name the spots
        layout = replace(layout, sections=None)
    layout = told_apart(layout)
    check_order(layout, shares.to_numpy())
    if samples is None:
        samples = samples_in(None, layout.sections, sample_name(Path(source)) if path else "slide")
    if rna_shares is not None:  # the user may have regrouped the proportions since
        is_alike = rna_shares.columns.equals(shares.columns)
        rna_shares = rna_shares.set_axis(shares.index) if is_alike else None
    return Composition(shares, layout, samples, rna_shares, key)


def _from_table(
    given: pd.DataFrame, name: str, coordinates: Any, table: TableOptions
) -> tuple[pd.DataFrame, Spots]:
    if _lacks_header(given):
        raise InputError(f"{name} starts with numbers; add a first row that names the types.")
    shares, others = split_columns(given, name, table.get("ignore"))
    named = [column for usual in SECTION_COLUMNS for column in others if column.lower() == usual]
    sections = others[named[0]].to_numpy(str) if named else None
    spots = Spots(shares.index, None, sections, None, others)
    if coordinates is None and axes_of(others):  # in the same rows, so their order is not in doubt
        points = positions_in(Joined(as_text(others), name, 0, True))[0]
        spots = replace(spots, coordinates=points)
    return shares, spots


def _lacks_header(table: pd.DataFrame) -> bool:
    headings = np.asarray(pd.to_numeric(table.columns.astype(str), errors="coerce"), float)
    is_a_spot = (headings < 1).any() and np.abs(headings.sum() - 1) < _ROUNDING
    return bool(is_a_spot and list(headings) != [0, 1])  # two types may be numbered


def _checked(table: pd.DataFrame, name: str) -> pd.DataFrame:
    values = table.to_numpy(np.float32, na_value=np.nan)
    values = np.where((values < 0) & (values > -_SOLVER_SLACK), 0, values)
    is_empty = np.isnan(values).all(axis=1) | (values == 0).all(axis=1)
    if (bad := ~is_empty & ~(np.isfinite(values) & (values >= 0)).all(axis=1)).any():
        raise InputError(
            f"{name} has a negative or missing value for {listing(table.index[bad])}; "
            "write 0 where a type is absent."
        )
    if table.columns.has_duplicates:
        repeated = listing(table.columns[table.columns.duplicated()])
        raise InputError(f"{name} has several columns called {repeated}.")
    if table.shape[1] < 2 or is_empty.all():
        raise InputError(f"{name} needs a column for each of two or more cell types.")
    totals = values[~is_empty].sum(axis=1)
    if np.ptp(totals) > _ROUNDING * totals.max():
        log.warning("%s has rows of different sums; each was scaled to sum to 1.", name)
    if is_empty.any():
        log.warning("Spots without proportions, which were left out: %d.", is_empty.sum())
    values = np.where(is_empty[:, None], np.nan, proportions_of(values))
    return pd.DataFrame(values, table.index.astype(str), table.columns.astype(str))

"""Proportions with positions: the input of every step that follows a deconvolution."""

import logging
import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from unstir.engine.arrays import Array, dense
from unstir.engine.row_solver.rows import proportions_of
from unstir.errors import InputError, listing
from unstir.io.anndata_files import open_anndata
from unstir.io.files import file_kind
from unstir.io.on_disk import RowsOnDisk
from unstir.spatial.data.counts import Counts
from unstir.spatial.data.slide import Slide
from unstir.spatial.reading.from_anndata import SECTION_COLUMNS, axes_of, slide_of
from unstir.spatial.reading.from_table import read_counts
from unstir.spatial.reading.inputs import with_layout
from unstir.spatial.reading.share_tables import split_columns
from unstir.spatial.result import Deconvolution

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Composition:
    """`proportions` is spots x types, NaN for a spot without any. `layout` holds no counts."""

    proportions: pd.DataFrame
    layout: Slide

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
        if places.duplicated().mean() > 0.05:
            raise InputError(
                "Many spots share a position, as if several slides were joined; give --coords "
                "with a column 'section' that tells them apart."
            )
        groups = places.groupby("section", sort=False, dropna=False).indices
        return {str(name): usable[rows] for name, rows in groups.items()}


def load_composition(source: Any, coordinates: Any = None) -> Composition:
    """From a `Deconvolution`, its folder or AnnData, or any table of spots x types."""
    name = "The table of proportions"
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if path.is_dir() and not (path := path / "deconvolution.h5ad").exists():
            raise InputError(f"{source} has no {path.name}; give the file of proportions itself.")
        name, is_anndata = str(path), file_kind(path) == ".h5ad"
        source = open_anndata(path, ["proportions"]) if is_anndata else read_counts(path)
    points = sections = None
    if isinstance(source, Deconvolution):
        table, points, sections = source.proportions, source.coordinates, source.sections
    elif hasattr(source, "obsm"):
        if "proportions" in source.obsm:
            shares = source.obsm["proportions"]
            table = pd.DataFrame(
                dense(shares) if sparse.issparse(shares) else shares, source.obs.index
            )
            slide = slide_of(_without_counts(source), name)
            points, sections = slide.coordinates, slide.sections
            if "proportions_section" in source.obs:
                sections = source.obs["proportions_section"].to_numpy(str)
        elif "presence" in source.layers and source.X is not None:
            values = source.X.whole() if isinstance(source.X, RowsOnDisk) else source.X[:]
            table = pd.DataFrame(dense(values), source.obs.index, source.var.index)
            points = source.obsm.get("spatial")
            sections = source.obs["section"].to_numpy(str) if "section" in source.obs else None
        else:
            raise InputError(f"{name} has no obsm['proportions']; deconvolve it first.")
    elif isinstance(source, pd.DataFrame) or np.ndim(source) == 2:
        if _lacks_header(pd.DataFrame(source)):
            raise InputError(f"{name} starts with numbers; add a first row that names the types.")
        table, others = split_columns(pd.DataFrame(source), name)
        if coordinates is None and axes_of(others):
            coordinates = others
        elif named := [c for usual in SECTION_COLUMNS for c in others if c.lower() == usual]:
            sections = others[named[0]].to_numpy(str)
    else:
        raise InputError("The proportions must be a deconvolution, a table or a path.")
    table = _checked(table, name)
    layout = Slide(Counts(name, None, table.index, ()), points, sections)
    layout = with_layout(layout, coordinates, None, None)
    if layout.sections is not None and pd.Index(layout.sections).is_unique:  # they name the spots
        layout = replace(layout, sections=None)
    return Composition(table, layout)


def _lacks_header(table: pd.DataFrame) -> bool:
    headings = np.asarray(pd.to_numeric(table.columns.astype(str), errors="coerce"), float)
    is_a_spot = (headings < 1).any() and np.abs(headings.sum() - 1) < 0.05
    return bool(is_a_spot and list(headings) != [0, 1])  # two types may be numbered


def _without_counts(data: Any) -> Any:
    """Its layout is all that is needed, and by now its counts may have been normalised."""
    layout = {slot: getattr(data, slot) for slot in ("obs", "obsm", "obsp", "uns")}
    empty = np.zeros((len(data.obs), 0))
    return SimpleNamespace(X=empty, var=pd.DataFrame(), layers={}, raw=None, **layout)


def _checked(table: pd.DataFrame, name: str) -> pd.DataFrame:
    values = table.to_numpy(np.float32, na_value=np.nan)
    values = np.where((values < 0) & (values > -1e-3), 0, values)  # as RCTD's solver leaves them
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
    if np.ptp(totals) > 0.05 * totals.max():
        log.warning("%s has rows of different sums; each was scaled to sum to 1.", name)
    if is_empty.any():
        log.warning("Spots without proportions, which were left out: %d.", is_empty.sum())
    values = np.where(is_empty[:, None], np.nan, proportions_of(values))
    return pd.DataFrame(values, table.index.astype(str), table.columns.astype(str))

"""Proportions with positions: the input of every step that follows a deconvolution."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.engine.rows import proportions_of
from unstir.errors import InputError, listing
from unstir.io.anndata_files import read_h5ad
from unstir.io.files import file_kind
from unstir.io.tables import read_numbers
from unstir.spatial.counts import Counts
from unstir.spatial.from_anndata import slide_of
from unstir.spatial.inputs import with_layout
from unstir.spatial.result import Deconvolution
from unstir.spatial.slide import Slide

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Composition:
    """`proportions` is spots x types, NaN for a spot without any. `layout` holds no counts."""

    proportions: pd.DataFrame
    layout: Slide

    @property
    def is_known(self) -> Array:
        return np.asarray(self.proportions.notna().all(axis=1))

    def positions(self) -> Array:
        """(n_spots, 2), NaN where unknown."""
        points = self.layout.coordinates
        if points is None or (np.isfinite(points).all(axis=1) & self.is_known).sum() < 3:
            raise InputError("This needs the positions of three spots or more; give --coords.")
        return points[:, :2]


def load_composition(source: Any, coordinates: Any = None) -> Composition:
    """From a `Deconvolution`, its folder or AnnData, or any table of spots x types."""
    name = "The table of proportions"
    if isinstance(source, str | os.PathLike):
        path = Path(source, "deconvolution.h5ad") if Path(source).is_dir() else Path(source)
        name = str(path)
        source = read_h5ad(path) if file_kind(path) == ".h5ad" else read_numbers(path, header=True)
    points = sections = None
    if isinstance(source, Deconvolution):
        table, points, sections = source.proportions, source.coordinates, source.sections
    elif hasattr(source, "obsm"):
        if "proportions" in source.obsm:
            table, slide = source.obsm["proportions"], slide_of(source, name)
            points, sections = slide.coordinates, slide.sections
        elif "presence" in source.layers:
            table, points = source.to_df(), source.obsm.get("spatial")
            sections = source.obs["section"].to_numpy(str) if "section" in source.obs else None
        else:
            raise InputError(f"{name} holds no proportions; deconvolve it first.")
    else:
        table = pd.DataFrame(source)
    table = _checked(table, name)
    layout = Slide(Counts(name, None, table.index, ()), points, sections)
    return Composition(table, with_layout(layout, coordinates, None, None))


def _checked(table: pd.DataFrame, name: str) -> pd.DataFrame:
    values = table.to_numpy(np.float32)
    is_empty = np.isnan(values).all(axis=1) | (values == 0).all(axis=1)
    if (bad := ~is_empty & ~(np.isfinite(values) & (values >= 0)).all(axis=1)).any():
        raise InputError(f"{name}: {listing(table.index[bad])} has a negative or missing value.")
    if table.shape[1] < 2 or table.columns.has_duplicates or is_empty.all():
        raise InputError(f"{name} needs a column for each of two or more cell types.")
    totals = values[~is_empty].sum(axis=1)
    if np.ptp(totals) > 0.05 * totals.max():
        log.warning("The rows of %s do not have one sum; each was scaled to sum to 1.", name)
    if is_empty.any():
        log.warning("Spots without proportions, which were left out: %d.", is_empty.sum())
    values = np.where(is_empty[:, None], np.nan, proportions_of(values))
    return pd.DataFrame(values, table.index.astype(str), table.columns.astype(str))

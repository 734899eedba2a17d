"""Find the proportions in a table that another program wrote, among its ids and other columns."""

import logging
import re

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.errors import InputError, listing
from unstir.spatial.reading.from_anndata import AXES, SECTION_COLUMNS

log = logging.getLogger(__name__)

_NO_TYPES = {*SECTION_COLUMNS, *sum(AXES, ()), "z", "in_tissue", "total", "sum", "max", "cluster"}
_DEPTH_COLUMN = r"n_?(?:count|feature|gene|umi|cell)|total_"
_ID_COLUMN = r"(?:^|[ _.])ids?$|^(?:spot|bead|bin|barcode|index)s?$"
_SUMMARY_ROW = r"(grand )?(total|sum|mean|average)s?:?"
_SLACK = 0.05  # of a row's sum, for rounding


def split_columns(table: pd.DataFrame, name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Spots x types, and the table's other columns."""
    table = table.infer_objects().rename(columns=str)
    if len(table) and re.fullmatch(_SUMMARY_ROW, str(table.index[-1]), re.IGNORECASE):
        log.warning("%s ends in the row %r, which was left out.", name, table.index[-1])
        table = table.iloc[:-1]
    is_type = np.array([pd.api.types.is_numeric_dtype(kind) for kind in table.dtypes], bool)
    for column, cells in table.loc[:, ~is_type].head(200).items():
        if cells.astype(str).str.fullmatch(r"\d*[.,]\d+( ?[^\W\d_]+| ?%)?").mean() > 0.5:
            raise InputError(
                f"{name}: column {column!r} holds text such as {cells.iloc[0]!r}; "
                "give plain numbers."
            )
    is_type &= table.notna().any().to_numpy()
    values = table.loc[:, is_type].to_numpy(float, na_value=np.nan)
    if (parts := _parts_of_a_whole(values)) is not None:
        is_type[is_type] = parts
    elif len(values) < values.shape[1] and _parts_of_a_whole(values.T) is not None:
        return split_columns(table.loc[:, is_type].T, name)
    else:  # abundances, so only its name gives a column away
        names = table.columns.str.lower()
        is_type &= ~(names.isin(_NO_TYPES) | names.str.match(_DEPTH_COLUMN))
    shares, others = table.loc[:, is_type], table.loc[:, ~is_type]
    if others.shape[1] and shares.shape[1]:
        log.info("In %s, these columns are not cell types: %s.", name, listing(others.columns, 12))
    if (ids := _id_column(others, table.columns[:1])) is not None:
        others = others.assign(**{str(others.index.name or "#"): others.index.to_numpy()})
        shares, others = shares.set_axis(ids), others.set_axis(ids)
    return shares.rename(index=str), others.rename(index=str)


def _parts_of_a_whole(values: Array) -> Array | None:
    """The columns that sum to 1 or 100 in every row, if there are such."""
    given = values[:: len(values) // 5000 + 1]
    rows = np.nan_to_num(given, nan=0, posinf=0, neginf=0)
    for whole in (1, 100):
        kept = (rows.min(axis=0, initial=0) > -_SLACK * whole) & (
            rows.max(axis=0, initial=0) < (1 + _SLACK) * whole
        )
        kept &= ~(np.abs(rows / whole - 1) < _SLACK).all(axis=0)  # a column of totals
        shares = rows[rows[:, kept].any(axis=1)] / whole
        is_filled = rows.any(axis=1) & np.isfinite(given[:, kept]).any(axis=1)
        if len(shares) <= is_filled.sum() / 2:  # just the rare types of a table of cell counts
            continue
        if _misfit(shares[:, kept]) > 1e-3 and len(shares) > 2 * kept.sum():
            # A part of the whole gets the coefficient 1, and a score or a count 0.
            weights = np.linalg.lstsq(shares[:, kept], np.ones(len(shares)), rcond=None)[0]
            parts = kept.copy()
            parts[kept] = (weights > 0.5) | ~shares[:, kept].any(axis=0)
            if _misfit(shares[:, parts]) < _misfit(shares[:, kept]) / 2:
                kept = parts
        if kept.sum() > 1 and _misfit(shares[:, kept]) < _SLACK:
            return np.asarray(kept)
    return None


def _misfit(shares: Array) -> float:
    return float(np.quantile(np.abs(shares.sum(axis=1) - 1), 0.9))


def _id_column(others: pd.DataFrame, first: pd.Index) -> pd.Index | None:
    """A column that names the spots, where the rows are merely numbered or repeat a name."""
    rows = others.index.astype(str)
    numberings = (pd.RangeIndex(start, start + len(rows)).astype(str) for start in (0, 1))
    if rows.is_unique and not any(map(rows.equals, numberings)):
        return None
    headed = others.columns.str.contains(_ID_COLUMN, case=False) if others.shape[1] else []
    for (name, column), is_headed in zip(others.items(), headed, strict=True):
        if not column.is_unique or str(name).lower() in _NO_TYPES:
            continue
        if not pd.api.types.is_numeric_dtype(column):
            return pd.Index(column.to_numpy())
        if (is_headed or name in first) and (column % 1 == 0).all():
            return pd.Index(column.to_numpy(np.int64))
    return None

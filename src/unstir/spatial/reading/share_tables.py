"""Find the proportions in a table that another program wrote, among its ids and other columns."""

import logging
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.errors import InputError, listing
from unstir.io.tables import heads_names, ignored_headings
from unstir.spatial.reading.from_anndata import AXES, SECTION_COLUMNS

log = logging.getLogger(__name__)

_NO_TYPES = {*SECTION_COLUMNS, *sum(AXES, ()), "z", "in_tissue", "total", "sum", "max", "cluster"}
_DEPTH_COLUMN = r"n_?(?:count|feature|gene|umi|cell)|total_"
_SUMMARY_ROW = r"(grand )?(total|sum|mean|average)s?:?"
_SLACK = 0.05  # of a row's sum, for rounding
_JUDGED_ROWS = 5000


def split_columns(
    table: pd.DataFrame, name: str, ignore: Sequence[str] | str | None = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Spots x types, and the table's other columns."""
    table = table.infer_objects().rename(columns=str)
    if len(table) and re.fullmatch(_SUMMARY_ROW, str(table.index[-1]), re.IGNORECASE):
        log.warning("%s ends in the row %r, which was left out.", name, table.index[-1])
        table = table.iloc[:-1]
    is_wanted = ~table.columns.isin(ignored_headings(ignore, list(table)))
    is_number = np.array([pd.api.types.is_numeric_dtype(kind) for kind in table.dtypes], bool)
    for column, cells in table.loc[:, is_wanted & ~is_number].head(200).items():
        if cells.astype(str).str.fullmatch(r"\d*[.,]\d+( ?[^\W\d_]+| ?%)?").mean() > 0.5:
            raise InputError(
                f"{name}: column {column!r} holds text such as {cells.iloc[0]!r}; "
                "give plain numbers."
            )
    is_type = is_wanted & is_number & table.notna().any().to_numpy()
    if not _are_whole(table.loc[:, is_type].sum(axis=1).to_numpy(float)):  # a type may be called Z
        is_type &= _may_be_types(table.columns)
    shares, others = table.loc[:, is_type], table.loc[:, ~is_type]
    values = shares.to_numpy(float, na_value=np.nan)
    if not _are_whole(np.nansum(values, axis=1)):
        if len(values) < values.shape[1] and _are_whole(values[_may_be_types(table.index)].sum(0)):
            return split_columns(shares.T, name)
        if ignore is None:
            _refuse_columns_beside_a_whole(values, shares.columns, name)
    if others.shape[1] and shares.shape[1]:
        log.info("In %s, these columns are not cell types: %s.", name, listing(others.columns, 12))
    if (ids := _id_column(others)) is not None:
        others = others.assign(**{str(others.index.name or "#"): others.index.to_numpy()})
        shares, others = shares.set_axis(ids), others.set_axis(ids)
    return shares.rename(index=str), others.rename(index=str)


def _may_be_types(names: pd.Index) -> Array:
    names = names.astype(str).str.lower()
    is_other = names.isin(_NO_TYPES) | names.str.match(_DEPTH_COLUMN)
    return np.asarray(~is_other & ~np.array(list(map(heads_names, names)), bool))


def _are_whole(sums: Array) -> bool:
    """Whether nearly all are 1, or 100, but for the 0 of a few empty spots."""
    filled = sums[sums > 0]
    misses = (np.quantile(np.abs(filled / whole - 1), 0.9) for whole in (1, 100))
    return 2 * len(filled) > len(sums) and min(misses) < _SLACK


def _refuse_columns_beside_a_whole(values: Array, headings: pd.Index, name: str) -> None:
    rows = np.nan_to_num(values[:: len(values) // _JUDGED_ROWS + 1], posinf=0, neginf=0)
    sums = np.cumsum(np.pad(rows, ((0, 0), (1, 0))), axis=1)
    typical = sums[sums[:, -1] != 0].mean(axis=0) if sums[:, -1].any() else sums.sum(axis=0)
    for start in range(len(headings)):
        spans = typical[start + 2 :] - typical[start]
        near = np.flatnonzero(np.minimum(abs(spans - 1), abs(spans / 100 - 1)) < _SLACK)
        for stop in start + 2 + near[::-1]:
            if _are_whole(sums[:, stop] - sums[:, start]):
                rest = [*headings[:start], *headings[stop:]]
                raise InputError(
                    f"{name}: the columns sum to a whole without {listing(rest)}; leave those out "
                    f"with --ignore {','.join(rest)!r}, or keep them as types with --ignore ''."
                )


def _id_column(others: pd.DataFrame) -> pd.Index | None:
    """A column that names the spots, where the rows are merely numbered or repeat a name."""
    rows = others.index.astype(str)
    numberings = (pd.RangeIndex(start, start + len(rows)).astype(str) for start in (0, 1))
    if rows.is_unique and not any(map(rows.equals, numberings)):
        return None
    for name, column in others.items():
        if column.is_unique and str(name).lower() not in _NO_TYPES:
            if not pd.api.types.is_numeric_dtype(column):
                return pd.Index(column.to_numpy())
            if heads_names(str(name)) and (column % 1 == 0).all():
                return pd.Index(column.to_numpy(np.int64))
    return None

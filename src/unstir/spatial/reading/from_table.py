"""A table of counts, which may also have columns of labels, positions or other gene names."""

import logging
import re
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from unstir.errors import listing
from unstir.io.anndata_files import Annotated
from unstir.io.tables import TableOptions, counted, heads_names, read_table
from unstir.spatial.data.counts import table_counts
from unstir.spatial.reading.from_anndata import GENE_COLUMN, SECTION_COLUMNS

log = logging.getLogger(__name__)


def read_counts(path: Path, **table: Unpack[TableOptions]) -> pd.DataFrame:
    """Columns of text, then the numbers. A first column that repeats a few labels names no rows."""
    numbers, text, _ = read_table(path, expects_header=True, **table)
    rows, heading = numbers.index, str(numbers.index.name or "").lower()
    is_names = (heads_names(heading) and heading != "sample") or re.search(GENE_COLUMN, heading)
    if heading and not (is_names or table.get("row_names")) and 2 * rows.nunique() <= len(rows):
        text = text.reset_index(allow_duplicates=True)
        text.index = numbers.index = counted(len(rows))
        if ids := [name for name, column in text.items() if column.is_unique]:
            text.index = numbers.index = pd.Index(text.pop(ids[0]))
    return pd.concat([text, numbers], axis=1) if text.shape[1] else numbers


def from_table(table: pd.DataFrame, source: str) -> Any:
    """Counts or, with other columns, an object with the attributes of an AnnData."""
    table = table.infer_objects()
    is_other = ~np.array([pd.api.types.is_numeric_dtype(kind) for kind in table.dtypes], bool)
    if {"x", "y"} <= set(table.columns):
        is_other |= table.columns.isin(["x", "y", "z", "fov", *SECTION_COLUMNS])
    if is_other.all() or not is_other.any():
        return table_counts(table, source)
    other, counts = table.loc[:, is_other], table_counts(table.loc[:, ~is_other], source)
    log.info("%s has the columns %s beside its counts.", source, listing(other.columns))
    matrix, obs, var = counts.matrix, other, pd.DataFrame(index=counts.gene_names[0])
    if other.columns.astype(str).str.contains(GENE_COLUMN, case=False).any():
        matrix, obs, var = matrix.T, var, obs
    return Annotated(matrix, obs, var)

"""A table of counts, which may also have columns of labels, positions or other gene names."""

import logging
import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from unstir.errors import listing
from unstir.io.anndata_files import Annotated
from unstir.io.frames import counted
from unstir.io.tables import read_mixed
from unstir.spatial.data.counts import table_counts
from unstir.spatial.reading.from_anndata import GENE_COLUMN

log = logging.getLogger(__name__)

_NAMES_HEADING = r"((cell|spot|bin|entity|gene|entrez)s?[ _.]?)?(ids?)?|barcodes?|index"


def read_counts(path: Path) -> pd.DataFrame:
    """Floats, but for columns that hold no number at all."""
    read = partial(read_mixed, path, lambda _, numbers: numbers == 0, header=True)
    mixed = read()
    first = mixed.numbers.columns[0]
    if not mixed.has_row_names and re.fullmatch(_NAMES_HEADING, first, re.IGNORECASE):
        mixed = read(row_names=True)  # ids that are numbers
    numbers, text, has_names, *_ = mixed.reported()
    if has_names and _are_labels(numbers.index):
        text = text.reset_index(allow_duplicates=True)
        numbers.index, has_names = counted(len(numbers)), False
    if not text.shape[1]:
        return numbers
    rows = numbers.index
    is_unique = [column.is_unique for _, column in text.items()]
    if not has_names and any(is_unique):
        is_ids = np.arange(len(is_unique)) == is_unique.index(True)
        rows, text = pd.Index(text.loc[:, is_ids].iloc[:, 0]), text.loc[:, ~is_ids]
    text.index = numbers.index = rows
    return pd.concat([text, numbers], axis=1)


def _are_labels(first: pd.Index) -> bool:
    """Whether a first column repeats a few values, and is not headed like names."""
    heading = str(first.name or "").lower()
    is_names = re.fullmatch(_NAMES_HEADING, heading) or re.search(GENE_COLUMN, heading)
    return not is_names and 2 * first.nunique() <= len(first)


def from_table(table: pd.DataFrame, source: str) -> Any:
    """Counts or, with other columns, an object with the attributes of an AnnData."""
    table = table.infer_objects()
    is_other = ~np.array([pd.api.types.is_numeric_dtype(kind) for kind in table.dtypes], bool)
    if {"x", "y"} <= set(table.columns):
        is_other |= table.columns.isin(["x", "y"])
    if is_other.all() or not is_other.any():
        return table_counts(table, source)
    other, counts = table.loc[:, is_other], table_counts(table.loc[:, ~is_other], source)
    log.info("%s has the columns %s beside its counts.", source, listing(other.columns))
    matrix, obs, var = counts.matrix, other, pd.DataFrame(index=counts.gene_names[0])
    if other.columns.astype(str).str.contains(GENE_COLUMN, case=False).any():
        matrix, obs, var = matrix.T, var, obs
    return Annotated(matrix, obs, var)

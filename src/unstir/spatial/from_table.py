"""A table of counts, which may also have columns of labels, positions or other gene names."""

import logging
import re
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from unstir.errors import listing
from unstir.io.tables import read_mixed
from unstir.spatial.counts import table_counts
from unstir.spatial.from_anndata import GENE_COLUMN

log = logging.getLogger(__name__)

_NAMES_HEADING = r"((cell|spot|bin|entity|gene|entrez)s?[ _.]?)?(ids?)?|barcodes?|index"


def read_counts(path: Path) -> pd.DataFrame:
    """Floats, but for columns that hold no number at all."""
    read = partial(read_mixed, path, lambda _, numbers: numbers == 0, header=True)
    numbers, text, has_names = read()
    if not has_names and re.fullmatch(_NAMES_HEADING, numbers.columns[0], re.IGNORECASE):
        numbers, text, has_names = read(row_names=True)  # ids that are numbers
    if not text.shape[1]:
        return numbers
    rows = numbers.index
    if not has_names and text.iloc[:, 0].is_unique:
        rows, text = pd.Index(text.iloc[:, 0]), text.iloc[:, 1:]
    text.index = numbers.index = rows
    return pd.concat([text, numbers], axis=1)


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
    slots: dict[str, Any] = {slot: {} for slot in ("layers", "obsm", "obsp", "uns")}
    return SimpleNamespace(X=matrix, obs=obs, var=var, raw=None, **slots)

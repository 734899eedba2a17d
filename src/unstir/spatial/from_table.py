"""A table of counts, which may also have columns of labels, positions or other gene names."""

import logging
import re
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from unstir.errors import InputError, listing
from unstir.io.numbers import MISSING, looks_numeric
from unstir.io.tables import numeric_columns, read_numbers, read_table
from unstir.spatial.counts import table_counts
from unstir.spatial.from_anndata import GENE_COLUMN

log = logging.getLogger(__name__)

_NAMES_HEADING = r"((cell|spot|bin|entity|gene|entrez)s?[ _.]?)?(ids?)?|barcodes?|index"


def read_counts(path: Path) -> pd.DataFrame:
    """Floats, but for columns that hold no number at all."""
    try:
        table = read_numbers(path, header=True)
    except InputError:
        if (table := _with_text_columns(path)) is None:
            raise
        return table
    if table.index.name is None and _heads_names(table.columns[0]):  # ids that are numbers
        return read_numbers(path, header=True, row_names=True)
    return table


def _heads_names(heading: str) -> bool:
    return re.fullmatch(_NAMES_HEADING, heading, re.IGNORECASE) is not None


def _with_text_columns(path: Path) -> pd.DataFrame | None:
    table = read_table(path)
    head = table.head(200).to_numpy().T
    is_text = np.array(
        [bool(set(cells) - set(MISSING)) and not any(map(looks_numeric, cells)) for cells in head]
    )
    is_text[0] |= _heads_names(table.columns[0])
    if is_text.all() or not is_text[1:].any():
        return None
    text, numbers = table.loc[:, is_text], table.loc[:, ~is_text]
    numbers = pd.DataFrame(numeric_columns(numbers, path), columns=numbers.columns)
    rows = pd.RangeIndex(1, len(table) + 1).astype(str)
    if is_text[0] or text.iloc[:, 0].is_unique:
        rows, text = pd.Index(text.iloc[:, 0]), text.iloc[:, 1:]
    return pd.concat([text, numbers], axis=1).set_axis(rows)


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

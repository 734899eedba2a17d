"""Events from a table or an h5ad file."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd

from unstir.engine.arrays import dense
from unstir.errors import InputError, listing
from unstir.io.anndata_files import read_h5ad
from unstir.io.files import file_kind
from unstir.io.tables import read_mixed

log = logging.getLogger(__name__)

_HEAD_ROWS = 5000
_ID_HEADING = r"(?i)(?:id|no|nr|number|index|#)\.?$|^x$"


def read_events(path: Path) -> pd.DataFrame:
    """The columns that hold measurements."""
    return _measured(_numeric(path), path)


def _numeric(path: Path) -> pd.DataFrame:
    """The columns of numbers. Columns of text, such as a sample's name, are not markers."""
    if file_kind(path) == ".h5ad":
        data = read_h5ad(path)
        if data.X is None:
            raise InputError(f"{path} holds no matrix X.")
        return pd.DataFrame(dense(data.X), columns=data.var_names)
    table, text, *_ = read_mixed(path, lambda _, numbers: numbers < 0.5).reported()
    if len(names := text.columns):
        log.info("Columns of text in %s were left out: %s.", path, listing(names))
    return table


def _measured(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Without the columns that are empty or that number the rows, as R's "X" does."""
    head = table.iloc[:_HEAD_ROWS].to_numpy(float)
    with np.errstate(invalid="ignore"):
        steps = np.diff(head, axis=0)
        # A gate leaves gaps in the numbers; but so has a marker by which the table was sorted.
        is_gated = ((steps > 0) & (steps % 1 == 0)).all(axis=0)
    is_count = (steps == 1).all(axis=0) | (is_gated & table.columns.str.contains(_ID_HEADING))
    is_idle = (is_count & (len(head) >= 10)) | table.isna().all().to_numpy()
    if is_idle.all() or not is_idle.any():
        return table
    names = listing(table.columns[is_idle])
    log.info("Columns of %s that are empty or number the rows were left out: %s.", path, names)
    return table.loc[:, ~is_idle]

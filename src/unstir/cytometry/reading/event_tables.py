"""Events from a table or an h5ad file."""

import logging
from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd

from unstir.cytometry.reading.channels import role
from unstir.cytometry.reading.fcs import Channel
from unstir.engine.arrays import dense
from unstir.errors import InputError, listing
from unstir.io.anndata_files import read_h5ad
from unstir.io.files import file_kind
from unstir.io.tables import TableOptions, read_table

log = logging.getLogger(__name__)

_COUNTED_ROWS = 20  # no marker rises by exactly 1 so many times


def read_events(path: Path, **table: Unpack[TableOptions]) -> pd.DataFrame:
    """The columns that hold measurements. Text, such as a sample's name, is no marker."""
    if file_kind(path) != ".h5ad":
        events = read_table(path, **table).numbers
        if table.get("ignore") is None and table.get("row_names") is not False:
            _refuse_counters(events, path)
    elif (data := read_h5ad(path)).X is not None:
        events = pd.DataFrame(dense(data.X), columns=data.var_names)
    else:
        raise InputError(f"{path} holds no matrix X.")
    is_empty = events.isna().all().to_numpy()
    if is_empty.all() or not is_empty.any():
        return events
    log.info("Empty columns of %s were left out: %s.", path, listing(events.columns[is_empty]))
    return events.loc[:, ~is_empty]


def _refuse_counters(events: pd.DataFrame, path: Path) -> None:
    events = events.loc[:, [role(Channel(str(name))) == "marker" for name in events.columns]]
    steps = np.diff(events.iloc[: _COUNTED_ROWS + 1].to_numpy(), axis=0)
    if len(counters := events.columns[(steps == 1).sum(axis=0) == _COUNTED_ROWS]):
        raise InputError(
            f"{path}: the column {counters[0]!r} counts the rows; leave it out with --ignore "
            f"{counters[0]!r}, or keep it as a marker with --ignore ''."
        )

"""The measurements in a table, which may also describe its rows."""

import logging
from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.errors import InputError, listing
from unstir.io.tables import Table, TableOptions, counted, read_table

log = logging.getLogger(__name__)

_FEWEST_CHANNELS = 30  # numbers in order that make an axis


def read_measurements(path: Path, **options: Unpack[TableOptions]) -> Table:
    """An axis or a description that is read as data spoils the fit, so each is pointed out."""
    table = read_table(path, **options)
    if options.get("ignore") is not None or options.get("row_names") is False:
        return table
    headings, rows = table.numbers.columns, table.numbers.index
    axis = pd.to_numeric(headings.str.replace(",", "."), errors="coerce").to_numpy(float)
    if _is_axis(axis[is_number := np.isfinite(axis)]):
        if len(before := headings[: is_number.argmax()]):
            raise InputError(
                f"{path}: the columns {listing(before)} stand before numbered ones and may "
                f"describe the rows; leave them out with --ignore {','.join(before)!r}, or keep "
                "them as data with --ignore ''."
            )
        if len(after := headings[~is_number]):
            log.warning("%s: %s are read as data; --ignore leaves them out.", path, listing(after))
    if _is_axis(table.numbers.iloc[:, 0].to_numpy()) and rows.equals(counted(len(rows))):
        log.warning(
            "%s: %r is read as data; if it is an axis, give --row-names.", path, headings[0]
        )
    if table.text.shape[1]:
        log.warning("%s: %s hold text or ids, and are not fitted.", path, listing(table.text))
    return table


def _is_axis(values: Array) -> bool:
    steps = np.diff(values)
    return len(values) >= _FEWEST_CHANNELS and bool((steps > 0).all() or (steps < 0).all())

"""Spillover matrices: from a file's keywords or a table, and whether they were applied already."""

import logging
import re
from pathlib import Path

import numpy as np
import pandas as pd

from unstir.cytometry.channels import find_channels, is_compensated
from unstir.cytometry.fcs import FcsFile
from unstir.engine.arrays import Array
from unstir.errors import InputError, listing
from unstir.io.tables import read_numbers

log = logging.getLogger(__name__)

SPILL_KEYWORDS = ("spillover", "spill")
_LOST = np.array([0.35, 0.4])  # of the spilled amount: below zero, and below the background
_FIX = "give a matrix with --compensation, or --compensation none"


def spillover_of(file: FcsFile) -> pd.DataFrame | None:
    """The file's own matrix: a row for each dye's channel, a column for each detector."""
    text = next(filter(None, map(file.keywords.get, SPILL_KEYWORDS)), "") or _comp_keyword(file)
    count, *cells = (cell.strip() for cell in text.rstrip(", ").split(","))
    try:
        n = int(count)
        values = np.array(cells[n:], float).reshape(n, n)
    except ValueError:
        raise InputError(f"{file.path} has a malformed spillover keyword; {_FIX}.") from None
    if np.array_equal(values, np.eye(n)):
        return None
    by_number = {str(j + 1): channel.name for j, channel in enumerate(file.channels)}
    by_number |= {channel.name: channel.name for channel in file.channels}
    names = [by_number.get(name, name) for name in cells[:n]]
    return pd.DataFrame(values, names, names)


def _comp_keyword(file: FcsFile) -> str:
    """$COMP is a spillover matrix where it names its channels. Bare numbers have no one meaning."""
    text = file.keywords.get("comp", "")
    cells = [cell.strip() for cell in text.split(",")[1:]]
    if cells and cells[0] in (channel.name for channel in file.channels):
        return text
    if not all(re.fullmatch(r"-?(0|1|100)?(\.0*)?", cell) for cell in cells):
        log.warning(
            "%s has a $COMP keyword without channel names, which was not applied; if the "
            "instrument did not compensate, %s.",
            file.path,
            _FIX,
        )
    return "0"


def read_spillover(path: Path) -> pd.DataFrame:
    """A square table with channels as headings, in fractions or per cent."""
    table = read_numbers(path, header=True)
    if table.shape[0] != table.shape[1]:
        raise InputError(
            f"{path} is not square: it has {len(table)} rows and {table.shape[1]} columns."
        )
    if set(table.index) == set(table.columns):
        table = table.loc[list(table.columns)]
    names = [name.split(" :: ")[0] for name in table.columns]  # FlowJo adds the antibody
    return pd.DataFrame(table.to_numpy(), names, names)


def unmixing(spillover: pd.DataFrame, file: FcsFile) -> Array:
    """The matrix that turns a row of all the file's channels into its compensated values."""
    found = [find_channels(str(name), file.channels) for name in spillover.columns]
    if absent := [name for name, j in zip(spillover.columns, found, strict=True) if len(j) != 1]:
        raise InputError(f"{file.path} lacks the spillover's channels {listing(absent)}; {_FIX}.")
    values, columns = spillover.to_numpy(float), [j for (j,) in found]
    if np.allclose(np.diag(values), 100):
        values = values / 100
    is_sound = np.isfinite(values).all() and len(set(columns)) == len(columns)
    if not is_sound or np.linalg.cond(values) > 1e8:
        raise InputError(f"The spillover matrix for {file.path} cannot be inverted; {_FIX}.")
    matrix = np.eye(len(file.channels))
    matrix[np.ix_(columns, columns)] = np.linalg.inv(values)
    return matrix


def has_compensated_channels(file: FcsFile) -> bool:
    return any(map(is_compensated, file.channels))


def looks_compensated(linear: Array, matrix: Array) -> bool:
    """Whether compensating would take away light that is not there.

    Programs that export compensated values often keep the keyword. A second pass pushes the cells
    that are brightest for a dye down in the channels that it spills into: far below zero, or in a
    dim sample below the other cells' background.
    """
    values = linear[np.isfinite(linear).all(axis=1)] @ matrix
    if len(values) < 200:
        return False
    spillover = np.linalg.inv(matrix) - np.eye(len(matrix))
    background = np.quantile(values, 0.1, axis=0)
    lost, expected = np.zeros(2), np.zeros(2)
    dyes = np.flatnonzero(spillover.max(axis=1) > 0.02)
    for dye in dyes:
        ordered = values[np.argsort(values[:, dye])]
        bright, dim = ordered[-len(values) // 50 :], ordered[: len(values) // 2]
        low, middle = np.quantile(bright, [0.1, 0.5], axis=0)
        rises = middle[dye] - np.array([0, np.median(dim[:, dye])])
        spilled = np.maximum(np.outer(rises, spillover[dye]), 0)
        falls = np.array([-middle, background - low])
        falls[1, falls[1] > 2 * spilled[1]] = 0  # these cells lack a marker that the rest have
        lost += np.clip(falls, 0, spilled).sum(axis=1)
        expected += spilled.sum(axis=1)
    is_lost = lost > _LOST * expected
    # Among few dyes or events, the cells' own differences can pass for a fall in background.
    return bool(is_lost[0] or (is_lost[1] and len(dyes) >= 5 and len(values) >= 2000))

"""Spillover matrices: from a file's keywords or a table, and how to undo them."""

import logging
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from unstir.cytometry.preprocessing.compensation_traces import SPILLS
from unstir.cytometry.reading.channels import find_channels, reasons_to_leave_out, spelling
from unstir.cytometry.reading.fcs import FcsFile, distinct
from unstir.cytometry.reading.fcs_keywords import numbers
from unstir.engine.arrays import Array
from unstir.errors import InputError, listing
from unstir.io.tables import looks_numeric, numeric_columns, read_cells

log = logging.getLogger(__name__)

Compensation: TypeAlias = str | pd.DataFrame  # one of the modes, or a matrix
MODES = ("auto", "file", "none")
_KEYWORDS = ("spillover", "spill")
_NO_SPILL = 1e-4  # SpectroFlo writes 1e-6 into a matrix that does nothing
_FIX = "give a matrix with --compensation, or --compensation none"


def spillover_path(wish: object) -> Path | None:
    """The table that a choice of compensation names, if it does."""
    return Path(wish) if isinstance(wish, str | Path) and wish not in MODES else None


def spillover_of(file: FcsFile) -> pd.DataFrame | None:
    """The file's own matrix: a row for each dye's channel, a column for each detector."""
    text = next(filter(None, map(file.keywords.get, _KEYWORDS)), "") or _comp_keyword(file)
    count, *cells = (cell.strip() for cell in text.rstrip(", ").split(","))
    try:
        if (n := int(count)) == len(cells):  # names alone
            return None
        values = np.reshape(numbers(",".join(cells[n:]), n * n), (n, n))
    except ValueError:
        raise InputError(f"{file.path} has a malformed spillover keyword; {_FIX}.") from None
    if any(np.allclose(values, unit * np.eye(n), rtol=0, atol=_NO_SPILL) for unit in (0, 1, 100)):
        return None
    by_number = {str(j + 1): channel.name for j, channel in enumerate(file.channels)}
    by_number |= {channel.name: channel.name for channel in file.channels}
    names = distinct(by_number.get(name, name) for name in cells[:n])
    return _saved_part(pd.DataFrame(values, names, names), file)


def _saved_part(table: pd.DataFrame, file: FcsFile) -> pd.DataFrame:
    """Without the channels that were not saved, unless they may just have been renamed."""
    found = [find_channels(name, file.channels) for name in table.columns]
    is_saved, covered = np.array([bool(j) for j in found]), {j for some in found for j in some}
    markers = {j for j, reason in enumerate(reasons_to_leave_out(file.channels)) if not reason}
    if is_saved.all() or not markers <= covered or not covered:
        return table
    spilling = table.loc[~is_saved, is_saved].abs().max(axis=1) > SPILLS * np.diag(table).max()
    if spilling.any():
        log.warning(
            "%s lacks the channel %s of its matrix; if that dye was used, its spill remains.",
            file.path,
            listing(spilling.index[spilling]),
        )
    return table.loc[is_saved, is_saved]


def says_it_is_done(file: FcsFile) -> bool:
    """Unmixed channels, or the $DFCiTOj with which an instrument records what it subtracted."""
    return any(
        (key.startswith("dfc") and re.search("[1-9]", value))
        or (key.endswith("type") and value.lower().startswith("unmixed"))
        for key, value in file.keywords.items()
    )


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


def read_spillover(path: Path, decimal: str | None = None) -> pd.DataFrame:
    """A table with channels as headings: square, or with fewer rows, which are named spectra."""
    table = read_cells(path, decimal=decimal)
    is_text = np.array([not name or not any(map(looks_numeric, c)) for name, c in table.items()])
    values, names = numeric_columns(table.loc[:, ~is_text], path), _bare(table.columns[~is_text])
    dyes = list(table.loc[:, is_text].iloc[:, 0]) if is_text.any() else names
    # Rows that are named after channels are those of a square table that has lost some.
    is_spectra = len(values) < len(names) and not {*_bare(dyes)} <= {*names}
    if len(values) != len(names) and not is_spectra:
        raise InputError(
            f"{path} is not square: it has {len(values)} rows and {len(names)} columns."
        )
    if np.isnan(values).any():
        raise InputError(f"{path} lacks a number; write 0 where a dye does not spill.")
    if is_spectra:
        return pd.DataFrame(values, dyes, names)
    for _, cells in table.loc[:, is_text].items():  # one may name the rows; others are remarks
        rows = [spelling(name) for name in _bare(cells)]
        if sorted(rows) == sorted(map(spelling, names)):
            values = values[[rows.index(spelling(name)) for name in names]]
            break
    if (np.diag(values) <= values.max(axis=1) / 10).any():
        raise InputError(f"{path} needs 1 or 100 where each dye's row meets its own channel.")
    return pd.DataFrame(values, names, names)


def _bare(names: Iterable[str]) -> list[str]:
    """FlowJo adds the antibody to a channel's name."""
    return [name.split(" :: ")[0] for name in names]


class Unmixing:
    """A spillover matrix, fitted to one file's channels.

    Attributes
    ----------
    columns, spillover
        The channels that take part, by name so that their order in the file changes no digit,
        and the matrix in that order.
    """

    def __init__(self, table: pd.DataFrame, file: FcsFile) -> None:
        found = [find_channels(str(name), file.channels) for name in table.columns]
        if absent := [name for name, j in zip(table.columns, found, strict=True) if len(j) != 1]:
            raise InputError(
                f"{file.path} lacks the spillover's channels {listing(absent)}; {_FIX}."
            )
        order = sorted(range(len(found)), key=lambda i: file.channels[found[i][0]].name)
        self.columns = [found[i][0] for i in order]
        values = table.to_numpy(float)[np.ix_(order, order)]
        self.spillover = values / 100 if np.allclose(np.diag(values), 100) else values
        is_sound = (np.abs(values) < 1e6).all() and len(set(self.columns)) == len(order)
        if not is_sound or np.linalg.svd(self.spillover, compute_uv=False).min() < 1e-8:
            raise InputError(f"The spillover matrix for {file.path} cannot be inverted; {_FIX}.")
        self._inverse = np.linalg.inv(self.spillover).T.astype(np.float32)

    def apply(self, linear: Array) -> None:
        """Compensate all channels (channels, n) in place."""
        raw = linear[self.columns]
        values = self._inverse @ raw
        if not np.isfinite(values.sum()):  # one such value would spoil the event's other channels
            repaired = self._inverse @ np.nan_to_num(raw, posinf=0, neginf=0)
            values = np.where(np.isfinite(raw), repaired, raw)
        linear[self.columns] = values

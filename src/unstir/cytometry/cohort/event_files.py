"""One file of events, in any format, as blocks of compensated values."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from unstir.cytometry.preprocessing.compensation import Compensation, Unmixing, spillover_of
from unstir.cytometry.preprocessing.compensation_traces import Form, form_of
from unstir.cytometry.preprocessing.transforms import look_transformed
from unstir.cytometry.reading.channels import is_compensated, reasons_to_leave_out
from unstir.cytometry.reading.fcs import Channel, FcsFile
from unstir.engine.arrays import Array
from unstir.engine.parallel.blocks import blocks_of

log = logging.getLogger(__name__)

_BLOCK_ROWS, _BLOCK_VALUES = 1 << 16, 1 << 22
_PEEK_ROWS = 5000
_UNCHANGED = ("original", "nondatamodified")  # values of $ORIGINALITY
_DONE = "done before"


class EventFile:
    """A table of events, which is held in memory and taken as it is.

    Attributes
    ----------
    compensation
        What is done about spillover, in words.
    form
        What the values show of an earlier compensation, if that had to be asked.
    """

    compensation = "none"
    is_transformed = True
    file: FcsFile | None = None
    unmixing: Unmixing | None = None
    form: Form | None = None

    def __init__(self, path: Path, table: pd.DataFrame) -> None:
        self.path = path
        self.channels = [Channel(str(name)) for name in table.columns]
        with np.errstate(over="ignore"):
            self._values = table.to_numpy(np.float32)
        self.n_events = len(table)

    @property
    def blocks(self) -> list[slice]:
        return blocks_of(self.n_events, min(_BLOCK_ROWS, _BLOCK_VALUES // len(self.channels) + 1))

    def linear(self, rows: slice, picked: Array | None = None) -> Array:
        """All channels (n, channels), uncompensated, of a block or of the events `picked` in it."""
        block: Array = self._values[rows]
        return block if picked is None else block[picked]

    def compensated(self, linear: Array, columns: Sequence[int]) -> Array:
        """Some channels of a result of `linear`, as (columns, n)."""
        if self.unmixing is None:
            return linear.T[list(columns)]
        values = np.array(linear.T, order="C")
        with np.errstate(invalid="ignore", over="ignore"):
            self.unmixing.apply(values)
        return values[list(columns)]

    def head(self, columns: Sequence[int], n_events: int = _PEEK_ROWS) -> Array:
        """The first events, compensated, as (columns, n)."""
        return self.compensated(self.linear(slice(n_events)), columns)

    def skip_compensation(self) -> None:
        self.unmixing, self.compensation = None, _DONE


class FcsEventFile(EventFile):
    """An FCS file, which is read when needed and compensated once."""

    file: FcsFile

    def __init__(self, path: Path, compensation: Compensation) -> None:
        self.path, self.file = path, FcsFile(path)
        self.channels, self.n_events = self.file.channels, self.file.n_events
        peek = self.linear(slice(_PEEK_ROWS))
        stained = [not reason for reason in reasons_to_leave_out(self.channels)]
        self.is_transformed = not self.file.is_integer and look_transformed(peek[:, stained])
        if isinstance(compensation, pd.DataFrame):
            self._use_given(compensation, peek)
        elif compensation != "none":
            self._use_own(peek, is_forced=compensation == "file")

    def linear(self, rows: slice, picked: Array | None = None) -> Array:
        with np.errstate(invalid="ignore", over="ignore"):
            return self.file.read_linear(rows, picked).astype(np.float32, copy=False)

    def _use_given(self, spillover: pd.DataFrame, peek: Array) -> None:
        """Giving a matrix says that the values are raw, so it is applied where in doubt."""
        unmixing = None if self._is_plainly_processed else Unmixing(spillover, self.file)
        if unmixing and form_of(peek[:, unmixing.columns], unmixing.spillover) != Form.COMPENSATED:
            self.unmixing, self.compensation = unmixing, "given matrix"
        else:
            log.warning("%s is compensated already, so the matrix was not applied.", self.path)
            self.skip_compensation()

    def _use_own(self, peek: Array, *, is_forced: bool) -> None:
        if self._is_plainly_processed and not is_forced:
            self.skip_compensation()
        elif (spillover := spillover_of(self.file)) is not None:
            self.unmixing, self.compensation = Unmixing(spillover, self.file), "file's matrix"
            if not is_forced:
                self.form = form_of(peek[:, self.unmixing.columns], self.unmixing.spillover)
        if self.form is Form.COMPENSATED:
            log.warning("%s looks compensated already, so it was not compensated again.", self.path)
            self.skip_compensation()

    @property
    def _is_plainly_processed(self) -> bool:
        return self.is_transformed or any(map(is_compensated, self.channels))

    @property
    def claims_to_be_raw(self) -> bool:
        """Whole numbers, or the instrument's word, which flowCore copies whatever it changes."""
        keywords = self.file.keywords
        is_rewritten = any(key.startswith("flowcore") for key in keywords)
        is_original = keywords.get("originality", "").lower() in _UNCHANGED
        return self.file.is_integer or (is_original and not is_rewritten)

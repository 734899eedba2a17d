"""One file of events, in any format, as blocks of compensated values."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd

from unstir.cytometry.preprocessing.compensation import (
    Compensation,
    Unmixing,
    says_it_is_done,
    spillover_of,
)
from unstir.cytometry.preprocessing.compensation_traces import SPILLS, Form, form_of
from unstir.cytometry.preprocessing.spectra import SpectralUnmixing, raw_detectors
from unstir.cytometry.preprocessing.transforms import look_transformed
from unstir.cytometry.reading.channels import is_compensated, reasons_to_leave_out, role
from unstir.cytometry.reading.fcs import Channel, FcsFile
from unstir.engine.arrays import Array
from unstir.engine.parallel.blocks import blocks_of
from unstir.errors import InputError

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

    @property
    def detectors(self) -> list[int]:
        """The channels that the markers are computed from, if those are not taken as stored."""
        return self.unmixing.columns if self.unmixing else []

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
    """An FCS file, which is read when needed and compensated or unmixed once.

    Attributes
    ----------
    own
        The file's matrix, whether or not it is applied.
    lacks_matrix, hides_its_form
        Whether it seems to need a matrix and has none; or has one, and transformed values.
    """

    file: FcsFile
    own: Unmixing | None = None
    lacks_matrix = hides_its_form = False
    _spectral: SpectralUnmixing | None = None

    def __init__(self, path: Path, compensation: Compensation, origin: int = 0) -> None:
        self.path, self.file = path, FcsFile(path, origin)
        self.channels, self.n_events = self.file.channels, self.file.n_events
        peek = self.peek()
        stained = [not reason for reason in reasons_to_leave_out(self.channels)]
        self.is_transformed = not self.file.is_integer and look_transformed(peek[:, stained])
        detectors = raw_detectors(self.file, peek)
        if not isinstance(compensation, pd.DataFrame):
            if compensation != "none":
                self._use_own(peek, is_forced=compensation == "file")
        elif len(compensation) < len(compensation.columns):
            self._use_spectra(compensation, peek)
        else:
            self._use_given(compensation, peek)
        self._set_aside(detectors)

    @property
    def detectors(self) -> list[int]:
        return self._spectral.columns if self._spectral else super().detectors

    def linear(self, rows: slice, picked: Array | None = None) -> Array:
        with np.errstate(invalid="ignore", over="ignore"):
            values = self.file.read_linear(rows, picked).astype(np.float32, copy=False)
            return np.hstack([values, self._spectral(values)]) if self._spectral else values

    def peek(self) -> Array:
        return self.linear(slice(_PEEK_ROWS))

    def borrow(self, other: "FcsEventFile") -> None:
        """Use the matrix of a file with the same channels."""
        self.unmixing, self.compensation = other.own, f"matrix of {other.path.name}"
        self.form, self.lacks_matrix = Form.RAW, False

    def _use_spectra(self, spectra: pd.DataFrame, peek: Array) -> None:
        if set(spectra.index) <= {channel.name for channel in self.channels if channel.label}:
            self.skip_compensation()  # a labelled copy
            return
        if self.is_transformed:
            raise InputError(f"{self.path} holds transformed values, which cannot be unmixed.")
        self._spectral, self.compensation = SpectralUnmixing(spectra, self.file), "unmixed"
        self._spectral.check(peek)
        self.channels = [
            replace(channel, label="", role="detector") if role(channel) == "marker" else channel
            for channel in self.channels
        ] + self._spectral.dyes

    def _use_given(self, spillover: pd.DataFrame, peek: Array) -> None:
        """Giving a matrix says that the values are raw, so it is applied where in doubt."""
        unmixing = None if self._is_plainly_processed else Unmixing(spillover, self.file)
        if unmixing and form_of(peek[:, unmixing.columns], unmixing.spillover) != Form.COMPENSATED:
            self.unmixing, self.compensation = unmixing, "given matrix"
        else:
            log.warning("%s is compensated already, so the matrix was not applied.", self.path)
            self.skip_compensation()

    def _use_own(self, peek: Array, *, is_forced: bool) -> None:
        keywords = self.file.keywords
        if self._is_plainly_processed and not is_forced:
            is_named = any(map(is_compensated, self.channels))
            self.hides_its_form = not is_named and bool({"spill", "spillover"} & keywords.keys())
            self.skip_compensation()
        elif (spillover := spillover_of(self.file)) is not None:
            self.own = self.unmixing = Unmixing(spillover, self.file)
            self.compensation = "file's matrix"
            if is_forced:
                return
            values = peek[:, self.own.columns]
            # Scripts often transform the matrix's channels alone.
            if not self.file.is_integer and look_transformed(values):
                self.is_transformed = self.hides_its_form = True
            else:
                self.form = form_of(values, self.own.spillover)
            if self.hides_its_form or self.form is Form.COMPENSATED:
                self.skip_compensation()
        elif says_it_is_done(self.file):
            self.skip_compensation()
        else:
            self.lacks_matrix = True

    def _set_aside(self, detectors: list[int]) -> None:
        """A spectrum's detectors are no markers, but for those that a matrix makes a dye's own."""
        if not detectors:
            return
        dyes = set()
        if matrix := self.unmixing or self.own:
            spills = (np.abs(matrix.spillover) > SPILLS).sum(axis=1) > 1
            dyes = set(compress(matrix.columns, spills))
        self.channels = [
            replace(channel, role="detector") if j in detectors and j not in dyes else channel
            for j, channel in enumerate(self.channels)
        ]
        self.lacks_matrix = False
        if sum(role(channel) == "marker" for channel in self.channels) < 2:
            raise InputError(
                f"{self.path} holds a spectral cytometer's raw detectors, not dyes; add --controls "
                "with the folder of its single-stain controls, or give the unmixed file."
            )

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

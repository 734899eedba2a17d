"""One file of events, in any format, as blocks of compensated values."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from unstir.cytometry.channels import role
from unstir.cytometry.compensation import (
    has_compensated_channels,
    looks_compensated,
    spillover_of,
    unmixing,
)
from unstir.cytometry.fcs import Channel, FcsFile
from unstir.engine.arrays import Array, dense
from unstir.errors import InputError, listing
from unstir.io.anndata_files import read_h5ad
from unstir.io.files import file_kind, reading
from unstir.io.numbers import MISSING, looks_numeric
from unstir.io.tables import numeric_columns, read_numbers, read_table

log = logging.getLogger(__name__)

Compensation: TypeAlias = str | pd.DataFrame
FCS_KINDS = (".fcs", ".lmd")
_BLOCK_ROWS = 1 << 16
_PEEK_ROWS = 5000
_TRANSFORMED_BELOW = 20  # no logicle or arcsinh scale reaches this


class Sample:
    """A table of events, which is held in memory and taken as it is."""

    compensation = "none"
    is_transformed = True
    file: FcsFile | None = None

    def __init__(self, path: Path) -> None:
        self.path = path
        table = _read_events_table(path)
        self.channels = [Channel(str(name)) for name in table.columns]
        self._values = table.to_numpy()
        self.n_events = len(table)

    @property
    def blocks(self) -> list[slice]:
        starts = range(0, self.n_events, _BLOCK_ROWS)
        return [slice(i, min(i + _BLOCK_ROWS, self.n_events)) for i in starts]

    def read(self, columns: Sequence[int], rows: slice, picked: Array | None = None) -> Array:
        """Values (columns, events) of a block, or of the events `picked` in it."""
        block = self._values[rows] if picked is None else self._values[rows][picked]
        with np.errstate(over="ignore"):
            return np.ascontiguousarray(block.T[list(columns)], np.float32)


class FcsSample(Sample):
    """An FCS file, which is read when needed and compensated once."""

    file: FcsFile

    def __init__(self, path: Path, compensation: Compensation) -> None:
        self.path, self.file = path, FcsFile(path)
        self.channels, self.n_events = self.file.channels, self.file.n_events
        peek = self.file.read_linear(slice(_PEEK_ROWS))
        self.is_transformed = self._looks_transformed(peek)
        self._unmixing: Array | None = None
        self.compensation = self._choose_compensation(compensation, peek)

    def read(self, columns: Sequence[int], rows: slice, picked: Array | None = None) -> Array:
        linear = self.file.read_linear(rows, picked)
        if self._unmixing is None:
            return np.ascontiguousarray(linear.T[list(columns)], np.float32)
        matrix = self._unmixing[:, columns].T.astype(np.float32)
        linear = linear.astype(np.float32, copy=False)
        with np.errstate(invalid="ignore"):
            values = matrix @ linear.T
        if not np.isfinite(values.sum()):  # one such value would spoil the event's other channels
            rows_hit = ~np.isfinite(values).all(axis=0)
            hit = linear[rows_hit].T
            repaired = matrix @ np.nan_to_num(hit, posinf=0, neginf=0)
            values[:, rows_hit] = np.where(np.isfinite(hit[columns,]), repaired, hit[columns,])
        return np.asarray(values)

    def _looks_transformed(self, peek: Array) -> bool:
        stained = peek[:, [role(channel) == "marker" for channel in self.channels]]
        if self.file.is_integer or not stained.size:
            return False
        tops = np.abs(np.nan_to_num(stained, posinf=0, neginf=0)).max(axis=0)
        return bool(
            np.sum((tops > 0) & (tops < _TRANSFORMED_BELOW)) >= 0.75 * max(np.sum(tops > 0), 1)
        )

    def _choose_compensation(self, wish: Compensation, peek: Array) -> str:
        is_given = isinstance(wish, pd.DataFrame)
        mode = "given" if is_given else wish
        if mode == "none":
            return "none"
        if mode != "file" and (self.is_transformed or has_compensated_channels(self.file)):
            if is_given:
                log.warning(
                    "%s is already compensated or transformed; the matrix was not applied.",
                    self.path,
                )
            return "done before"
        spillover = wish if is_given else spillover_of(self.file)
        if spillover is None:
            return "none"
        matrix = unmixing(spillover, self.file)
        if mode != "file" and looks_compensated(peek, matrix):
            log.warning("%s looks compensated already, so it was not compensated again.", self.path)
            return "done before"
        self._unmixing = matrix
        return "given matrix" if is_given else "file's matrix"


def open_samples(paths: Iterable[str | Path], compensation: Compensation) -> dict[str, Sample]:
    """Samples by name. A folder stands for its FCS files."""
    files = [file for path in paths for file in _files_in(Path(path))]
    if not files:
        raise InputError("Give at least one file of events.")
    places = [file.resolve() for file in files]
    if len(set(places)) < len(places):
        twice = next(file for file in files if places.count(file.resolve()) > 1)
        raise InputError(f"{twice} is given twice.")
    samples = [FcsSample(f, compensation) if _is_fcs(f) else Sample(f) for f in files]
    if empty := [sample.path for sample in samples if not sample.n_events]:
        if len(empty) == len(samples):
            raise InputError(f"There are no events in {listing(empty)}.")
        log.warning("There are no events in %s.", listing(empty))
    return dict(zip(_sample_names(files), samples, strict=True))


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [
        f for f in sorted(path.iterdir()) if f.suffix.lower() in FCS_KINDS and f.name[0] != "."
    ]
    if not files:
        raise InputError(f"The folder {path} holds no FCS files.")
    return files


def _is_fcs(path: Path) -> bool:
    with reading(path, "a file"), path.open("rb") as stream:  # older instruments write "name.001"
        return path.suffix.lower() in FCS_KINDS or stream.read(5) in (b"FCS2.", b"FCS3.")


def _sample_names(files: list[Path]) -> list[str]:
    stems = [file.name[: file.name.lower().rfind(file_kind(file))] or file.name for file in files]
    in_folders = [
        f"{f.absolute().parent.name}/{stem}" for f, stem in zip(files, stems, strict=True)
    ]
    options = (stems, [file.name for file in files], in_folders, [str(file) for file in files])
    return next(names for names in options if len(set(names)) == len(names))


def _read_events_table(path: Path) -> pd.DataFrame:
    """The columns of numbers. Columns of text, such as a sample's name, are not markers."""
    if file_kind(path) == ".h5ad":
        data = read_h5ad(path)
        if data.X is None:
            raise InputError(f"{path} holds no matrix X.")
        return pd.DataFrame(dense(data.X), columns=data.var_names)
    if file_kind(path) in FCS_KINDS:
        raise InputError(f"{path} is compressed; unpack it first.")
    try:
        return read_numbers(path)
    except InputError:
        table = read_table(path, header=None)
        is_text = np.array([_is_text(table.iloc[:200, j]) for j in range(table.shape[1])])
        if is_text.all() or not is_text[1:].any():
            raise
    log.info("Columns of text in %s were left out: %s.", path, listing(table.columns[is_text]))
    numbers = table.loc[:, ~is_text]
    return pd.DataFrame(numeric_columns(numbers, path), columns=numbers.columns)


def _is_text(cells: pd.Series) -> bool:
    filled = [cell for cell in cells if cell not in MISSING]
    return 2 * sum(map(looks_numeric, filled)) < len(filled)

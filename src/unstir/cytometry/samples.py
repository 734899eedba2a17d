"""One file of events, in any format, as blocks of compensated values."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from unstir.cytometry.channels import reasons_to_leave_out
from unstir.cytometry.compensation import (
    has_compensated_channels,
    looks_compensated,
    spillover_of,
    unmixing,
)
from unstir.cytometry.fcs import Channel, FcsFile
from unstir.cytometry.transforms import look_transformed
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
_DONE = "done before"
_MOST_NAMED = 20  # faulty files in one message


class Sample:
    """A table of events, which is held in memory and taken as it is."""

    compensation = "none"
    is_transformed = True
    file: FcsFile | None = None

    def __init__(self, path: Path) -> None:
        self.path = path
        table = _measured(_read_events_table(path), path)
        self.channels = [Channel(str(name)) for name in table.columns]
        self._values = table.to_numpy()
        self.n_events = len(table)

    @property
    def blocks(self) -> list[slice]:
        starts = range(0, self.n_events, _BLOCK_ROWS)
        return [slice(i, min(i + _BLOCK_ROWS, self.n_events)) for i in starts]

    def peek(self, columns: Sequence[int]) -> Array:
        """The first events (n, columns)."""
        return self.read(columns, slice(_PEEK_ROWS)).T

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
        stained = [not reason for reason in reasons_to_leave_out(self.channels)]
        self.is_transformed = not self.file.is_integer and look_transformed(peek[:, stained])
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

    def shows_spillover(self) -> bool:
        """Whether its cells are bright enough that compensating once too often would show."""
        if self._unmixing is None:
            return False
        peek = self.file.read_linear(slice(_PEEK_ROWS))
        return looks_compensated(
            peek[np.isfinite(peek).all(axis=1)] @ self._unmixing, self._unmixing
        )

    def skip_compensation(self) -> None:
        self._unmixing, self.compensation = None, _DONE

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
            return _DONE
        spillover = wish if is_given else spillover_of(self.file)
        if spillover is None:
            return "none"
        matrix = unmixing(spillover, self.file)
        if mode != "file" and looks_compensated(peek, matrix):
            log.warning("%s looks compensated already, so it was not compensated again.", self.path)
            return _DONE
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
    samples = _opened(files, compensation)
    if not isinstance(compensation, str) or compensation == "auto":
        _follow_the_bright([s for s in samples if isinstance(s, FcsSample)])
    if empty := [sample.path for sample in samples if not sample.n_events]:
        if len(empty) == len(samples):
            raise InputError(f"There are no events in {listing(empty)}.")
        log.warning("There are no events in %s.", listing(empty))
    return dict(zip(_sample_names(files), samples, strict=True))


def _opened(files: list[Path], compensation: Compensation) -> list[Sample]:
    """A cohort without some of its samples is another result, so every faulty file is named."""
    samples, faults = [], []
    for file in files:
        try:
            samples.append(FcsSample(file, compensation) if _is_fcs(file) else Sample(file))
        except InputError as error:
            if len(files) == 1:
                raise
            faults.append(str(error))
    if faults:
        heading = f"{len(faults)} of {len(files)} files cannot be used; mend or remove them:"
        raise InputError("\n  ".join([heading, *faults[:_MOST_NAMED]]))
    return samples


def _follow_the_bright(samples: list[FcsSample]) -> None:
    """A dim sample cannot tell whether it was compensated; those exported with it can."""
    dim = [sample for sample in samples if sample.compensation not in (_DONE, "none")]
    has_done = any(
        sample.compensation == _DONE and not has_compensated_channels(sample.file)
        for sample in samples
    )
    if dim and has_done and not any(sample.shows_spillover() for sample in dim):
        log.warning(
            "The other files are compensated already, so %s was taken to be too.",
            listing(sample.path for sample in dim),
        )
        for sample in dim:
            sample.skip_compensation()


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [
        f for f in sorted(path.iterdir()) if f.suffix.lower() in FCS_KINDS and f.name[0] != "."
    ]
    if not files:
        raise InputError(f"The folder {path} holds no FCS files; name tables one by one.")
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


def _measured(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Without the columns that are empty or that number the rows, as R's "X" does."""
    head = table.iloc[:_PEEK_ROWS].to_numpy(float)
    with np.errstate(invalid="ignore"):
        is_count = (np.diff(head, axis=0) == 1).all(axis=0) & (len(head) >= 10)
    is_idle = is_count | table.isna().all().to_numpy()
    if is_idle.all() or not is_idle.any():
        return table
    names = listing(table.columns[is_idle])
    log.info("Columns of %s that are empty or number the rows were left out: %s.", path, names)
    return table.loc[:, ~is_idle]


def _is_text(cells: pd.Series) -> bool:
    filled = [cell for cell in cells if cell not in MISSING]
    return 2 * sum(map(looks_numeric, filled)) < len(filled)

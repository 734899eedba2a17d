"""Sparse rows in arrays that are read by slices, and their transposition in bounded memory."""

import tempfile
import threading
import weakref
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from unstir.engine.arrays import Array, Matrix
from unstir.engine.parallel.blocks import collect
from unstir.errors import InputError
from unstir.io.files import reading

_PART_ENTRIES = 8_000_000


@dataclass(frozen=True)
class CompressedRows:
    """The three arrays of CSR, of any kind that takes slices."""

    values: Any
    columns: Any
    starts: Any
    width: int

    def __getitem__(self, rows: slice) -> Matrix:
        starts = self.starts[rows.start : rows.stop + 1]
        stored = slice(int(starts[0]), int(starts[-1]))
        starts = starts - starts[0]
        if starts[-1] < 2**31:  # or scipy would widen the columns to match
            starts = starts.astype(np.int32)
        arrays = self.values[stored], self.columns[stored], starts
        return sparse.csr_array(arrays, (len(starts) - 1, self.width))


def transposed(matrix: CompressedRows, path: Path) -> CompressedRows:
    """Turn bands of rows one at a time, then join them side by side, into temporary files."""
    dtypes = matrix.values.dtype, np.int32
    values, columns, band_starts = map(_Spill, (*dtypes, np.int64))
    starts = np.zeros(matrix.width + 1, np.int64)

    def turn(rows: slice) -> CompressedRows:
        with reading(path, "a matrix"):
            band = matrix[rows]
        check_indices(band, path)
        band = band.T.tocsr()
        starts[:] += band.indptr
        offset = values.append(band.data)
        columns.append(band.indices)
        first = band_starts.append(band.indptr.astype(np.int64) + offset)
        return CompressedRows(values, columns, _From(band_starts, first), band.shape[1])

    parts = _parts(matrix.starts)
    bands = collect(map(turn, parts), len(parts), "Turning the matrix", None)
    joined_values, joined_columns = map(_Spill, dtypes)
    for rows in _parts(starts):
        block = sparse.hstack([band[rows] for band in bands], format="csr")
        joined_values.append(block.data)
        joined_columns.append(block.indices)
    return CompressedRows(joined_values, joined_columns, starts, len(matrix.starts) - 1)


def check_indices(matrix: Matrix, path: Path) -> None:
    """Scipy's conversions trust them, and would write outside their arrays."""
    try:
        matrix.check_format()
    except ValueError as error:
        raise InputError(f"{path} is damaged: its matrix points outside itself.") from error


def _parts(starts: Array) -> list[slice]:
    """Runs of rows with about equally many entries."""
    cuts = np.searchsorted(starts, np.arange(_PART_ENTRIES, starts[-1], _PART_ENTRIES))
    return [slice(a, b) for a, b in pairwise(sorted({0, *map(int, cuts), len(starts) - 1}))]


class _Spill:
    """A growing array in a file without a name, which so vanishes however the process ends."""

    def __init__(self, dtype: Any) -> None:
        self._dtype, self._length, self._lock = np.dtype(dtype), 0, threading.Lock()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, values: Array) -> int:
        """Returns where the values start. Nothing may have been read yet."""
        try:
            self._file.write(np.ascontiguousarray(values, self._dtype).data)
            self._file.flush()
        except OSError as error:
            raise OSError(
                f"Cannot write to {tempfile.gettempdir()}: {error.strerror}; set TMPDIR to a "
                "folder with room for the matrix twice."
            ) from error
        self._length += len(values)
        return self._length - len(values)

    def __getitem__(self, part: slice) -> Array:
        first, stop, _ = part.indices(self._length)
        values = np.empty(stop - first, self._dtype)
        with self._lock:
            self._file.seek(first * values.itemsize)
            self._file.readinto(values.data)
        return values


@dataclass(frozen=True)
class _From:
    array: _Spill
    first: int

    def __getitem__(self, part: slice) -> Array:
        return self.array[self.first + part.start : self.first + part.stop]

"""Matrices that stay in their HDF5 file or zarr store, and are read a block of rows at a time."""

import math
import threading
from pathlib import Path
from typing import Any

import numpy as np

from unstir.engine.arrays import Array, Matrix
from unstir.errors import InputError
from unstir.io.compressed_rows import CompressedRows, check_indices, transposed
from unstir.io.files import reading
from unstir.io.limits import ALWAYS_UNPACKED, check_expansion

_PROBED_VALUES = 100_000


class RowsOnDisk:
    """A dense array, or a group with the three arrays of CSR or CSC. It takes row slices only.

    A matrix that is stored by columns is turned into a temporary file when first read.
    """

    def __init__(self, path: Path, stored: Any, shape: tuple[int, int]) -> None:
        self.__setstate__((path, stored.name, shape))
        self._open(stored)

    def __getstate__(self) -> tuple[Path, str, tuple[int, int]]:
        return self.path.resolve(), self._name, self.shape

    def __setstate__(self, state: tuple[Path, str, tuple[int, int]]) -> None:
        # A worker's copy opens the file when first read: an error now would not reach the user.
        self.path, self._name, self.shape = state
        self._source: Any = None
        self._lock = threading.Lock()

    def _open(self, stored: Any) -> None:
        self._is_by_columns = stored.attrs.get("encoding-type") == "csc_matrix"
        if hasattr(stored, "shape"):
            source, is_whole = stored, tuple(stored.shape) == self.shape
        else:
            n_lines, width = self.shape[::-1] if self._is_by_columns else self.shape
            starts = stored["indptr"][:].astype(np.int64)
            source = CompressedRows(stored["data"], stored["indices"], starts, width)
            n_stored = min(source.values.shape[0], source.columns.shape[0])
            bounds = np.concatenate([[0], starts, [n_stored]])
            is_whole = len(starts) == n_lines + 1 and bool((np.diff(bounds) >= 0).all())
        if not is_whole:
            raise InputError(
                f"{self.path} is damaged: its matrix does not fit its rows and columns."
            )
        self._source = source

    def __getitem__(self, rows: slice) -> Matrix:
        with self._lock:
            if self._source is None:
                with reading(self.path, "a matrix"):
                    self._open(open_store(self.path)[self._name.lstrip("/")])
            if self._is_by_columns:
                self._source, self._is_by_columns = transposed(self._source, self.path), False
        with reading(self.path, "a matrix"):
            return self._source[slice(*rows.indices(self.shape[0])[:2])]

    def whole(self) -> Matrix:
        """All rows, fit to be handed to scipy."""
        matrix = self[:]
        if isinstance(self._source, CompressedRows):
            check_indices(matrix, self.path)
        return matrix

    def first_values(self) -> Array:
        """Enough to tell counts from other values, without turning the matrix."""
        with reading(self.path, "a matrix"):
            if isinstance(self._source, CompressedRows):
                return np.asarray(self._source.values[:_PROBED_VALUES])
            return np.asarray(self._source[: max(64, _PROBED_VALUES // self.shape[1])]).ravel()


def open_store(path: Path) -> Any:
    """The root group of an HDF5 file, or of a zarr store if the path is a folder.

    Both formats fill in what an array lacks, so a small file can claim any size; that is refused.
    """
    if path.is_dir():
        import zarr

        root: Any = zarr.open_group(path, mode="r")
        members = [member for _, member in root.members(max_depth=None)]
    else:
        import h5py

        root, members = h5py.File(path), []
        root.visititems(lambda _, member: members.append(member))
    arrays = [member for member in members if getattr(member, "shape", None)]
    claimed = sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays)
    if claimed > ALWAYS_UNPACKED:
        files = path.rglob("*") if path.is_dir() else [path]
        check_expansion(path, sum(file.stat().st_size for file in files), claimed)
    return root

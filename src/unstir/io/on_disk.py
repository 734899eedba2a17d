"""Matrices that stay in their HDF5 file or zarr store, and are read a block of rows at a time."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from unstir.engine.arrays import Matrix
from unstir.errors import InputError
from unstir.io.files import reading


class RowsOnDisk:
    """A dense array, or a group with the three arrays of CSR. It takes row slices only."""

    def __init__(self, path: Path, stored: Any, shape: tuple[int, int]) -> None:
        self.path, self.shape, self._name = path, shape, stored.name
        self._starts = None if hasattr(stored, "shape") else stored["indptr"][:].astype(np.int64)
        if self._starts is None:
            self._values, is_whole = stored, tuple(stored.shape) == shape
        else:
            self._values, self._columns = stored["data"], stored["indices"]
            n_stored = min(self._values.shape[0], self._columns.shape[0])
            bounds = np.concatenate([[0], self._starts, [n_stored]])
            is_whole = len(self._starts) == shape[0] + 1 and bool((np.diff(bounds) >= 0).all())
        if not is_whole:
            raise InputError(f"{path} is damaged: its matrix does not fit its rows and columns.")

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, such as a cluster's worker gets, opens the file for itself."""
        return _Unopened, (self.path.resolve(), self._name, self.shape)

    def __getitem__(self, rows: slice) -> Matrix:
        first, stop, _ = rows.indices(self.shape[0])
        with reading(self.path, "a matrix"):
            if self._starts is None:
                return self._values[first:stop]
            starts = self._starts[first : stop + 1]
            stored = slice(int(starts[0]), int(starts[-1]))
            arrays = self._values[stored], self._columns[stored], starts - starts[0]
            return sparse.csr_array(arrays, (stop - first, self.shape[1]))


def open_store(path: Path) -> Any:
    """The root group of an HDF5 file, or of a zarr store if the path is a folder."""
    if path.is_dir():
        import zarr

        return zarr.open_group(path, mode="r")
    import h5py

    return h5py.File(path)


class _Unopened:
    """Opens when first read: an error while a task is unpacked would not reach the user."""

    def __init__(self, path: Path, name: str, shape: tuple[int, int]) -> None:
        self.path, self.shape, self._name = path, shape, name

    @cached_property
    def _opened(self) -> RowsOnDisk:
        with reading(self.path, "a matrix"):
            return RowsOnDisk(self.path, open_store(self.path)[self._name.lstrip("/")], self.shape)

    def __getitem__(self, rows: slice) -> Matrix:
        return self._opened[rows]

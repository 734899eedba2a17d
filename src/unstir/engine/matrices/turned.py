"""The transpose of a large CSR matrix, made on all threads and held in less memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from unstir.engine.arrays import Array, Matrix, kernel_ready
from unstir.engine.jit import lean_kernel
from unstir.engine.parallel.blocks import even_blocks, map_items

_BAND = 1 << 16


@dataclass(frozen=True)
class Turned:
    """Like CSR, but an entry's column takes two bytes: it counts from the start of its band.

    A run is the entries of one row in one band of columns.
    """

    data: Array
    offsets: Array
    run_starts: Array  # (n_rows * n_bands + 1,)
    band_starts: Array
    shape: tuple[int, int]
    has_canonical_format = True

    @property
    def dtype(self) -> np.dtype:
        return self.data.dtype

    @property
    def nnz(self) -> int:
        return len(self.data)

    @property
    def indptr(self) -> Array:
        return self.run_starts[:: len(self.band_starts)]

    def columns_in(self, rows: slice | Array) -> Array:
        """That of each entry of these rows, as CSR would store them."""
        rows = np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        columns = np.empty((self.indptr[rows + 1] - self.indptr[rows]).sum(), np.int32)
        rows = kernel_ready(rows, np.int64)
        _unpack(rows, self.run_starts, self.band_starts, self.offsets, columns)
        return columns

    def __getitem__(self, rows: slice | Array) -> Matrix:
        firsts, ends = self.indptr[:-1][rows], self.indptr[1:][rows]
        starts = np.append(0, np.cumsum(ends - firsts))
        values = self.data[np.arange(starts[-1]) + np.repeat(firsts - starts[:-1], ends - firsts)]
        return sparse.csr_array(
            (values, self.columns_in(rows), starts), (len(firsts), self.shape[1])
        )


def is_sparse(matrix: Any) -> bool:
    return isinstance(matrix, Turned) or sparse.issparse(matrix)


def turned(matrix: Matrix) -> Turned:
    """From CSR without repeated entries."""
    (n_rows, n_columns), bands = matrix.shape, even_blocks(matrix.shape[0], _BAND)
    values, columns = (kernel_ready(x, x.dtype) for x in (matrix.data, matrix.indices))
    starts = [matrix.indptr[band.start : band.stop + 1].astype(np.int64) for band in bands]
    lengths = np.zeros((len(bands), n_columns), np.int64)
    map_items(
        lambda i: _count(columns[starts[i][0] : starts[i][-1]], lengths[i]), range(len(bands))
    )
    run_starts = np.append(0, np.cumsum(lengths.T))
    data, offsets = np.empty(matrix.nnz, values.dtype), np.empty(matrix.nnz, np.uint16)

    def scatter(i: int) -> None:
        _scatter(values, columns, starts[i], run_starts[i : -1 : len(bands)].copy(), data, offsets)

    map_items(scatter, range(len(bands)))
    band_starts = np.array([band.start for band in bands], np.int32)
    return Turned(data, offsets, run_starts, band_starts, (n_columns, n_rows))


@lean_kernel
def _count(columns: Array, counts: Array) -> None:
    for j in range(len(columns)):
        counts[columns[j]] += 1


@lean_kernel
def _scatter(
    values: Array, columns: Array, starts: Array, places: Array, data: Array, offsets: Array
) -> None:
    for i in range(len(starts) - 1):
        for j in range(starts[i], starts[i + 1]):
            place = places[columns[j]]
            data[place], offsets[place], places[columns[j]] = values[j], i, place + 1


@lean_kernel
def _unpack(rows: Array, run_starts: Array, band_starts: Array, offsets: Array, out: Array) -> None:
    n_done = 0
    for row in rows:
        for band in range(len(band_starts)):
            place = row * len(band_starts) + band
            run, first = offsets[run_starts[place] : run_starts[place + 1]], band_starts[band]
            target = out[n_done : n_done + len(run)]
            for j in range(len(run)):
                target[j] = first + run[j]
            n_done += len(run)

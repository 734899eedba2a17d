"""Operations that take a dense or a CSR matrix alike, and copy no more of it than they return."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from unstir.engine.arrays import Array, Matrix, kernel_ready
from unstir.engine.parallel.blocks import even_blocks, map_blocks, map_items

BLOCK_ENTRIES = 1 << 19  # the most of a sparse matrix that one thread ever holds dense
_CHUNK = 1 << 17  # entries that stay in the cache through a few operations


def unmasked(matrix: Any) -> Any:
    """NaN for a masked array's hidden entries, which plain conversion would bring back."""
    return np.ma.filled(matrix.astype(float), np.nan) if np.ma.isMaskedArray(matrix) else matrix


def canonical(matrix: Matrix) -> Matrix:
    """A C-ordered array, or CSR without repeated entries. The user's matrix is never changed."""
    if not sparse.issparse(matrix):
        return _by_rows(matrix)
    matrix = sparse.csr_array(matrix)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def transposed(matrix: Matrix) -> Matrix:
    return matrix.T.tocsr() if sparse.issparse(matrix) else _by_rows(matrix.T)


def _by_rows(matrix: Array) -> Array:
    if matrix.flags.c_contiguous:
        return kernel_ready(matrix, matrix.dtype)
    out = np.empty(matrix.shape, matrix.dtype)
    # In tiles that fit the cache; a transpose in one piece is several times slower.
    n_rows, n_columns = matrix.shape
    width = max(_CHUNK // n_rows, 256)
    tiles = [
        (rows, columns)
        for rows in even_blocks(n_rows, _CHUNK // min(width, n_columns))
        for columns in even_blocks(n_columns, width)
    ]
    map_items(lambda tile: np.copyto(out[tile], matrix[tile]), tiles)
    return out


def stored(matrix: Matrix) -> Array:
    """A dense matrix's entries, or those that a sparse one stores, as a flat view."""
    return np.asarray(matrix.data if sparse.issparse(matrix) else matrix.reshape(-1))


def by_chunks(function: Callable[[Array], Any], values: Array) -> Array:
    """A function's results on consecutive stretches of a flat array, found on all threads."""
    return np.array(map_blocks(lambda chunk: function(values[chunk]), len(values), _CHUNK))


def mapped(matrix: Matrix, function: Callable[[Array], Array], dtype: DTypeLike) -> Matrix:
    """Apply a function that keeps zeros zero. A sparse result shares the matrix's indices."""
    values = stored(matrix)
    out = np.empty(len(values), dtype)
    map_blocks(
        lambda chunk: np.copyto(out[chunk], function(values[chunk]), "unsafe"), len(out), _CHUNK
    )
    return with_entries(matrix, out)


def is_finite(matrix: Matrix) -> bool:
    values = stored(matrix)
    return values.dtype.kind != "f" or bool(by_chunks(lambda x: np.isfinite(x).all(), values).all())


def gaps_in(matrix: Matrix) -> Matrix:
    """Where the entries are NaN, stored like the matrix."""
    return mapped(matrix, np.isnan, bool)


def with_entries(matrix: Matrix, entries: Array) -> Matrix:
    if sparse.issparse(matrix):
        return sparse.csr_array((entries, matrix.indices, matrix.indptr), matrix.shape)
    return entries.reshape(matrix.shape)


def margins(
    matrix: Matrix, function: Callable[[Array], Array], down: Array, across: Array
) -> tuple[Array, Array]:
    """`function(matrix) @ across` and `down @ function(matrix)`, in double precision."""
    n_rows, n_columns = matrix.shape

    def work(rows: slice) -> tuple[Array, Array]:
        block = matrix[rows]
        block = with_entries(block, function(stored(block).astype(float, copy=False)))
        return block.dot(across), block.T.dot(down[rows])  # `@` keeps the GIL for a short result

    entries = max(BLOCK_ENTRIES if sparse.issparse(matrix) else _CHUNK, 8 * n_columns)
    blocks = even_blocks(n_rows, entries * n_rows // max(matrix.size, 1))
    by_row, by_column = zip(*map_items(work, blocks), strict=True)
    return np.concatenate(by_row), np.asarray(sum(by_column))


def picked(matrix: Matrix, rows: Array, columns: Array) -> Matrix:
    """These rows and columns, in this order. A broadcast view stays one."""
    if sparse.issparse(matrix):
        if not np.array_equal(rows, np.arange(matrix.shape[0])):
            matrix = matrix[rows]
        if not np.array_equal(columns, np.arange(matrix.shape[1])):
            matrix = matrix[:, columns]
            matrix.sort_indices()
        return matrix
    shape = len(rows), len(columns)
    rows, columns = (
        used if step else used[:1]
        for used, step in zip((rows, columns), matrix.strides, strict=True)
    )
    out = np.empty((len(rows), len(columns)), matrix.dtype)

    def work(block: slice) -> None:
        np.take(matrix[rows[block]], columns, axis=1, out=out[block], mode="clip")

    map_items(work, even_blocks(len(rows), _CHUNK // matrix.shape[1]))
    return out if out.shape == shape else np.broadcast_to(out, shape)

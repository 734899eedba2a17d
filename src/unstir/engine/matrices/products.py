"""Products of a large matrix with a thin one, and the least-squares steps that need no more."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np
from scipy import linalg

from unstir.engine.arrays import Array, Matrix, aligned_zeros, kernel_ready, padded
from unstir.engine.jit import lean_kernel
from unstir.engine.matrices.passes import map_pass, stored_rows
from unstir.engine.matrices.turned import is_sparse
from unstir.engine.vector import at_least, copy

Result = TypeVar("Result")

_WORK_PER_BLOCK = 40_000_000  # multiplications of dense entries: about a millisecond
_SPARSE_COST = 8  # of a stored entry, in dense ones
_FEWEST_ROWS = 128  # and so 64 in a block; numpy keeps the GIL through a product of 500 values
_CHUNK = 256  # columns that stay in the cache through all passes
_KRYLOV_STEPS = 5


def precision(matrix: Matrix) -> np.dtype:
    """That of the arithmetic on a matrix. Counts stored in one or two bytes get single."""
    return np.result_type(matrix.dtype, np.float32)


def times(matrix: Matrix, thin: Array) -> Array:
    """`matrix @ thin` for a dense or CSR matrix, in its precision."""
    out = np.empty((matrix.shape[0], thin.shape[1]), precision(matrix))
    _with_product(matrix, thin, lambda product, rows: product, out.__setitem__)
    return out


def least_squares_step(
    matrix: Matrix, weighted: Array, gram: Array, start: Array, first: int, passes: int
) -> tuple[Array, Array]:
    """Coordinate descent on tr(F' gram F) - 2 tr(F' weighted matrix') over F >= 0.

    F has a column for each row of the matrix, and its rows before `first` stay as in `start`. All
    columns share the Gram matrix, so each step runs across them in vector instructions. Returns F,
    and each column's fall of the objective from zero.
    """
    factor, explained = np.empty(start.shape), np.empty(start.shape[1])

    def store(rows: slice, relaxed: tuple[Array, Array]) -> None:
        factor[:, rows], explained[rows] = relaxed

    _with_product(matrix, weighted.T, partial(_relaxed, gram, start, first, passes), store)
    return factor, explained


def _relaxed(
    gram: Array, start: Array, first: int, passes: int, product: Array, rows: slice
) -> tuple[Array, Array]:
    overlaps = np.zeros((len(gram), padded(len(gram), 4)))
    overlaps[:, : len(gram)] = gram
    np.fill_diagonal(overlaps, 0)
    targets = kernel_ready(product.T, np.float64)
    factor = np.array(start[:, rows], np.float64, order="C")
    _relax(overlaps, gram.diagonal().copy(), targets, factor, first, passes, np.zeros(_CHUNK))
    return factor, np.einsum("kn,kn->n", factor, 2 * targets - gram @ factor)


def _with_product(
    matrix: Matrix,
    thin: Array,
    finish: Callable[[Array, slice], Result],
    store: Callable[[slice, Result], None],
) -> None:
    """`store` the result of `finish` on each block of rows of `matrix @ thin`."""
    n_rows, width = matrix.shape[0], thin.shape[1]
    # Whole vectors are faster.
    whole = aligned_zeros((len(thin), padded(width, 8)), precision(matrix))
    whole[:, :width] = thin

    def work(given: tuple[Matrix, ...], within: slice, rows: slice) -> Result:
        return finish(_product(given[0], within, whole)[:, :width], rows)

    entries, fewest = matrix.shape[1], _FEWEST_ROWS
    if is_sparse(matrix):
        entries, fewest = matrix.nnz // n_rows * _SPARSE_COST, 1
    per_row = (entries + 64) * max(width, 24)  # a narrower product waits for memory
    map_pass(work, (matrix,), max(_WORK_PER_BLOCK // per_row, fewest), store)


def _product(matrix: Matrix, rows: slice, thin: Array) -> Array:
    if not is_sparse(matrix):
        return np.asarray(matrix[rows] @ thin)
    out = np.zeros((rows.stop - rows.start, thin.shape[1]), thin.dtype)
    _sparse_times(*stored_rows(matrix, rows, thin.dtype), kernel_ready(thin, thin.dtype), out)
    return out


@lean_kernel
def _sparse_times(values: Array, columns: Array, starts: Array, thin: Array, out: Array) -> None:
    for i in range(len(out)):
        target, first, end = out[i], starts[i], starts[i + 1]
        for j in range(first, end - 3, 4):  # four entries a pass, as each waits for the last store
            p, q = thin[np.uint32(columns[j])], thin[np.uint32(columns[j + 1])]
            r, s = thin[np.uint32(columns[j + 2])], thin[np.uint32(columns[j + 3])]
            a, b, c, d = values[j], values[j + 1], values[j + 2], values[j + 3]
            for k in range(len(target)):
                target[k] += a * p[k] + b * q[k] + c * r[k] + d * s[k]
        for j in range(end - (end - first) % 4, end):
            source, value = thin[np.uint32(columns[j])], values[j]
            for k in range(len(target)):
                target[k] += value * source[k]


@lean_kernel
def _relax(
    overlaps: Array,
    sizes: Array,
    targets: Array,
    factor: Array,
    first: int,
    passes: int,
    rest: Array,
) -> None:
    last, n_columns = len(factor) - 1, factor.shape[1]
    for start in range(0, n_columns, _CHUNK):
        stop = min(start + _CHUNK, n_columns)
        for _ in range(passes):
            for part in range(first, last + 1):
                if not sizes[part] > 0:
                    continue
                row, pull = factor[part, start:stop], overlaps[part]
                copy(targets[part, start:stop], rest)
                for i in range(0, last + 1, 4):  # four rows a pass, as stores are the limit
                    a, b, c, d = pull[i], pull[i + 1], pull[i + 2], pull[i + 3]
                    p, q = factor[i][start:stop], factor[min(i + 1, last)][start:stop]
                    r = factor[min(i + 2, last)][start:stop]
                    s = factor[min(i + 3, last)][start:stop]
                    for j in range(len(row)):
                        rest[j] -= a * p[j] + b * q[j] + c * r[j] + d * s[j]
                scale = 1 / sizes[part]
                for j in range(len(row)):
                    row[j] = at_least(rest[j] * scale, 0.0)


def leading_directions(
    apply: Callable[[Array], Array],
    size: int,
    count: int,
    rng: np.random.Generator,
    copies: int = 1,
) -> tuple[Array, Array]:
    """The `count` leading eigenvalues and eigenvectors of positive matrices, by block Krylov.

    `apply` multiplies a stack (copies, size, width) by `copies` such matrices at once. The results
    have the shapes (copies, count) and (copies, size, count).
    """
    width = count + 4
    if size <= width * _KRYLOV_STEPS:
        basis = np.broadcast_to(np.eye(size), (copies, size, size))
        projected = apply(basis)
    else:
        basis, projected = _krylov(apply, rng.normal(size=(copies, size, width)))
    values, vectors = np.linalg.eigh(projected, "U")
    return np.maximum(values[:, ::-1][:, :count], 0), basis @ vectors[:, :, ::-1][:, :, :count]


def _krylov(apply: Callable[[Array], Array], block: Array) -> tuple[Array, Array]:
    """Orthonormal bases that grow from `block`, and the upper triangles of the matrices in them."""
    copies, size, width = block.shape
    basis = np.empty((copies, size, width * _KRYLOV_STEPS))
    projected = np.zeros((copies, basis.shape[2], basis.shape[2]))
    for start in range(0, basis.shape[2], width):
        earlier, new = basis[:, :, :start], slice(start, start + width)
        for _ in range(2):  # once leaves rounding errors that are not orthogonal
            block = block - earlier @ (earlier.mT @ block)
            block = np.array([linalg.qr(b, mode="economic", check_finite=False)[0] for b in block])
        basis[:, :, new] = block
        block = apply(block).astype(float, copy=False)
        projected[:, : new.stop, new] = basis[:, :, : new.stop].mT @ block
    return basis, projected

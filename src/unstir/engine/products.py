"""Products of a large matrix with a thin one, and the least-squares steps that need no more."""

from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse

from unstir.engine.arrays import Array, Matrix, kernel_ready
from unstir.engine.blocks import map_blocks
from unstir.engine.jit import lean_kernel
from unstir.engine.vector import at_least, copy

_WORK_PER_BLOCK = 10_000_000
_CHUNK = 256  # columns that stay in the cache through all passes
_KRYLOV_STEPS = 5


def times(matrix: Matrix, thin: Array) -> Array:
    """`matrix @ thin` for a dense or CSR matrix, in its precision, on all cores."""
    thin = kernel_ready(thin, matrix.dtype)
    out = np.zeros((matrix.shape[0], thin.shape[1]), matrix.dtype)

    def work(rows: slice) -> None:
        if sparse.issparse(matrix):
            starts = matrix.indptr[rows.start : rows.stop + 1]
            _sparse_times(starts, matrix.indices, matrix.data, thin, out[rows])
        else:
            np.matmul(matrix[rows], thin, out=out[rows])

    per_row = max(matrix.size * thin.shape[1] // len(out), 1)
    map_blocks(work, len(out), max(_WORK_PER_BLOCK // per_row, 128))
    return out


@lean_kernel
def _sparse_times(starts: Array, columns: Array, values: Array, thin: Array, out: Array) -> None:
    for i in range(len(out)):
        target = out[i]
        for j in range(starts[i], starts[i + 1]):
            source, value = thin[np.uint32(columns[j])], values[j]
            for k in range(len(target)):
                target[k] += value * source[k]


def relax(gram: Array, targets: Array, factor: Array, first: int, passes: int) -> None:
    """Coordinate descent on tr(F' gram F) / 2 - tr(targets' F) over F >= 0, from row `first` on.

    All columns share the Gram matrix, so each step runs across them in vector instructions.
    """
    sizes = np.diag(gram).copy()
    overlaps = np.zeros((len(gram), -(-len(gram) // 4) * 4))
    overlaps[:, : len(gram)] = gram - np.diag(sizes)
    _relax(overlaps, sizes, targets, factor, first, passes, np.zeros(_CHUNK))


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
                    r, s = (
                        factor[min(i + 2, last)][start:stop],
                        factor[min(i + 3, last)][start:stop],
                    )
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
        images = apply(basis)
    else:
        basis = images = np.zeros((copies, size, 0))
        block = rng.normal(size=(copies, size, width))
        for _ in range(_KRYLOV_STEPS):
            for _ in range(2):  # once leaves rounding errors that are not orthogonal
                block = block - basis @ (basis.mT @ block)
                block = np.array(
                    [linalg.qr(b, mode="economic", check_finite=False)[0] for b in block]
                )
            basis = np.concatenate([basis, block], axis=2)
            block = apply(block).astype(float)
            images = np.concatenate([images, block], axis=2)
    values, vectors = np.linalg.eigh(basis.mT @ images)
    return np.maximum(values[:, ::-1][:, :count], 0), basis @ vectors[:, :, ::-1][:, :, :count]

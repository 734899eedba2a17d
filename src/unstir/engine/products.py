"""Products of a large matrix with a thin one, and the least-squares steps that need no more."""

from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse

from unstir.engine.arrays import Array, Matrix, kernel_ready
from unstir.engine.blocks import map_blocks
from unstir.engine.jit import lean_kernel

_WORK_PER_BLOCK = 20_000_000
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


@lean_kernel
def relax(gram: Array, targets: Array, factor: Array, first: int, passes: int) -> None:
    """Coordinate descent on tr(F' gram F) / 2 - tr(targets' F) over F >= 0, from row `first` on.

    All columns share the Gram matrix, so each step runs across them in vector instructions.
    """
    real, (n_parts, n_columns) = factor.dtype.type, factor.shape
    for start in range(0, n_columns, _CHUNK):
        stop = min(start + _CHUNK, n_columns)
        for _ in range(passes):
            for part in range(first, n_parts):
                row, target = factor[part, start:stop], targets[part, start:stop]
                if not gram[part, part] > 0:
                    continue
                for j in range(len(row)):
                    row[j] = target[j]
                for other in range(n_parts):
                    if other != part:
                        overlap, source = gram[part, other], factor[other, start:stop]
                        for j in range(len(row)):
                            row[j] -= overlap * source[j]
                scale = real(1) / gram[part, part]
                for j in range(len(row)):
                    row[j] = row[j] * scale if row[j] > 0 else real(0)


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

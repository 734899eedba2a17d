"""One pass over the rows of a matrix in memory, on this computer's threads or on a cluster."""

from collections.abc import Callable
from itertools import pairwise
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from unstir.engine.arrays import Array, Matrix, kernel_ready
from unstir.engine.matrices.turned import Turned, is_sparse
from unstir.engine.parallel.blocks import equal_blocks, even_blocks, map_items
from unstir.engine.parallel.scheduler import has_cluster, map_on_shares

Result = TypeVar("Result")
Kept = TypeVar("Kept")

_FEWEST_TAPERED = 8
_SHARES = 32  # in which a cluster holds a matrix, whatever the size of a pass's blocks


def map_pass(
    work: Callable[[tuple[Matrix, ...], slice, slice], Result],
    matrices: tuple[Matrix, ...],
    block_rows: int,
    store: Callable[[slice, Result], Kept],
) -> list[Kept]:
    """`store(rows, work(matrices, within, rows))`, for blocks of about `block_rows` rows.

    A cluster's worker gets only shares of the matrices, and keeps them between passes; `within`
    is the place of `rows` in them. Matrices after the first may be None, or have one row for all.
    `store` runs on this computer, so it can put a block's results in place as soon as they exist.
    `work` must call kernels through a module's function: one that it names itself is sent to
    the workers as source, and compiled there anew.
    """
    n_rows = matrices[0].shape[0]
    blocks = even_blocks(n_rows, block_rows)
    # A cluster would take longer to hand out fewer blocks than to solve them.
    if is_long := len(blocks) >= 2 * _SHARES:  # and no block may straddle two shares
        blocks = equal_blocks(n_rows, len(blocks) - len(blocks) % _SHARES)
    blocks = _tapered(blocks)
    if not (is_long and has_cluster()):
        return map_items(lambda rows: store(rows, work(matrices, rows, rows)), blocks)
    shares = equal_blocks(n_rows, _SHARES)
    places = [
        [
            (slice(rows.start - share.start, rows.stop - share.start), rows)
            for rows in blocks
            if share.start <= rows.start < share.stop
        ]
        for share in shares
    ]
    results = map_on_shares(
        lambda given, place: work(given, *place),
        matrices,
        (tuple(_share_of(matrix, share) for matrix in matrices) for share in shares),
        places,
    )
    return list(map(store, blocks, results))


def _share_of(matrix: Matrix, rows: slice) -> Matrix:
    if matrix is None or matrix.shape[0] == 1:
        return matrix
    share = matrix[rows]
    if is_sparse(share):
        share.indices, share.indptr = sparse.safely_cast_index_arrays(share)
        return share
    # Pickling would turn a view that runs by columns, and products would then round otherwise.
    return share if share.flags.c_contiguous else share.copy("K")


def _tapered(blocks: list[slice]) -> list[slice]:
    """The last blocks are cut finer, so that the threads end together."""
    if len(blocks) < _FEWEST_TAPERED:
        return blocks
    first, length = blocks[-2].start, blocks[-1].stop - blocks[-2].start
    bounds = sorted({first + length * eighths // 8 for eighths in (0, 2, 4, 5, 6, 7, 8)})
    return [*blocks[:-2], *(slice(*pair) for pair in pairwise(bounds))]


def stored_rows(matrix: Matrix, rows: slice, dtype: DTypeLike) -> tuple[Array, Array, Array]:
    """The values, columns and row starts of a block of CSR, in the types that kernels take.

    Places count from the block's first entry, so a matrix may store more than 2^31.
    """
    starts = matrix.indptr[rows.start : rows.stop + 1].astype(np.int64)
    stored = slice(starts[0], starts[-1])
    columns = matrix.columns_in(rows) if isinstance(matrix, Turned) else matrix.indices[stored]
    values = kernel_ready(matrix.data[stored], dtype)
    return values, kernel_ready(columns, np.int32), starts - starts[0]


def evenly_spaced(length: int, most: int) -> Array:
    """The middles of at most `most` equal stretches: a sample that needs no seed."""
    count = min(length, most)
    return (2 * np.arange(count) + 1) * length // (2 * count)

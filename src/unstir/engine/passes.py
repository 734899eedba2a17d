"""One pass over the rows of a matrix in memory, on this computer's threads or on a cluster."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from unstir.engine.arrays import Array, Matrix, kernel_ready
from unstir.engine.blocks import even_blocks, map_items
from unstir.engine.scheduler import has_cluster, map_anywhere
from unstir.engine.turned import Turned

Result = TypeVar("Result")
Kept = TypeVar("Kept")

_FEWEST_TAPERED = 8
_FEWEST_BLOCKS_TO_SEND = 64  # a cluster would take longer to hand out fewer than to solve them


def map_pass(
    work: Callable[[Any, slice], Result],
    data: Any,
    n_rows: int,
    most_rows: int,
    store: Callable[[slice, Result], Kept],
) -> list[Kept]:
    """`store(rows, work(data, rows))`, block by block. A cluster keeps `data` between passes.

    `store` runs on this computer, so it can put a block's results in place as soon as they exist.
    `work` must call kernels through a module's function: one that it names itself is sent to
    the workers as source, and compiled there anew.
    """
    blocks = _tapered(even_blocks(n_rows, most_rows))
    if has_cluster() and len(blocks) >= _FEWEST_BLOCKS_TO_SEND:
        return list(map(store, blocks, map_anywhere(work, data, blocks)))
    return map_items(lambda rows: store(rows, work(data, rows)), blocks)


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

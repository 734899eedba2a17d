"""One pass over the rows of a matrix in memory, on this computer's threads or on a cluster."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from unstir.engine.arrays import Array, Matrix, kernel_ready
from unstir.engine.blocks import map_items
from unstir.engine.scheduler import map_anywhere

Result = TypeVar("Result")

_FEWEST_TAPERED = 8
_FEWEST_BLOCKS_TO_SEND = 64  # a cluster would take longer to hand out fewer than to solve them


def even_blocks(n_rows: int, most_rows: int) -> list[slice]:
    """Blocks of one size, and of an even number, so that no thread idles through the last."""
    count = -(-n_rows // max(most_rows, 1))
    count = min(count + count % 2 * (count > 1), n_rows)
    bounds = [i * n_rows // max(count, 1) for i in range(count + 1)]
    return [slice(*pair) for pair in pairwise(bounds)]


def map_pass(
    work: Callable[[Any, slice], Result], data: Any, n_rows: int, most_rows: int
) -> list[Result]:
    """The results of `work(data, rows)`, block by block. A cluster keeps `data` between passes.

    A closure must call kernels through a module's function: one that it names itself is sent to
    the workers as source, and compiled there anew.
    """
    blocks = _tapered(even_blocks(n_rows, most_rows))
    if len(blocks) < _FEWEST_BLOCKS_TO_SEND:
        return map_items(lambda rows: work(data, rows), blocks)
    return map_anywhere(work, data, blocks)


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
    values, columns = matrix.data[stored], matrix.indices[stored]
    return kernel_ready(values, dtype), kernel_ready(columns, np.int32), starts - starts[0]


def evenly_spaced(length: int, most: int) -> Array:
    """The middles of at most `most` equal stretches: a sample that needs no seed."""
    count = min(length, most)
    return (2 * np.arange(count) + 1) * length // (2 * count)

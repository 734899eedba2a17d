from types import SimpleNamespace

import numpy as np
import pytest

from unstir.engine.matrices.passes import evenly_spaced, map_pass, stored_rows
from unstir.engine.parallel.blocks import even_blocks


@pytest.mark.parametrize("n_rows", [0, 1, 3, 10, 1001])
@pytest.mark.parametrize("most_rows", [0, 1, 4, 400, 5000])
def test_blocks_hold_each_row_once_and_are_of_one_size(n_rows, most_rows):
    blocks = [range(n_rows)[rows] for rows in even_blocks(n_rows, most_rows)]
    assert [row for block in blocks for row in block] == list(range(n_rows))
    sizes = [len(block) for block in blocks] or [1]
    assert 1 <= min(sizes) <= max(sizes) <= min(min(sizes) + 1, max(most_rows, 1))


def test_a_block_past_two_billion_entries_is_found():
    far = 2**32 + 5
    matrix = SimpleNamespace(
        data=np.broadcast_to(np.uint8(3), far + 6),
        indices=np.broadcast_to(np.int64(7), far + 6),
        indptr=np.array([0, far, far + 2, far + 6]),
    )
    values, columns, starts = stored_rows(matrix, slice(1, 3), np.float32)
    assert (list(values), list(columns), list(starts)) == ([3] * 6, [7] * 6, [0, 2, 6])


def test_an_even_sample_takes_all_rows_or_the_middles():
    assert list(evenly_spaced(3, 10)) == [0, 1, 2]
    assert list(evenly_spaced(100, 5)) == [10, 30, 50, 70, 90]


@pytest.mark.parametrize(
    ("n_rows", "block_rows"), [(0, 5), (9, 1), (100, 50), (1001, 30), (999, 9)]
)
def test_a_pass_visits_each_row_once_and_in_order(n_rows, block_rows):
    def work(matrices, within, _):
        return matrices[0][within]

    blocks = map_pass(work, (np.arange(n_rows),), block_rows, lambda _, block: block)
    assert [row for block in blocks for row in block] == list(range(n_rows))
    assert all(0 < len(block) <= 1.5 * block_rows for block in blocks)

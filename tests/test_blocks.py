import threading
import time

import pytest

from unstir.engine.parallel.blocks import map_items, thread_count, use_threads


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_results_come_in_order_and_nested_work_is_serial(threads):
    def work(item):
        time.sleep(0.001 * (item % 3))
        return item, thread_count()

    seen = []
    with use_threads(threads):
        assert map_items(work, range(30), None, seen.append) == [(i, 1) for i in range(30)] == seen
        assert thread_count() == threads


def test_the_first_item_s_error_is_raised_and_the_rest_is_not_started():
    started, later_has_failed = [], threading.Event()

    def work(item):
        started.append(item)
        if item == 0:
            later_has_failed.wait()
        later_has_failed.set()
        raise ValueError(f"item {item}")

    with use_threads(2), pytest.raises(ValueError, match="item 0"):
        map_items(work, range(100))
    assert sorted(started) == [0, 1]

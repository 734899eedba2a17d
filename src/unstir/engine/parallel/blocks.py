"""Run serial work on fixed blocks of rows, on all cores.

Block bounds never depend on the number of threads, and results come back in block order, so
neither does any answer.
"""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from contextvars import Context, ContextVar
from functools import cache
from itertools import pairwise
from threading import Thread
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from unstir.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")
Tracker = Callable[[Iterable[Any], int, str], Iterable[Any]]  # results, their number, a label

_threads: ContextVar[int | None] = ContextVar("threads", default=None)
tracker: ContextVar[Tracker | None] = ContextVar("tracker", default=None)


def thread_count() -> int:
    available = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    return _threads.get() or (len(available) if available else os.cpu_count() or 1)


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (loads both BLAS libraries before they are looked for)

    return ThreadpoolController()


@contextmanager
def use_threads(count: int | None = None) -> Iterator[None]:
    """Run on `count` threads; by default as many as the caller chose, or all cores.

    BLAS is held to one thread meanwhile: its sums depend on its thread count, and its threads
    would compete with the blocks. Every fit runs inside this context.

    Parameters
    ----------
    count
        The most threads that work at once. No result depends on it.

    Yields
    ------
    None
        The earlier number is back when the `with` block ends.
    """
    if count is not None and count < 1:
        raise InputError(f"The number of threads must be at least 1, not {count}.")
    token = _threads.set(count or _threads.get())
    try:
        is_held = all(library.num_threads == 1 for library in _blas().lib_controllers)
        with nullcontext() if is_held else _blas().limit(limits=1):
            yield
    finally:
        _threads.reset(token)


def be_serial() -> None:
    """For a thread of a cluster's worker, whose other threads already fill its cores."""
    _threads.set(1)
    _blas().limit(limits=1)


def blocks_of(n_rows: int, block_rows: int) -> list[slice]:
    return [slice(i, min(i + block_rows, n_rows)) for i in range(0, n_rows, block_rows)]


def even_blocks(n_rows: int, most_rows: int) -> list[slice]:
    """Blocks of one size, and of an even number, so that no thread idles through the last."""
    count = -(-n_rows // max(most_rows, 1))
    return equal_blocks(n_rows, min(count + count % 2 * (count > 1), n_rows))


def equal_blocks(n_rows: int, count: int) -> list[slice]:
    bounds = [i * n_rows // max(count, 1) for i in range(count + 1)]
    return [slice(*pair) for pair in pairwise(bounds)]


def map_items(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    label: str | None = None,
    on_result: Callable[[Result], None] | None = None,
) -> list[Result]:
    """Apply `work` to each item, in parallel where it releases the GIL. Nested calls are serial.

    With a `label`, the command line shows a progress bar. `on_result` sees each result in order.
    """
    threads = min(thread_count(), len(items))
    if threads <= 1:
        return collect(map(work, items), len(items), label, on_result)
    with closing(_shared_out(work, items, threads)) as results:
        return collect(results, len(items), label, on_result)


def _shared_out(
    work: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> Generator[Result, None, None]:
    """The caller works too, as waking it for each result would cost a fifth of a short pass."""
    places = iter(range(len(items)))
    results: dict[int, Result] = {}
    errors: dict[int, BaseException] = {}

    def do_next() -> bool:
        if errors or (i := next(places, None)) is None:
            return False
        _threads.set(1)
        try:
            results[i] = work(items[i])
        except BaseException as error:
            errors[i] = error
        return True

    def do_all() -> None:
        while do_next():
            pass

    helpers = [Thread(target=do_all) for _ in range(threads - 1)]
    bare, n_given = Context(), 0  # as a helper's: no cluster, no progress bar
    for helper in helpers:
        helper.start()
    try:
        while bare.run(do_next):
            while n_given in results:
                yield results.pop(n_given)
                n_given += 1
    finally:
        deque(places, maxlen=0)  # so that an early end waits for running items only
        for helper in helpers:
            helper.join()
    for i in range(n_given, len(items)):
        if i in errors:
            raise errors[i]
        yield results.pop(i)


def meanwhile(work: Callable[[], Result]) -> Callable[[], Result]:
    """Start `work` beside the caller's serial steps. Call what is returned to get its result."""
    if thread_count() == 1:
        return work
    pool = ThreadPoolExecutor(1, initializer=_threads.set, initargs=(thread_count() - 1,))
    future = pool.submit(work)
    pool.shutdown(wait=False)
    return future.result


def collect(
    results: Iterable[Result],
    total: int,
    label: str | None,
    on_result: Callable[[Result], None] | None,
) -> list[Result]:
    track, collected = tracker.get(), []
    for result in track(results, total, label) if track and label else results:
        collected.append(result)
        if on_result:
            on_result(result)
    return collected


def map_blocks(
    work: Callable[[slice], Result], n_rows: int, block_rows: int, label: str | None = None
) -> list[Result]:
    """Apply `work` to consecutive slices of `block_rows` rows."""
    return map_items(work, blocks_of(n_rows, block_rows), label)

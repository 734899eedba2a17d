"""Send blocks to the workers of a Dask cluster instead of to this computer's threads."""

import logging
import threading
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from unstir import __version__
from unstir.engine.parallel.blocks import be_serial, collect, equal_blocks, map_items
from unstir.errors import InputError, require_extra

Item = TypeVar("Item")
Result = TypeVar("Result")

log = logging.getLogger("unstir")

_TASKS_PER_THREAD = 4
_MOST_RESIDENT = 4
_PATIENCE = 10  # seconds for a scheduler to answer


class _Cluster:
    """A client, and the inputs that its workers already hold."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self._resident: OrderedDict[str, list[Any]] = OrderedDict()
        self.tokens: dict[int, str] | None = None  # of arrays by their id, while they cannot change

    def send(self, value: Any, key: str | None = None) -> Any:
        # As a task and not by `scatter`, so that the scheduler can remake it when a worker dies.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(_Held.get, _Held(value), key=key, pure=False)

    def keep(self, value: Any, shares: Iterable[Any], n_shares: int) -> list[Any]:
        """The `shares` of `value` on the workers. They are made only if they are not there yet."""
        from dask.base import tokenize

        parts = value if isinstance(value, tuple) else (value,)
        key = f"unstir-input-{tokenize(type(value), n_shares, *map(self._token, parts))}"
        if key not in self._resident:
            self._resident[key] = [self.send(share, f"{key}-{i}") for i, share in enumerate(shares)]
        self._resident.move_to_end(key)
        if len(self._resident) > _MOST_RESIDENT:
            self._resident.popitem(last=False)
        return self._resident[key]

    def _token(self, part: Any) -> str:
        from dask.base import tokenize

        if self.tokens is None or not hasattr(part, "shape"):
            return str(tokenize(part))
        if id(part) not in self.tokens:
            self.tokens[id(part)] = tokenize(part)
            weakref.finalize(part, self.tokens.pop, id(part))
        return self.tokens[id(part)]


class _Held:
    """Keeps Dask from looking for tasks inside a value."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def get(self) -> Any:
        return self.value


_cluster: ContextVar[_Cluster | None] = ContextVar("cluster", default=None)


@contextmanager
def use_scheduler(scheduler: Any) -> Iterator[None]:
    """Run large passes on a Dask cluster, given by its client or its scheduler's address.

    The workers need this version of unstir, and the input files under the same paths.

    Parameters
    ----------
    scheduler
        A `distributed.Client`, an address such as "tcp://host:8786", or None for no cluster.

    Yields
    ------
    None
        A client that was opened here is closed when the `with` block ends.
    """
    if scheduler is None:
        yield
        return
    require_extra("dask", "A scheduler")
    from distributed import Client

    with ExitStack() as stack:
        client = scheduler
        if not isinstance(client, Client):
            try:
                client = stack.enter_context(
                    Client(scheduler, timeout=_PATIENCE, set_as_default=False)
                )
            except (OSError, ValueError) as error:
                raise InputError(f"No Dask scheduler answers at {scheduler}.") from error
        stack.callback(_cluster.reset, _cluster.set(_Cluster(client)))
        yield


@contextmanager
def inputs_unchanged() -> Iterator[None]:
    """A promise that lets a cluster know a matrix again without hashing it for every pass."""
    with ExitStack() as stack:
        if cluster := _cluster.get():
            stack.callback(setattr, cluster, "tokens", cluster.tokens)
            cluster.tokens = {}
        yield


def has_cluster() -> bool:
    return _cluster.get() is not None


def map_anywhere(
    work: Callable[[Any, Item], Result],
    data: Any,
    items: Sequence[Item],
    label: str | None = None,
    on_result: Callable[[Result], None] | None = None,
) -> list[Result]:
    """Like `map_items` with `work(data, item)`, but on the cluster if there is one.

    `work` must change nothing in memory, and may be run twice. Workers keep `data` for later calls.
    """
    if not has_cluster() or len(items) < 2:
        return map_items(lambda item: work(data, item), items, label, on_result)
    return map_on_shares(work, data, [data], [items], label, on_result)


def map_on_shares(
    work: Callable[[Any, Item], Result],
    data: Any,
    shares: Iterable[Any],
    items: Sequence[Sequence[Item]],
    label: str | None = None,
    on_result: Callable[[Result], None] | None = None,
) -> list[Result]:
    """On the cluster, `work(share, item)` for each share of `data` and each of its own items."""
    cluster = _cluster.get()
    assert cluster is not None
    client, n_items = cluster.client, sum(map(len, items))
    if not (n_threads := sum(client.nthreads().values())):
        log.info("Waiting for the cluster's first worker.")
    n_tasks = -(-_TASKS_PER_THREAD * max(n_threads, 8) // len(items))  # of each share
    sent = cluster.send(work)
    futures = [
        client.submit(_run, __version__, sent, share, _Held(own[task]), pure=False)
        for share, own in zip(cluster.keep(data, shares, len(items)), items, strict=True)
        for task in equal_blocks(len(own), min(n_tasks, len(own)))
    ]
    try:
        return collect(_results_of(futures), n_items, label, on_result)
    finally:
        client.cancel(futures)


def _results_of(futures: list[Any]) -> Iterator[Any]:
    from distributed import KilledWorker

    for future in futures:
        try:
            outcomes = future.result()
        except KilledWorker as error:
            raise ConnectionError(
                "Several workers died on the same block; they may need more memory."
            ) from error
        except CancelledError as error:
            raise ConnectionError("The scheduler went away, or cancelled the work.") from error
        for result, messages in outcomes:
            for message in messages:
                log.warning("%s", message)
            yield result


class _Warnings(logging.Handler):
    """Gathers one thread's warnings."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._thread = threading.get_ident()
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread:
            self.messages.append(record.getMessage())


def with_warnings(
    work: Callable[[Any, Item], Result], data: Any, item: Item
) -> tuple[Result, list[str]]:
    """The result and the warnings that it logged, to repeat them in another process."""
    log.addHandler(gathered := _Warnings())
    try:
        return work(data, item), gathered.messages
    finally:
        log.removeHandler(gathered)


def _run(version: str, work: Any, data: Any, items: _Held) -> list[tuple[Any, list[str]]]:
    if version != __version__:
        raise InputError(f"A worker has unstir {__version__}, but this computer has {version}.")
    be_serial()
    return [with_warnings(work, data, item) for item in items.get()]

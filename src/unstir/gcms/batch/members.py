"""The runs of a batch: name them, and work through them here or on a cluster."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar

from unstir.engine.parallel.blocks import thread_count, tracker, use_threads
from unstir.errors import InputError, left_out_if_bad
from unstir.gcms.compounds.deconvolution import Deconvolution, deconvolve
from unstir.gcms.reading.formats import read_run, sample_name
from unstir.gcms.reading.run import Run
from unstir.io.resume import map_resumably

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")
Source: TypeAlias = Run | str | Path

_MOST_AT_ONCE = 4  # runs in memory
_HERE = object()  # on a cluster's worker it arrives as a copy


class Injection(NamedTuple):
    """A run that has not been read yet."""

    source: Run | Path
    name: str
    is_blank: bool

    def read(self) -> Run:
        run = self.source if isinstance(self.source, Run) else read_run(self.source)
        return run.named(self.name)


def injections_of(
    runs: Source | Sequence[Source], blanks: Source | Sequence[Source]
) -> list[Injection]:
    """Samples, then blanks. A blank that a wildcard also gave as a run is only a blank."""

    def distinct(given: Source | Sequence[Source]) -> dict[object, Run | Path]:
        listed = [given] if isinstance(given, Run | str | Path) else given
        # Absolute, as a worker has another working folder.
        sources = (x if isinstance(x, Run) else Path(x).absolute() for x in listed)
        return {id(x) if isinstance(x, Run) else x.resolve(): x for x in sources}

    empty = distinct(blanks)
    samples = [source for key, source in distinct(runs).items() if key not in empty]
    if not samples:
        raise InputError("Give at least one run that is not a blank.")
    sources = [*samples, *empty.values()]
    names = _distinct_names(sources)
    return [Injection(x, names[i], i >= len(samples)) for i, x in enumerate(sources)]


def _distinct_names(sources: list[Run | Path]) -> list[str]:
    """Files of one name are told apart by their folders, or else by a number."""
    names = [x.name if isinstance(x, Run) else sample_name(x) for x in sources]
    counts = Counter(names)
    for i, source in enumerate(sources):
        if counts[names[i]] > 1 and not isinstance(source, Run):
            names[i] = f"{source.parent.name}/{names[i]}"
    counts = Counter(names)
    return [f"{name} ({i + 1})" if counts[name] > 1 else name for i, name in enumerate(names)]


def map_runs(
    work: Callable[[Any, Item], Result], data: Any, items: Sequence[Item], label: str
) -> list[Result]:
    """A run to a worker's thread on a cluster. Here, a few at a time, which share the threads.

    Side by side, one run's serial steps overlap another's; but the last few leave threads idle.
    """
    if len(items) == 1:
        return [work(data, items[0])]
    at_once = min(thread_count(), _MOST_AT_ONCE, max(len(items) // 3, 1))
    within = partial(_within_a_run, work, _HERE, -(-thread_count() // at_once))
    with use_threads(at_once):
        return map_resumably(within, data, items, label, basis=data)


def _within_a_run(
    work: Callable[[Any, Item], Result], home: object, threads: int, data: Any, item: Item
) -> Result:
    token = tracker.set(None)  # the batch's progress bar is already showing
    try:
        with use_threads(threads if home is _HERE else 1):
            return work(data, item)
    finally:
        tracker.reset(token)


def deconvolve_all(injections: list[Injection]) -> dict[str, Deconvolution]:
    """By name. One bad sample among several is left out; a bad blank would change the flags."""
    n_samples = sum(not injection.is_blank for injection in injections)
    ordered = sorted(injections, key=lambda injection: not injection.is_blank)  # to fail early
    results = map_runs(_attempt, n_samples > 1, ordered, "Deconvolving the runs")
    found = {result.name: result for result in results if result is not None}
    if not any(x.name in found for x in injections if not x.is_blank):
        raise InputError("None of the runs could be read.")
    return found


def _attempt(has_others: bool, injection: Injection) -> Deconvolution | None:
    has_others &= not injection.is_blank
    with left_out_if_bad(f"The run {injection.name}", has_others=has_others):
        result = deconvolve(injection.read())
        log.info("%s: %d compounds.", result.name, len(result.compounds))
        return result
    return None

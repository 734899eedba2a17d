"""The runs of a batch: work through them here or on a cluster."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from unstir.engine.parallel.blocks import thread_count, tracker, use_threads
from unstir.errors import InputError
from unstir.gcms.compounds.deconvolution import Deconvolution, deconvolve
from unstir.gcms.reading.formats import read_run
from unstir.gcms.reading.run import Run
from unstir.io.resume import map_resumably
from unstir.io.samples import Samples
from unstir.io.tables import TableOptions

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_AT_ONCE = 4  # runs in memory
_HERE = object()  # on a cluster's worker it arrives as a copy


class Injection(NamedTuple):
    """A run that has not been read yet."""

    source: Run | Path
    name: str
    is_blank: bool
    table: TableOptions
    reads_selected: bool = False  # the ions that were monitored between its full scans

    def read(self) -> Run:
        run = self.source if isinstance(self.source, Run) else read_run(self.source, **self.table)
        if (part := run.selected_ions if self.reads_selected else run) is None:
            raise InputError(f"{self.name} lacks the selected ions that the first run has.")
        return part.named(self.name)


def injections_of(samples: Samples, table: TableOptions) -> list[Injection]:
    is_blank = samples.sheet["role"] == "blank"
    return [Injection(x, name, bool(is_blank[name]), table) for name, x in samples.sources.items()]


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


def deconvolve_all(samples: Samples, table: TableOptions) -> tuple[Samples, list[Deconvolution]]:
    """One bad sample among several is left out; a bad blank would change the flags."""
    injections = injections_of(samples, table)
    n_samples = sum(not injection.is_blank for injection in injections)
    ordered = sorted(injections, key=lambda injection: not injection.is_blank)  # to fail early
    outcomes = map_runs(_attempt, n_samples > 1, ordered, "Deconvolving the runs")
    found = dict(zip((injection.name for injection in ordered), outcomes, strict=True))
    causes = {name: cause for name in samples.names if isinstance(cause := found[name], str)}
    if len(causes) == n_samples:
        raise InputError(f"None of the runs could be read. {next(iter(causes.values()))}")
    results = [x for name in samples.names if not isinstance(x := found[name], str)]
    return samples.without(causes), results


def _attempt(has_others: bool, injection: Injection) -> Deconvolution | str:
    """The run's compounds, or why it cannot be used."""
    try:
        result = deconvolve(injection.read())
    except InputError as error:
        if injection.is_blank or not has_others:
            raise
        return str(error)
    log.info("%s: %d compounds.", result.name, len(result.compounds))
    return result

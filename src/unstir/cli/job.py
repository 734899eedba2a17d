"""What every command does around its work: log, time, and publish the results with their record."""

import logging
import signal
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from unstir import __version__
from unstir.engine.parallel.blocks import tracker, use_threads
from unstir.engine.parallel.scheduler import use_scheduler
from unstir.errors import InputError, listing
from unstir.io.output import OutputFolder
from unstir.io.resume import keeping_progress
from unstir.results import REPORT, Record, Result, paths_in, recording

log = logging.getLogger("unstir")


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        sys.stderr.write(f"{prefix}{record.getMessage()}\n")


@dataclass
class Job:
    """A command at work. It ends with `publish`."""

    folder: OutputFolder
    record: Record
    left_out: list[str] = field(default_factory=list)

    def publish(self, result: Result) -> None:
        content = result.write_into(self.folder, self.record)
        with _uninterrupted():
            self.folder.publish(content)
        log.info("Done. Open %s", self.folder.path / REPORT)
        self.left_out = list(result.samples.left_out)

    def publish_files(self, chosen: Mapping[str, Any]) -> None:
        """For a command that has written files of its own choosing into `folder`."""
        with _uninterrupted():
            self.folder.publish({"version": __version__, **vars(self.record), "chosen": chosen})
        log.info("Done. The results are in %s", self.folder.path.resolve())


@contextmanager
def running(
    command: str,
    output: Path,
    *,
    writes: Iterable[str],
    inputs: Mapping[str, Any],
    settings: Mapping[str, Any],
    threads: int | None,
    quiet: bool,
    scheduler: str | None = None,
    is_shared: bool = False,
) -> Iterator[Job]:
    """Check the output folder, then start a run. `inputs` holds paths, lists of them, or None.

    A folder that `is_shared` gathers the files of several runs, and need not get a report.
    """
    groups = [paths_in(value) for value in inputs.values()]
    paths = [path for group in groups for path in group]
    # Where an input lists a folder's files too, its other content, such as a log, is not read.
    read = [
        path for group in groups for path in sorted({*group} - {p.parent for p in group if p.name})
    ]
    console = _Console(logging.WARNING if quiet else logging.INFO)
    with ExitStack() as stack:
        names = writes if is_shared else [REPORT, *writes]
        folder = stack.enter_context(OutputFolder(output, command, names, paths, is_shared))
        decisive = {name: value for name, value in settings.items() if name != "threads"}
        stack.enter_context(keeping_progress(folder.progress, [command, inputs, decisive], read))
        stack.enter_context(use_threads(threads))
        stack.enter_context(use_scheduler(scheduler))
        stack.callback(log.setLevel, log.level)
        stack.callback(log.removeHandler, console)
        log.setLevel(logging.INFO)
        log.addHandler(console)
        if sys.stderr.isatty() and not quiet:
            stack.callback(tracker.reset, tracker.set(_progress_bar))
        job = Job(folder, Record(inputs, settings))
        with recording(job.record):
            yield job
    if job.left_out:  # after publishing, so that a script still notices what the results lack
        raise InputError(f"The results lack {listing(job.left_out)}, which could not be read.")


@contextmanager
def _uninterrupted() -> Iterator[None]:
    with ExitStack() as stack:
        if signal.getsignal(signal.SIGINT) is signal.SIG_DFL:
            stack.callback(signal.signal, signal.SIGINT, signal.SIG_DFL)
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        yield


def _progress_bar(results: Iterable[Any], total: int, label: str) -> Iterable[Any]:
    from rich.console import Console
    from rich.progress import track

    class WithCursor(Console):
        """Ctrl-C leaves no time to show a hidden cursor again."""

        def show_cursor(self, show: bool = True) -> bool:
            return False

    return track(results, label, total, console=WithCursor(stderr=True), transient=True)

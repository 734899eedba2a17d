"""What every command does around its work: log, time, and publish the results with their record."""

import logging
import signal
import sys
import time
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
from unstir.report.page import Page

log = logging.getLogger("unstir")


class _Console(logging.Handler):
    """Shows messages, and keeps the warnings for the report and the record."""

    def __init__(self, quiet: bool) -> None:
        super().__init__()
        self.quiet = quiet
        self.warnings: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            self.warnings.append(record.getMessage())
            sys.stderr.write(f"Warning: {record.getMessage()}\n")
        elif not self.quiet:
            sys.stderr.write(f"{record.getMessage()}\n")


@dataclass
class Job:
    """A command at work. Fill `chosen` with what the fit settled on, and end with `finish`."""

    folder: OutputFolder
    inputs: Mapping[str, Any]
    settings: Mapping[str, Any]
    warnings: list[str]
    chosen: dict[str, Any] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] = round(time.perf_counter() - start, 3)

    def finish(self, page: Page | None, name: str = "report.html") -> None:
        if page:
            page.write(self.folder.file(name), self.warnings)
        record = {key: getattr(self, key) for key in ("inputs", "settings", "chosen", "warnings")}
        with _uninterrupted():
            self.folder.publish({"version": __version__, **record, "seconds": self.seconds})
        log.info("Done. Open %s", self.folder.path / name if page else self.folder.path.resolve())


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
    groups = [_paths_in(value) for value in inputs.values()]
    paths = [path for group in groups for path in group]
    # Where an input lists a folder's files too, its other content, such as a log, is not read.
    read = [
        path for group in groups for path in sorted({*group} - {p.parent for p in group if p.name})
    ]
    console = _Console(quiet)
    with ExitStack() as stack:
        names = writes if is_shared else ["report.html", *writes]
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
        yield Job(folder, inputs, settings, console.warnings)


def _paths_in(value: Any) -> list[Path]:
    listed = value if isinstance(value, list) else [value]
    return [path for path in listed if isinstance(path, Path)]


def fail_if_left_out(names: list[str]) -> None:
    """After a batch's results are published, so that a script still notices what they lack."""
    if names:
        raise InputError(f"The results lack {listing(names)}, which could not be read.")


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

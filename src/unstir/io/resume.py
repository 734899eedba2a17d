"""Keep a batch's finished items on disk, so that the same command resumes where it was stopped."""

import hashlib
import json
import logging
import os
import pickle
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from unstir.engine.parallel.scheduler import map_anywhere, with_warnings
from unstir.errors import InputError
from unstir.io.plain_data import load_data, save_data
from unstir.io.staging import UNFINISHED

Item = TypeVar("Item")
Result = TypeVar("Result")

log = logging.getLogger(__name__)

_SAVE_EVERY = 1.0  # seconds; so a short batch writes nothing


class _Progress:
    """One run's folder, among those that interrupted runs left."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._uses: Counter[str] = Counter()

    def next_place(self, label: str) -> Path:
        """The same in each repetition of the run, also where a label is used twice."""
        self._uses[label] += 1
        return self.path / f"{label} {self._uses[label]}"

    def make(self, place: Path) -> None:
        # Only now, so that a mistyped command does not cost the last one's work.
        if not self.path.exists():
            shutil.rmtree(self.path.parent, ignore_errors=True)
        place.mkdir(parents=True, exist_ok=True)


_progress: ContextVar[_Progress | None] = ContextVar("progress", default=None)


@contextmanager
def keeping_progress(folder: Path, settings: object, inputs: Sequence[Path]) -> Iterator[None]:
    """Let `map_resumably` use `folder`. What it holds counts for these settings and inputs only."""
    progress = _Progress(folder.absolute() / _fingerprint(settings, inputs))
    resumes = progress.path.exists()
    token = _progress.set(progress)
    try:
        yield
        shutil.rmtree(folder, ignore_errors=True)
    except InputError:
        if progress.path.exists() and not resumes:
            shutil.rmtree(folder, ignore_errors=True)
        raise
    finally:
        _progress.reset(token)


def map_resumably(
    work: Callable[[Any, Item], Result],
    data: Any,
    items: Sequence[Item],
    label: str,
    basis: object,
    is_intact: Callable[[Item, Result], bool] = lambda item, result: True,
) -> list[Result]:
    """`map_anywhere`, less the items that an interrupted run of the same command finished.

    `basis` is all that the results depend on and the command has found out by itself, such as a
    model and which files could be read; it may differ where the files seem not to. Results must
    suit `save_data`; None is a failure, and is tried again. Where `work` also writes a file into
    `lasting_folder`, `is_intact` says whether that is still there.
    """
    progress = _progress.get()
    if progress is None:
        return map_anywhere(work, data, items, label)
    place = progress.next_place(label)
    # Another kind of processor may round differently.
    stamp = hashlib.sha256(pickle.dumps((_processor(), len(items), basis))).hexdigest()
    done = {
        i: saved
        for i, saved in _load(place, stamp).items()
        if saved[0] is not None and is_intact(items[i], saved[0])
    }
    if done:
        log.info("%s: resuming, with %d of %d done.", label, len(done), len(items))
    for i in sorted(done):
        for message in done[i][1]:
            log.warning("%s", message)
    remaining = [i for i in range(len(items)) if i not in done]
    numbers, unsaved, saved_at = iter(remaining), {}, time.monotonic()

    def keep(outcome: tuple[Result, list[str]]) -> None:
        nonlocal saved_at
        i = next(numbers)
        done[i] = unsaved[i] = outcome
        if time.monotonic() - saved_at >= _SAVE_EVERY:
            progress.make(place)
            save_data((stamp, unsaved), place / f"{i}.npz")
            unsaved.clear()
            saved_at = time.monotonic()

    token = _progress.set(None)  # calls within `work` would upset the order of places
    try:
        map_anywhere(partial(with_warnings, work), data, [items[i] for i in remaining], label, keep)
    finally:
        _progress.reset(token)
    return [done[i][0] for i in range(len(items))]


@contextmanager
def lasting_folder(near: Path | None) -> Iterator[Path]:
    """A folder for a batch's part files, which outlasts an interrupted command.

    Outside a command it is a temporary folder within `near`.
    """
    if progress := _progress.get():
        progress.make(place := progress.next_place("parts"))
        yield place
    else:
        with tempfile.TemporaryDirectory(dir=near and near.absolute()) as name:
            yield Path(name)


def _load(place: Path, stamp: str) -> dict[int, Any]:
    done: dict[int, Any] = {}
    for file in sorted(place.glob("*.npz")):
        try:
            its_stamp, saved = load_data(file)
            done.update(saved if its_stamp == stamp else {})
        except Exception:  # cut short by the kill, or damaged since; its items are done again
            file.unlink()
    return done


def _processor() -> str:
    from llvmlite.binding import get_host_cpu_name

    return str(get_host_cpu_name())


def _fingerprint(settings: object, inputs: Sequence[Path]) -> str:
    """Changes with all that may change a result, so also with unstir's source."""
    files = [file for path in inputs for file in _files_of(path)]
    files += sorted(Path(__file__).parents[1].rglob("*.py"))
    facts = [settings, [path.absolute() for path in inputs], *map(_state_of, files)]
    return hashlib.sha256(json.dumps(facts, default=str).encode()).hexdigest()[:16]


def _files_of(path: Path) -> list[Path]:
    if not os.path.isdir(path):  # noqa: PTH112  (pathlib raises on a long list of genes)
        return [path]
    inside = (file for file in path.rglob("*") if UNFINISHED not in file.parts)
    return sorted(file for file in inside if not file.is_dir())


def _state_of(file: Path) -> tuple[object, ...]:
    try:
        status = file.stat()
    except OSError:  # such as a column's name, where a file could be given too
        return ()
    return file.resolve(), status.st_size, status.st_mtime_ns

"""The hidden folder where a run's files gather, and their exchange for the last run's files.

The record leaves first and enters last, and all old files leave before a new one enters. So the
output folder never mixes two runs, and has a record only while it is whole. An exchange that was
cut short is undone, at once or, after a kill, by the next run.
"""

import errno
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from unstir.errors import InputError

RECORD = "run.json"
UNFINISHED = ".unfinished"
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # Lustre, NFS and SMB mounts
_TIME_TO_TAKE_OVER = 0.5  # seconds; a dead process's lock is removed in one try, taken in the next


class Staging:
    """Write to `new`, then `exchange`. What is in `progress` outlasts the run."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._root = folder, folder / UNFINISHED
        self.new, self.progress = self._root / "new", self._root / "progress"
        self._old, self._entering = self._root / "old", self._root / "entering.json"

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep other runs out, and clear up after killed ones."""
        with ExitStack() as stack:
            try:
                for folder in [*reversed(self._folder.parents), self._folder]:
                    if not folder.exists():
                        folder.mkdir(exist_ok=True)
                        stack.callback(_remove_if_empty, folder)
                self._root.mkdir(exist_ok=True)
                stack.callback(_remove_if_empty, self._root)
                lock = self._lock()
                stack.callback((self._root / "lock").unlink, missing_ok=True)
                stack.callback(lock.release)
                self._clear_up()
                stack.callback(self._clear_up)
                self.new.mkdir()
            except Timeout as error:
                raise InputError(
                    f"Another run is writing to {self._folder}; wait, or choose another folder. "
                    f"If that run was killed on another computer, delete {error.lock_file}."
                ) from error
            except OSError as error:
                raise InputError(
                    f"Cannot write to the folder {self._folder}: {error.strerror}."
                ) from error
            yield

    def _lock(self) -> BaseFileLock:
        try:
            lock: BaseFileLock = FileLock(self._root / "lock", fallback_to_soft=False)
            lock.acquire(blocking=False)
        except OSError as error:
            if error.errno not in _NO_FLOCK:
                raise
            # A file that names its process, and so counts no more once that has died.
            lock = SoftFileLock(self._root / "owner")
            lock.acquire(timeout=_TIME_TO_TAKE_OVER)
        return lock

    def exchange(self, leaving: Iterable[str]) -> None:
        """Move the files `leaving` out of the folder, and all in `new` into it."""
        leaving, entering = _record_last(leaving), _record_last(_names_in(self.new))
        for name in entering if leaving else ():  # or a power cut could take both runs' files
            with (self.new / name).open("rb+") as file:
                os.fsync(file.fileno())
        self._entering.write_text(json.dumps(entering))
        self._old.mkdir()
        _move(leaving[::-1], self._folder, self._old)
        _move(entering, self.new, self._folder)

    def _clear_up(self) -> None:
        if self._old.exists():
            if (self.new / RECORD).exists():
                entered = set(json.loads(self._entering.read_text())) - _names_in(self.new)
                _move(entered & _names_in(self._folder), self._folder, self.new)
                _move(_record_last(_names_in(self._old)), self._old, self._folder)
            shutil.rmtree(self._old)
        self._entering.unlink(missing_ok=True)
        shutil.rmtree(self.new, ignore_errors=True)


def _names_in(folder: Path) -> set[str]:
    return {file.name for file in folder.iterdir()}


def _record_last(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (name == RECORD, name))


def _move(names: Iterable[str], source: Path, target: Path) -> None:
    for name in names:
        (source / name).replace(target / name)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()

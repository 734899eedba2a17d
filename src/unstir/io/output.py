"""Write results so that they appear whole or not at all, and replace nothing but their like."""

import json
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from xopen import xopen

from unstir.errors import InputError

RECORD = "run.json"
UNFINISHED = ".unfinished"


class OutputFolder:
    """A folder that receives a command's files together, on `publish`.

    Its `run.json` lists the files that the last run wrote. Only those are ever replaced.

    Parameters
    ----------
    names
        The files that will be written, as far as known, so that a clash is found before the work.
    inputs
        Files that must not be replaced, even if an earlier run wrote them.
    keeps_earlier
        Whether the last run's other files stay, and stay listed.
    """

    def __init__(
        self,
        path: Path,
        command: str,
        names: Iterable[str] = (),
        inputs: Iterable[Path] = (),
        keeps_earlier: bool = False,
    ) -> None:
        self.path, self.command = path, command
        self._keeps_earlier = keeps_earlier
        self._inputs = {source.resolve() for source in inputs}
        self.progress = path / UNFINISHED
        self._check([RECORD, *names])

    def __enter__(self) -> Self:
        self._created = [
            folder for folder in (self.path, *self.path.parents) if not folder.exists()
        ]
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._staging = Path(tempfile.mkdtemp(prefix=".unfinished-", dir=self.path))
        except OSError as error:
            raise InputError(
                f"Cannot write to the folder {self.path}: {error.strerror}."
            ) from error
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        shutil.rmtree(self._staging, ignore_errors=True)
        for folder in [self.progress, *self._created]:
            if folder.is_dir() and not any(folder.iterdir()):
                folder.rmdir()

    def file(self, name: str) -> Path:
        """Where to write the file that will be published as `name`."""
        return self._staging / name

    def publish(self, record: Mapping[str, Any]) -> None:
        """Write `record` as run.json, move all files in, and remove the last run's other files."""
        names = sorted(file.name for file in self._staging.iterdir())
        earlier = self._check(names)
        listed = sorted({*names, *earlier} - {RECORD}) if self._keeps_earlier else names
        content = {"program": "unstir", "command": self.command, **record, "outputs": listed}
        text = json.dumps(_plain(content), indent=1, ensure_ascii=False)
        self.file(RECORD).write_text(text + "\n", encoding="utf-8", errors="backslashreplace")
        for name in (RECORD, *names):
            self.file(name).replace(self.path / name)
        for file in self.path.iterdir():
            if file.name in earlier - {RECORD, *listed} and file.resolve() not in self._inputs:
                file.unlink()

    def _check(self, names: Iterable[str]) -> set[str]:
        earlier = self._earlier_files()
        for name in names:
            target = self.path / name
            if target.resolve() in self._inputs:
                raise InputError(f"{target} is an input of this run; choose another output folder.")
            if target.exists() and name not in earlier:
                raise InputError(
                    f"{target} was not written by 'unstir {self.command}' and would be replaced; "
                    "choose another output folder."
                )
        return earlier

    def _earlier_files(self) -> set[str]:
        try:
            record = json.loads((self.path / RECORD).read_bytes())
            is_ours = (record["program"], record["command"]) == ("unstir", self.command)
            return {RECORD, *record["outputs"]} if is_ours else set()
        except (OSError, ValueError, KeyError, TypeError):
            return set()


def write_table(
    frame: pd.DataFrame, path: Path, *, index: bool = True, append: bool = False
) -> None:
    """Write CSV with empty cells for NaN. Floats keep all their digits; float32 has fewer.

    Text that a spreadsheet would run as a formula gets a leading apostrophe, which the table
    reader takes off again. With `append`, the rows go to the end of the file, without a header.
    """
    columns = [frame.iloc[:, j] for j in range(frame.shape[1])]
    names = [str(name) for name in frame.columns]
    if index:
        columns, names = [frame.index, *columns], [str(frame.index.name or ""), *names]
    arrays = [_inert(pa.array(column, from_pandas=True)) for column in columns]
    table = pa.table(arrays, _inert(pa.array(names)).to_pylist())
    with xopen(path, "ab" if append else "wb", threads=0) as file:  # compresses by the name
        pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=not append))


def _inert(cells: pa.Array) -> pa.Array:
    if isinstance(cells, pa.DictionaryArray):
        return _inert(cells.dictionary).take(cells.indices)
    if not (pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)):
        return cells
    guarded = pc.replace_substring_regex(cells, r"^([=+\-@\t\r])", r"'\1")
    return pc.if_else(
        pc.match_substring_regex(cells, r"^[+-][\d.]+([eE][+-]?\d+)?$"), cells, guarded
    )


def _plain(value: Any) -> Any:
    """What JSON can hold: lists for arrays, text for paths, null for NaN."""
    if isinstance(value, np.ndarray | np.generic | pd.Index):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not np.isfinite(value):
        return None
    return value if value is None or isinstance(value, str | int | float) else str(value)

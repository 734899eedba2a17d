"""Write results so that they appear whole or not at all, and replace nothing but their like."""

import errno
import json
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from xopen import xopen

from unstir.errors import InputError
from unstir.io.staging import RECORD, Staging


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
        self._names = [RECORD, *names]
        self._staging = Staging(path)
        self.progress = self._staging.progress

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self._staging.held())
            self._check(self._names)
            self._release = stack.pop_all().close
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._release()
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise OSError(
                f"There is no room left in {self.path}; earlier results are as they were."
            ) from error

    def file(self, name: str) -> Path:
        """Where to write the file that will be published as `name`."""
        return self._staging.new / name

    def publish(self, record: Mapping[str, Any]) -> None:
        """Write `record` as run.json, move all files in, and remove the last run's other files."""
        names = sorted(file.name for file in self._staging.new.iterdir())
        earlier = self._check([RECORD, *names])
        kept = earlier - {RECORD, *names} if self._keeps_earlier else set()
        listed = sorted({*names, *kept})
        content = {"program": "unstir", "command": self.command, **record, "outputs": listed}
        text = json.dumps(_plain(content), indent=1, ensure_ascii=False)
        self.file(RECORD).write_text(text + "\n", encoding="utf-8", errors="backslashreplace")
        self._staging.exchange(
            name for name in earlier - kept if (self.path / name).resolve() not in self._inputs
        )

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
            if (record["program"], record["command"]) != ("unstir", self.command):
                return set()
            present = {file.name for file in self.path.iterdir() if file.is_file()}
            return present & {RECORD, *record["outputs"]}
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

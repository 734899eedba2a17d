"""Load delimited text or a workbook, and cut its rows into columns with one call of Arrow."""

import re
import zipfile
from collections.abc import Collection
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from unstir.engine.parallel.blocks import thread_count
from unstir.errors import InputError
from unstir.io.files import file_kind, read_text, reading
from unstir.io.limits import check_size
from unstir.io.tables.layout import find_delimiter, quoted_cell
from unstir.io.tables.words import MISSING

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_BLOCK_BYTES = 1 << 21
_BYTES_PER_COLUMN = 1000  # in a block at least, as Arrow has a cost for each column of each block


def load_text(path: Path, skip_rows: int, notes: list[str]) -> tuple[str, str]:
    """The text and its delimiter, without spaces that would count as cells or hide a quote."""
    is_workbook = file_kind(path) in _WORKBOOKS
    text = _largest_sheet(path, notes) if is_workbook else read_text(path)
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = "".join(text.split("\n", skip_rows)[skip_rows:])
    delimiter = "," if is_workbook else find_delimiter(text)
    if delimiter == " ":
        if '"' not in text:
            text = re.sub("  +", " ", text)  # five times as fast
        elif "  " in text:
            text = re.sub(r'("[^"\n]*")|( ) +', r"\1\2", text)
        text = text.replace("\n ", "\n").replace(" \n", "\n").strip(" ")
    elif '"' in text and " " in text and f'{delimiter} "' in text:  # one character is found faster
        text = quoted_cell(delimiter).sub(r"\1", text)
    return text, delimiter


def _largest_sheet(path: Path, notes: list[str]) -> str:
    with reading(path, "a workbook"):
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                unpacked = sum(member.file_size for member in archive.infolist())
            check_size(path, path.stat().st_size, unpacked)
        sheets = pd.read_excel(
            path, None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    name = max(sheets, key=lambda name: sheets[name].size)
    if sum(sheet.size > 0 for sheet in sheets.values()) > 1:
        notes.append(f"{path} has several sheets; the largest, {name!r}, was read.")
    return str(sheets[name].to_csv(header=False, index=False, lineterminator="\n"))


def without_idle_lines(body: str, delimiter: str, width: int) -> bytes:
    """Rows of empty cells, and comments that are no rows. Arrow skips empty lines itself."""

    def kept(line: re.Match[bytes]) -> bytes:
        return line[0] if line[1] and line[1].count(delimiter.encode()) == width - 1 else b""

    idle = rf'\n(?:(#.*)|(?:[{re.escape(delimiter)} \t]|"")++)(?=\n|\Z)'
    return re.sub(idle.encode(), kept, body.encode())


def split_rows(
    path: Path, body: bytes, delimiter: str, width: int, numeric: Collection[int], mark: str
) -> pa.Table:
    """The `numeric` columns as floats if all their cells are plain numbers, the rest as text."""
    names = [str(j) for j in range(width)]
    kinds = dict.fromkeys(names, pa.string()) | {names[j]: pa.float64() for j in numeric}
    block = min(max(_BLOCK_BYTES, _BYTES_PER_COLUMN * width), 1 << 29)
    has_quotes = b'"' in body
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(body or b"\n"),
            pyarrow.csv.ReadOptions(
                column_names=names, block_size=block, use_threads=thread_count() > 1
            ),
            pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=has_quotes),
            pyarrow.csv.ConvertOptions(column_types=kinds, null_values=MISSING, decimal_point=mark),
        )
    except pa.ArrowInvalid as error:
        if numeric and "conversion error" in str(error):
            return split_rows(path, body, delimiter, width, (), mark)
        _refuse_open_quote(path, body.decode(), delimiter, width)
        if ragged := re.search(r"columns, got (\d+): (.{0,30})", str(error)):
            raise InputError(
                f"{path}: the row that starts {ragged[2]!r} has {ragged[1]} cells where the others "
                f"have {width}; if it stands above the table, give --skip-rows."
            ) from error
        raise
    if has_quotes and len(table) < body.count(b"\n") - body.endswith(b"\n"):
        _refuse_open_quote(path, body.decode(), delimiter, width)
    return table


def _refuse_open_quote(path: Path, body: str, delimiter: str, width: int) -> None:
    """A stray quote makes one cell of the rows below it, up to the next quote or the end."""
    for cell in re.finditer(rf'(?<![^{delimiter}\n])"((?:[^"]++|"")*+)("?)', body):
        lines = cell[1].split("\n")[1:]
        rows = [line for line in lines if line and line.count(delimiter) >= width - 1]
        # In a narrow table, a line of a real note may have as many delimiters as a row.
        if rows and (len(rows) * max(width - 1, 1) > 2 or not cell[2] or cell[1][0] == "\n"):
            raise InputError(
                f'{path}: a quote (") is not closed in the line above the one that starts '
                f"{rows[0][:30]!r}."
            )

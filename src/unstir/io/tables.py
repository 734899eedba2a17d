"""The one reader of tables: delimited text in any dialect, Excel workbooks and parquet."""

import logging
import re
import unicodedata
import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from unstir.engine.arrays import Array
from unstir.errors import InputError
from unstir.io.cells import shares_of_numbers, split_numbers, split_text
from unstir.io.files import file_kind, read_text, reading
from unstir.io.frames import Mixed, TextRule, counted
from unstir.io.layout import Layout, find_delimiter, find_layout
from unstir.io.limits import check_size
from unstir.io.numbers import parse_numbers
from unstir.io.parquet import read_parquet_mixed, read_parquet_text
from unstir.io.totals import without_total_line, without_total_row

log = logging.getLogger(__name__)

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_SPREADSHEET_GUARD = re.compile(r"^'(?=[=+\-@])")


def read_table(path: Path, *, header: bool | None = True) -> pd.DataFrame:
    """Read every cell as text, exactly as written but for surrounding spaces.

    With `header=None`, a first row that looks like the numbers below it is no header. Without a
    header, the columns are called "1", "2" and so on.
    """
    if file_kind(path) == ".parquet":
        return read_parquet_text(path)
    text, layout = _locate(path, header)
    table = split_text(path, text, layout)
    frame = pd.DataFrame(dict(enumerate(map(_cleaned, table.columns))))
    filled = (frame != "").to_numpy()
    frame.columns = _column_names(layout)
    frame = frame.loc[filled.any(axis=1), filled.any(axis=0) | _is_named(layout)]
    frame.attrs["delimiter"] = layout.delimiter
    return frame.reset_index(drop=True)


def numeric_columns(table: pd.DataFrame, path: Path) -> Array:
    """The values of some columns of `read_table`'s result, NaN where missing."""

    def where(cell: int) -> str:
        row, column = divmod(cell, table.shape[1])
        return f"{path}: row {row + 1}, column {table.columns[column]!r}"

    cells = pa.array(table.to_numpy().ravel(), pa.string())
    return parse_numbers(cells, table.attrs.get("delimiter", ","), where).reshape(table.shape)


def read_numbers(
    path: Path, *, row_names: bool | None = None, header: bool | None = None
) -> pd.DataFrame:
    """Read a table of numbers as floats, NaN where missing, with text for row and column names.

    By default the first column holds row names if it is text or has no heading; rows without
    names are called "1", "2" and so on. `header` is as for `read_table`.
    """
    return read_mixed(path, None, row_names=row_names, header=header).numbers


def read_mixed(
    path: Path, rule: TextRule | None, *, row_names: bool | None = None, header: bool | None = None
) -> Mixed:
    """Like `read_numbers`, but the columns that the `rule` picks may hold anything."""
    if file_kind(path) == ".parquet":
        return read_parquet_mixed(path, rule, row_names)
    text, layout = _locate(path, header)
    if row_names is None:
        row_names = layout.first_column_is_text or layout.names[:1] == [""]
    if not (row_names or layout.first_column_is_text):
        text = without_total_line(text, layout.delimiter, path)
    names = pd.Index(_column_names(layout))
    is_text = np.zeros(layout.width, bool)
    if rule:
        is_text |= rule(names, shares_of_numbers(path, text, layout))
    is_text[0] |= row_names
    if is_text.all():
        raise InputError(f"{path} has names but no column of numbers.")
    numeric = np.flatnonzero(~is_text).tolist()
    others, values = split_numbers(path, text, layout, numeric, list(names))
    kept_columns = _is_named(layout)[numeric]
    if not kept_columns.all() and len(values):
        kept_columns |= ~np.isnan(np.fmax.reduce(values))
    if not kept_columns.all():
        values = values[:, kept_columns]
    if not values.size:
        raise InputError(f"{path} holds no rows of numbers.")
    cells = list(map(_cleaned, others.columns))
    rows = pd.Index(cells.pop(0), name=names[0] or None) if row_names else counted(len(values))
    numbers = pd.DataFrame(values, rows, names[numeric][kept_columns], copy=False)
    numbers = without_total_row(numbers, path)
    described = pd.DataFrame(dict(enumerate(cells)), rows).set_axis(
        names[is_text][int(row_names) :], axis=1
    )
    return Mixed(numbers, described.iloc[: len(numbers)], row_names)


def _locate(path: Path, header: bool | None) -> tuple[str, Layout]:
    if file_kind(path) in _WORKBOOKS:
        text, delimiter = _workbook_as_text(path), ","
    else:
        text = read_text(path)
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        with reading(path, "a table"):
            delimiter = find_delimiter(text)
    if delimiter == " ":
        text = re.sub("  +", " ", text).replace("\n ", "\n").replace(" \n", "\n").strip(" ")
    elif '"' in text and " " in text:  # one character is found far faster than three
        text = text.replace(f'{delimiter} "', f'{delimiter}"')
    with reading(path, "a table"):
        layout = find_layout(text, delimiter, header)
    if layout is None or not text[layout.body : layout.body + 100_000].strip():
        raise InputError(f"{path} holds no rows.")
    if any(layout.names[layout.width :]):
        raise InputError(
            f"{path} has {len(layout.names)} headings, but its rows have {layout.width} cells."
        )
    return text, layout


def _workbook_as_text(path: Path) -> str:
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
        log.warning("%s has several sheets; the largest, %r, was read.", path, name)
    return str(sheets[name].to_csv(header=False, index=False, lineterminator="\n"))


def _cleaned(column: pa.ChunkedArray) -> Array:
    """Each distinct cell is cleaned once, as labels repeat."""
    coded = column.cast(pa.large_string()).combine_chunks().dictionary_encode()
    distinct = np.array(_clean(coded.dictionary.to_pylist()), object)
    return np.asarray(distinct[coded.indices.to_numpy()])


def _clean(cells: Iterable[str]) -> list[str]:
    stripped = (cell.replace("\0", "").strip().replace("\xa0", " ") for cell in cells)
    return [
        cell
        if cell.isascii() and cell[:1] != "'"
        else _SPREADSHEET_GUARD.sub("", unicodedata.normalize("NFC", cell))
        for cell in stripped
    ]


def _column_names(layout: Layout) -> list[str]:
    return _clean(layout.names[: layout.width]) or list(counted(layout.width))


def _is_named(layout: Layout) -> Array:
    return np.array([bool(name) for name in layout.names[: layout.width]] or [False] * layout.width)

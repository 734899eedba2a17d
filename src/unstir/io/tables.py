"""The one reader of tables: delimited text in any dialect, Excel workbooks and parquet."""

import logging
import re
import unicodedata
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from unstir.engine.arrays import Array
from unstir.errors import InputError
from unstir.io.cells import shares_of_numbers, split_numbers, split_text
from unstir.io.files import file_kind, read_text, reading
from unstir.io.layout import Layout, find_delimiter, find_layout
from unstir.io.limits import check_size
from unstir.io.numbers import parse_numbers
from unstir.io.parquet import ParquetTable

log = logging.getLogger(__name__)

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_TOTAL, _TOTALS_LEFT_OUT = (
    "(grand )?(total|sum)s?:?",
    "%s ends in a row of totals, which was left out.",
)
_SPREADSHEET_GUARD = re.compile(r"^'(?=[=+\-@])")

# Takes the columns' names, and the share of numbers in each. Returns which are to be kept as text.
TextRule = Callable[[pd.Index, Array], Array]


class Mixed(NamedTuple):
    """A table's columns of numbers and of text, under the same rows."""

    numbers: pd.DataFrame
    text: pd.DataFrame
    has_row_names: bool


def read_table(path: Path, *, header: bool | None = True) -> pd.DataFrame:
    """Read every cell as text, exactly as written but for surrounding spaces.

    With `header=None`, a first row that looks like the numbers below it is no header. Without a
    header, the columns are called "1", "2" and so on.
    """
    if file_kind(path) == ".parquet":
        stored = ParquetTable(path)
        frame = stored.frame(stored.names)
        frame = frame if isinstance(frame.index, pd.RangeIndex) else frame.reset_index()
        return _as_text(frame)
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
        return _mixed_parquet(path, rule, row_names)
    text, layout = _locate(path, header)
    if row_names is None:
        row_names = layout.first_column_is_text or layout.names[:1] == [""]
    last = text.rfind("\n", 0, len(text) - 1) + 1
    heading = text[last : last + 20].split(layout.delimiter)[0].strip('" ')
    if not row_names and not layout.first_column_is_text and re.fullmatch(_TOTAL, heading, re.I):
        log.warning(_TOTALS_LEFT_OUT, path)
        text = text[:last]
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
    numbers = _without_total(numbers, path)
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


def _mixed_parquet(path: Path, rule: TextRule | None, row_names: bool | None) -> Mixed:
    stored = ParquetTable(path)
    names, is_number = pd.Index(stored.names), ~np.array(stored.is_text, bool)
    if not (len(names) and stored.n_rows):
        raise InputError(f"{path} holds no rows of numbers.")
    is_text = rule(names, is_number * 1.0) if rule else np.zeros(len(names), bool)
    rows, first, has_names = _parquet_rows(stored, row_names)
    names, is_number, is_text = names[first:], is_number[first:], is_text[first:]
    if len(stray := names[~is_number & (~is_text | is_text.all())]):
        raise InputError(f"{path}: column {stray[0]!r} is not numeric.")
    numbers = pd.DataFrame(stored.floats(list(names[~is_text])), rows, names[~is_text], copy=False)
    return Mixed(numbers, _as_text(stored.frame(list(names[is_text]))).set_axis(rows), has_names)


def _parquet_rows(stored: ParquetTable, row_names: bool | None) -> tuple[pd.Index, int, bool]:
    """The rows' names, how many columns they take up, and whether they are more than numbering."""
    saved = stored.frame([]).index
    if isinstance(saved, pd.MultiIndex):
        return pd.Index([" / ".join(map(str, levels)) for levels in saved]), 0, True
    is_range = isinstance(saved, pd.RangeIndex)
    if not is_range and not (saved.name is None and saved.dtype.kind == "i"):  # as a filter leaves
        return saved.astype(str), 0, True
    if row_names or (row_names is None and stored.is_text[0]):
        first = pd.Index(stored.frame(stored.names[:1]).iloc[:, 0].astype(str))
        if row_names or is_range or first.is_unique:
            return first, 1, True
    return counted(stored.n_rows) if is_range else saved.astype(str), 0, False


def _as_text(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.astype("string").fillna("").astype(object)


def _without_total(frame: pd.DataFrame, path: Path) -> pd.DataFrame:
    if len(frame) > 2 and re.fullmatch(_TOTAL, frame.index[-1], re.IGNORECASE):
        values = frame.to_numpy()
        given = ~np.isnan(values[-1])
        if np.allclose(np.nansum(values[:-1], axis=0)[given], values[-1, given], rtol=1e-3):
            log.warning(_TOTALS_LEFT_OUT, path)
            return frame.iloc[:-1]
    return frame


def _cleaned(column: pa.ChunkedArray) -> Array:
    """Each distinct cell is cleaned once, as labels repeat."""
    coded = column.cast(pa.large_string()).combine_chunks().dictionary_encode()
    return np.asarray(
        np.array(_clean(coded.dictionary.to_pylist()), object)[coded.indices.to_numpy()]
    )


def _clean(cells: Iterable[str]) -> list[str]:
    stripped = (cell.strip().replace("\xa0", " ") for cell in cells)
    return [
        cell
        if cell.isascii() and cell[:1] != "'"
        else _SPREADSHEET_GUARD.sub("", unicodedata.normalize("NFC", cell))
        for cell in stripped
    ]


def counted(n: int) -> pd.Index:
    """The names of rows or columns that have none: "1", "2" and so on."""
    return pd.Index(pa.array(np.arange(1, n + 1)).cast(pa.string()).to_numpy(zero_copy_only=False))


def _column_names(layout: Layout) -> list[str]:
    return _clean(layout.names[: layout.width]) or list(counted(layout.width))


def _is_named(layout: Layout) -> Array:
    return np.array([bool(name) for name in layout.names[: layout.width]] or [False] * layout.width)

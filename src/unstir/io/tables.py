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
from unstir.io.delimiters import find_delimiter, without_padding
from unstir.io.files import file_kind, read_text, reading
from unstir.io.frames import Mixed, TextRule, counted
from unstir.io.headings import are_codes, are_names, heads_names
from unstir.io.layout import HEAD_CELLS, Layout, find_layout
from unstir.io.limits import check_size
from unstir.io.numbers import parse_numbers
from unstir.io.parquet import read_parquet_mixed, read_parquet_text
from unstir.io.totals import without_total_lines, without_totals

log = logging.getLogger(__name__)

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_SPREADSHEET_GUARD = re.compile(r"^'(?=[=+\-@])")


def read_table(path: Path, *, header: bool | None = True) -> pd.DataFrame:
    """Read every cell as text, exactly as written but for surrounding spaces.

    With `header=None`, a first row that looks like the numbers below it is no header. Without a
    header, the columns are called "1", "2" and so on, and `attrs["has_header"]` is false.
    """
    if file_kind(path) == ".parquet":
        return read_parquet_text(path)
    text, layout, notes = _locate(path, header)
    for note in notes:
        log.warning("%s", note)
    table = split_text(path, text, layout)
    frame = pd.DataFrame(dict(enumerate(map(_cleaned, table.columns[layout.margin :]))))
    filled = (frame != "").to_numpy()
    frame.columns = _column_names(layout)
    frame = frame.loc[filled.any(axis=1), filled.any(axis=0) | _is_named(layout)]
    frame.attrs = {"delimiter": layout.delimiter, "has_header": bool(layout.names)}
    return frame.reset_index(drop=True)


def numeric_columns(table: pd.DataFrame, path: Path) -> Array:
    """The values of some columns of `read_table`'s result, NaN where missing."""

    def where(row: int, column: int) -> str:
        return f"{path}: row {row + 1}, column {table.columns[column]!r}"

    cells = pa.array(table.to_numpy().T.ravel(), pa.string())
    return parse_numbers(cells, table.shape[1], table.attrs.get("delimiter", ","), where)


def read_numbers(
    path: Path, *, row_names: bool | None = None, header: bool | None = None
) -> pd.DataFrame:
    """Read a table of numbers as floats, NaN where missing, with text for row and column names.

    By default the first column holds row names if it is text or has no heading; rows without
    names are called "1", "2" and so on. `header` is as for `read_table`.
    """
    return read_mixed(path, None, row_names=row_names, header=header).reported().numbers


def read_mixed(
    path: Path, rule: TextRule | None, *, row_names: bool | None = None, header: bool | None = None
) -> Mixed:
    """Like `read_numbers`, but the columns that the `rule` picks may hold anything.

    It does not warn, so that a caller may try several readings and report the one that it takes.
    """
    if file_kind(path) == ".parquet":
        return without_totals(read_parquet_mixed(path, rule, row_names), path)
    text, layout, notes = _locate(path, header)
    heading = layout.names[0] if layout.names else "1"
    has_names = _starts_with_names(layout, heading) if row_names is None else row_names
    if not has_names and not (row_names is None and heads_names(heading)):
        text, cut = without_total_lines(text, layout, path)
        notes += cut
    try:
        mixed = _read_located(path, text, layout, rule, has_names)
    except InputError:
        if has_names or row_names is not None:
            raise
        # Names may start like numbers, and prove to be none further down.
        first = list(_cleaned(split_text(path, text, layout)[layout.margin]))
        if not (heads_names(heading) or are_names(heading, first)):
            raise
        mixed = _read_located(path, text, layout, rule, True)
    return without_totals(mixed.noting(*notes), path)


def _starts_with_names(layout: Layout, heading: str) -> bool:
    first = layout.first_cells(0)
    others = (cell for row in layout.rows for cell in row[1:HEAD_CELLS])
    is_coded = are_codes(first) and not are_codes(others)  # or all numbers are padded so
    return not heading or is_coded or are_names(heading, first)


def _read_located(
    path: Path, text: str, layout: Layout, rule: TextRule | None, has_names: bool
) -> Mixed:
    names, is_named = pd.Index(_column_names(layout)), _is_named(layout)
    if is_named.any():  # what stands beyond the last heading is no part of the table
        names = names[: np.flatnonzero(is_named)[-1] + 1]
    is_text = np.zeros(len(names), bool)
    if rule:
        is_text |= rule(names, shares_of_numbers(path, text, layout, len(names)))
    is_text[0] |= has_names
    if is_text.all():
        raise InputError(f"{path} has names but no column of numbers.")
    numeric = np.flatnonzero(~is_text)
    places = (numeric + layout.margin).tolist()
    others, values = split_numbers(path, text, layout, places, list(names[numeric]))
    kept_columns = is_named[numeric]
    if not kept_columns.all() and len(values):
        kept_columns |= ~np.isnan(np.fmax.reduce(values))
    if not kept_columns.all():
        values = values[:, kept_columns]
    if not values.size:
        raise InputError(f"{path} holds no rows of numbers.")
    cells, end = list(map(_cleaned, others.columns)), layout.margin + is_text.sum()
    inside, beside = cells[layout.margin : end], cells[: layout.margin] + cells[end:]
    rows = pd.Index(inside.pop(0), name=names[0] or None) if has_names else counted(len(values))
    numbers = pd.DataFrame(values, rows, names[numeric][kept_columns], copy=False)
    described = pd.DataFrame(dict(enumerate(inside)), rows)
    described.columns = names[is_text][int(has_names) :]
    mixed = Mixed(numbers, described, has_names, bool(layout.names))
    if any(column.any() for column in beside):
        return mixed.noting(f"{path}: columns without a heading beside the table were left out.")
    return mixed


def _locate(path: Path, header: bool | None) -> tuple[str, Layout, list[str]]:
    """The text, the table's place in it, and what the user should be warned of."""
    notes: list[str] = []
    if file_kind(path) in _WORKBOOKS:
        (text, notes), delimiter = _workbook_as_text(path), ","
    else:
        text = read_text(path)
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        with reading(path, "a table"):
            delimiter = find_delimiter(text)
        text = without_padding(text, delimiter)
    with reading(path, "a table"):
        layout = find_layout(text, delimiter, header)
    if layout is None or not text[layout.body : layout.body + 100_000].strip():
        raise InputError(f"{path} holds no rows.")
    if any(layout.names[(width := layout.n_columns) :]):
        raise InputError(
            f"{path} has {len(layout.names)} headings, but its rows have {width} cells."
        )
    if layout.is_shifted:
        notes.append(
            f"{path} has one heading too few, so {layout.names[1]!r} was taken to head the second "
            "column, as R writes it. If it heads the first, give the last column a heading."
        )
    return text, layout, notes


def _workbook_as_text(path: Path) -> tuple[str, list[str]]:
    with reading(path, "a workbook"):
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                unpacked = sum(member.file_size for member in archive.infolist())
            check_size(path, path.stat().st_size, unpacked)
        sheets = pd.read_excel(
            path, None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    name = max(sheets, key=lambda name: sheets[name].size)
    text = str(sheets[name].to_csv(header=False, index=False, lineterminator="\n"))
    if sum(sheet.size > 0 for sheet in sheets.values()) > 1:
        return text, [f"{path} has several sheets; the largest, {name!r}, was read."]
    return text, []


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
    return _clean(layout.names[: layout.n_columns]) or list(counted(layout.n_columns))


def _is_named(layout: Layout) -> Array:
    return np.array(list(map(bool, layout.names[: layout.n_columns])) or [False] * layout.n_columns)

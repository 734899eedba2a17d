"""Read a table: settle its layout from the first lines, then parse it once."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Unpack

import numpy as np
import pandas as pd
import pyarrow as pa

from unstir.engine.arrays import Array
from unstir.errors import InputError, listing
from unstir.io.files import file_kind, reading
from unstir.io.tables import delimited
from unstir.io.tables.columns import JUDGED, Columns, sorted_columns, starts_with_names, strings
from unstir.io.tables.frames import counted
from unstir.io.tables.layout import Layout, find_layout
from unstir.io.tables.numbers import decimal_mark, parse_numbers
from unstir.io.tables.options import TableOptions, check_options, ignored_headings
from unstir.io.tables.parquet import load_parquet, parquet_cells, parse_parquet
from unstir.io.tables.totals import cut_closing_total, find_totals
from unstir.io.tables.words import ID, are_text, heads_names, looks_numeric

log = logging.getLogger(__name__)


class Table(NamedTuple):
    """Floats and text under the same rows, and the warnings that were logged.

    Missing numbers are NaN. Rows and columns without names are called "1", "2" and so on.
    """

    numbers: pd.DataFrame
    text: pd.DataFrame
    notes: list[str]


def read_table(
    path: Path, *, expects_header: bool = False, **options: Unpack[TableOptions]
) -> Table:
    """With `expects_header`, the first row is a header unless the options say otherwise."""
    check_options(options)
    notes: list[str] = []
    with reading(path, "a table"):
        if file_kind(path) == ".parquet":
            parsed = parse_parquet(path, options)
        else:
            parsed = _parse_text(path, options, expects_header or None, notes)
    numbers, text = sorted_columns(path, parsed, options, notes)
    del parsed
    pa.default_memory_pool().release_unused()
    if (rows := find_totals(numbers.to_numpy(), numbers.index)).any():
        notes.append(_left_out(path, "row", numbers.index[rows]))
        numbers, text = numbers[~rows], text[~rows]
    if (columns := find_totals(numbers.to_numpy().T, numbers.columns)).any():
        notes.append(_left_out(path, "column", numbers.columns[columns]))
        numbers = numbers.loc[:, ~columns]
    if text.shape[1]:
        log.info("In %s, these columns are no measurements: %s.", path, listing(text.columns, 8))
    for note in notes:
        log.warning("%s", note)
    return Table(numbers, text, notes)


def read_cells(path: Path, *, header: bool = True, decimal: str | None = None) -> pd.DataFrame:
    """Every cell as text, as written but for surrounding spaces.

    Without a `header` the columns are called "1", "2" and so on, unless the file has one beyond
    doubt, as R's and parquet do. `attrs["has_header"]` says which.
    """
    check_options({"decimal": decimal})
    notes: list[str] = []
    with reading(path, "a table"):
        if file_kind(path) == ".parquet":
            frame = parquet_cells(*load_parquet(path)[:2])
            frame.attrs = {"delimiter": ",", "decimal": decimal, "has_header": True}
            return frame
        layout, body, delimiter = _locate(path, {}, header, notes)
        columns = delimited.split_rows(path, body, delimiter, layout.width, (), ".").columns
    for note in notes:
        log.warning("%s", note)
    frame = pd.DataFrame(dict(enumerate(map(strings, columns))))
    filled = (frame != "").to_numpy()
    is_kept = filled.any(axis=0) | (np.array(layout.headings or "") != "")
    frame = frame.loc[filled.any(axis=1), is_kept].reset_index(drop=True)
    if frame.empty:
        raise InputError(f"{path} holds no rows.")
    frame.columns = pd.Index(layout.headings)[is_kept] if layout.headings else counted(sum(is_kept))
    frame.attrs = {"delimiter": delimiter, "decimal": decimal, "has_header": bool(layout.headings)}
    return frame


def numeric_columns(table: pd.DataFrame, path: Path) -> Array:
    """The values of some columns of `read_cells`' result, NaN where missing."""

    def where(row: int, column: int) -> str:
        return f"{path}: row {row + 1}, column {table.columns[column]!r}"

    columns = [pa.chunked_array([cells], pa.string()) for cells in table.to_numpy().T]
    delimiter, decimal = table.attrs.get("delimiter", ","), table.attrs.get("decimal")
    values = parse_numbers(columns, delimiter, decimal, where)
    return np.ascontiguousarray(values).reshape(table.shape)


def _left_out(path: Path, what: str, names: Sequence[str] | pd.Index) -> str:
    return f"{path} has a {what} of totals, which was left out: {listing(names)}."


def _locate(
    path: Path, options: TableOptions, usually: bool | None, notes: list[str]
) -> tuple[Layout, bytes, str]:
    text, delimiter = delimited.load_text(path, options.get("skip_rows") or 0, notes)
    layout = find_layout(
        path,
        text,
        delimiter,
        header=options.get("header"),
        row_names=options.get("row_names"),
        starts_at_top=options.get("skip_rows") is not None,
        usually=usually,
    )
    body = text[layout.body - 1 :] if layout.body else "\n" + text  # each row follows a line end
    del text
    return layout, delimited.without_idle_lines(body, delimiter, layout.width), delimiter


def _parse_text(
    path: Path, options: TableOptions, usually: bool | None, notes: list[str]
) -> Columns:
    layout, body, delimiter = _locate(path, options, usually, notes)
    headings, rows = layout.headings or [""] * layout.width, layout.rows
    if not rows:
        raise InputError(f"{path} holds no rows.")
    first = next(j for j, name in enumerate(headings) if name or any(row[j] for row in rows))
    if (has_names := options.get("row_names")) is None:
        heading = headings[first] if layout.headings else None
        # R and unstir quote names, and no numbers.
        is_quoted = re.match(rf'\n"[^",\n]*"[{delimiter}][-.\d]'.encode(), body) is not None
        cells = [row[first : first + JUDGED] for row in rows]
        has_names = is_quoted or starts_with_names(heading, cells)
    if not has_names:
        body, total = cut_closing_total(body, delimiter)
        notes += [_left_out(path, "row", [total])] if total else []
    ignored = ignored_headings(options.get("ignore"), headings)
    as_written = {first, first + 1} if has_names and not headings[first] else {first}
    numeric = [
        j
        for j, heading in enumerate(headings)
        if not (heading in ignored or ID.fullmatch(heading) or (has_names and j == first))
        and not (has_names and j in as_written and heads_names(heading))
        and (looks_numeric(rows[-1][j]) or not are_text([row[j] for row in rows]))
    ]
    head = pa.array([row[j] for row in rows[:10] for j in numeric[:JUDGED]], pa.string())
    mark = options.get("decimal") or decimal_mark(head, delimiter)
    table = delimited.split_rows(path, body, delimiter, layout.width, numeric, mark)
    # Columns without a heading are dropped if empty, and set aside if beyond the last heading.
    last = max((j for j, name in enumerate(layout.headings) if name), default=layout.width)
    kept = [j for j, name in enumerate(headings) if name or _is_filled(table[j])]
    if (inside := [j for j in kept if j <= last]) != kept:
        notes.append(f"{path}: columns without a heading beside the table were left out.")
    names = inside.index(first) if has_names and first in inside else None
    headings = [headings[j] for j in inside] if layout.headings else []
    return Columns(table.select(inside), headings, names, set(), delimiter)


def _is_filled(column: pa.ChunkedArray) -> bool:
    if column.type == pa.string():
        return any(map(str.strip, column.unique().to_pylist()))
    return bool(column.null_count < len(column))

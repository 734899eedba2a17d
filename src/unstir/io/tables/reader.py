"""Sort a table's columns into names, text and numbers. Where that is in doubt, ask."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict, Unpack

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from unstir.engine.arrays import Array
from unstir.engine.parallel.blocks import map_items
from unstir.errors import InputError, listing
from unstir.io.files import file_kind, reading
from unstir.io.tables import formats
from unstir.io.tables.frames import counted
from unstir.io.tables.layout import Layout, find_layout
from unstir.io.tables.numbers import decimal_mark, parse_numbers, rounding_step
from unstir.io.tables.totals import cut_closing_total, find_totals
from unstir.io.tables.words import ID, are_text, cleaned, heads_names, is_word, looks_numeric

log = logging.getLogger(__name__)

_JUDGED = 200  # rows or columns; enough to tell what kind the others are
_FEWEST_EVEN = 8  # rows; fewer may be evenly spaced by chance
_BATCH_VALUES = 1 << 20


class TableOptions(TypedDict, total=False):
    """The answers to the reader's questions. None leaves a matter to the reader.

    Attributes
    ----------
    header, row_names
        Whether the first row names the columns, and whether the first column names the rows.
    skip_rows
        How many lines stand above the table.
    ignore
        The headings of columns that are no data.
    decimal
        "." or ",". The other then marks thousands.
    """

    header: bool | None
    row_names: bool | None
    skip_rows: int | None
    ignore: Sequence[str] | str | None
    decimal: str | None


class Table(NamedTuple):
    """Floats and text under the same rows, and the warnings that were logged.

    Missing numbers are NaN. Rows and columns without names are called "1", "2" and so on.
    """

    numbers: pd.DataFrame
    text: pd.DataFrame
    notes: list[str]


class _Columns(NamedTuple):
    """A parsed file. Columns that are neither `text` nor names hold floats, or text to convert."""

    cells: pa.Table
    headings: list[str]
    names: int | None  # the column that names the rows
    text: set[int]
    delimiter: str = ","


def read_table(
    path: Path, *, expects_header: bool = False, **options: Unpack[TableOptions]
) -> Table:
    """With `expects_header`, the first row is a header unless the options say otherwise."""
    check_options(options)
    notes: list[str] = []
    with reading(path, "a table"):
        if file_kind(path) == ".parquet":
            parsed = _parse_parquet(path, options)
        else:
            parsed = _parse_text(path, options, expects_header or None, notes)
    numbers, text = _sorted_columns(path, parsed, options, notes)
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
            frame = formats.parquet_cells(*formats.load_parquet(path)[:2])
            frame.attrs = {"delimiter": ",", "decimal": decimal, "has_header": True}
            return frame
        layout, body, delimiter = _locate(path, {}, header, notes)
        columns = formats.split_rows(path, body, delimiter, layout.width, (), ".").columns
    for note in notes:
        log.warning("%s", note)
    frame = pd.DataFrame(dict(enumerate(map(_strings, columns))))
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


def check_options(options: TableOptions) -> None:
    if unknown := options.keys() - TableOptions.__annotations__.keys():
        raise TypeError(f"Unexpected keyword arguments: {listing(sorted(unknown))}.")
    if options.get("decimal") not in (None, ".", ","):
        raise InputError(f"--decimal must be . or , but is {options['decimal']!r}.")
    if (options.get("skip_rows") or 0) < 0:
        raise InputError("--skip-rows must be 0 or more.")


def ignored_headings(ignore: Sequence[str] | str | None, headings: Sequence[str]) -> set[str]:
    """Each entry is a heading, or several with commas between them."""
    entries = [ignore] if isinstance(ignore, str) else map(str, ignore or ())
    parts = (part for x in entries for part in ([x] if x in headings else x.split(",")))
    return {part.strip() for part in parts} - {""}


def _left_out(path: Path, what: str, names: Sequence[str] | pd.Index) -> str:
    return f"{path} has a {what} of totals, which was left out: {listing(names)}."


def _locate(
    path: Path, options: TableOptions, usually: bool | None, notes: list[str]
) -> tuple[Layout, bytes, str]:
    text, delimiter = formats.load_text(path, options.get("skip_rows") or 0, notes)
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
    return layout, formats.without_idle_lines(body, delimiter, layout.width), delimiter


def _starts_with_names(heading: str | None, rows: list[list[str]]) -> bool:
    """Codes such as 007 are names, unless the numbers beside them are padded too."""
    first, others = [row[0] for row in rows], [cell for row in rows for cell in row[1:_JUDGED]]
    code = re.compile(r"0\d+").fullmatch
    is_coded = any(map(code, first)) and (not any(map(code, others)) or "." in "".join(others))
    return heading == "" or heads_names(heading or "") or is_coded or are_text(first)


def _parse_text(
    path: Path, options: TableOptions, usually: bool | None, notes: list[str]
) -> _Columns:
    layout, body, delimiter = _locate(path, options, usually, notes)
    headings, rows = layout.headings or [""] * layout.width, layout.rows
    if not rows:
        raise InputError(f"{path} holds no rows.")
    first = next(j for j, name in enumerate(headings) if name or any(row[j] for row in rows))
    if (has_names := options.get("row_names")) is None:
        heading = headings[first] if layout.headings else None
        has_names = _starts_with_names(heading, [row[first : first + _JUDGED] for row in rows])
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
    head = pa.array([row[j] for row in rows[:10] for j in numeric[:_JUDGED]], pa.string())
    mark = options.get("decimal") or decimal_mark(head, delimiter)
    cells = formats.split_rows(path, body, delimiter, layout.width, numeric, mark)
    # Columns without a heading are dropped if empty, and set aside if beyond the last heading.
    last = max((j for j, name in enumerate(layout.headings) if name), default=layout.width)
    kept = [j for j, name in enumerate(headings) if name or _is_filled(cells[j])]
    if (inside := [j for j in kept if j <= last]) != kept:
        notes.append(f"{path}: columns without a heading beside the table were left out.")
    names = inside.index(first) if has_names and first in inside else None
    headings = [headings[j] for j in inside] if layout.headings else []
    return _Columns(cells.select(inside), headings, names, set(), delimiter)


def _is_filled(column: pa.ChunkedArray) -> bool:
    if column.type == pa.string():
        return any(map(str.strip, column.unique().to_pylist()))
    return bool(column.null_count < len(column))


def _parse_parquet(path: Path, options: TableOptions) -> _Columns:
    """An index becomes the first column. Beside numbers, what is stored as a code is text."""
    table, index, categories = formats.load_parquet(path)
    if not (len(table) and table.num_columns):
        raise InputError(f"{path} holds no rows.")
    if isinstance(index, pd.MultiIndex):
        index = pd.Index([" / ".join(map(str, levels)) for levels in index])
    is_named = index.name is not None or index.dtype.kind != "i"  # a filter leaves whole numbers
    has_index = is_named or not (
        options.get("row_names") or index.equals(pd.RangeIndex(len(index)))
    )
    if has_index := has_index and (is_named or options.get("row_names") is None):
        heading = "" if index.name is None else str(index.name)
        table = table.select([j for j, name in enumerate(table.column_names) if name != heading])
        table = table.add_column(0, heading, pa.array(index.astype(str), pa.string()))
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
    is_number = [any(test(field.type) for test in kinds) for field in table.schema]
    has_numbers, columns, text = any(is_number), table.columns, set()
    ignored = ignored_headings(options.get("ignore"), table.column_names)
    for j, (name, column) in enumerate(zip(table.column_names, columns, strict=True)):
        is_value = is_number[j] or (column.type == pa.bool_() and not has_numbers)
        is_name = name in ignored or ID.fullmatch(name) or (j <= has_index and heads_names(name))
        if is_value and not (
            is_name or name in categories or (j == 0 and options.get("row_names"))
        ):
            columns[j] = column.cast(pa.float64(), safe=False)
            continue
        written = formats.parquet_cells(table.select([j]), pd.RangeIndex(len(table))).iloc[:, 0]
        columns[j] = pa.chunked_array([written.to_numpy()], pa.string())
        is_code = not is_number[j] and not any("." in cell for cell in written[:_JUDGED])
        if name in categories or (is_code and has_numbers and not (has_index and j == 0)):
            text.add(j)
    if (has_names := options.get("row_names")) is None:
        head = [[str(cell)] for cell in columns[0][:_JUDGED].to_pylist() if cell is not None]
        has_names = has_index or 0 in text or _starts_with_names(table.column_names[0], head)
    cells = pa.table(columns, list(counted(len(columns))))
    return _Columns(cells, table.column_names, 0 if has_names else None, text)


def _strings(column: pa.ChunkedArray) -> Array:
    """Each distinct cell is cleaned once, as labels repeat."""
    coded = column.cast(pa.large_string()).combine_chunks().dictionary_encode()
    distinct = np.array(list(map(cleaned, coded.dictionary.to_pylist())), object)
    return np.asarray(distinct[coded.indices.to_numpy()])


def _holds_text(column: pa.ChunkedArray, is_id: bool) -> bool:
    if is_id and pc.all(pc.match_substring_regex(column, r"^\s*(-?\d*|NA)\s*$")).as_py():
        return True
    if all(map(looks_numeric, column[:3].to_pylist())) and not is_id:
        return are_text(column[:10].to_pylist())
    filled = column.filter(pc.not_equal(column, ""))
    spread = filled.take(np.arange(0, len(filled), len(filled) // _JUDGED + 1))
    return are_text([cell.strip() for cell in spread.to_pylist()])


def _sorted_columns(
    path: Path, parsed: _Columns, options: TableOptions, notes: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    cells, names, row_names = parsed.cells, parsed.names, options.get("row_names")
    columns, others = cells.columns, [j for j in range(cells.num_columns) if j != names]
    headings = dict(enumerate(parsed.headings)) or dict(
        zip(others, counted(len(others)), strict=True)
    )
    ignored = ignored_headings(options.get("ignore"), parsed.headings)
    if absent := ignored - set(headings.values()):
        notes.append(f"{path} lacks the columns to ignore: {listing(sorted(absent))}.")
    written = [j for j in others if columns[j].type == pa.string()]
    described = parsed.text | {j for j in others if headings[j] in ignored}
    for j in written:
        is_id = ID.fullmatch(headings[j]) is not None and not (j == 0 and row_names is False)
        if j not in described and _holds_text(columns[j], is_id):
            described.add(j)
    text = {j: _strings(columns[j]) for j in others if j in described}
    rows = counted(len(cells))
    if names is not None:
        rows = pd.Index(_strings(columns[names]), name=headings.get(names) or None)
    is_numbered = names is None or (rows.name is None and _count_up(rows))
    if row_names is None and (is_numbered or (rows.name is None and rows.str.isdigit().all())):
        # The true names may stand behind the row numbers of pandas or R, or in any other place.
        for j in sorted({*text, *(j for j in written if j == 1 and heads_names(headings[j]))}):
            found = pd.Index(text[j] if j in text else _strings(columns[j]), name=headings[j])
            is_wanted = headings[j] not in ignored and (is_numbered or heads_names(headings[j]))
            if is_wanted and found.is_unique and "" not in found:
                rows, is_numbered = found, False
                others.remove(j)
                text.pop(j, None)
                break
    numeric = [j for j in others if j not in text]
    if not (numeric and len(cells)):
        raise InputError(f"{path} holds no rows of numbers.")
    may_be_names = row_names is None and names is None and numeric[0] == 0
    if written := sorted({*written} & {*numeric}):
        if may_be_names and written[0] == 0:
            _refuse_mixed_names(path, headings[0], columns[0])

        def where(row: int, column: int) -> str:
            name = row + 1 if names is None else repr(rows[row])
            return f"{path}: row {name}, column {headings[written[column]]!r}"

        converted = [columns[j] for j in written]
        values = parse_numbers(converted, parsed.delimiter, options.get("decimal"), where)
        for j, column in zip(written, values.T, strict=True):
            columns[j] = pa.array(column)
    numbers = _matrix(pa.table([columns[j] for j in numeric], list(map(str, numeric))))
    if row_names is None and is_numbered and numeric[0] == (names is not None):
        _refuse_axis(path, headings[numeric[0]], numbers, may_be_names)
    frame = pd.DataFrame(text, rows).set_axis(pd.Index([headings[j] for j in text], object), axis=1)
    return pd.DataFrame(numbers, rows, [headings[j] for j in numeric], copy=False), frame


def _count_up(rows: pd.Index) -> bool:
    return (
        len(rows) > 0
        and rows[0] in ("0", "1")
        and all(name == str(i) for i, name in enumerate(rows, int(rows[0])))
    )


def _matrix(table: pa.Table) -> Array:
    values = np.empty(table.shape)
    batches = table.to_batches(max(_BATCH_VALUES // table.num_columns, 4096))
    starts = np.cumsum([0, *map(len, batches)])

    def fill(i: int) -> None:
        block = batches[i].to_tensor(null_to_nan=True, row_major=False)
        values[starts[i] : starts[i + 1]] = block.to_numpy()

    map_items(fill, range(len(batches)))
    return values


def _refuse_mixed_names(path: Path, heading: str, column: pa.ChunkedArray) -> None:
    cells = _strings(column)
    if (row := next((i for i, cell in enumerate(cells) if is_word(cell)), None)) is not None:
        raise InputError(
            f"{path}: row {row + 1}, column {heading!r} holds {cells[row][:40]!r} among numbers; "
            "mend it, or give --row-names if that column names the rows."
        )


def _refuse_axis(path: Path, heading: str, values: Array, is_first: bool) -> None:
    if len(values) < _FEWEST_EVEN or values.shape[1] < 2 or not np.isfinite(values[:, 0]).all():
        return
    steps = np.diff(values[:, 0])
    step, rounding = abs(steps[0]), 1.01 * rounding_step(values[:_JUDGED, 0])
    if np.ptp(steps) < min(rounding + 1e-4 * step, step / 10):
        no_data, data = ("--row-names", "--no-row-names")
        if not is_first:
            no_data, data = f"--ignore {heading!r}", "--row-names"
        raise InputError(
            f"{path}: the column {heading!r} is evenly spaced, like a count or an axis; give "
            f"{no_data} if it is one, or {data} if it is data."
        )

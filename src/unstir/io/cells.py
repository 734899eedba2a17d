"""Cut the rows of a table's text into cells, a piece on each thread."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from unstir.engine.arrays import Array
from unstir.engine.blocks import map_items
from unstir.errors import InputError
from unstir.io.files import reading
from unstir.io.layout import Layout
from unstir.io.numbers import MISSING, decimal_mark, looks_numeric, parse_numbers

_GLANCED_ROWS, _JUDGED_ROWS = 10, 200
_BATCH_VALUES = 1 << 20
_NO_MARK = "\x01"  # so that only whole numbers pass
_PIECE_CHARACTERS = 1 << 21
_PER_COLUMN = 1000  # characters at least, as Arrow has a cost for each column of each piece


def split_text(path: Path, text: str, layout: Layout) -> pa.Table:
    def split(piece: slice) -> pa.Table:
        return _split(path, text[piece], layout)

    with reading(path, "a table"):
        return pa.concat_tables(map_items(split, list(_pieces(text, layout))))


def shares_of_numbers(path: Path, text: str, layout: Layout) -> Array:
    """For each column, the share of numbers among its first filled cells; 1 if there are none."""

    def share(column: pa.ChunkedArray) -> float:
        if all(map(looks_numeric, column[:_GLANCED_ROWS].to_pylist())):
            return 1.0
        filled = [cell for x in column.to_pylist() if (cell := x.strip()) not in MISSING]
        return sum(map(looks_numeric, filled)) / len(filled) if filled else 1.0

    return np.array([share(column) for column in _head(path, text, layout).columns])


def split_numbers(
    path: Path, text: str, layout: Layout, numeric: list[int], names: list[str]
) -> tuple[pa.Table, Array]:
    """The columns that are not `numeric`, as text, and the values of those that are."""
    others = sorted({*range(layout.width)} - {*numeric})
    for mark in _likely_marks(path, text, layout, numeric):
        with suppress(pa.ArrowInvalid):  # some cell is not a plain number, so look at each one
            return _split_plain_numbers(path, text, layout, numeric, others, mark)
    table = split_text(path, text, layout)

    def where(cell: int) -> str:
        column, row = divmod(cell, len(table))
        name = repr(table[0][row].as_py()) if numeric[0] else row + 1
        return f"{path}: row {name}, column {names[numeric[column]]!r}"

    values = parse_numbers(_cells_of(table, numeric), layout.delimiter, where)
    return table.select(others), np.ascontiguousarray(values.reshape(len(numeric), len(table)).T)


def _likely_marks(path: Path, text: str, layout: Layout, numeric: list[int]) -> Iterator[str]:
    """Decimal marks such that, if all cells are plain numbers under one, no other is possible."""
    is_doubtful = layout.delimiter == ";"  # there, 1.234 may mean 1234
    if not is_doubtful:
        yield "."
    mark = decimal_mark(_cells_of(_head(path, text, layout), numeric))
    if is_doubtful or mark == ",":
        yield mark or _NO_MARK


def _head(path: Path, text: str, layout: Layout) -> pa.Table:
    with reading(path, "a table"):
        return _split(path, text[next(_pieces(text, layout))], layout)[:_JUDGED_ROWS]


def _cells_of(table: pa.Table, columns: list[int]) -> pa.Array:
    return pa.chunked_array(
        [part for j in columns for part in table[j].chunks], pa.string()
    ).combine_chunks()


def _split_plain_numbers(
    path: Path, text: str, layout: Layout, numeric: list[int], others: list[int], mark: str
) -> tuple[pa.Table, Array]:
    pieces = list(_pieces(text, layout))

    def most_rows(piece: slice) -> int:
        # `str.count` is several times slower, and keeps the GIL.
        content = np.frombuffer(text[piece].encode(), np.uint8)
        return min(int(np.count_nonzero(content == ord("\n"))), len(content) // layout.width) + 1

    # Each piece fills its own part of one array, with room for the most rows that it can hold.
    starts = np.cumsum([0, *map_items(most_rows, pieces)])
    values = np.empty((starts[-1], len(numeric)))

    def fill(i: int) -> tuple[pa.Table, int]:
        table = _split(path, text[pieces[i]], layout, numeric, mark)
        copy_floats(table.select(numeric), values[starts[i] :])
        return table.select(others), len(table)

    (tables, lengths), n_rows = zip(*map_items(fill, range(len(pieces))), strict=True), 0
    for start, n in zip(starts, lengths, strict=False):
        if start > n_rows:
            values[n_rows : n_rows + n] = values[start : start + n]
        n_rows += n
    return pa.concat_tables(tables), values[:n_rows]


def copy_floats(table: pa.Table, out: Array) -> None:
    """Into the first rows of `out`, with NaN where a value is missing."""
    row = 0
    for batch in table.to_batches(max(_BATCH_VALUES // table.num_columns, 4096)):
        block = batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()
        out[row : row + len(block)] = block
        row += len(block)


def _pieces(text: str, layout: Layout) -> Iterator[slice]:
    """Runs of whole rows, without the line end between them. A quoted cell may hold line ends."""
    size = min(max(_PIECE_CHARACTERS, _PER_COLUMN * layout.width), 1 << 28)
    start, stop, n_quotes = layout.body, layout.body, 0
    while (end := text.find("\n", stop + (1 if n_quotes % 2 else size))) >= 0:
        n_quotes += text.count('"', stop, end) if text.find('"', stop, end) >= 0 else 0
        stop = end
        if n_quotes % 2 == 0:
            yield slice(start, stop)
            start = stop + 1
    yield slice(start, len(text))


def _split(
    path: Path, piece: str, layout: Layout, numeric: Iterable[int] = (), mark: str = "."
) -> pa.Table:
    """The `numeric` columns as floats, and the others as text."""
    ragged: list[Any] = []

    def on_ragged(row: Any) -> str:
        if row.text.strip(f'{layout.delimiter}" \t') and not row.text.startswith("#"):
            ragged.append(row)
        return "skip"

    names = [str(j) for j in range(layout.width)]
    types = dict.fromkeys(names, pa.string()) | {names[j]: pa.float64() for j in numeric}
    blank_row = rf'\n[{re.escape(layout.delimiter)} "]*(?=\n)'
    body = re.sub(blank_row, "", f"\n{piece}\n").encode()
    table = pyarrow.csv.read_csv(
        pa.py_buffer(body),
        # Arrow's threads may still hold the callback when Python exits, which aborts the process.
        pyarrow.csv.ReadOptions(
            column_names=names, block_size=min(len(body), 1 << 29), use_threads=False
        ),
        pyarrow.csv.ParseOptions(
            delimiter=layout.delimiter,
            newlines_in_values=b'"' in body,
            invalid_row_handler=on_ragged,
        ),
        pyarrow.csv.ConvertOptions(column_types=types, null_values=MISSING, decimal_point=mark),
    )
    if ragged:
        raise InputError(
            f"{path}: the row that starts {ragged[0].text[:30]!r} has {ragged[0].actual_columns} "
            f"cells where the others have {layout.width}."
        )
    return table

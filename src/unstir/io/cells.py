"""Cut the rows of a table's text into cells, a piece on each thread."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from unstir.engine.arrays import Array
from unstir.engine.parallel.blocks import map_items
from unstir.errors import InputError
from unstir.io.files import reading
from unstir.io.layout import HEAD_CELLS, Layout
from unstir.io.numbers import MISSING, looks_numeric, parse_numbers, shown_mark

_GLANCED_ROWS = 10
_BATCH_VALUES = 1 << 20
_NO_MARK = "\x01"  # so that only whole numbers pass
_PIECE_CHARACTERS = 1 << 21
_PER_COLUMN = 1000  # characters at least, as Arrow has a cost for each column of each piece


class _Shortcut(NamedTuple):
    """If Arrow can read a table so, no other reading of it is possible."""

    mark: str
    whole: Sequence[int] = ()  # the columns that must hold no mark at all
    unsettled: Sequence[int] = ()  # those that need a closer look, and are left as text


def split_text(path: Path, text: str, layout: Layout) -> pa.Table:
    def split(piece: slice) -> pa.Table:
        return _split(path, text[piece], layout)

    with reading(path, "a table"):
        return pa.concat_tables(map_items(split, list(_pieces(text, layout))))


def share_of_numbers(cells: Sequence[str]) -> float:
    """Among the cells that are filled; NaN if none is."""
    if cells and all(map(looks_numeric, cells[:_GLANCED_ROWS])):
        return 1.0
    filled = [cell for x in cells if (cell := x.strip()) not in MISSING]
    return sum(map(looks_numeric, filled)) / len(filled) if filled else np.nan


def shares_of_numbers(path: Path, text: str, layout: Layout, n_columns: int) -> Array:
    """For each column, the share of numbers among its first filled cells; 1 if there are none."""
    shares = np.array([share_of_numbers(layout.first_cells(j)) for j in range(n_columns)])
    if len(late := np.flatnonzero(np.isnan(shares))):
        table = split_text(path, text, layout)
        for j in late.tolist():
            shares[j] = share_of_numbers(table[layout.margin + j].unique()[:100].to_pylist())
    return np.asarray(np.nan_to_num(shares, nan=1))


def split_numbers(
    path: Path, text: str, layout: Layout, numeric: list[int], names: list[str]
) -> tuple[pa.Table, Array]:
    """The columns that are not `numeric`, as text, and the values of those that are.

    `names` are the headings of the `numeric` columns.
    """
    others = sorted({*range(layout.width)} - {*numeric})

    def parsed(table: pa.Table, columns: list[int]) -> Array:
        def where(row: int, column: int) -> str:
            has_names = layout.margin in others
            name = repr(table[str(layout.margin)][row].as_py()) if has_names else row + 1
            return f"{path}: row {name}, column {names[numeric.index(columns[column])]!r}"

        parts = [part for j in columns for part in table[str(j)].chunks]
        cells = pa.chunked_array(parts, pa.string()).combine_chunks()
        return parse_numbers(cells, len(columns), layout.delimiter, where)

    for shortcut in _shortcuts(layout, numeric):
        with suppress(pa.ArrowInvalid):  # some cell is not a plain number, so look at each one
            table, values = _split_plain_numbers(path, text, layout, numeric, shortcut)
            if unsettled := list(shortcut.unsettled):
                values[:, np.searchsorted(numeric, unsettled)] = parsed(table, unsettled)
            return table.select(list(map(str, others))), values
    table = split_text(path, text, layout)
    return table.select(others), parsed(table, numeric)


def _shortcuts(layout: Layout, numeric: list[int]) -> Iterator[_Shortcut]:
    if layout.delimiter == ",":
        yield _Shortcut(".")
    first = {j: layout.first_cells(j - layout.margin) for j in numeric}
    marked = [j for j, cells in first.items() if re.search("[.,]", "".join(cells))]
    judged = marked[:HEAD_CELLS]
    cells = pa.array([cell for j in judged for cell in first[j]], pa.string())
    mark, holds_for_all = shown_mark(cells, len(judged), len(numeric), layout.delimiter)
    if layout.delimiter == "," and mark != ",":
        return
    if mark:
        yield _Shortcut(mark, [] if holds_for_all else sorted({*numeric} - {*marked}))
    elif len(marked) < len(numeric):
        yield _Shortcut(_NO_MARK, unsettled=marked)


def _split_plain_numbers(
    path: Path, text: str, layout: Layout, numeric: list[int], shortcut: _Shortcut
) -> tuple[pa.Table, Array]:
    """The values of the unsettled columns are left open."""
    pieces, plain = list(_pieces(text, layout)), {*numeric} - {*shortcut.unsettled}
    kinds = dict.fromkeys(plain, pa.float64()) | dict.fromkeys(shortcut.whole, pa.int64())
    others = [j for j in range(layout.width) if j not in plain]
    stand_in = min(plain)
    sources = [j if j in plain else stand_in for j in numeric]

    def most_rows(piece: slice) -> int:
        # `str.count` is several times slower, and keeps the GIL.
        content = np.frombuffer(text[piece].encode(), np.uint8)
        return min(int(np.count_nonzero(content == ord("\n"))), len(content) // layout.width) + 1

    # Each piece fills its own part of one array, with room for the most rows that it can hold.
    starts = np.cumsum([0, *map_items(most_rows, pieces)])
    values = np.empty((starts[-1], len(numeric)))

    def fill(i: int) -> tuple[pa.Table, int]:
        table = _split(path, text[pieces[i]], layout, kinds, shortcut.mark)
        copy_floats(table.select(sources), values[starts[i] :])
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
    path: Path, piece: str, layout: Layout, numeric: Mapping[int, Any] = {}, mark: str = "."
) -> pa.Table:
    """The `numeric` columns as the types given, and the others as text."""
    ragged: list[Any] = []

    def on_ragged(row: Any) -> str:
        if row.text.strip(f'{layout.delimiter}" \t') and not row.text.startswith("#"):
            ragged.append(row)
        return "skip"

    names = [str(j) for j in range(layout.width)]
    types = dict.fromkeys(names, pa.string()) | {names[j]: kind for j, kind in numeric.items()}
    blank_row = rf'\n(?:[{re.escape(layout.delimiter)} ]|"")*+(?=\n)'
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
    if b'"' in body:
        texts = [table[j] for j in range(layout.width) if j not in numeric]
        _refuse_open_quotes(path, texts, [row.text for row in ragged], layout)
    if ragged:
        raise InputError(
            f"{path}: the row that starts {ragged[0].text[:30]!r} has {ragged[0].actual_columns} "
            f"cells where the others have {layout.width}."
        )
    return table


def _refuse_open_quotes(
    path: Path, columns: list[pa.ChunkedArray], ragged: list[str], layout: Layout
) -> None:
    """A stray quote makes one cell of the rows below it, up to the next quote or the end."""
    cells = pa.chunked_array([part for column in columns for part in column.chunks], pa.string())
    for cell in [*cells.filter(pc.match_substring(cells, "\n")).unique().to_pylist(), *ragged]:
        lines = cell.split("\n")[1:]
        rows = [line for line in lines if line and line.count(layout.delimiter) >= layout.width - 1]
        # In a narrow table, a line of a real note may have as many delimiters as a row.
        if rows and (len(rows) * max(layout.width - 1, 1) > 2 or cell != cell.strip("\n")):
            raise InputError(
                f'{path}: a quote (") is not closed in the line above the one that starts '
                f"{rows[0][:30]!r}."
            )

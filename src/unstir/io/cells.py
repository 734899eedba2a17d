"""Cut the rows of a table's text into cells, a piece on each thread."""

import re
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
from unstir.io.numbers import MISSING, parse_numbers

_PIECE_CHARACTERS = 1 << 21
_PER_COLUMN = 1000  # characters at least, as Arrow has a cost for each column of each piece


def split_text(path: Path, text: str, layout: Layout) -> pa.Table:
    def split(piece: slice) -> pa.Table:
        return _split(path, text[piece], layout, n_text=layout.width)

    with reading(path, "a table"):
        return pa.concat_tables(map_items(split, _pieces(text, layout)))


def split_numbers(
    path: Path, text: str, layout: Layout, first: int, names: list[str]
) -> tuple[list[str], Array]:
    """The rows' names, if `first` is 1, and the numbers from column `first` on."""
    if layout.delimiter != ";":  # there, 1.234 may mean 1234
        try:
            return _split_plain_numbers(path, text, layout, first)
        except pa.ArrowInvalid:
            pass  # some cell is not a plain number, so look at each one
    table = split_text(path, text, layout)
    rows = table[0].to_pylist() if first else []

    def where(cell: int) -> str:
        column, row = divmod(cell, len(table))
        name = repr(rows[row]) if first else row + 1
        return f"{path}: row {name}, column {names[first + column]!r}"

    cells = pa.concat_arrays([part for column in table.columns[first:] for part in column.chunks])
    values = parse_numbers(cells, layout.delimiter, where)
    return rows, np.ascontiguousarray(values.reshape(layout.width - first, len(table)).T)


def _split_plain_numbers(
    path: Path, text: str, layout: Layout, first: int
) -> tuple[list[str], Array]:
    pieces = _pieces(text, layout)
    # Each piece fills its own part of one array, with room for the most rows that it can hold.
    room = [
        min(text.count("\n", p.start, p.stop), (p.stop - p.start) // layout.width) + 1
        for p in pieces
    ]
    starts = np.cumsum([0, *room])
    values = np.empty((starts[-1], layout.width - first))

    def fill(i: int) -> tuple[list[str], int]:
        table, row = _split(path, text[pieces[i]], layout, first), starts[i]
        for batch in table.select(range(first, layout.width)).to_batches():
            values[row : row + len(batch)] = batch.to_tensor(
                null_to_nan=True, row_major=False
            ).to_numpy()
            row += len(batch)
        return table[0].to_pylist() if first else [], len(table)

    rows, n_rows = [], 0
    for start, (names, n) in zip(starts, map_items(fill, range(len(pieces))), strict=False):
        if start > n_rows:
            values[n_rows : n_rows + n] = values[start : start + n]
        rows += names
        n_rows += n
    return rows, values[:n_rows]


def _pieces(text: str, layout: Layout) -> list[slice]:
    """Runs of whole rows, without the line end between them. A quoted cell may hold line ends."""
    size = min(max(_PIECE_CHARACTERS, _PER_COLUMN * layout.width), 1 << 28)
    pieces, start, stop, n_quotes = [], layout.body, layout.body, 0
    while (end := text.find("\n", stop + (1 if n_quotes % 2 else size))) >= 0:
        n_quotes += text.count('"', stop, end) if text.find('"', stop, end) >= 0 else 0
        stop = end
        if n_quotes % 2 == 0:
            pieces.append(slice(start, stop))
            start = stop + 1
    return [*pieces, slice(start, len(text))]


def _split(path: Path, piece: str, layout: Layout, n_text: int) -> pa.Table:
    """`n_text` columns of text, then floats."""
    ragged: list[Any] = []

    def on_ragged(row: Any) -> str:
        if row.text.strip(f'{layout.delimiter}" \t') and not row.text.startswith("#"):
            ragged.append(row)
        return "skip"

    names = [str(j) for j in range(layout.width)]
    types = {name: pa.string() if j < n_text else pa.float64() for j, name in enumerate(names)}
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
        pyarrow.csv.ConvertOptions(column_types=types, null_values=MISSING),
    )
    if ragged:
        raise InputError(
            f"{path}: the row that starts {ragged[0].text[:30]!r} has {ragged[0].actual_columns} "
            f"cells where the others have {layout.width}."
        )
    return table

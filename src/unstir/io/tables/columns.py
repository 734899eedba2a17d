"""Sort a table's columns into names, text and numbers. Where that is in doubt, ask."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from unstir.engine.arrays import Array
from unstir.engine.parallel.blocks import map_items
from unstir.errors import InputError, listing
from unstir.io.tables.frames import counted
from unstir.io.tables.numbers import parse_numbers, rounding_step
from unstir.io.tables.options import TableOptions, ignored_headings
from unstir.io.tables.words import ID, are_text, cleaned, heads_names, is_word, looks_numeric

JUDGED = 200  # rows or columns; enough to tell what kind the others are
_FEWEST_EVEN = 8  # rows; fewer may be evenly spaced by chance
_BATCH_VALUES = 1 << 20


class Columns(NamedTuple):
    """A parsed file. Columns that are neither `text` nor names hold floats, or text to convert."""

    cells: pa.Table
    headings: list[str]
    names: int | None  # the column that names the rows
    text: set[int]
    delimiter: str = ","


def starts_with_names(heading: str | None, rows: list[list[str]]) -> bool:
    """Codes such as 007 are names, unless the numbers beside them are padded too."""
    first, others = [row[0] for row in rows], [cell for row in rows for cell in row[1:JUDGED]]
    code = re.compile(r"0\d+").fullmatch
    is_coded = any(map(code, first)) and (not any(map(code, others)) or "." in "".join(others))
    return heading == "" or heads_names(heading or "") or is_coded or are_text(first)


def strings(column: pa.ChunkedArray) -> Array:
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
    spread = filled.take(np.arange(0, len(filled), len(filled) // JUDGED + 1))
    return are_text([cell.strip() for cell in spread.to_pylist()])


def sorted_columns(
    path: Path, parsed: Columns, options: TableOptions, notes: list[str]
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
    text = {j: strings(columns[j]) for j in others if j in described}
    rows = counted(len(cells))
    if names is not None:
        rows = pd.Index(strings(columns[names]), name=headings.get(names) or None)
    is_numbered = names is None or (rows.name is None and _count_up(rows))
    if row_names is None and (is_numbered or (rows.name is None and rows.str.isdigit().all())):
        # The true names may stand behind the row numbers of pandas or R, or in any other place.
        for j in sorted({*text, *(j for j in written if j == 1 and heads_names(headings[j]))}):
            found = pd.Index(text[j] if j in text else strings(columns[j]), name=headings[j])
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
    cells = strings(column)
    if (row := next((i for i, cell in enumerate(cells) if is_word(cell)), None)) is not None:
        raise InputError(
            f"{path}: row {row + 1}, column {heading!r} holds {cells[row][:40]!r} among numbers; "
            "mend it, or give --row-names if that column names the rows."
        )


def _refuse_axis(path: Path, heading: str, values: Array, is_first: bool) -> None:
    if len(values) < _FEWEST_EVEN or values.shape[1] < 2 or not np.isfinite(values[:, 0]).all():
        return
    steps = np.diff(values[:, 0])
    step, rounding = abs(steps[0]), 1.01 * rounding_step(values[:JUDGED, 0])
    if np.ptp(steps) < min(rounding + 1e-4 * step, step / 10):
        no_data, data = ("--row-names", "--no-row-names")
        if not is_first:
            no_data, data = f"--ignore {heading!r}", "--row-names"
        raise InputError(
            f"{path}: the column {heading!r} is evenly spaced, like a count or an axis; give "
            f"{no_data} if it is one, or {data} if it is data."
        )

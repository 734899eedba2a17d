"""Find the table in a text: its delimiter, its header, and where its rows start."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

from unstir.io.limits import MOST_COLUMNS
from unstir.io.numbers import MISSING, looks_numeric

_HEAD_LINES = 40
_HEAD_CHARACTERS = 4_000_000
_HEAD_CELLS = 200  # enough of a wide row to tell what it is
_LINE_START = re.compile(r"(?:[^,;\t|]*[,;\t|]){24}[^,;\t|]*|.{0,400}")


class _Line(NamedTuple):
    cells: list[str]
    extent: int  # up to the last cell that is filled
    start: int
    end: int


@dataclass(frozen=True)
class Layout:
    """`names` is empty without a header; `body` is the place in the text where the rows start."""

    delimiter: str
    names: list[str]
    width: int
    body: int
    first_column_is_text: bool


def find_delimiter(text: str) -> str:
    head = text[:_HEAD_CHARACTERS].split("\n", _HEAD_LINES)[:_HEAD_LINES]
    # Titles sit above the table, so the later lines speak for it.
    lines = [line for line in head if line.strip(",;\t| ")][-6:]
    sample = "\n".join(_LINE_START.findall(line.strip(" "))[0] for line in lines)
    unquoted = [re.sub('"[^"]*"', "", line) for line in sample.split("\n")]
    candidates = [
        mark for mark in ",;\t|" if 2 * sum(mark in line for line in unquoted) > len(lines)
    ]
    if not candidates:  # one column of names may hold spaces too
        is_spaced = all(
            sum(map(looks_numeric, line.split())) > 1 or '" ' in line for line in lines[-1:]
        )
        return " " if is_spaced else "\t"
    if len(candidates) == 1:
        return candidates[0]
    import clevercsv

    dialect = clevercsv.Detector().detect(sample, delimiters=candidates)
    return str(dialect.delimiter) if dialect and dialect.delimiter else candidates[-1]


def find_layout(text: str, delimiter: str, header: bool | None) -> Layout | None:
    """None if the text holds no rows."""
    lines = _head(text, delimiter)
    if not lines:
        return None
    later = lines[len(lines) // 2 :]
    width = Counter(len(line.cells) for line in reversed(later)).most_common(1)[0][0]
    extent = max(min(line.extent, width) for line in later)
    usual = min(line.extent for line in later)
    first = next(i for i, line in enumerate(lines) if line.extent >= max(usual, min(extent, 2)))
    numeric = [
        j
        for j in range(min(extent, _HEAD_CELLS))
        if 2 * sum(j < line.extent and looks_numeric(line.cells[j]) for line in later) > len(later)
    ]
    while lines[first].cells[0].startswith("#") and first + 1 < len(lines):
        if _is_data(lines[first + 1], numeric):
            break
        first += 1
    top, above = lines[first], lines[first - 1] if first else None
    names, body = top.cells, top.end
    is_row = _is_data(top, numeric) or (
        not numeric and extent > 2 and above and above.end == top.start
    )
    if above and above.extent == extent - 1 and above.cells[0] and is_row:
        names, body = ["", *above.cells], top.start  # R leaves out the corner
    elif top.extent == extent - 1 and len(top.cells) == width - 1:
        names = ["", *top.cells]
    elif header is False or (
        header is None and _is_data(top, numeric) and not _is_axis(top, numeric)
    ):
        names, body = [], top.start
    if names:
        names = [*names, *[""] * (width - len(names))]
    return Layout(delimiter, names, width, body, 0 not in numeric)


def _head(text: str, delimiter: str) -> list[_Line]:
    end = 0

    def raw_lines() -> Iterator[str]:
        nonlocal end
        while end < len(text):
            first, end = end, text.find("\n", end) + 1 or len(text)
            if text.count(delimiter, first, end) > MOST_COLUMNS:
                raise ValueError(f"it has more than {MOST_COLUMNS:,} columns, the limit")
            yield text[first:end]

    reader = csv.reader(raw_lines(), delimiter=delimiter, skipinitialspace=True)
    lines, start = [], 0
    for row in islice(reader, _HEAD_LINES):
        cells = [cell.strip() for cell in row]
        extent = next((j + 1 for j in reversed(range(len(cells))) if cells[j]), 0)
        if extent:
            lines.append(_Line(cells, extent, start, end))
        if len(lines) > 6 and end > _HEAD_CHARACTERS:
            break
        start = end
    return lines


def _is_data(line: _Line, numeric: list[int]) -> bool:
    cells = [line.cells[j] for j in numeric if j < line.extent and line.cells[j] not in MISSING]
    return 2 * sum(map(looks_numeric, cells)) > len(cells)


def _is_axis(line: _Line, numeric: list[int]) -> bool:
    """Whether a row of numbers is a header all the same, such as one of wavelengths."""
    corner, values = line.cells[0], line.cells[1 : line.extent]
    if not corner or (0 in numeric and not looks_numeric(corner) and corner not in MISSING):
        return True
    try:
        steps = [b - a for a, b in pairwise(float(v.replace(",", ".")) for v in values)]
    except ValueError:
        return False
    if looks_numeric(corner):  # pandas numbers unnamed columns from 0
        return line.cells == [str(j) for j in range(len(line.cells))] and len(steps) > 1
    return len(steps) > 4 and (min(steps) > 0 or max(steps) < 0)

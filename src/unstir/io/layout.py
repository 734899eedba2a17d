"""Find the table in a text: its header, its margins, and where its rows start."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

from unstir.io.delimiters import HEAD_CHARACTERS, HEAD_LINES
from unstir.io.headings import ONLY_TOTAL, heads_names
from unstir.io.limits import MOST_COLUMNS
from unstir.io.numbers import MISSING, looks_numeric

HEAD_CELLS = 200  # enough of a wide row to tell what it is


class _Line(NamedTuple):
    cells: list[str]
    extent: int  # up to the last cell that is filled
    start: int
    end: int


@dataclass(frozen=True)
class Layout:
    """Where a table lies in a text.

    Attributes
    ----------
    width, margin
        The cells in each line, and how many of them are empty before the table starts.
    names, rows
        The headings, if there is a header, and the first rows; both without the margin.
    body
        The place in the text where the rows start.
    is_shifted
        Whether a header that ends in an empty cell was taken to lack its first one instead.
    """

    delimiter: str
    width: int
    margin: int
    names: list[str]
    rows: list[list[str]]
    body: int
    is_shifted: bool

    @property
    def n_columns(self) -> int:
        return self.width - self.margin

    def first_cells(self, column: int) -> list[str]:
        return [row[column] for row in self.rows]


def find_layout(text: str, delimiter: str, header: bool | None) -> Layout | None:
    """None if the text holds no rows."""
    margin, lines = _without_margin(text, delimiter)
    if not lines:
        return None
    table = _Shape(lines[len(lines) // 2 :])
    first = table.first_line(lines, delimiter)
    top, rows = _uncommented(lines[first], delimiter), lines[first + 1 :]
    is_short = top.extent == table.extent - 1 and bool(top.cells[0])
    is_shifted = (
        is_short
        and len(top.cells) == table.width
        and header is not False
        and table.lacks_corner(top, rows)
    )
    names, body = top.cells, top.end
    if is_shifted or (is_short and len(top.cells) < table.width):
        names = ["", *names]  # R leaves out the corner
    elif header is False or (header is None and table.is_data(top) and not table.is_axis(top)):
        names, rows, body = [], lines[first:], top.start
    if names:
        names = [*names, *[""] * (table.width - len(names))]
    cells = [row.cells for row in rows if len(row.cells) == table.width]
    return Layout(delimiter, margin + table.width, margin, names, cells, body, is_shifted)


class _Shape:
    """What the later lines, which lie below any title, show of the table."""

    def __init__(self, later: list[_Line]) -> None:
        self.width = Counter(len(line.cells) for line in reversed(later)).most_common(1)[0][0]
        self.extent = max(min(line.extent, self.width) for line in later)
        self.least_extent = max(min(line.extent for line in later), min(self.extent, 2))
        self.numeric = [j for j in range(min(self.extent, HEAD_CELLS)) if _is_numeric(later, j)]
        first = [line.cells[0] for line in later[:-1]]
        self.starts_with_gaps = not all(first) and (0 in self.numeric or not any(first))

    def is_data(self, line: _Line) -> bool:
        cells = [line.cells[j] for j in self.numeric if j < line.extent]
        return _are_mostly_numbers(cells) or (any(cells) and set(cells) <= set(MISSING))

    def first_line(self, lines: list[_Line], delimiter: str) -> int:
        """The header or else the first row. Either may end in empty cells, as titles do."""
        first = next(i for i, line in enumerate(lines) if line.extent >= self.least_extent)
        while lines[first].cells[0].startswith("#") and first + 1 < len(lines):
            fits = self.extent - 1 <= _uncommented(lines[first], delimiter).extent <= self.width
            if fits and self.is_data(lines[first + 1]):
                break
            first += 1
        while first and self._is_row_above(lines[first - 1], lines[first]):
            first -= 1
        return first - bool(first and self._is_full_above(lines[first - 1], lines[first:]))

    def _is_row_above(self, above: _Line, top: _Line) -> bool:
        """Whether a short line is a row like the `top` one, by its cells and its kind of name."""
        is_next = above.end == top.start and len(above.cells) == len(top.cells) == self.width
        is_alike = _stem(above.cells[0]) == _stem(top.cells[0])
        return is_next and is_alike and self.is_data(above) and self.is_data(top)

    def _is_full_above(self, above: _Line, lines: list[_Line]) -> bool:
        """Whether the `lines` start with a row, and the line `above` is too full for a title."""
        top, *rows = lines
        is_adjacent, is_one_short = above.end == top.start, above.extent == self.extent - 1
        if self.numeric:
            is_row = self.is_data(top) and not self._has_corner(top)
        else:
            pairs = (pair for row in rows for pair in zip(top.cells, row.cells, strict=False))
            recurs = any(a == b != "" for a, b in pairs)
            is_row = self.extent > 2 and is_adjacent and (is_one_short or recurs)
        if not is_row or len(top.cells) < self.width or re.match("#( |$)", above.cells[0]):
            return False
        if len(above.cells) != self.width:
            return is_one_short
        if above.extent == 1:
            return is_one_short and 0 not in self.numeric
        is_mostly_filled = 2 * sum(map(bool, above.cells)) > self.extent
        is_one_kind = len(set(map(looks_numeric, above.cells[1 : above.extent]))) == 1
        is_header = is_mostly_filled and is_one_kind and not self.is_axis(top)
        return is_adjacent and (is_one_short or is_header)

    def _has_corner(self, line: _Line) -> bool:
        """Whether its first cell is a heading."""
        corner = line.cells[0]
        is_word = not looks_numeric(corner) and corner not in MISSING
        return heads_names(corner) or (is_word and 0 in self.numeric)

    def is_axis(self, line: _Line) -> bool:
        """Whether a row of numbers is a header all the same, such as one of wavelengths."""
        corner, values = line.cells[0], line.cells[1 : line.extent]
        if not corner:
            return not self.starts_with_gaps
        if self._has_corner(line) or any(map(ONLY_TOTAL.fullmatch, values[-1:])):
            return True
        try:
            steps = [b - a for a, b in pairwise(float(v.replace(",", ".")) for v in values)]
        except ValueError:
            return False
        if looks_numeric(corner):  # pandas numbers unnamed columns from 0
            return line.cells == [str(j) for j in range(len(line.cells))] and len(steps) > 1
        return len(steps) > 4 and (min(steps) > 0 or max(steps) < 0)

    def lacks_corner(self, header: _Line, rows: list[_Line]) -> bool:
        """Whether this is R's short header, padded by a spreadsheet, and not a last column's."""
        corner, names = header.cells[0], [row.cells[0] for row in rows]
        last = self.extent - 1
        if 0 in self.numeric:
            are_names = names == [str(i + 1) for i in range(len(names))] and corner != "0"
        else:
            are_names = len(set(names)) == len(names)
        is_unlike_others = self.is_data(header) and not looks_numeric(corner)
        is_note = 2 * sum(row.extent > last for row in rows) <= len(rows) or (
            len(self.numeric) > 1 and not _is_numeric(rows, last)
        )
        is_corner = heads_names(corner) or is_unlike_others
        return are_names and not (is_corner or is_note or _ends_in_sums(rows[:10], last))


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
    lines: list[_Line] = []
    start = 0
    try:
        for row in islice(reader, HEAD_LINES):
            cells = [cell.strip() for cell in row]
            extent = next((j + 1 for j in reversed(range(len(cells))) if cells[j]), 0)
            if extent:
                lines.append(_Line(cells, extent, start, end))
            if len(lines) > 6 and end > HEAD_CHARACTERS:
                break
            start = end
    except csv.Error:  # a quote that stays open; among the rows, their splitting will name it
        if not lines:
            raise
    return lines


def _without_margin(text: str, delimiter: str) -> tuple[int, list[_Line]]:
    """A table need not start in a sheet's first column, though its title may."""
    lines = _head(text, delimiter)
    least = min((line.extent for line in lines[len(lines) // 2 :]), default=0)
    wide = (line.cells for line in lines if line.extent >= least)
    margin = min((next(j for j, cell in enumerate(cells) if cell) for cells in wide), default=0)
    if margin:  # columns may also be empty only at their start
        number = re.compile(rf'\n{re.escape(delimiter)}{{0,{margin - 1}}}"?[-+.]?\d')
        margin = 0 if number.search(text, lines[-1].end - 1) else margin
    return margin, [
        line._replace(cells=line.cells[margin:], extent=line.extent - margin)
        for line in lines
        if line.extent > margin
    ]


def _uncommented(line: _Line, delimiter: str) -> _Line:
    """NumPy writes "# " before a header."""
    if line.cells[0] == "#" and delimiter == " " and line.extent > 1:
        return line._replace(cells=line.cells[1:], extent=line.extent - 1)
    return line._replace(cells=[re.sub("^# (?!of )", "", line.cells[0]), *line.cells[1:]])


def _are_mostly_numbers(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell not in MISSING]
    return 2 * sum(map(looks_numeric, filled)) > len(filled)


def _is_numeric(lines: list[_Line], column: int) -> bool:
    return _are_mostly_numbers([line.cells[column] for line in lines if column < line.extent])


def _stem(name: str) -> str:
    return "" if looks_numeric(name) else name.rstrip("0123456789")


def _ends_in_sums(rows: list[_Line], last: int) -> bool:
    """Whether the `last` column holds each row's sum or mean."""
    try:
        table = [[float(c.replace(",", ".") or 0) for c in row.cells[1 : last + 1]] for row in rows]
    except ValueError:
        return False
    return last > 2 and any(
        any(row[-1] for row in table if row)
        and all(abs(sum(row[:-1]) / n - row[-1]) <= 0.01 * abs(row[-1]) for row in table if row)
        for n in (1, last - 1)
    )

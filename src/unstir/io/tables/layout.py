"""Find the table in a text from its first lines: the delimiter, the header and the first row."""

import csv
import re
from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.errors import InputError
from unstir.io.limits import MOST_COLUMNS
from unstir.io.tables.words import MISSING, are_text, cleaned, heads_names, is_word, looks_numeric

_HEAD_LINES, _HEAD_CHARACTERS = 100, 100_000
_LATER_LINES = 20  # the last of the head, which lie below any title
_FEWEST_ORDERED = 5  # numbers; fewer are often in order by chance
_QUOTED_ABOVE_BARE = re.compile(r'"[\d.]+"\n.*\d$', re.MULTILINE)  # as R and unstir write headings
_MARKS = ",;\t|"


class _Line(NamedTuple):
    cells: list[str]
    extent: int  # up to the last cell that is filled
    start: int  # in the text
    end: int

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith("#") and self.cells[0] not in MISSING


class Layout(NamedTuple):
    """Where a table lies in a text."""

    headings: list[str]  # empty without a header
    rows: list[list[str]]  # the first few
    body: int  # where the rows start in the text
    width: int


def quoted_cell(marks: str) -> re.Pattern[str]:
    return re.compile(rf'(?<![^{marks}\n]) *+("(?:[^"]++|"")*+")(?= *(?:[{marks}\n]|$))')


def find_delimiter(text: str) -> str:
    head = "\n".join(text[: 40 * _HEAD_CHARACTERS].split("\n", _HEAD_LINES)[:_HEAD_LINES])
    if any(line.count('"') % 2 for line in head.split("\n")):  # a cell with line ends in it
        head = quoted_cell(_MARKS).sub('"x"', head)
    lines = [line.strip(" ")[:400] for line in head.split("\n") if line.strip(f"{_MARKS} ")]
    later = lines[len(lines) // 2 :][-_LATER_LINES:]
    unquoted = [re.sub('"[^"]*"', "", line) for line in later]
    marks = [mark for mark in _MARKS if 2 * sum(mark in line for line in unquoted) > len(later)]
    if marks[1:]:
        import clevercsv

        whole = [line.rpartition(marks[-1])[0] if line[399:] else line for line in later[-6:]]
        dialect = clevercsv.Detector().detect("\n".join(whole), delimiters=marks)
        marks += filter(None, [dialect and dialect.delimiter])
    return marks[-1] if marks else " " if _is_spaced(later) else "\t"


def _is_spaced(lines: list[str]) -> bool:
    """One column of labels may hold spaces too, but has no quotes, numbers or id in each line."""
    rows = [line.split() for line in lines]
    if not rows or min(map(len, rows)) < 2:
        return False
    has_cells = (
        '" ' in line or sum(looks_numeric(word) or word in MISSING for word in row) > 1
        for line, row in zip(lines, rows, strict=True)
    )
    ends = {row[0] for row in rows}, {row[-1] for row in rows if not row[-1].isdigit()}
    return 2 * sum(has_cells) >= len(rows) or any(
        len(ids) == len(rows) > 2 and all(re.search(r'^[^"]*(\d|[ACGT]{8})', x) for x in ids)
        for ids in ends
    )


def find_layout(
    path: Path,
    text: str,
    delimiter: str,
    *,
    header: bool | None,
    row_names: bool | None,
    starts_at_top: bool,
    usually: bool | None,
) -> Layout:
    """`usually` says whether the first row is a header, where the option `header` does not."""
    if not (lines := _head(text, delimiter)):
        raise InputError(f"{path} holds no rows.")
    shape = _Shape(lines)
    first = 0 if starts_at_top else shape.first_line(path, lines, delimiter)
    top, width = _uncommented(lines[first], delimiter), shape.width
    rows = [line.cells for line in lines[first + 1 :] if len(line.cells) == width]
    if top.extent > width:
        raise InputError(f"{path} has {top.extent} headings, but its rows have {width} cells.")
    corner, headings = top.cells[0], list(map(cleaned, top.cells))
    is_short = top.extent == shape.extent - 1 and bool(corner)
    if is_short and len(top.cells) < width:  # R leaves out the corner
        headings, usually = ["", *headings], True
    quote = text.rfind('"', top.start, top.end - 2)
    if quote >= 0 and _QUOTED_ABOVE_BARE.match(text, quote):
        usually = usually is not False
    has_header = usually if header is None else header
    if not (shape.is_header(path, top, rows) if has_header is None else has_header):
        if len(top.cells) >= width:
            return Layout([], [top.cells[:width], *rows], top.start, width)
        return Layout([], rows, top.end if header is False and is_short else top.start, width)
    is_padded = is_short and headings[0] and all(row[top.extent] for row in rows)
    names = [row[0] for row in rows]
    may_be_names = are_text(names) or names == [str(i + 1) for i in range(len(names))]
    if is_padded and may_be_names and header is None and not heads_names(corner):
        if not row_names:
            raise InputError(
                f"{path} has one heading too few; if {corner!r} heads the second column, as R "
                "writes it, move the headings to the right or give --row-names, and else --header."
            )
        headings = ["", *headings]
    return Layout([*headings, *[""] * width][:width], rows, top.end, width)


class _Shape:
    """What the later lines show of the table."""

    def __init__(self, lines: list[_Line]) -> None:
        later = lines[len(lines) // 2 :][-_LATER_LINES:]
        self.width = Counter(len(line.cells) for line in later[::-1]).most_common(1)[0][0]
        later = [line for line in later if len(line.cells) == self.width]
        self.rows = [line.cells for line in later]
        self.extent = max(line.extent for line in later)
        self.margin = min(next(j for j, cell in enumerate(row) if cell) for row in self.rows)
        self.least = max(min(line.extent for line in later), min(self.extent, self.margin + 2))

    def _words_above_numbers(self, line: _Line) -> int:
        """The count goes as far as three, which are more than typing errors."""
        words = (j for j, cell in enumerate(line.cells[: self.width]) if is_word(cell))
        columns = ([row[j] for row in self.rows] for j in words)
        found = (c for c in columns if any(map(looks_numeric, c)) and not are_text(c))
        return len(list(islice(found, 3)))

    def _is_plain_header(self, line: _Line) -> bool:
        corner, *others = line.cells[self.margin :] or [""]
        if heads_names(corner) or (not corner and all(row[self.margin] for row in self.rows)):
            return True
        n_words = self._words_above_numbers(line)
        is_odd_one = is_word(corner) and looks_numeric(self.rows[0][self.margin])
        return n_words > 2 or (n_words > 0 and (is_odd_one or not any(map(looks_numeric, others))))

    def first_line(self, path: Path, lines: list[_Line], delimiter: str) -> int:
        """The header or else the first row. Either may end in empty cells, as titles do."""
        full = (
            i
            for i, line in enumerate(lines)
            if line.extent >= (self.least if len(line.cells) >= self.width else self.extent)
            and not line.is_comment
        )
        i = next(full, 0)
        for j in islice(full, _LATER_LINES):  # a title may be as wide as a row
            is_apart = lines[j].start > lines[j - 1].end or lines[j].extent != lines[i].extent
            if is_apart and self._words_above_numbers(lines[j]) and self._is_plain_header(lines[j]):
                i = j if lines[j].extent == self.extent and j <= len(lines) // 2 else i
        if not i or self._is_plain_header(lines[i]):
            return i
        above, is_adjacent = lines[i - 1], lines[i - 1].end == lines[i].start
        if above.is_comment:
            return i - (self.extent - 1 <= _uncommented(above, delimiter).extent <= self.width)
        if len(above.cells) < self.width:
            return i - (above.extent == self.extent - 1 and (is_adjacent or above.extent > 2))
        if sum(map(bool, above.cells)) == 1 and not any(map(looks_numeric, above.cells)):
            return i
        if is_adjacent and 2 * above.extent > self.extent:
            return i - 1
        if is_adjacent:
            raise InputError(
                f"{path}: the line that starts {above.cells[0][:30]!r} may be a title or a part of "
                "the table; say with --skip-rows how many lines stand above the table."
            )
        return i

    def is_header(self, path: Path, top: _Line, rows: list[list[str]]) -> bool:
        if self._words_above_numbers(top) or self._is_plain_header(top) or not rows:
            return not all(map(looks_numeric, top.cells[: top.extent])) or bool(rows)
        corner, below = top.cells[self.margin], rows[0][self.margin]
        if (
            looks_numeric(corner)
            and top.extent < self.extent
            and are_text([row[0] for row in rows])
        ):
            return True  # R's header, padded
        if is_word(corner):  # S0 is a row like S1
            is_unclear = re.sub(r"\d+", "0", corner) != re.sub(r"\d+", "0", below)
            if is_unclear and _is_scale(top.cells[1:]) and not _run_one_way(rows[0][1:]):
                return True  # as pandas writes a named index beside numbered columns
        else:
            is_unclear = not corner or _run_one_way(list(filter(looks_numeric, top.cells)))
        if is_unclear:
            raise InputError(
                f"{path}: the first row, which starts {', '.join(top.cells[:3])[:40]!r}, may name "
                "the columns or hold data; say which with --header or --no-header."
            )
        return False


def _steps(cells: list[str]) -> Array:
    with suppress(ValueError):
        return np.diff([float(cell.replace(",", ".")) for cell in cells])
    return np.zeros(0)


def _is_scale(cells: list[str], fewest: int = _FEWEST_ORDERED) -> bool:
    steps = _steps(cells)
    return len(steps) + 1 >= fewest and bool(np.ptp(steps) < 1e-6 * abs(steps[0]))


def _run_one_way(cells: list[str]) -> bool:
    steps = _steps(cells)
    is_ordered = len(steps) + 1 >= _FEWEST_ORDERED and ((steps > 0).all() or (steps < 0).all())
    return bool(is_ordered) or _is_scale(cells, 3)


def _head(text: str, delimiter: str) -> list[_Line]:
    start = end = 0

    def next_line() -> str:
        nonlocal end
        first, end = end, text.find("\n", end) + 1 or len(text)
        if text.count(delimiter, first, end) > MOST_COLUMNS:
            raise ValueError(f"it has more than {MOST_COLUMNS:,} columns, the limit")
        return text[first:end]

    lines: list[_Line] = []
    with suppress(csv.Error):  # a quote that stays open, which the parsing of the rows will name
        for row in csv.reader(iter(next_line, ""), delimiter=delimiter, skipinitialspace=True):
            cells = list(map(str.strip, row))
            if extent := next((j + 1 for j in reversed(range(len(cells))) if cells[j]), 0):
                lines.append(_Line(cells, extent, start, end))
            is_past_title = len(lines) > 10 and len(lines[len(lines) // 2].cells) == len(cells)
            if len(lines) == _HEAD_LINES or (is_past_title and end > _HEAD_CHARACTERS):
                break
            start = end
    return lines


def _uncommented(line: _Line, delimiter: str) -> _Line:
    """NumPy writes "# " before a header."""
    if line.cells[0] == "#" and delimiter == " " and line.extent > 1:
        return line._replace(cells=line.cells[1:], extent=line.extent - 1)
    return line._replace(cells=[re.sub("^# (?!of )", "", line.cells[0]), *line.cells[1:]])

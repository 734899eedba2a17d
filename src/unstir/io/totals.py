"""Leave out the rows and columns of totals that spreadsheets often have."""

from pathlib import Path

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.errors import listing
from unstir.io.frames import Mixed
from unstir.io.headings import ONLY_TOTAL, STATISTIC, TOTAL
from unstir.io.layout import Layout
from unstir.io.numbers import looks_numeric

_LAST_LINES = 6  # totals lie among these, or among the first two
_MOST_AXES = 2  # lines before the parts, such as times, that a sum leaves out
# Without a name to tell, a mixture of a few others or the last of a dilution series must not pass.
_FEWEST_PARTS, _LARGEST_SHARE = 8, 0.4


def without_totals(table: Mixed, path: Path) -> Mixed:
    """A row or column may really be called "Total", so its sums must bear that out."""
    numbers, text = table.numbers, table.text
    if rows := _totals(numbers.to_numpy(), numbers.index, table.has_row_names):
        table = table.noting(_left_out(path, "row", numbers.index[rows]))
        kept = np.delete(np.arange(len(numbers)), rows)
        rest = slice(len(kept)) if rows[0] == len(kept) else kept  # a slice needs no copy
        numbers, text = numbers.iloc[rest], text.iloc[rest]
    if columns := _totals(numbers.to_numpy().T, numbers.columns, table.has_header):
        table = table.noting(_left_out(path, "column", numbers.columns[columns]))
        numbers = numbers.iloc[:, np.delete(np.arange(numbers.shape[1]), columns)]
    return table._replace(numbers=numbers, text=text)


def without_total_lines(text: str, layout: Layout, path: Path) -> tuple[str, list[str]]:
    """Under a first column of numbers, where a row that is called "Total" cannot be data."""
    end, labels = len(text), list[str]()
    for _ in range(5 * _LAST_LINES):  # with empty ones between
        start = text.rfind("\n", 0, end - 1) + 1
        cells = text[start:end].split(layout.delimiter)[layout.margin :]
        label = "".join(cells[:1]).strip('" \n')
        has_numbers = any(looks_numeric(cell.strip('" \n')) for cell in cells)
        is_summary = ONLY_TOTAL.fullmatch(label) or STATISTIC.fullmatch(label)
        if start <= layout.body or (has_numbers and not is_summary):
            break
        end, labels = start, [label, *labels] if label else labels
    if any(map(ONLY_TOTAL.fullmatch, labels)):
        return text[:end], [_left_out(path, "row", labels)]
    return text, []


def _left_out(path: Path, what: str, names: pd.Index | list[str]) -> str:
    return f"{path} has a {what} of totals, which was left out: {listing(names)}."


def _totals(lines: Array, names: pd.Index, are_named: bool) -> list[int]:
    """The place of the totals among these rows or columns, with the means and notes beside it."""
    n = len(lines)

    def is_labelled(i: int) -> bool:
        return are_named and (not names[i] or TOTAL.search(names[i]) is not None)

    def is_statistic(i: int) -> bool:
        return STATISTIC.fullmatch(names[i]) is not None

    for i in range(max(n - _LAST_LINES, 0), n):
        if is_labelled(i) or (not are_named and i == n - 1):
            end = next((j + 1 for j in reversed(range(i)) if not is_statistic(j)), 0)
            for start, stop in np.ndindex(_MOST_AXES + 1, i - end + 1):
                if _is_sum(lines[i], lines[start : i - stop], are_named):
                    below = [
                        j for j in range(i + 1, n) if is_statistic(j) or np.isnan(lines[j]).all()
                    ]
                    return [*range(i - stop, i + 1), *below]
    first = (i for i in range(min(n, 2)) if is_labelled(i))
    return [i for i in first if _is_sum(lines[i], lines[i + 1 :], True)][:1]


def _is_sum(total: Array, parts: Array, is_labelled: bool) -> bool:
    """To within rounding. The total's largest cell is tried first, as that settles most tables."""
    given = np.flatnonzero(np.isfinite(total))
    n_sums = np.count_nonzero(total[given])
    if len(parts) < 2 or n_sums < (1 if is_labelled else 2):
        return False
    largest = given[np.abs(total[given]).argmax()]
    column, most = parts[:, largest], _LARGEST_SHARE * abs(total[largest])
    if not is_labelled and ((column[:20] > most).any() or (np.abs(column) > most).any()):
        return False
    if np.count_nonzero(np.abs(column) > 0) < (2 if is_labelled else _FEWEST_PARTS):
        return False
    for cells in ([largest], given):
        with np.errstate(all="ignore"):
            misses = np.abs(np.nansum(parts[:, cells], axis=0) - total[cells])
        if not misses.sum() <= 0.05 * np.abs(total[cells]).sum():
            return False
    # One or two sums could be that near by chance.
    rounding = _last_digit(parts[:200, given]) * (len(parts) + 1) / 2 if n_sums > 2 else 0
    return bool((misses <= rounding + 1e-3 * np.abs(total[given])).all())


def _last_digit(values: Array) -> float:
    """The step to which the values were rounded, or 0."""
    values = np.nan_to_num(values)
    return next((10.0**-d for d in range(7) if np.allclose(values.round(d), values, 1e-7, 0)), 0)

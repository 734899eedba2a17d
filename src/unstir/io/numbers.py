"""Numbers as people and spreadsheets write them."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unstir.engine.arrays import Array
from unstir.errors import InputError

MISSING = ["", "NA", "<NA>", "N/A", "n/a", "#N/A", "#NV", "NaN", "nan", "NULL", "null"]
_PLAIN = r"^[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[iI]nf(inity)?)$"
_DIGITS = r"\d+([.,' \xa0\u202f]\d{3})*([.,]\d*)?|[.,]\d+"
_ANY_NUMBER = re.compile(rf"[-+\u2212]?(({_DIGITS})([eE][-+]?\d+)?|[iI]nf(inity)?)")
_SETTLING_COLUMNS = 5  # more than a table has of times and other axes
_TELLING_CELLS = 10
_SURELY_PADDED = 50  # among so many distinct thousands, nearly always one ends in 0


def looks_numeric(cell: str) -> bool:
    return _ANY_NUMBER.fullmatch(cell) is not None


class _Cells:
    """A table's cells, one column after another. Each distinct one is looked at once."""

    def __init__(self, cells: pa.Array, n_columns: int) -> None:
        coded = cells.dictionary_encode(null_encoding="encode")
        self.written = pc.utf8_trim_whitespace(coded.dictionary)
        filled = pc.if_else(pc.is_in(self.written, pa.array(MISSING)), None, self.written)
        self.distinct = pc.utf8_normalize(pc.replace_substring(filled, "\u2212", "-"), "NFKC")
        self.codes = coded.indices.to_numpy().reshape(n_columns, len(cells) // max(n_columns, 1))

    def matching(self, pattern: str) -> Array:
        found = pc.match_substring_regex(self.distinct, pattern).fill_null(False)
        return np.asarray(found.to_numpy(zero_copy_only=False))

    def places(self, flagged: Array) -> Array:
        """Where the `flagged` ones among the distinct cells are, with a row for each column."""
        return np.asarray(flagged[self.codes] if flagged.any() else np.zeros_like(self.codes, bool))

    def columns_with(self, flagged: Array) -> Array:
        return np.asarray(self.places(flagged).any(axis=1))


class _Mark:
    """What the cells show of the point or of the comma.

    Attributes
    ----------
    is_decimal, is_unclear
        The distinct cells that can only have it as their decimal mark, and those such as 1.234.
    n_decimals, proving
        How many cells have it as their decimal mark, and which columns hold one.
    unclear, mixing
        The other columns that hold cells such as 1.234, and those with whole numbers such as 837
        too. Programs write thousands so. Decimals beside 837 are not padded, as 1.230 would be.
    groups, groups_throughout
        Whether it is known to mark thousands, and whether no column speaks against that.
    """

    def __init__(self, cells: _Cells, mark: str, may_guess: bool = True) -> None:
        self.mark = mark
        self.is_unclear = cells.matching(rf"^[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$")
        whole_part = rf"\d*|\d{{1,3}}([{'.,'.replace(mark, '')}' ]\d{{3}})+"
        self.is_decimal = ~self.is_unclear & cells.matching(
            rf"^[+-]?({whole_part})[{mark}]\d*([eE][+-]?\d+)?$"
        )
        decimals = cells.places(self.is_decimal)
        self.n_decimals, self.proving = int(np.count_nonzero(decimals)), decimals.any(axis=1)
        unclear = cells.columns_with(self.is_unclear) & ~self.proving
        self.unclear = self.mixing = unclear
        is_grouped = cells.matching(rf"^[+-]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+[.,]\d*$")
        is_grouped &= ~cells.matching(rf"[{mark}](\d{{0,2}}|\d{{4,}})$")
        self.groups = self.groups_throughout = bool(is_grouped.any())
        if unclear.any():
            is_whole, is_zero = cells.matching(r"^[+-]?[1-9]\d*$"), cells.matching("^0$")
            is_padded = cells.columns_with(self.is_unclear & cells.matching("0$"))
            has_zero = cells.columns_with(is_zero)
            self.mixing = unclear & (cells.columns_with(is_whole) | (has_zero & is_padded))
            is_seen = np.bincount(cells.codes[self.mixing].ravel(), minlength=len(is_whole)) > 0
            n_whole, n_unclear = (is_seen & is_whole).sum(), (is_seen & self.is_unclear).sum()
            if (self.mixing & is_padded).any():
                self.groups |= bool(may_guess and min(n_whole, n_unclear) >= _TELLING_CELLS)
            elif mark == "." and not self.groups:
                are_fractions = _are_fractions(cells.distinct.filter(is_seen & self.is_unclear))
                self.mixing = self.mixing & (not (are_fractions or self.proving.any()))
            fitting = has_zero | cells.columns_with(is_whole | is_grouped)
            self.groups_throughout = self.groups and bool(fitting[unclear].all())


def _are_fractions(unpadded: pa.Array) -> bool:
    """Whether cells such as 1.234 are too many for thousands, or repeat endings as thirds do."""
    n_endings = len(pc.utf8_slice_codeunits(unpadded, -3).unique())
    return len(unpadded) >= min(2 * n_endings, _SURELY_PADDED)


def parse_numbers(
    cells: pa.Array, n_columns: int, delimiter: str, where: Callable[[int, int], str]
) -> Array:
    """Convert text, one column after another, to floats by rows and columns; NaN where missing.

    The decimal mark is settled once, from all columns. `where` names a row and column in a message.
    """
    table = _Cells(cells, n_columns)

    def refuse(flagged: Array, why: str, columns: Array | bool = True) -> None:
        if flagged.any() and (places := table.places(flagged) & np.reshape(columns, (-1, 1))).any():
            column, row = divmod(int(places.argmax()), places.shape[1])
            cell = table.written[table.codes[column, row]].as_py()
            raise InputError(f"{where(row, column)} holds {cell[:40]!r}, {why}.")

    point, comma = _Mark(table, ".", delimiter != ","), _Mark(table, ",")
    is_comma = comma.n_decimals > point.n_decimals or (
        point.groups_throughout and not point.n_decimals
    )
    decimal, thousands = (comma, point) if is_comma else (point, comma)
    refuse(thousands.is_decimal, f"but other numbers have {decimal.mark!r} as their decimal mark")
    for mark, columns in _doubts(decimal, thousands, delimiter):
        why = (
            f"where {mark.mark!r} may mark decimals or thousands; save it with commas between the "
            "cells, decimal points and no thousands marks"
        )
        refuse(mark.is_unclear, why, columns)
    plain = table.distinct
    for sign in (thousands.mark, " ", "'"):
        grouped = rf"^[+-]?[1-9]\d{{0,2}}([{sign}]\d{{3}})+([^\d{sign}]\d*)?$"
        is_grouped = pc.match_substring_regex(plain, grouped)
        plain = pc.if_else(is_grouped, pc.replace_substring(plain, sign, ""), plain)
    plain = pc.replace_substring(plain, decimal.mark, ".")
    is_plain = pc.match_substring_regex(plain, _PLAIN).fill_null(True)
    refuse(~is_plain.to_numpy(zero_copy_only=False), "which is not a number")
    values = pc.cast(plain, pa.float64()).to_numpy(zero_copy_only=False)
    return np.ascontiguousarray(values[table.codes].T)


def _doubts(decimal: _Mark, thousands: _Mark, delimiter: str) -> list[tuple[_Mark, Array | bool]]:
    """For each mark, the columns where a cell such as 1.234 could be read either way."""
    is_english = decimal.mark == "." and delimiter == ","
    in_decimals: Array | bool
    if is_english or decimal.proving.sum() >= _SETTLING_COLUMNS:
        in_decimals = False
    elif decimal.mixing.sum() > decimal.proving.sum():
        in_decimals = decimal.mixing
    else:
        is_shown = decimal.n_decimals or thousands.groups
        in_decimals = decimal.groups or (delimiter == ";" and not is_shown)
    # Points beside decimal commas may well be decimals too, but not the other way round.
    are_thousands = thousands.groups or (
        decimal.mark == "." and (decimal.n_decimals or (is_english and thousands.mixing.any()))
    )
    return [(decimal, in_decimals), (thousands, not are_thousands)]


def shown_mark(
    cells: pa.Array, n_columns: int, n_in_table: int, delimiter: str
) -> tuple[str | None, bool]:
    """The decimal mark that some columns' first rows show, and whether it holds for all others."""
    table = _Cells(cells, n_columns)
    for mark in (_Mark(table, "."), _Mark(table, ",")):
        n_proving, is_usual = mark.proving.sum(), mark.mark == "." and delimiter != ";"
        n_fixed = is_usual * (mark.unclear & ~mark.mixing).sum()  # as in "%.3f"
        if n_proving >= n_in_table / 2 or n_proving + n_fixed >= _SETTLING_COLUMNS:
            return mark.mark, True
        if n_proving == n_columns > 0:
            return mark.mark, False
    return None, False

"""Numbers as people and spreadsheets write them."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unstir.engine.arrays import Array
from unstir.errors import InputError
from unstir.io.tables.words import MISSING

_PLAIN = r"^[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[iI]nf(inity)?)$"
_LEAD = r"^[+-]?[1-9]\d{0,2}"  # what may stand before a thousands mark
_MOST_DECIMALS = 6
_OTHER = {".": ",", ",": "."}


def _matching(cells: pa.Array, pattern: str) -> Array:
    found = pc.match_substring_regex(cells, pattern).fill_null(False)
    return np.asarray(found.to_numpy(zero_copy_only=False))


def _unclear(cells: pa.Array, mark: str) -> Array:
    return _matching(cells, rf"{_LEAD}[{mark}]\d{{3}}$")


def _grouped(cells: pa.Array, decimal: str) -> Array:
    """Cells such as 1.234,5 and 1.234.567, which prove both marks."""
    group = rf"([{_OTHER[decimal]}]\d{{3}})"
    return _matching(cells, rf"{_LEAD}{group}+({group}|[{decimal}]\d*)$")


def _proving(cells: pa.Array, mark: str) -> Array:
    has_mark = _matching(cells, rf"^[+-]?[\d ']*[{mark}]\d*([eE][+-]?\d+)?$")
    return np.asarray((has_mark & ~_unclear(cells, mark)) | _grouped(cells, mark))


def decimal_mark(cells: pa.Array, delimiter: str) -> str:
    """The one that is usual with this delimiter, unless the cells prove the other."""
    usual = "," if delimiter == ";" else "."
    return max(usual, _OTHER[usual], key=lambda mark: _proving(cells, mark).sum())


def rounding_step(values: Array) -> float:
    """The last decimal place that these values use; 0 if they are whole or were not rounded."""
    values = np.nan_to_num(values, posinf=0, neginf=0)
    places = (d for d in range(_MOST_DECIMALS + 1) if np.allclose(values.round(d), values, 1e-9, 0))
    return 10.0**-last if (last := next(places, 0)) else 0


def parse_numbers(
    columns: list[pa.ChunkedArray],
    delimiter: str,
    decimal: str | None,
    where: Callable[[int, int], str],
) -> Array:
    """Columns of text as floats, NaN where missing. `where` names a row and column in a message."""
    chunks = [chunk for column in columns for chunk in column.chunks]
    coded = pa.chunked_array(chunks, pa.string()).dictionary_encode().combine_chunks()
    codes = coded.indices.to_numpy().reshape(len(columns), len(coded) // max(len(columns), 1))
    written = pc.utf8_trim_whitespace(coded.dictionary)  # each distinct cell is parsed once
    cells = pc.if_else(pc.is_in(written, pa.array(MISSING)), None, written)
    cells = pc.utf8_normalize(cells, "NFKC")  # full-width digits and unusual spaces
    cells = pc.replace_substring(pc.replace_substring(cells, "\u2212", "-"), "\u2019", "'")

    def refuse(flagged: Array, why: str) -> None:
        if flagged.any():
            column, row = divmod(int(flagged[codes].argmax()), codes.shape[1])
            cell = written[codes[column, row]].as_py()
            raise InputError(f"{where(row, column)} holds {cell[:40]!r}, {why}.")

    mark = decimal or decimal_mark(cells, delimiter)
    other = _OTHER[mark]
    refuse(_proving(cells, other), f"but the decimal mark of this table is {mark!r}")
    if not (decimal or _grouped(cells, mark).any()):
        why = f"where {other!r} may mark decimals or thousands; give the decimal mark"
        refuse(_unclear(cells, other), f"{why} with --decimal . or --decimal ,")
    for sign in (other, " ", "'"):
        is_grouped = _matching(cells, rf"{_LEAD}([{sign}]\d{{3}})+([{mark}]\d*)?$")
        cells = pc.if_else(is_grouped, pc.replace_substring(cells, sign, ""), cells)
    cells = pc.replace_substring(cells, mark, ".")
    refuse(~_matching(cells.fill_null("0"), _PLAIN), "which is not a number")
    return np.asarray(cells.cast(pa.float64()).to_numpy(zero_copy_only=False)[codes].T)

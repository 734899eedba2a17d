"""Numbers as people and spreadsheets write them."""

import re
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from unstir.engine.arrays import Array
from unstir.errors import InputError

MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"]
_PLAIN = r"^[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[iI]nf(inity)?)$"
_ANY_NUMBER = re.compile("[-+\u2212]?([.,]?\\d[\\d.,' \xa0\u202f]*([eE][-+]?\\d+)?|[iI]nf(inity)?)")


def looks_numeric(cell: str) -> bool:
    return _ANY_NUMBER.fullmatch(cell) is not None


def parse_numbers(cells: pa.Array, delimiter: str, where: Callable[[int], str]) -> Array:
    """Convert text to floats, NaN where missing. `where` names a cell for an error message.

    The decimal mark is settled once, from all cells together.
    """
    coded = cells.dictionary_encode(null_encoding="encode")  # counts have few distinct cells
    written = pc.utf8_trim_whitespace(coded.dictionary)
    cells, codes = _normalised(written), coded.indices.to_numpy()

    def refuse(flagged: pa.Array, why: str) -> None:
        if (first := pc.index(flagged, True).as_py()) >= 0:
            place = where(int((codes == first).argmax()))
            raise InputError(f"{place} holds {written[first].as_py()[:40]!r}, {why}.")

    if _is_decimal(cells, "."):
        thousands, doubtful = ",", ""
    elif _is_decimal(cells, ","):
        # Tables mix decimal marks, so points group thousands only if some cell proves it.
        is_proven = pc.any(pc.match_substring_regex(cells, r"\.\d{3}[.,]")).as_py()
        thousands, doubtful = ".", "" if is_proven else "."
    else:
        thousands, doubtful = ",", {",": "", ";": ".,"}.get(delimiter, ",")
    for mark in doubtful:
        why = f"where {mark!r} may mark decimals or thousands; save it without thousands marks"
        refuse(_grouped_by(cells, mark), why)
    for mark in (thousands, " ", "'"):
        cells = pc.if_else(_grouped_by(cells, mark), pc.replace_substring(cells, mark, ""), cells)
    if thousands == ".":
        cells = pc.replace_substring(cells, ",", ".")
    refuse(pc.invert(pc.match_substring_regex(cells, _PLAIN)), "which is not a number")
    values: Array = pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False)[codes]
    return values


def decimal_mark(cells: pa.Array) -> str | None:
    """The one that `parse_numbers` would find these cells to prove."""
    cells = _normalised(pc.utf8_trim_whitespace(cells.unique()))
    return next((mark for mark in ".," if _is_decimal(cells, mark)), None)


def _normalised(cells: pa.Array) -> pa.Array:
    cells = pc.if_else(pc.is_in(cells, pa.array(MISSING)), None, cells)
    return pc.utf8_normalize(pc.replace_substring(cells, "\u2212", "-"), "NFKC")


def _grouped_by(cells: pa.Array, mark: str) -> pa.Array:
    return pc.match_substring_regex(
        cells, rf"^[+-]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+([^\d{mark}]\d*)?$"
    )


def _is_decimal(cells: pa.Array, mark: str) -> bool:
    """Whether some cell can only be read with `mark` as its decimal mark."""
    used = pc.match_substring_regex(cells, rf"^[+-]?[\d.,' ]*[{mark}]\d*([eE][+-]?\d+)?$")
    return bool(pc.any(pc.and_not(used, _grouped_by(cells, mark))).as_py())

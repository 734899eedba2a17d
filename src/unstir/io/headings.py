"""What the wording of a heading, or of a row's name, says about it."""

import re
from collections.abc import Iterable, Sequence

from unstir.io.numbers import MISSING, looks_numeric

_TOTAL = "(total[es]?|totaal|sum[as]?|summe|somme|gesamt(summe|ergebnis)?|ergebnis|all)"
TOTAL = re.compile(rf"(?<![^\W_]){_TOTAL}(?![^\W_])", re.IGNORECASE)  # also in "total RNA"
ONLY_TOTAL = re.compile(rf"((grand|column|row) )?{_TOTAL}( counts?)?:?", re.IGNORECASE)
STATISTIC = re.compile(
    r"(mean|average|avg|mittelwert|median|sd|sem|std|st(d|d\.)? ?dev|min(imum)?|max(imum)?)[.:]?",
    re.IGNORECASE,
)
NAMES = re.compile(
    r"((sample|row|scan|cell|spot|gene|feature|barcode|patient|subject|probe)[ _.]?)?"
    r"(id|name|no|nr|number)?|index",
    re.IGNORECASE,
)


def heads_names(heading: str) -> bool:
    return bool(heading and NAMES.fullmatch(heading))


def are_names(heading: str, cells: Sequence[str]) -> bool:
    """Whether a first column names the rows. A typing error among numbers does not make it so."""
    filled = [cell for cell in cells if cell not in MISSING]
    numbers = [cell for cell in filled if looks_numeric(cell)]
    words = [cell for cell in filled if not looks_numeric(cell)]
    if words and (len(words) >= len(numbers) or heads_names(heading)):
        return True
    words = [word for word in words if not (TOTAL.search(word) or STATISTIC.fullmatch(word))]
    are_many = 4 * len(words) > len(filled)  # as controls follow doses or numbered wells
    are_ids = len(set(filled)) == len(filled) and all(map(str.isdigit, numbers))
    return len(set(words)) > 1 and (are_many or are_ids)


def are_codes(cells: Iterable[str]) -> bool:
    """Such as 007 and 012, which would lose their zeros as numbers."""
    return any(re.fullmatch(r"0\d+", cell) for cell in cells)

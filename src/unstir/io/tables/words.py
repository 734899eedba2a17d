"""What the spelling of a cell or a heading says about it."""

import re
import unicodedata
from collections.abc import Sequence

MISSING = ["", "NA", "<NA>", "N/A", "n/a", "#N/A", "#NV", "NaN", "nan", "NULL", "null"]
_DIGITS = r"\d+([.,'\u2019 \xa0\u202f]\d{3})*([.,]\d*)?|[.,]\d+"
_NUMBER = re.compile(rf"[-+\u2212]?(({_DIGITS})([eE][-+]?\d+)?|[iI]nf(inity)?)")
_THINGS = (
    "sample|file|run|row|scan|cell|event|spot|bin|bead|pixel|barcode|gene|entrez|feature|probe|"
    "patient|subject|compound|metabolite|component|population|point"
)
ID = re.compile(  # not "NO", a gas
    rf"({_THINGS})s?([ _.]?(ids?|name|no|nr))?|(.*[ _.])?(id|name|no\.|nr\.?|#)|index|"
    r"(sample|row|scan|event)[ _.]?number|unnamed: 0",
    re.IGNORECASE,
)
_AXIS = re.compile(
    r"((raman.?)?shift|wave.?(length|number)s?|(retention.?)?time|date|minutes|seconds|rt|m.?z|ppm|nm|cm.?-1|"
    r"2.?theta)( ?[(\[].*| /.*|_(min|s|nm|cm.*))?",
    re.IGNORECASE,
)
TOTAL = re.compile(
    r"((grand|column|row) )?(total[es]?|totaal|sum[as]?|summe|somme|gesamt(summe|ergebnis)?|"
    r"ergebnis|all)( counts?)?:?",
    re.IGNORECASE,
)
STATISTIC = re.compile(r"(mean|average|mittelwert|median|sd|sem|std|min|max)[.:]?", re.IGNORECASE)


def looks_numeric(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    return not looks_numeric(cell) and cell not in MISSING


def heads_names(heading: str) -> bool:
    return bool(ID.fullmatch(heading) or _AXIS.fullmatch(heading))


def are_text(cells: Sequence[str]) -> bool:
    """Neither a typing error among numbers nor many a "<LOD" makes a column text."""
    words, numbers = list(filter(is_word, cells)), list(filter(looks_numeric, cells))
    return len(words) >= max(len(numbers), 1) and len(set(words)) >= len(set(numbers))


def cleaned(cell: str) -> str:
    """Without stray spaces, or the apostrophe that keeps a spreadsheet from running it."""
    cell = cell.replace("\0", "").strip()
    if cell.isascii() and cell[:1] != "'":
        return cell
    return re.sub(r"^'(?=[=+\-@])", "", unicodedata.normalize("NFC", cell.replace("\xa0", " ")))

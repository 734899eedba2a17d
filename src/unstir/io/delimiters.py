"""Find what separates the cells of a text, and take away the padding beside it."""

import re

from unstir.io.numbers import MISSING, looks_numeric

HEAD_LINES = 40
HEAD_CHARACTERS = 4_000_000
_MARKS = ",;\t|"
_ID = re.compile(r"\d|[ACGT]{8}")
_LINE_START = re.compile(r"(?:[^,;\t|]*[,;\t|]){24}[^,;\t|]*|.{0,400}")


def find_delimiter(text: str) -> str:
    head = "\n".join(text[:HEAD_CHARACTERS].split("\n", HEAD_LINES)[:HEAD_LINES])
    if '"' in head:
        head = _quoted_cell(_MARKS).sub(lambda cell: cell[0].replace("\n", " "), head)
    lines = [line.strip(" ") for line in head.split("\n") if line.strip(f"{_MARKS} ")]
    # Titles sit above the table, so the later lines speak for it.
    sample = [_LINE_START.findall(line)[0] for line in lines[-6:]]
    unquoted = [re.sub('"[^"]*"', "", line) for line in sample]
    candidates = [m for m in _MARKS if 2 * sum(m in line for line in unquoted) > len(sample)]
    if not candidates:
        return " " if _is_spaced(lines) else "\t"
    if len(candidates) == 1:
        return candidates[0]
    import clevercsv

    dialect = clevercsv.Detector().detect("\n".join(sample), delimiters=candidates)
    return str(dialect.delimiter) if dialect and dialect.delimiter else candidates[-1]


def without_padding(text: str, delimiter: str) -> str:
    """Without spaces that would count as cells, or hide an opening quote. Quoted cells stay."""
    if delimiter == " ":
        if '"' not in text:
            text = re.sub("  +", " ", text)  # five times as fast
        elif "  " in text:
            text = re.sub(r'("[^"\n]*")|( ) +', r"\1\2", text)
        return text.replace("\n ", "\n").replace(" \n", "\n").strip(" ")
    if '"' in text and " " in text and f'{delimiter} "' in text:  # one character is found faster
        return _quoted_cell(delimiter).sub(r"\1", text)
    return text


def _quoted_cell(marks: str) -> re.Pattern[str]:
    return re.compile(rf'(?<![^{marks}\n]) *+("(?:[^"]++|"")*+")(?= *(?:[{marks}\n]|$))')


def _is_spaced(lines: list[str]) -> bool:
    """One column of labels may hold spaces too, but has no id in each line."""
    later = lines[len(lines) // 2 :]
    if 2 * sum(map(_has_cells, later)) >= len(later):
        return True
    rows = [line.split() for line in lines[1:][-30:] if line[0] != '"']
    if len(rows) < 4 or min(map(len, rows)) < 2:
        return False
    first, last = {row[0] for row in rows}, {row[-1] for row in rows if not row[-1].isdigit()}
    return any(len(words) == len(rows) and all(map(_ID.search, words)) for words in (first, last))


def _has_cells(line: str) -> bool:
    words = line.split(maxsplit=200)
    return '" ' in line or sum(looks_numeric(word) or word in MISSING for word in words) > 1

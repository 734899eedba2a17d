"""The HEADER and TEXT segments of an FCS data set, as instruments really write them."""

import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

HEADER_BYTES = 58
MOST_KEYWORD_BYTES = 16_000_000
_STANDARD = re.compile(r"\s*\$[A-Za-z]\w+")
_CHANNEL_TEXT = re.compile(r"\$p\d+[ns]")


class Head(NamedTuple):
    """Keywords in lower case and without "$", and where the header says that the events lie."""

    keywords: dict[str, str]
    data_span: tuple[int, int]


class DataSet(NamedTuple):
    """One of several samples in a file, such as a plate's well."""

    path: Path
    origin: int


def data_sets(path: Path, most: int) -> list[DataSet]:
    """A file's samples, as far as they can be found. Faults are left for the reader to name."""
    found, before, origin = list[DataSet](), dict[str, str](), 0
    with suppress(ValueError, OSError, OverflowError), path.open("rb") as stream:
        while len(found) <= most and stream.read(3) == b"FCS":
            found.append(DataSet(path, origin))
            keywords = read_head(stream, origin).keywords
            # Coulter's files hold their events twice: compensated first, then raw in wider words.
            is_as_long = whole(keywords.get("tot", "")) == whole(before.get("tot", ""))
            if before and is_as_long and keywords.get("p1b") != before.get("p1b"):
                found.pop()
            if not (step := whole(keywords.get("nextdata", ""))):
                break
            before, origin = keywords, stream.seek(origin + step)
    return found


def read_head(stream: BinaryIO, origin: int = 0) -> Head:
    """Of the data set that starts at byte `origin`, from which its offsets count."""
    stream.seek(origin)
    header = stream.read(HEADER_BYTES)
    text_start, text_end, data_start, data_end = (
        whole(header[place : place + 8].decode("latin-1")) for place in range(10, 42, 8)
    )
    keywords = _segment(stream, origin, text_start, text_end)
    with suppress(ValueError):  # absent, or some keep other things there
        span = whole(keywords.get("beginstext", "")), whole(keywords.get("endstext", ""))
        further = _segment(stream, origin, *span)
        keywords = {key: value for key, value in further.items() if key.isprintable()} | keywords
    return Head(keywords, (data_start, data_end))


def whole(text: str) -> int:
    """An offset or count; 0 where it is blank or no number."""
    return int(text) if re.fullmatch(r"\s*\d{1,20}\s*", text, re.ASCII) else 0


def numbers(text: str, count: int) -> list[float]:
    """So many numbers between commas, which some locales also write for the decimal point."""
    cells = [cell.strip() for cell in text.strip(", ").split(",")]
    if len(cells) == 2 * count:
        cells = [f"{units}.{rest}" for units, rest in zip(cells[::2], cells[1::2], strict=True)]
    if len(cells) != count:
        raise ValueError(f"{text[:40]!r} should be {count} number{'s' * (count > 1)}")
    return [float(cell) for cell in cells]


def _segment(stream: BinaryIO, origin: int, start: int, end: int) -> dict[str, str]:
    if not 0 < start < end <= stream.seek(0, 2) - origin:
        raise ValueError("it is cut short, or its header is damaged")
    if end - start > MOST_KEYWORD_BYTES:
        raise ValueError(f"its keywords exceed the limit of {MOST_KEYWORD_BYTES // 10**6} MB")
    stream.seek(origin + start)
    content = stream.read(end + 1 - start)
    try:
        pairs = _pairs(content.decode())
    except UnicodeDecodeError:  # UTF-8 is the rule only since FCS 3.1
        pairs = _pairs(content.decode("latin-1"))
    standard_last = sorted(pairs, key=lambda key: key.startswith("$"))
    return {key.replace("$", ""): pairs[key].strip().strip("\0") for key in standard_last}


def _pairs(text: str) -> dict[str, str]:
    """The first character is the delimiter. Doubled, it stands for itself within a value.

    After a key, a doubled one encloses an empty value, which the standard forbids and many write.
    """
    mark, d = text[0], re.escape(text[0])
    pair = re.compile(rf"{d}*+([^{d}]++){d}((?:[^{d}]++|{d}{d}(?!\$\w+{d}))*+)")
    times, pairs, last, place = Counter(text.split(mark)), dict[str, str](), "", 0
    while found := pair.match(text, place):
        key, value = found[1].strip().lower(), found[2]
        # A delimiter that was not doubled, as in CD16/32, would swap all later keys and values.
        is_before_key = bool(_STANDARD.fullmatch(value)) and times[value] == 1
        if not key.startswith("$") and (is_before_key or not re.search("[a-z]", key)):
            if key and _CHANNEL_TEXT.fullmatch(last):
                pairs[last] += mark + found[1]
            place = found.end(1)
        else:
            pairs[key], last, place = value.replace(2 * mark, mark), key, found.end()
    return pairs

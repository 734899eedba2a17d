"""Libraries of reference spectra, in MSP and MGF as programs really write them."""

import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from unstir.engine.arrays import Array, Matrix
from unstir.errors import InputError, listing
from unstir.gcms.reading.run import HIGHEST_INTENSITY, HIGHEST_MASS, nominal_mass
from unstir.io.files import read_text

log = logging.getLogger(__name__)

# Keys are compared in lower case, without spaces and punctuation.
_FIELDS = {
    "name": ("name", "compoundname", "title"),
    "ri": ("ri", "retentionindex", "kovats", "kovatsindex", "kovatsri", "rivar5alk", "rimdn35alk"),
    "formula": ("formula", "molecularformula"),
    "cas": ("cas", "casno", "casnumber"),
    "inchikey": ("inchikey",),
}
_PEAK_COUNT = re.compile(
    r"^[ \t]*num(?:ber)?[ _]*(?:of[ _]*)?peaks[ \t]*[:=][ \t]*(\d*)", re.I | re.M
)
_KEY_LINE = re.compile(r"^[ \t]*[A-Za-z]", re.MULTILINE)
_KEY_VALUE = re.compile(r"^[ \t]*([A-Za-z][^:=\n]*)[:=](.*)", re.MULTILINE)
_NAME_LINE = re.compile(r"^[ \t]*(?:(?:compound[ _]?)?name|title)[ \t]*[:=].*", re.I | re.M)
_FIELDS_BEFORE_PEAKS = re.compile(r"[ \t]*(?:\n[ \t]*[A-Za-z].*)+(?=\n[ \t]*[\d(])")
_MGF_START = re.compile(r"^[ \t]*BEGIN IONS[ \t]*$", re.I | re.M)
_MGF_END = re.compile(r"^[ \t]*END IONS", re.I | re.M)
_MGF_PEAK = re.compile(r"^[ \t]*[\d.-].*", re.MULTILINE)
_BLANK_LINE = re.compile(r"\n[ \t]*(?:\n|\Z)")
_REMARK = re.compile(r"\n[ \t]*(?:#|//|\x1a).*")
_DIGITS = r"\d+(?:,\d{3}\.\d+|[.,]\d+)?(?:e\+?\d+)?"
_INDEX_IN_COMMENT = re.compile(
    rf"\b(?:retention[ _]?index|kovats|ri(?: var5 alk)?|kovats[ _]?rt?i)[=: ] ?({_DIGITS})",
    re.IGNORECASE,
)
_NUMBER = re.compile(rf"(?<![\w.])-?{_DIGITS}", re.IGNORECASE)
_POLAR_INDEX = re.compile(r"StdPolar=\S*", re.IGNORECASE)
_ANNOTATION = re.compile(r'"[^"\n]*"|(?<=\d) +[A-Z][\d.]*(?= *\))')  # NIST's, and AMDIS's flags
_SEPARATORS = str.maketrans("(),;:[]{}", " " * 9)


@dataclass(frozen=True)
class Library:
    """Reference spectra.

    Attributes
    ----------
    entries
        `name`, `ri` (NaN if there is none), `formula`, `cas` and `inchikey`.
    spectra : sparse (n_entries, 5001)
        Column m holds nominal mass m.
    """

    entries: pd.DataFrame
    spectra: Matrix

    def __len__(self) -> int:
        return len(self.entries)


def read_library(paths: str | Path | Iterable[str | Path]) -> Library:
    """Read libraries in MGF, or in MSP as NIST, MassBank, MoNA, Golm, MS-DIAL or AMDIS write it.

    Parameters
    ----------
    paths
        One or more files, which may be compressed.

    Returns
    -------
    Library
        The entries of all files, in their order. A damaged entry is left out, with a warning.
    """
    files = [paths] if isinstance(paths, str | Path) else paths
    entries = [entry for path in files for entry in _entries(Path(path))]
    if not entries:
        raise InputError("Give at least one MSP or MGF file as the library.")
    mz, heights = np.concatenate([peaks for _, peaks in entries]).T
    rows = np.repeat(np.arange(len(entries)), [len(peaks) for _, peaks in entries])
    spectra = sparse.csr_array(
        (heights, (rows, nominal_mass(mz))), (len(entries), HIGHEST_MASS + 1)
    )
    return Library(pd.DataFrame([fields for fields, _ in entries]), spectra)


class _Written(NamedTuple):
    """An entry's text. Its `fault`, if any, is what its layout already shows to be wrong."""

    header: str
    peaks: str = ""
    declared: str = ""
    fault: str = ""


def _entries(path: Path) -> list[tuple[dict[str, object], Array]]:
    text = read_text(path).replace("\r\n", "\n").replace("\r", "\n")
    text = _REMARK.sub("", "\n" + text)
    entries, faults = [], []
    for entry in _split_mgf(text) if _MGF_START.search(text) else _split_msp(text, path):
        fields = _fields(entry.header)
        try:
            entries.append((fields, _peaks(entry)))
        except InputError as error:
            faults.append((str(fields["name"])[:100], error))
    if faults:
        first = "entry {!r} {}".format(*faults[0])
        if not entries:
            raise InputError(f"{path} has no whole entry: {first}.")
        others = f" So were {listing(name for name, _ in faults[1:])}." if faults[1:] else ""
        log.warning("%s: %s, and was left out.%s", path, first, others)
    if n_empty := sum(not peaks[:, 1].any() for _, peaks in entries):
        log.warning("%s: %d entries have no peaks and cannot match.", path, n_empty)
    return entries


def _split_mgf(text: str) -> Iterator[_Written]:
    for block in _MGF_START.split(text)[1:]:
        body, *rest = _MGF_END.split(block)
        # A peak's third column is its charge, or a remark.
        peaks = "\n".join(" ".join(line.split()[:2]) for line in _MGF_PEAK.findall(body))
        yield _Written(body, peaks, fault="" if rest else "has no 'END IONS' line")


def _split_msp(text: str, path: Path) -> Iterator[_Written]:
    counts = list(_PEAK_COUNT.finditer(text))
    if not counts:
        raise InputError(
            f"{path} is not an MSP or MGF library: it has no line 'Num Peaks' or 'BEGIN IONS'."
        )
    start = 0
    for count, limit in zip(counts, [*(c.start() for c in counts[1:]), len(text)], strict=True):
        *uncounted, header = _headers(text[start : count.start()])
        yield from (_Written(x, fault="has no 'Num Peaks' line") for x in uncounted)
        late = _FIELDS_BEFORE_PEAKS.match(text, count.end(), limit)
        is_own = late and not (_NAME_LINE.search(late[0]) and _NAME_LINE.search(header))
        first = late.end() if late and is_own else count.end()
        following = _KEY_LINE.search(text, first)
        end = following.start() if following else len(text)
        start = _end_of_entry(text, text[first:end], end, limit)
        fields = [header, text[count.end() : first], text[end:start]]
        yield _Written("\n".join(fields), text[first:end], count[1])
    if _NAME_LINE.search(text, start):
        yield from (_Written(x, fault="is cut short") for x in _headers(text[start:]))


def _headers(text: str) -> list[str]:
    """The text before a 'Num Peaks' line is several entries if it gives a name again."""
    names = list(_NAME_LINE.finditer(text))
    cuts = [0]
    for before, name in pairwise(x for x in names if _key(x[0]) == _key(names[0][0])):
        gaps = list(_BLANK_LINE.finditer(text, before.end(), name.start() + 1))
        cuts.append(gaps[-1].end() if gaps else name.start())
    return [text[start:end] for start, end in pairwise([*cuts, len(text)])]


def _key(line: str) -> str:
    return re.sub(r"[:=].*|[^a-z0-9]", "", line.lower())


def _end_of_entry(text: str, peaks: str, end: int, limit: int) -> int:
    """Fields right after the peaks belong to their entry, if they do not name a new one."""
    gap = _BLANK_LINE.search(text, end, limit)
    if not gap or peaks.rstrip(" \t").removesuffix("\n").rstrip(" \t").endswith("\n"):
        return end
    is_next = _NAME_LINE.search(text, end, gap.start()) or gap.end() == limit < len(text)
    return end if is_next else gap.start()


def _index(text: str) -> float:
    """No index is as low as 1.234, so that comma parts thousands."""
    is_grouped = "." in text or re.fullmatch(r"\d,\d{3}", text)
    return float(text.replace(",", "" if is_grouped else "."))


def _fields(header: str) -> dict[str, object]:
    pairs = [(_key(key), value.strip()) for key, value in _KEY_VALUE.findall(header)]
    given = dict(reversed([pair for pair in pairs if pair[1]]))
    fields = {
        field: next((given[key] for key in keys if key in given), "")
        for field, keys in _FIELDS.items()
    }
    # NIST gives medians by column type, of which the first is the usual 5% phenyl. An entry
    # with only a polar index would be hundreds of units off the rest.
    found = _NUMBER.search(_POLAR_INDEX.sub("", fields["ri"]))
    index = _index(found[0]) if found else 0.0
    if index <= 0:  # MoNA, MassBank and Golm keep it within other fields
        remarks = map(_index, _INDEX_IN_COMMENT.findall(_NAME_LINE.sub("", header)))
        index = next((value for value in remarks if value > 0), 0.0)
    return {
        **fields,
        "name": fields["name"] or given.get("db", "unnamed"),
        "cas": fields["cas"].partition(";")[0].strip(),
        "ri": index if 0 < index < np.inf else np.nan,  # writers put 0 or -1 for none
    }


def _peaks(entry: _Written) -> Array:
    """Pairs of m/z and height, between any separators, with or without annotations."""
    if entry.fault:
        raise InputError(entry.fault)
    body, count = _ANNOTATION.sub(" ", entry.peaks), entry.declared
    for reading in (_as_written, _with_decimal_commas, _first_two_of_each_line):
        try:
            peaks = np.array(reading(body), float).reshape(-1, 2)
        except ValueError:
            continue
        if not count or len(peaks) == float(count):
            if not ((peaks >= 0).all() and (peaks < (HIGHEST_MASS, HIGHEST_INTENSITY)).all()):
                raise InputError(f"has a negative or absurd height, or an m/z over {HIGHEST_MASS}")
            return peaks
    raise InputError(
        f"does not hold the {count[:20]} peaks that it declares"
        if count
        else "has unreadable peaks"
    )


def _as_written(body: str) -> list[str]:
    return body.translate(_SEPARATORS).split()


def _with_decimal_commas(body: str) -> list[str]:
    return _as_written(re.sub(r"(?<=\d),(?=\d)", ".", body))


def _first_two_of_each_line(body: str) -> list[str]:
    lines = (_as_written(line) for line in body.splitlines())
    return [word for words in lines if words and words[0][0].isdigit() for word in words[:2]]


def write_msp(compounds: pd.DataFrame, spectra: pd.DataFrame, path: Path) -> None:
    """Write spectra for other search programs, each scaled to a base peak of 999."""
    masses, lines = spectra.columns.to_numpy(), []
    for (name, row), spectrum in zip(
        compounds.to_dict("index").items(), spectra.to_numpy(), strict=True
    ):
        heights = np.round(999 * spectrum / spectrum.max(), 1)
        title = f"{name} {row['match']}" if row.get("entry", -1) >= 0 else name
        lines += [f"Name: {title}", f"RT: {row['rt_min']:.4f}"]
        lines += [f"RI: {row['ri']:.1f}"] if np.isfinite(row.get("ri", np.nan)) else []
        lines.append(f"Num Peaks: {np.count_nonzero(heights)}")
        peaks = zip(masses[heights > 0].tolist(), heights[heights > 0].tolist(), strict=True)
        lines += [*(f"{mass} {height:g}" for mass, height in peaks), ""]
    path.write_text("\n".join(lines), encoding="utf-8")

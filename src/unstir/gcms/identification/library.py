"""Libraries of reference spectra, in the MSP format as programs really write it."""

import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from unstir.engine.arrays import Array, Matrix
from unstir.errors import InputError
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
    """Read one or more MSP files: NIST's, MassBank's, MoNA's, Golm's, MS-DIAL's or AMDIS's."""
    files = [paths] if isinstance(paths, str | Path) else paths
    entries = [entry for path in files for entry in _entries(Path(path))]
    if not entries:
        raise InputError("Give at least one MSP file as the library.")
    mz, heights = np.concatenate([peaks for _, peaks in entries]).T
    rows = np.repeat(np.arange(len(entries)), [len(peaks) for _, peaks in entries])
    spectra = sparse.csr_array(
        (heights, (rows, nominal_mass(mz))), (len(entries), HIGHEST_MASS + 1)
    )
    return Library(pd.DataFrame([fields for fields, _ in entries]), spectra)


def _entries(path: Path) -> Iterator[tuple[dict[str, object], Array]]:
    text = read_text(path).replace("\r\n", "\n").replace("\r", "\n")
    text = _REMARK.sub("", "\n" + text)
    counts = list(_PEAK_COUNT.finditer(text))
    if not counts:
        raise InputError(f"{path} is not an MSP library: no entry has a 'Num Peaks' line.")
    start = n_empty = 0
    for count, limit in zip(counts, [*(c.start() for c in counts[1:]), len(text)], strict=True):
        following = _KEY_LINE.search(text, count.end())
        end = following.start() if following else len(text)
        header, body = text[start : count.start()], text[count.end() : end]
        start = _end_of_entry(text, body, end, limit)
        fields = _fields(header + text[end:start], path)
        peaks = _peaks(body, count[1], f"{path}: entry {fields['name']!r}")
        n_empty += not peaks[:, 1].any()
        yield fields, peaks
    if _NAME_LINE.search(text, start):
        raise InputError(f"{path} ends within an entry; copy or export it again.")
    if n_empty:
        log.warning("%s: %d entries have no peaks and cannot match.", path, n_empty)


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


def _fields(header: str, path: Path) -> dict[str, object]:
    pairs = [
        (re.sub(r"[^a-z0-9]", "", k.lower()), v.strip()) for k, v in _KEY_VALUE.findall(header)
    ]
    names = [value for key, value in pairs if key == "name"]
    if len(names) > 1:
        raise InputError(f"{path}: entry {names[0]!r} has no 'Num Peaks' line.")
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


def _peaks(body: str, count: str, where: str) -> Array:
    """Pairs of m/z and height, between any separators, with or without annotations."""
    body = _ANNOTATION.sub(" ", body)
    for reading in (_as_written, _with_decimal_commas, _first_two_of_each_line):
        try:
            peaks = np.array(reading(body), float).reshape(-1, 2)
        except ValueError:
            continue
        if not count or len(peaks) == float(count):
            if not ((peaks >= 0).all() and (peaks < (HIGHEST_MASS, HIGHEST_INTENSITY)).all()):
                raise InputError(
                    f"{where} has a negative or absurd height, or an m/z over {HIGHEST_MASS}."
                )
            return peaks
    raise InputError(f"{where} does not hold the {count[:20]} peaks that it declares.")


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

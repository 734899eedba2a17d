"""FCS 2.0 to 3.2 files, whose events are read and written in blocks."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unstir.cytometry.reading.fcs_keywords import HEADER_BYTES, Head, numbers, read_head, whole
from unstir.engine.arrays import Array
from unstir.errors import InputError
from unstir.io.files import reading

MOST_CHANNELS = 2000
_MOST_DECADES = 12
_BYTE_ORDERS = {"1234": "<", "12": "<", "12345678": "<", "4321": ">", "21": ">", "87654321": ">"}
_WIDTHS = {"I": range(1, 65), "F": [32], "D": [64]}
_ROLES = {  # by $PnTYPE
    "time": "time", "forward scatter": "scatter", "side scatter": "scatter",
    "electronic volume": "scatter", "index": "bookkeeping", "classification": "bookkeeping",
}  # fmt: skip
_LAYOUT_KEYWORDS = re.compile(
    r"p\d+([bensrg]|datatype)|(begin|end)(data|stext|analysis)|datatype|byteord|mode|nextdata|par|tot"
)
_STANDARD_KEYWORDS = re.compile(
    r"p\d+([dfloptv]|calibration|type|feature|det|tag|analyte)|abrt|[be]tim|(begin|end)datetime"
    r"|carrier(id|type)|cells|com|cyt(sn)?|date|exp|fil|flowrate|inst|last_modifie[dr]|locationid"
    r"|lost|op|originality|plate(id|name)|proj|smno|spillover|src|sys|timestep|tr|vol|wellid"
    r"|unstained(centers|info)"
)
_HEADER_REACH = 99_999_999
_USUAL_RANGE = 262144


@dataclass(frozen=True)
class Channel:
    """`label` is the antibody or dye, if the file gives one. `decades` is 0 if linear.

    `role` says why the channel is no marker, where more than its name tells that.
    """

    name: str
    label: str = ""
    range: float = 0.0
    decades: float = 0.0
    offset: float = 1.0
    gain: float = 1.0
    role: str = ""

    @property
    def top(self) -> float:
        """The end of the linear scale."""
        return float(self.offset * 10**self.decades if self.decades else self.range / self.gain)


class FcsFile:
    """The data set that starts at byte `origin` of a file; by default, the first.

    Attributes
    ----------
    keywords
        The TEXT segments, with keys in lower case and without "$".
    channels, n_events
        What `read` returns: a column for each channel.
    """

    def __init__(self, path: str | Path, origin: int = 0) -> None:
        self.path, self._origin = Path(path), origin
        self._location = self.path.absolute()  # a cluster's workers start in other folders
        with reading(self.path, "FCS"), self.path.open("rb") as stream:
            if (start := stream.read(3)) != b"FCS":
                cause = "does not start with 'FCS'" if start else "is empty"
                raise InputError(f"{path} is not an FCS file: it {cause}.")
            try:
                self._describe(read_head(stream, origin), stream.seek(0, 2) - origin)
            except KeyError as error:
                raise ValueError(f"it lacks the keyword ${str(error)[1:-1].upper()}") from None

    def read(self, rows: slice = slice(None), picked: Array | None = None) -> Array:
        """The stored values of consecutive events, or of those `picked` among them."""
        first, last, _ = rows.indices(self.n_events)
        count, width = max(last - first, 0), sum(self._sizes)
        with reading(self._location, "FCS"):
            start = self._origin + self._start + first * width
            raw: Array = np.fromfile(self._location, np.uint8, count * width, offset=start)
        if len(raw) < count * width:
            raise self._cut_short()
        raw = raw.reshape(-1, width)
        raw = raw if picked is None else raw.take(picked, axis=0)  # faster than indexing
        if set(self._kinds) in ({"F"}, {"D"}):
            real = f"f{self._sizes[0]}"
            return raw.view(self._order + real).astype(real, copy=False)
        cells = np.split(raw, np.cumsum(self._sizes)[:-1], axis=1)
        return np.array([self._numbers(part, j) for j, part in enumerate(cells)], float).T

    def read_linear(self, rows: slice = slice(None), picked: Array | None = None) -> Array:
        """As `read`, with log amplification and gain undone."""
        values = self.read(rows, picked)
        for column, channel in zip(values.T, self.channels, strict=True):
            if channel.decades:
                column[:] = channel.offset * 10 ** (column * channel.decades / channel.range)
            elif channel.gain != 1:
                column /= channel.gain
        return values

    def _describe(self, head: Head, file_size: int) -> None:
        self.keywords = keywords = head.keywords
        if not 1 <= (count := whole(keywords["par"])) <= MOST_CHANNELS:
            raise ValueError(f"it must have 1 to {MOST_CHANNELS:,} channels")
        places, usual = range(1, count + 1), keywords["datatype"]
        self.is_integer = usual.upper() == "I"
        self._kinds = [(keywords.get(f"p{i}datatype") or usual).upper() for i in places]
        widths = [whole(keywords[f"p{i}b"]) for i in places]
        order = re.sub(r"\D", "", keywords["byteord"])
        is_readable = all(
            bits in _WIDTHS.get(kind, []) for kind, bits in zip(self._kinds, widths, strict=True)
        )
        is_list = (keywords.get("mode") or "L").upper() == "L"
        if not (is_readable and is_list and order in _BYTE_ORDERS):
            raise self._unreadable()
        # Some give the bits that they use of each word, such as 10 of 16.
        self._order, self._sizes = _BYTE_ORDERS[order], [-(-bits // 8) for bits in widths]
        names = distinct(
            keywords.get(f"p{i}n") or keywords.get(f"p{i}s") or f"P{i}" for i in places
        )
        about = zip(places, names, self._kinds, widths, strict=True)
        self.channels = [_channel(keywords, *facts) for facts in about]
        self._locate_events(head, file_size, may_be_packed=any(bits % 8 for bits in widths))

    def _locate_events(self, head: Head, file_size: int, *, may_be_packed: bool) -> None:
        """Files give their offsets twice, and one pair is often wrong, or an end is off by one."""
        first, last = (whole(self.keywords.get(key, "")) for key in ("begindata", "enddata"))
        lengths = [  # an end may be missing, or too large for the header's eight digits
            (start, file_size - start if end in (0, _HEADER_REACH) else end + 1 - start)
            for start, end in [(first, last), head.data_span]
            if start >= HEADER_BYTES
        ]
        width, total = sum(self._sizes), self.keywords.get("tot")  # optional in FCS 2.0
        self.n_events = int(total) if total else (lengths or [(0, 0)])[0][1] // width
        size = self.n_events * width
        fitting = [(a, length) for a, length in lengths if length + 1 >= size <= file_size - a]
        if size < 0 or (size and not fitting):
            raise self._unreadable() if may_be_packed else self._cut_short()
        self._start = min(fitting, key=lambda span: abs(span[1] - size), default=(0, 0))[0]

    def _unreadable(self) -> InputError:
        return InputError(
            f"{self.path} stores its events as text, histograms or packed bits; "
            "export it again as FCS 3.0 or 3.1."
        )

    def _cut_short(self) -> InputError:
        return InputError(
            f"{self.path} is cut short: it lacks some of its {self.n_events:,} events."
        )

    def _numbers(self, cells: Array, j: int) -> Array:
        """One channel's values, from its bytes (n, size)."""
        size = self._sizes[j]
        if self._kinds[j] != "I":
            return cells.view(f"{self._order}f{size}")[:, 0]
        if size not in (1, 2, 4, 8):
            zeros = (8 - size, 0) if self._order == ">" else (0, 8 - size)
            cells, size = np.ascontiguousarray(np.pad(cells, ((0, 0), zeros))), 8
        # Bits above the range carry the instrument's flags.
        bits = min((math.ceil(self.channels[j].range) - 1).bit_length(), 8 * size)
        return np.asarray(cells.view(f"{self._order}u{size}")[:, 0] & (1 << bits) - 1)


def distinct(names: Iterable[str]) -> list[str]:
    """A second PE-A becomes PE (2)-A."""
    times, result = Counter[str](), []
    for name in names:
        times[name] += 1
        number = f" ({times[name]})" * (times[name] > 1)
        result.append(re.sub(r"(?=-[AHW]$)|$", number, name, count=1))
    return result


def _channel(keywords: Mapping[str, str], i: int, name: str, kind: str, bits: int) -> Channel:
    def about(suffix: str, default: str = "") -> str:
        return keywords.get(f"p{i}{suffix}") or default

    # Floats are linear, and their range is only a hint: some programs put anything there.
    is_log = kind == "I" and re.search("[1-9]", about("e"))
    decades, offset = numbers(about("e"), 2) if is_log else (0.0, 1.0)
    span = 0.0 if kind != "I" else 2.0**bits
    with suppress(ValueError):
        given = numbers(about("r"), 1)[0]
        span = given if kind == "I" or 0 < given < 1e20 else span
    role = _ROLES.get(about("type").lower().replace("_", " "), "")
    if about("feature", "area").lower() not in ("area", "height"):  # a width, or an image's shape
        role = role or "bookkeeping"
    label, gain = about("s", about("analyte")), numbers(about("g", "1"), 1)[0]
    channel = Channel(name, label, span, decades, offset or 1.0, gain or 1.0, role)
    is_sound = 0 <= decades <= _MOST_DECADES and (kind != "I" or 1 <= span < 1e20)
    if not (is_sound and all(1e-9 < factor < 1e9 for factor in (channel.offset, channel.gain))):
        raise ValueError(f"the range, gain or amplification of {name!r} is impossible")
    return channel


def write_fcs(
    path: str | Path,
    values: Array,
    channels: Sequence[Channel],
    keywords: Mapping[str, str] | None = None,
) -> None:
    """Write linear values (n, channels) as FCS 3.1 in single precision.

    Parameters
    ----------
    path
        The file to write.
    values, channels
        The events, and a `Channel` for each column.
    keywords
        Further keywords, such as those of another file. Those of the layout are replaced.
    """
    values = np.asarray(values)
    if values.shape[1:] != (len(channels),):
        raise InputError(f"{len(channels)} channels do not fit values of shape {values.shape}.")
    with Path(path).open("wb") as stream:
        stream.write(fcs_head(len(values), channels, keywords or {}))
        stream.write(fcs_events(values))


def fcs_events(values: Array) -> memoryview:
    """The bytes of some events, to follow `fcs_head`."""
    return np.ascontiguousarray(values, "<f4").reshape(-1).view(np.uint8).data


def fcs_head(n_events: int, channels: Sequence[Channel], keywords: Mapping[str, str]) -> bytes:
    """All that precedes the events."""
    pairs = {"$BYTEORD": "1,2,3,4", "$DATATYPE": "F", "$MODE": "L", "$NEXTDATA": "0"}
    pairs |= {"$PAR": str(len(channels)), "$TOT": str(n_events)}
    pairs |= {f"${end}{part}": "0" for end in ("BEGIN", "END") for part in ("ANALYSIS", "STEXT")}
    for i, channel in enumerate(channels, 1):
        top = str(math.ceil(channel.top) or _USUAL_RANGE)
        about = {"B": "32", "E": "0,0", "R": top, "N": channel.name or str(i), "S": channel.label}
        pairs |= {f"$P{i}{letter}": value for letter, value in about.items()}
    for key, value in keywords.items():
        if not _LAYOUT_KEYWORDS.fullmatch(key := key.lower().lstrip("$")):
            pairs["$" * bool(_STANDARD_KEYWORDS.fullmatch(key)) + key.upper()] = value

    def text(first: int, last: int) -> bytes:
        offsets = {"$BEGINDATA": f"{first:020}", "$ENDDATA": f"{last:020}"}
        words = [word for pair in (offsets | pairs).items() if all(pair) for word in pair]
        # A form feed between the words, as readers disagree on how to escape a delimiter.
        return "\f".join(["", *(word.replace("\f", " ") for word in words), ""]).encode()

    first = HEADER_BYTES + len(text(0, 0))
    last = first + 4 * n_events * len(channels) - 1
    data = (first, last) if last <= _HEADER_REACH else (0, 0)
    header = "".join(f"{offset:8}" for offset in (HEADER_BYTES, first - 1, *data, 0, 0))
    return f"FCS3.1    {header}".encode() + text(first, last)

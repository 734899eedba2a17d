"""FCS 2.0 to 3.1 files. FlowIO reads the keywords; events are read and written here, in blocks.

FlowIO's own reader and writer hold a whole file, and know no 24-bit numbers.
"""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import flowio
import numpy as np
from flowio.exceptions import FCSParsingError
from flowio.fcs_keywords import FCS_STANDARD_OPTIONAL_KEYWORDS

from unstir.engine.arrays import Array
from unstir.errors import InputError
from unstir.io.files import reading

MOST_CHANNELS = 2000
MOST_KEYWORD_BYTES = 16_000_000
_MOST_DECADES = 12
_BYTE_ORDERS = {"1234": "<", "12": "<", "12345678": "<", "4321": ">", "21": ">", "87654321": ">"}
_WIDTHS = {"I": range(8, 65, 8), "F": [32], "D": [64]}
_LAYOUT_KEYWORDS = re.compile(
    r"p\d+([bensrg]|datatype)|(begin|end)(data|stext|analysis)|datatype|byteord|mode|nextdata|par|tot"
)
_CHANNEL_KEYWORDS = re.compile(r"p\d+([dfloptv]|calibration)")
_HEADER_BYTES, _HEADER_REACH = 58, 99_999_999
_USUAL_RANGE = 262144


@dataclass(frozen=True)
class Channel:
    """`label` is the antibody or dye, if the file gives one. `decades` is 0 if linear."""

    name: str
    label: str = ""
    range: float = 0.0
    decades: float = 0.0
    offset: float = 1.0
    gain: float = 1.0

    @property
    def top(self) -> float:
        """The end of the linear scale."""
        return float(self.offset * 10**self.decades if self.decades else self.range / self.gain)


class _Keywords(flowio.FlowData):  # type: ignore[misc]
    """FlowIO's reader of keywords, made to cope with what instruments write."""

    text: dict[str, str]

    def _FlowData__parse_text(self, offset: int, start: int, stop: int) -> Any:
        if not 0 < start < stop < self.file_size:
            raise ValueError("it is cut short, or its header is damaged")
        if stop - start > MOST_KEYWORD_BYTES:
            raise ValueError(f"its keywords exceed the limit of {MOST_KEYWORD_BYTES // 10**6} MB")
        return super()._FlowData__parse_text(offset, start, stop)

    def _FlowData__parse_analysis(self, offset: int, start: int, stop: int) -> dict[str, str]:
        """In place of that segment, which is often wrong, read the one with further keywords."""
        if not 1 <= self.channel_count <= MOST_CHANNELS:
            raise ValueError(f"it must have 1 to {MOST_CHANNELS:,} channels")
        with suppress(KeyError, ValueError, re.error):  # some keep other things there
            span = int(self.text["beginstext"]), int(self.text["endstext"])
            further = self._FlowData__parse_text(offset, *span)
            self.text = {k: v for k, v in further.items() if k.isprintable()} | self.text
        return {}

    @staticmethod
    def _FlowData__parse_pairs(text: str) -> Any:
        """FlowIO takes an empty value for an escape, and would lose the next keyword."""
        mark = text[0]
        return flowio.FlowData._FlowData__parse_pairs(
            text.replace(f"{mark}{mark}$", f"{mark} {mark}$")
        )


class FcsFile:
    """The first data set of a file.

    Attributes
    ----------
    keywords
        The TEXT segments, with keys in lower case and without "$".
    channels, n_events
        What `read` returns: a column for each channel.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._location = self.path.absolute()  # a cluster's workers start in other folders
        with reading(self.path, "FCS"), self.path.open("rb") as stream:
            if (start := stream.read(3)) != b"FCS":
                cause = "does not start with 'FCS'" if start else "is empty"
                raise InputError(f"{path} is not an FCS file: it {cause}.")
            try:
                self._describe(
                    _Keywords(
                        stream, only_text=True, nextdata_offset=0, ignore_offset_discrepancy=True
                    )
                )
            except KeyError as error:
                raise ValueError(f"it lacks the keyword ${str(error)[1:-1].upper()}") from None
            except FCSParsingError:
                raise InputError(f"{path} is cut short: it lacks some of its events.") from None

    def read(self, rows: slice = slice(None), picked: Array | None = None) -> Array:
        """The stored values of consecutive events, or of those `picked` among them."""
        first, last, _ = rows.indices(self.n_events)
        count, width = max(last - first, 0), sum(self._sizes)
        with reading(self._location, "FCS"):
            start = self._start + first * width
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

    def _describe(self, header: _Keywords) -> None:
        self.keywords: dict[str, str] = {k.strip(): v.strip() for k, v in header.text.items()}
        self.n_events: int = header.event_count
        numbers, usual = range(1, header.channel_count + 1), self.keywords["datatype"]
        self.is_integer = usual.upper() == "I"
        self._kinds = [self.keywords.get(f"p{i}datatype", usual).upper() for i in numbers]
        widths = [self.keywords[f"p{i}b"] for i in numbers]
        order = re.sub(r"\D", "", self.keywords["byteord"])
        is_readable = all(
            bits.isdecimal() and int(bits) in _WIDTHS.get(kind, [])
            for kind, bits in zip(self._kinds, widths, strict=True)
        )
        is_list = self.keywords.get("mode", "L").upper() == "L"
        if not (is_readable and is_list and order in _BYTE_ORDERS):
            raise InputError(
                f"{self.path} stores its events as text, histograms or packed bits; "
                "export it again as FCS 3.0 or 3.1."
            )
        self._order, self._sizes = _BYTE_ORDERS[order], [int(bits) // 8 for bits in widths]
        if unnamed := [i for i in numbers if i not in header.channels]:
            raise KeyError(f"p{unnamed[0]}n")
        self.channels = [_channel(header.channels[i], self._kinds[i - 1]) for i in numbers]
        self._start = self._data_start(header)

    def _data_start(self, header: _Keywords) -> int:
        """Files give their offsets twice, and one pair is often wrong."""
        size = self.n_events * sum(self._sizes)
        in_text = [int(self.keywords.get(key) or 0) for key in ("begindata", "enddata")]
        spans = [in_text, [header.header["data_start"], header.header["data_stop"]]]
        spans = [[a, b] for a, b in spans if a > 0 and b + 1 - a >= size <= header.file_size - a]
        if size < 0 or (size and not spans):
            raise self._cut_short()
        return int(min(spans, key=lambda span: span[1] - span[0], default=[0])[0])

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


def _channel(about: Mapping[str, Any], kind: str) -> Channel:
    decades, offset = about["pne"] if kind == "I" else (0.0, 1.0)
    name, label = about["pnn"].strip(), about["pns"].strip()
    # Beside floats the range is only a hint, and some programs put anything there.
    span = about["pnr"] if kind == "I" or 0 < about["pnr"] < 1e20 else 0.0
    channel = Channel(name, label, span, decades, offset or 1.0, about["png"] or 1.0)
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
            is_standard = key in FCS_STANDARD_OPTIONAL_KEYWORDS or _CHANNEL_KEYWORDS.fullmatch(key)
            pairs["$" * bool(is_standard) + key.upper()] = value

    def text(first: int, last: int) -> bytes:
        offsets = {"$BEGINDATA": f"{first:020}", "$ENDDATA": f"{last:020}"}
        words = [word for pair in (offsets | pairs).items() if all(pair) for word in pair]
        # A form feed between the words, as readers disagree on how to escape a delimiter.
        return "\f".join(["", *(word.replace("\f", " ") for word in words), ""]).encode()

    first = _HEADER_BYTES + len(text(0, 0))
    last = first + 4 * n_events * len(channels) - 1
    data = (first, last) if last <= _HEADER_REACH else (0, 0)
    header = "".join(f"{offset:8}" for offset in (_HEADER_BYTES, first - 1, *data, 0, 0))
    return f"FCS3.1    {header}".encode() + text(first, last)

"""FCS 2.0 to 3.1 files. FlowIO reads the keywords and writes; events are read here, in blocks.

FlowIO's own event reader holds a whole file, and knows no 24-bit numbers.
"""

import re
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import flowio
import numpy as np

from unstir.engine.arrays import Array
from unstir.errors import InputError
from unstir.io.files import reading

_BYTE_ORDERS = {"1234": "<", "12": "<", "12345678": "<", "4321": ">", "21": ">", "87654321": ">"}
_LAYOUT_KEYWORDS = re.compile(r"p\d+[bensrg]|(begin|end).*|datatype|byteord|mode|nextdata|par|tot")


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
    """Instruments write empty values, which FlowIO takes for escapes and loses the next keyword."""

    @staticmethod
    def _FlowData__parse_pairs(text: str) -> Any:
        mark = text[0]
        return flowio.FlowData._FlowData__parse_pairs(
            text.replace(f"{mark}{mark}$", f"{mark} {mark}$")
        )


class FcsFile:
    """The first data set of a file.

    Attributes
    ----------
    keywords
        The TEXT segment, with keys in lower case and without "$".
    channels, n_events
        What `read` returns: a column for each channel.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._location = self.path.absolute()  # a cluster's workers start in other folders
        with reading(self.path, "FCS"), self.path.open("rb") as stream:
            if stream.read(3) != b"FCS":
                raise InputError(f"{path} is not an FCS file: it does not start with 'FCS'.")
            header = _Keywords(
                stream, only_text=True, nextdata_offset=0, ignore_offset_discrepancy=True
            )
            self.keywords: dict[str, str] = {k.strip(): v.strip() for k, v in header.text.items()}
            self.n_events: int = header.event_count
            self.is_integer = self.keywords["datatype"].upper() == "I"
            numbers = range(1, header.channel_count + 1)
            self.channels = [self._channel(header.channels[i]) for i in numbers]
            self._bits = [int(self.keywords[f"p{i}b"]) for i in numbers]
            self._order = self._byte_order()
            self._start = self._data_start(header)

    def read(self, rows: slice = slice(None), picked: Array | None = None) -> Array:
        """The stored values of consecutive events, or of those `picked` among them."""
        first, last, _ = rows.indices(self.n_events)
        width = sum(self._bits) // 8
        raw = np.fromfile(
            self._location, np.uint8, (last - first) * width, offset=self._start + first * width
        )
        raw = raw.reshape(-1, width) if picked is None else raw.reshape(-1, width)[picked]
        if not self.is_integer:
            return raw.view(f"{self._order}f{self._bits[0] // 8}").astype(f"f{self._bits[0] // 8}")
        ends = np.cumsum(self._bits) // 8
        values = np.empty((len(self.channels), len(raw)))
        for j, channel in enumerate(self.channels):
            digits = raw[:, ends[j] - self._bits[j] // 8 : ends[j]].T
            number = np.zeros(len(raw), np.uint64)
            for digit in digits if self._order == ">" else digits[::-1]:
                number = number << np.uint64(8) | digit
            # Bits above the range carry the instrument's flags.
            values[j] = number & np.uint64((1 << (int(channel.range) - 1).bit_length()) - 1)
        return values.T

    def read_linear(self, rows: slice = slice(None), picked: Array | None = None) -> Array:
        """As `read`, with log amplification and gain undone."""
        values = self.read(rows, picked)
        for j, channel in enumerate(self.channels):
            if channel.decades:
                values[:, j] = channel.offset * 10 ** (
                    values[:, j] * channel.decades / channel.range
                )
            elif channel.gain != 1:
                values[:, j] /= channel.gain
        return values

    def _channel(self, about: Mapping[str, Any]) -> Channel:
        decades, offset = about["pne"] if self.is_integer else (0.0, 1.0)
        name, label = about["pnn"].strip(), about["pns"].strip()
        return Channel(name, label, about["pnr"], decades, offset or 1.0, about["png"] or 1.0)

    def _byte_order(self) -> str:
        kind, order = self.keywords["datatype"].upper(), re.sub(r"\D", "", self.keywords["byteord"])
        widths = {"I": range(8, 65, 8), "F": [32], "D": [64]}.get(kind, [])
        is_list = self.keywords.get("mode", "L").upper() == "L"
        if not (is_list and order in _BYTE_ORDERS and all(bits in widths for bits in self._bits)):
            raise InputError(
                f"{self.path} stores its events as text, histograms or packed bits; "
                "export it again as FCS 3.0 or 3.1."
            )
        return _BYTE_ORDERS[order]

    def _data_start(self, header: Any) -> int:
        """Files give their offsets twice, and one pair is often wrong."""
        size = self.n_events * sum(self._bits) // 8
        in_text = [int(self.keywords.get(key) or 0) for key in ("begindata", "enddata")]
        spans = [in_text, [header.header["data_start"], header.header["data_stop"]]]
        spans = [[a, b] for a, b in spans if a > 0 and b + 1 - a >= size <= header.file_size - a]
        if size and not spans:
            raise InputError(
                f"{self.path} is cut short: it lacks some of its {self.n_events:,} events."
            )
        return int(min(spans, key=lambda span: span[1] - span[0], default=[0])[0])


def write_fcs(
    path: str | Path,
    values: Array,
    channels: Sequence[Channel],
    keywords: Mapping[str, str] | None = None,
) -> None:
    """Write linear values (n, channels) as FCS 3.1 in single precision."""
    kept = {k: v for k, v in (keywords or {}).items() if v and not _LAYOUT_KEYWORDS.fullmatch(k)}
    ranges = {f"p{j + 1}r": str(int(np.ceil(c.top))) for j, c in enumerate(channels) if c.top}
    flat = array("f")
    flat.frombytes(np.ascontiguousarray(values, "<f4").reshape(-1).view(np.uint8).data)
    names, labels = [c.name for c in channels], [c.label for c in channels]
    with Path(path).open("wb") as stream:
        flowio.create_fcs(stream, flat, names, labels, {**kept, **ranges})

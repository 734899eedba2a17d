"""What a channel's name says about it, and finding channels by name."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache

from unstir.cytometry.reading.fcs import Channel

_TIME = re.compile(r"(hdr-)?time\b.*|time_?(stamp|msw|lsw)", re.I)
_SCATTER = re.compile(
    r"(.*[^a-z])?[vbr]?(fsc|ssc)([^a-z].*|[ahw])?|(fs|ss)([^a-z].*)?|.*scatter.*", re.I
)
_BOOKKEEPING = re.compile(
    r"hdr.*|(pulse)?width|(event|cell)length|center|offset|residual|doublet|beaddist|bcseparationdist"
    r"|mahalanobisdist|(absolute)?(event|cell|object|image|file|sample|row)"
    r"(number|num|no|id|index)?|index|id|unnamed0"
    r"|(population|cluster|label|batch)(id|s)?|(umap|tsne)[12xy]",
)
_MASS_CONTROL = re.compile(r"dna|bead|bckg|background|cisplatin|viability|live.?dead|barcode", re.I)
_MASS_CHANNEL = re.compile(r"\(?[A-Z][a-z]?\d{2,3}\)?D[id]|[A-Z][a-z]?\([\d.]+\)-Dual")
_ISOTOPE_ONLY = re.compile(r"\d{2,3}[A-Z][a-z]?|[A-Z][a-z]?\d{2,3}(D[id])?")
_PULSE = re.compile(r"[-_. ]((?:log|lin)?[ahw]|log|lin)$", re.I)
_COMPENSATED = re.compile(r"^(?:FJ)?Comp[-_ ](.+)$|^<(.+)>$", re.I)


@lru_cache(1 << 14)
def spelling(name: str) -> str:
    """What is left of a name without letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name


def is_mass(channels: Sequence[Channel]) -> bool:
    return any(_MASS_CHANNEL.fullmatch(channel.name) for channel in channels)


def is_compensated(channel: Channel) -> bool:
    """Whether the name is one that FlowJo gives to compensated values."""
    return _COMPENSATED.match(channel.name) is not None


@lru_cache(1 << 12)
def role(channel: Channel) -> str:
    """One of "time", "scatter", "bookkeeping" and "marker"."""
    if _TIME.fullmatch(channel.name):
        return "time"
    if _SCATTER.fullmatch(channel.name):
        return "scatter"
    return "bookkeeping" if _BOOKKEEPING.fullmatch(spelling(channel.name)) else "marker"


def reasons_to_leave_out(channels: Sequence[Channel]) -> list[str]:
    """Why each channel is not a marker by default; empty for those that are."""
    return list(_reasons(tuple(channels)))


@lru_cache(64)
def _reasons(channels: tuple[Channel, ...]) -> list[str]:
    reasons = [role(channel).replace("marker", "") for channel in channels]
    if is_mass(channels):
        stained = [bool(_antibody(channel)) for channel in channels]
        for j, channel in enumerate(channels):
            if _MASS_CONTROL.search(channel.label):
                reasons[j] = reasons[j] or "bookkeeping"
            elif sum(stained) > 1 and not stained[j]:
                reasons[j] = reasons[j] or "no antibody"
    best: dict[str, int] = {}
    for j in sorted(range(len(channels)), key=lambda j: _preference(channels[j])):
        detector = _PULSE.sub("", _COMPENSATED.sub(r"\1\2", channels[j].name))
        if not reasons[j] and best.setdefault(detector, j) != j:
            reasons[j] = f"same detector as {channels[best[detector]].name}"
    if all(reasons):  # an unstained sample
        return [reason.replace("scatter", "") for reason in reasons]
    return reasons


def marker_names(channels: Sequence[Channel]) -> list[str]:
    """The antibody's name where there is one and no other channel has it, else the channel's."""
    names = [channel.label or channel.name for channel in channels]
    counts = Counter(names)
    return [n if counts[n] == 1 else c.name for n, c in zip(names, channels, strict=True)]


def find_channels(name: str, channels: Sequence[Channel]) -> list[int]:
    """The channels that a name fits best: exactly, in another spelling, or as a label's word."""
    key = spelling(name)
    tests: list[Callable[[Channel], bool]] = [
        lambda c: c.name == name,
        lambda c: c.label == name,
        lambda c: key in (spelling(c.name), spelling(c.label)),
        lambda c: key in map(spelling, re.split(r"[\s_;:,]+|(?<=^\d{3})-", c.label or c.name)),
        lambda c: key in _runs_of_words(c.label or c.name),
    ]
    for test in tests:
        if found := [j for j, channel in enumerate(channels) if test(channel)]:
            usual = found[1:] and [j for j in found if not reasons_to_leave_out(channels)[j]]
            return usual or found
    return []


def _runs_of_words(label: str) -> set[str]:
    """So that "HLA-DR" is in "HLA-DR-FITC", but "CD45" is not in "CD45-RA", an isoform."""
    words = [spelling(word) for word in re.split(r"[\W_]+(?!R[ABO]\b)", label, maxsplit=20)]
    return {"".join(words[i:j]) for j in range(len(words) + 1) for i in range(j)}


def _antibody(channel: Channel) -> str:
    is_empty = channel.label == channel.name or _ISOTOPE_ONLY.fullmatch(channel.label)
    return "" if is_empty else channel.label


def _preference(channel: Channel) -> tuple[bool, ...]:
    pulse = channel.name[-1:].upper()
    return not is_compensated(channel), not channel.decades, pulse != "A", pulse != "H"

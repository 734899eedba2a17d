"""What a channel's name says about it, and finding channels by name."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache

from unstir.cytometry.reading.fcs import Channel

_TIME = re.compile(r"(hdr-|computed ?|elapsed ?)?time\b.*|time_?(\d|stamp|msw|lsw|sec|s|ms)", re.I)
_SCATTER = re.compile(
    r"(.*[^a-z])?[vbr]?(fsc|ssc)([^a-z].*|[ahw])?|(fs|ss)([^a-z].*)?|.*scatter.*", re.I
)
_BOOKKEEPING = re.compile(
    r"hdr.*|(pulse|trigger|triggerpulse)?width|(event|cell)length|center|offset|residual|doublet"
    r"|amplitude|beaddist|(bc)?separationdist|mahalanobisdist|index|id|unnamed0"
    r"|(absolute|original|orig)?(event|cell|object|image|file|sample|row|well)s?"
    r"(number|num|no|nr|id|index|count|counter)?|(original|orig)(id|index|row)|file(scattered|name)"
    r"|(population|(meta)?cluster|label|batch|barcode|gate|flowsom)(id|s)?|(umap|tsne|optsne)[12xy]"
    r"|bc\d+|barcode\d+|sort(ed|index|classifier)?|dropphase|tray[xy]|afa?|autofluorescencea?",
)
_MASS_CONTROL = re.compile(
    r"dna|intercalator|iridium|bead|(?<![a-z])eq\d?(?![a-z])|bckg|background|environ|barcode"
    r"|(?<![a-z])(bc|mcb) ?\d*(?![a-z])",
    re.I,
)
_BARCODED = re.compile(r"(cd45|b2m|cd298)(?![a-z\d.])", re.I)  # live cells are barcoded on these
_VIABILITY = re.compile(
    r"viab|live|dead|zombie|ghost|sytox|cisplatin|propidium|7.?aad|draq7|dapi"
    r"|(?<![a-z])(l[/_ -]?d|fv[ds]|pi|vivid|aqua)(?![a-z]|\dk)",
    re.I,
)
_MASS_SUFFIX = re.compile(r".*[\d)]D[id]|.*\)-?Dual")
_METALS = {  # with their lightest and heaviest isotopes
    "Y": (89, 89), "Rh": (103, 103), "Pd": (102, 110), "Cd": (106, 116), "In": (113, 115),
    "Sn": (112, 124), "Te": (120, 130), "I": (127, 127), "Xe": (124, 136), "Cs": (133, 133),
    "Ba": (130, 138), "La": (138, 139), "Ce": (136, 142), "Pr": (141, 141), "Nd": (142, 150),
    "Sm": (144, 154), "Eu": (151, 153), "Gd": (152, 160), "Tb": (159, 159), "Dy": (156, 164),
    "Ho": (165, 165), "Er": (162, 170), "Tm": (169, 169), "Yb": (168, 176), "Lu": (175, 176),
    "Ru": (96, 104),
    "Os": (184, 192), "Ir": (191, 193), "Pt": (190, 198), "Pb": (204, 208), "Bi": (209, 209),
}  # fmt: skip
_ISOTOPE = re.compile(
    r"(?<![A-Za-z])([A-Z][a-z]?)\(?(\d{2,3}(?:\.\d+)?)(?!\d)"
    r"|(?<![A-Za-z\d])(\d{2,3})([A-Z][a-z]?)(?![a-z])"
)
_ISOTOPE_ONLY = re.compile(r"\d{2,3}[A-Z][a-z]?|[A-Z][a-z]?\d{2,3}(D[id])?")
_FORWARD = re.compile(
    r"(?:fsc?|forward.?scatter)\d?(?:[-_. ]*(?:lin)?([ahw])(?:rea|eight|idth)?)?", re.I
)
_PULSE = re.compile(
    r"[-_. ]((log_?|lin_?)?([ahw]|area|height|width)|((int|peak|tof)[- ])?(log|lin))$", re.I
)
_COMPENSATED = re.compile(r"^(?:FJ)?Comp[-_ ](.+)$|^<(.+)>$", re.I)


@lru_cache(1 << 14)
def spelling(name: str) -> str:
    """What is left of a name without letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name


def is_mass(channels: Sequence[Channel]) -> bool:
    """By the instrument's own suffixes, or by the isotopes that most markers are named with."""
    if any(_MASS_SUFFIX.fullmatch(channel.name) for channel in channels):
        return True
    named = [bool(isotope(channel)) for channel in channels if role(channel) == "marker"]
    return sum(named) > max(len(named) / 2, 1)


@lru_cache(1 << 12)
def isotope(channel: Channel) -> str:
    """Such as "Er170", from the name or the label; "" for none."""
    for found in _ISOTOPE.finditer(f"{channel.name} {channel.label}"):
        metal, mass = found[1] or found[4], round(float(found[2] or found[3]))
        if metal in _METALS and _METALS[metal][0] <= mass <= _METALS[metal][1]:
            return f"{metal}{mass}"
    return ""


def is_viability(channel: Channel) -> bool:
    """A detector that is called after a dye, such as 7-AAD-A, may well hold an antibody."""
    text = channel.label or channel.name
    if _PULSE.search(text) and not re.search("viab|live|dead", text, re.I):
        return False
    return bool(_VIABILITY.search(text)) and not re.search(r"CD\d", text)


def dna_channels(channels: Sequence[Channel]) -> list[int]:
    """Those of the iridium intercalator, the lighter isotope first."""
    return sorted(
        (j for j, c in enumerate(channels) if "Ir" in isotope(c)),
        key=lambda j: isotope(channels[j]),
    )


def forward_scatter(channels: Sequence[Channel], pulse: str) -> int | None:
    """The column of its area ("A"), height ("H") or width ("W")."""
    for j, channel in enumerate(channels):
        found = _FORWARD.fullmatch(re.sub(r"(?i)[ _](lin|int)\b", "", channel.name))
        if found and (found[1] or "A").upper() == pulse:
            return j
    return None


def is_compensated(channel: Channel) -> bool:
    """Whether the name is one that FlowJo gives to compensated values."""
    return _COMPENSATED.match(channel.name) is not None


@lru_cache(1 << 12)
def role(channel: Channel) -> str:
    """One of "time", "scatter", "bookkeeping", "detector" (of a spectrum) and "marker"."""
    if _TIME.fullmatch(channel.name):
        return "time"
    if _SCATTER.fullmatch(channel.name):
        return "scatter"
    is_bookkeeping = _BOOKKEEPING.fullmatch(spelling(channel.name))
    return "bookkeeping" if is_bookkeeping else channel.role or "marker"


def reasons_to_leave_out(channels: Sequence[Channel]) -> list[str]:
    """Why each channel is not a marker by default; empty for those that are."""
    return list(_reasons(tuple(channels)))


@lru_cache(64)
def _reasons(channels: tuple[Channel, ...]) -> list[str]:
    reasons = [role(channel).replace("marker", "") for channel in channels]
    for j, channel in enumerate(channels):
        reasons[j] = reasons[j] or "viability" * is_viability(channel)
    if is_mass(channels):
        stained = [bool(_antibody(channel)) for channel in channels]
        for j, channel in enumerate(channels):
            if _is_barcode(channel, channels):
                reasons[j] = reasons[j] or "barcode"
            elif _MASS_CONTROL.search(channel.label or channel.name) or _is_cell_stain(channel):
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


def _is_cell_stain(channel: Channel) -> bool:
    """These metals stain DNA or the whole cell, and tag no antibody."""
    return isotope(channel).startswith(("Ir", "Ru", "Os"))


def _is_barcode(channel: Channel, channels: Sequence[Channel]) -> bool:
    """Palladium, unless it carries an antibody of its own; or one antibody on many metals."""
    if found := _BARCODED.search(channel.label):
        alike = [c for c in channels if (f := _BARCODED.search(c.label)) and f[0] == found[0]]
        return len(alike) > 2
    return isotope(channel).startswith("Pd") and not re.search(
        r"CD\d", channel.label + channel.name
    )


def _preference(channel: Channel) -> tuple[bool, ...]:
    pulse = re.sub("REA$|EIGHT$|IDTH$", "", channel.name.upper())[-1:]
    pulse = "A" if " INT " in channel.name else pulse  # Coulter's integral
    return not is_compensated(channel), not channel.decades, pulse != "A", pulse != "H"

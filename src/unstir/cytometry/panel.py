"""Choose the markers, and find them again in every file."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from unstir.cytometry.channels import find_channels, marker_names, reasons_to_leave_out, spelling
from unstir.cytometry.fcs import Channel
from unstir.cytometry.samples import Sample
from unstir.cytometry.transforms import Transform
from unstir.errors import InputError, listing

log = logging.getLogger(__name__)

MOST_MARKERS = 100


@dataclass(frozen=True)
class PanelMarker:
    """A marker's name, where it was found, and how its intensities are transformed."""

    name: str
    channel: str
    label: str = ""
    transform: Transform = Transform()  # noqa: RUF009
    by_channel: bool = False  # the user named the channel, so its label need not agree


def _panel(channels: list[Channel], by_channel: Sequence[bool], path: Path) -> list[PanelMarker]:
    if len(channels) > MOST_MARKERS:
        raise InputError(
            f"{path} has {len(channels):,} markers, and the limit is {MOST_MARKERS}; "
            "events belong in rows, and --markers chooses columns."
        )
    names = marker_names(channels)
    if twice := sorted({name for name in names if names.count(name) > 1}):
        raise InputError(f"{path}: the marker {listing(twice)} occurs twice; keep or rename one.")
    return [
        PanelMarker(name, channel.name, channel.label, by_channel=flag)
        for name, channel, flag in zip(names, channels, by_channel, strict=True)
    ]


def named_panel(markers: Sequence[str], sample: Sample) -> list[PanelMarker]:
    channels = []
    for name in markers:
        found = [sample.channels[j] for j in find_channels(name, sample.channels)]
        if len(found) > 1:
            raise InputError(
                f"{sample.path}: {name!r} fits {listing(c.name for c in found)}; name one."
            )
        if not found:
            known = listing(marker_names(sample.channels), 60)
            raise InputError(f"{sample.path} has no marker {name!r}; it has {known}.")
        if found[0] in channels:
            raise InputError(f"The marker {name!r} is named twice.")
        channels += found
    flags = [spelling(n) == spelling(c.name) for n, c in zip(markers, channels, strict=True)]
    return _panel(channels, flags, sample.path)


def usual_panel(samples: list[Sample]) -> list[PanelMarker]:
    """The markers that all files have."""
    first = samples[0]
    reasons = reasons_to_leave_out(first.channels)
    channels = [c for c, reason in zip(first.channels, reasons, strict=True) if not reason]
    panel = _panel(channels, [False] * len(channels), first.path)
    shared = [m for m in panel if all(_locate(m, sample) is not None for sample in samples)]
    if not shared:
        raise InputError(
            f"No marker of {first.path} is in all files; choose channels with --markers."
        )
    unshared: set[str] = set()
    for sample in samples:
        used = {_locate(marker, sample) for marker in shared}
        about = zip(
            marker_names(sample.channels), reasons_to_leave_out(sample.channels), strict=True
        )
        unshared |= {name for j, (name, reason) in enumerate(about) if not reason and j not in used}
    if unshared:
        log.warning("Not all files have %s, so they were left out.", listing(sorted(unshared), 12))
    return shared


def _locate(marker: PanelMarker, sample: Sample) -> int | None:
    """By antibody, which may have moved; or by channel, unless that now holds another antibody."""
    channels = sample.channels
    in_place = [j for j, c in enumerate(channels) if spelling(c.name) == spelling(marker.channel)]
    in_place = [j for j in in_place if channels[j].name == marker.channel] or in_place
    if len(in_place) == 1:
        label = channels[in_place[0]].label
        is_unlabelled = {"", marker.channel} & {label, marker.label}
        if marker.by_channel or is_unlabelled or spelling(label) == spelling(marker.label):
            return in_place[0]
    found = find_channels(marker.label or marker.name, channels)
    if len(found) != 1 and len(in_place) == 1:  # "CD4 FITC" here, and "CD4" there
        label = channels[in_place[0]].label
        return in_place[0] if find_channels(label, [Channel("", marker.label)]) else None
    return found[0] if len(found) == 1 else None


def panel_columns(panel: Sequence[PanelMarker], sample: Sample) -> list[int]:
    found = [_locate(marker, sample) for marker in panel]
    if absent := [
        m.name for m, j in zip(panel, found, strict=True) if j is None or found.count(j) > 1
    ]:
        raise InputError(f"{sample.path} lacks the marker {listing(absent)}.")
    return [j for j in found if j is not None]

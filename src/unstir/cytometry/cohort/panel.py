"""Choose the markers, and find them again in every file."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np

from unstir.cytometry.cohort.event_files import EventFile
from unstir.cytometry.preprocessing.transforms import Transform
from unstir.cytometry.reading.channels import (
    find_channels,
    marker_names,
    reasons_to_leave_out,
    spelling,
)
from unstir.cytometry.reading.fcs import Channel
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


def named_panel(markers: Sequence[str], samples: list[EventFile]) -> list[PanelMarker]:
    """The user's markers, which at least half of the samples must have."""
    faults = []
    for sample, *_ in _alike(samples):
        try:
            panel = _named_in(markers, sample)
        except InputError as error:
            faults.append(error)
            continue
        lacking = [group for group in _alike(samples) if None in _columns(panel, group[0])]
        if 2 * sum(map(len, lacking)) > len(samples):
            panel_columns(panel, lacking[0][0])
        return panel
    raise faults[0]


def _named_in(markers: Sequence[str], sample: EventFile) -> list[PanelMarker]:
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


def usual_panel(samples: list[EventFile]) -> list[PanelMarker]:
    """The markers that the samples share.

    A minority of samples does not count if it would cost a larger share of markers than its own.
    """
    groups = _alike(samples)
    first, sizes = groups[0][0], np.array([len(group) for group in groups])
    reasons = reasons_to_leave_out(first.channels)
    channels = [c for c, reason in zip(first.channels, reasons, strict=True) if not reason]
    panel = _panel(channels, [False] * len(channels), first.path)
    has = np.array([[j is not None for j in _columns(panel, group[0])] for group in groups], bool)
    # From the markers that all share to those of the best-equipped alone.
    choices = np.logical_and.accumulate(has[np.argsort(-has.sum(axis=1), kind="stable")])[::-1]
    kept = np.array([sizes @ has[:, choice].all(axis=1) for choice in choices])
    values = kept * choices.sum(axis=1) * (2 * kept > len(samples))
    if not values.any():
        raise InputError(
            f"No marker of {first.path} is in most of the files; run each panel apart, or choose "
            "channels with --markers."
        )
    chosen = choices[values.argmax()]
    shared = list(compress(panel, chosen))
    complete = [group[0] for group, row in zip(groups, has, strict=True) if row[chosen].all()]
    _warn_of_unshared(shared, complete)
    return shared


def typical(samples: list[EventFile]) -> EventFile:
    """One with the commonest channels, whatever the samples' order."""
    return _alike(samples)[0][0]


def _alike(samples: list[EventFile]) -> list[list[EventFile]]:
    """The samples grouped by their channels' names, the largest group first."""
    groups = defaultdict(list)
    for sample in sorted(samples, key=lambda sample: (sample.path.name, sample.path)):
        groups[tuple((c.name, c.label) for c in sample.channels)].append(sample)
    return sorted(groups.values(), key=len, reverse=True)


def _warn_of_unshared(shared: list[PanelMarker], samples: list[EventFile]) -> None:
    unshared: set[str] = set()
    for sample in samples:
        used, channels = _columns(shared, sample), sample.channels
        about = zip(marker_names(channels), reasons_to_leave_out(channels), strict=True)
        unshared |= {name for j, (name, reason) in enumerate(about) if not reason and j not in used}
    if unshared:
        log.warning("Not all files have %s, so they were left out.", listing(sorted(unshared), 12))


def _locate(marker: PanelMarker, channels: Sequence[Channel]) -> int | None:
    """By antibody, which may have moved; or by channel, unless that now holds another antibody."""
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


def _columns(panel: Sequence[PanelMarker], sample: EventFile) -> list[int | None]:
    found = [_locate(marker, sample.channels) for marker in panel]
    return [j if found.count(j) == 1 else None for j in found]


def panel_columns(panel: Sequence[PanelMarker], sample: EventFile) -> list[int]:
    found = _columns(panel, sample)
    if absent := [marker.name for marker, j in zip(panel, found, strict=True) if j is None]:
        raise InputError(f"{sample.path} lacks the marker {listing(absent)}.")
    return [j for j in found if j is not None]

"""Each file's gates. Files that were measured with the same settings share theirs."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import NamedTuple

import numpy as np

from unstir.cytometry.cleanup.gates import GATED, Gate, Status, statuses
from unstir.cytometry.cleanup.instruments import GateFinder
from unstir.cytometry.cleanup.limits import STRETCH_EVENTS, unstable_stretches
from unstir.cytometry.cohort.event_files import EventFile
from unstir.cytometry.cohort.transform_choice import is_from_mass
from unstir.cytometry.reading.channels import find_channels, is_viability, role
from unstir.engine.arrays import Array
from unstir.engine.parallel.blocks import map_items
from unstir.errors import InputError, listing

_FILE_EVENTS = 20_000  # looked at in each file, so that unstable flow is found to 0.5% of it
_GROUP_EVENTS = 40_000
_WITHOUT_LIMIT = ("unstable", "saturated")


@dataclass(frozen=True)
class Cleanup:
    """How a study is cleaned.

    Attributes
    ----------
    chosen
        The user's limits by status; None turns a gate off.
    viability
        The dye's channel, if a panel names it.
    gates
        Those found so far, by a digest of the instrument's settings.
    """

    chosen: dict[str, float | None] = field(default_factory=dict)
    viability: str = ""
    gates: dict[str, list[Gate]] = field(default_factory=dict)

    def moved(self, chosen: Mapping[str, float | None] | None) -> "Cleanup":
        """With these limits of the user's, under which all gates are found anew."""
        for status, limit in (chosen or {}).items():
            if status not in GATED:
                raise InputError(f"There is no gate {status!r}; choose from {', '.join(GATED)}.")
            if limit is not None and status in _WITHOUT_LIMIT:
                raise InputError(f"The gate {status!r} has no limit to move; it can be off.")
            if limit is not None and not (isinstance(limit, Real) and math.isfinite(limit)):
                raise InputError(f"The gate {status!r} needs a finite number, not {limit!r}.")
        return replace(self, chosen={**self.chosen, **chosen}, gates={}) if chosen else self


class FileGates(NamedTuple):
    """`unstable` holds the rows at which stretches of unstable flow begin and end, in turn."""

    gates: Sequence[Gate] = ()
    unstable: Sequence[int] = ()
    group: str = ""

    def measured(self, sample: EventFile, linear: Array) -> Array:
        """Events as the gates take them."""
        return _with_dye(sample, linear, [g.columns[0] for g in self.gates if g.status == "dead"])

    def status(self, sample: EventFile, linear: Array, rows: Array) -> Array:
        status = statuses(self.measured(sample, linear), self.gates)
        if self.unstable:
            status[np.searchsorted(self.unstable, rows, side="right") % 2 == 1] = Status.unstable
        return status


def find_gates(
    cleanup: Cleanup, columns: Mapping[EventFile, list[int]], batches: Mapping[EventFile, str]
) -> tuple[Cleanup, dict[EventFile, FileGates]]:
    """For files whose markers lie in these columns. The cleanup gains the gates that are new."""
    groups = defaultdict(list)
    for sample in sorted(columns, key=lambda sample: (sample.path.name, sample.path)):
        groups[_settings(sample, batches.get(sample, ""))].append(sample)

    def work(key: str) -> list[FileGates]:
        files = groups[key]
        quota = _GROUP_EVENTS // len(files) + 1
        looks = map_items(lambda file: _look(file, columns[file], cleanup, quota), files)
        gates = cleanup.gates.get(key)
        n_channels = len(files[0].channels)
        if gates is None or any(max(gate.columns) >= n_channels for gate in gates):
            events, markers = (np.vstack([look[i] for look in looks]) for i in (0, 1))
            gates = _learn(files[0], columns[files[0]], events, markers, cleanup)
        return [FileGates(gates, look[2], key) for look in looks]

    found = dict(zip(groups, map_items(work, list(groups), "Cleaning"), strict=True))
    by_file = {f: own for key in groups for f, own in zip(groups[key], found[key], strict=True)}
    used = {gate.status for own in by_file.values() for gate in own.gates}
    if idle := [s for s, limit in cleanup.chosen.items() if limit is not None and s not in used]:
        raise InputError(f"No file has the channels that the gate {listing(idle)} needs.")
    shared = {key: [*found[key][0].gates] for key in groups if not is_from_mass(groups[key][0])}
    return replace(cleanup, gates=cleanup.gates | shared), by_file


def evenly_drawn(sample: EventFile, most: int) -> tuple[Array, int]:
    """Linear values of events at equal steps through the file, and the step."""
    step = -(-sample.n_events // most)
    picks = [np.arange(-rows.start % step, rows.stop - rows.start, step) for rows in sample.blocks]
    return np.vstack(list(map(sample.linear, sample.blocks, picks))), step


def _settings(sample: EventFile, batch: str) -> str:
    keywords = sample.file.keywords if sample.file else {}
    voltages = [
        keywords.get(f"p{j}v") for j, c in enumerate(sample.channels, 1) if role(c) == "scatter"
    ]
    # The DNA stain differs from tube to tube.
    own = sample.path if is_from_mass(sample) else None
    facts = batch, keywords.get("cyt"), keywords.get("cytsn"), sample.channels, voltages, own
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def _dye(sample: EventFile, columns: list[int], cleanup: Cleanup) -> list[int]:
    """The viability channel, if there is one, and it is not wanted as a marker."""
    if cleanup.viability:
        return find_channels(cleanup.viability, sample.channels)[:1]
    found = [j for j, channel in enumerate(sample.channels) if is_viability(channel)]
    return [] if {*found} & {*columns} else sorted(found, key=lambda j: sample.channels[j].name)[:1]


def _with_dye(sample: EventFile, linear: Array, dye: list[int]) -> Array:
    if not dye or sample.unmixing is None:
        return linear
    events = linear.copy()
    events[:, dye] = sample.compensated(linear, dye).T
    return events


def _look(
    sample: EventFile, columns: list[int], cleanup: Cleanup, quota: int
) -> tuple[Array, Array, list[int]]:
    """Some events as gates take them, their markers, and the bounds of the unstable stretches."""
    linear, step = evenly_drawn(sample, _FILE_EVENTS)
    roles, bounds = [role(channel) for channel in sample.channels], []
    if sample.file and "time" in roles and "unstable" not in cleanup.chosen:
        clock = linear[:, roles.index("time")]
        if clock[-1] > clock[0] and (np.diff(clock) >= 0).all():  # else sorted, or joined files
            watched = [*columns, *(j for j, name in enumerate(roles) if name == "scatter")]
            is_unstable = unstable_stretches(linear[:, watched])
            changes = np.flatnonzero(np.diff(is_unstable, prepend=False))
            bounds = (changes * STRETCH_EVENTS * step).tolist()
    rows = np.arange(0, len(linear), -(-len(linear) // quota))
    few = linear[rows[np.searchsorted(bounds, rows * step, side="right") % 2 == 0]]
    events = _with_dye(sample, few, _dye(sample, columns, cleanup))
    return events, sample.compensated(few, columns).T, bounds


def _learn(
    sample: EventFile, columns: list[int], events: Array, markers: Array, cleanup: Cleanup
) -> list[Gate]:
    is_whole = np.isfinite(markers).all(axis=1)
    if not is_whole.any():
        return []
    finder = GateFinder(sample.channels, events[is_whole], markers[is_whole], cleanup.chosen)
    dye, is_mass = _dye(sample, columns, cleanup), is_from_mass(sample)
    if sample.file and is_mass and not sample.is_transformed:
        finder.mass()
    elif sample.file and not is_mass:
        # A detector off its scale spoils the markers that it spills into.
        detectors = [int(j) for j in sorted({*columns, *sample.detectors} - {*dye})]
        finder.flow([] if sample.is_transformed else detectors)
    if dye and (sample.file or cleanup.viability):
        finder.dead(dye[0], is_mass=is_mass)
    return finder.gates

"""A gate: a limit on one measure of an event, and the status of the events beyond it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from unstir.engine.arrays import Array


class Status(IntEnum):
    """Why an event has no population. Of several reasons, the first counts."""

    kept = 0
    unstable = 1
    bead = 2
    debris = 3
    saturated = 4
    doublet = 5
    dead = 6
    missing = 7
    unlike = 8


STATUSES = [status.name for status in Status]
GATED = STATUSES[Status.unstable : Status.missing]


@dataclass(frozen=True)
class Gate:
    """Debris lies below `limit`, and all else above.

    Attributes
    ----------
    columns
        Of the file. Beads are measured by their dimmest, and doublets by the first over the second.
    title
        The measure, in words.
    trend
        A single cell's area over height, at a height of 0 and per unit of height.
    """

    status: str
    columns: Sequence[int]
    title: str
    limit: float
    trend: Sequence[float] = ()

    def measure(self, linear: Array) -> Array:
        """For events (n, channels), of which the viability dye is compensated."""
        if not self.trend:
            return np.asarray(linear[:, list(self.columns)].min(axis=1))
        area, height = linear[:, list(self.columns)].T
        with np.errstate(all="ignore"):
            return np.asarray(area / height / (self.trend[0] + self.trend[1] * height))

    def removes(self, linear: Array) -> Array:
        measure = self.measure(linear)
        return measure < self.limit if self.status == "debris" else measure > self.limit


def statuses(linear: Array, gates: Sequence[Gate]) -> Array:
    status = np.zeros(len(linear), np.int8)
    for gate in sorted(gates, key=lambda gate: -Status[gate.status]):
        status[gate.removes(linear)] = Status[gate.status]
    return status

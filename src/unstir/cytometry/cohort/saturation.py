"""Find the events that went off a detector's scale at the tip of a population's tail.

Their lost light still spilled, so compensation gives them markers that they do not have. They
would form small populations of their own.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unstir.cytometry.cohort.event_files import EventFile
from unstir.engine.arrays import Array

_AT_THE_TOP = (0.99, 1.01)  # of the range; a log amplifier's last step is 1% wide
_MOST_SHARE = 2e-4  # more would distort the populations that they join, so they keep their own


class Brightest(NamedTuple):
    """Of one block and detector: the events off the scale, and how many are in its last half."""

    detector: str
    off_scale: Array
    n_near: int


def brightest_events(sample: EventFile, linear: Array, start: int) -> list[Brightest]:
    """For a block whose events are numbered from `start`."""
    if sample.unmixing is None:
        return []
    tops = np.full(len(sample.channels), np.inf, np.float32)
    for j in sample.unmixing.columns:
        tops[j] = sample.channels[j].top or np.inf
    rows, columns = np.divmod(np.flatnonzero(linear > tops / 2), len(tops))
    shares = linear[rows, columns] / tops[columns]
    is_off = (shares > _AT_THE_TOP[0]) & (shares < _AT_THE_TOP[1])
    near = np.bincount(columns[shares <= _AT_THE_TOP[0]], minlength=len(tops))
    return [
        Brightest(sample.channels[j].name, start + rows[is_off & (columns == j)], int(near[j]))
        for j in np.unique(columns)
    ]


def clipped_tails(found: Sequence[Brightest], n_events: int) -> Array:
    """The events off the scale, but for detectors on which they are a population themselves."""
    off, near = Counter[str](), Counter[str]()
    for part in found:
        off[part.detector] += len(part.off_scale)
        near[part.detector] += part.n_near
    tails = {name for name in off if off[name] <= min(near[name] / 2, _MOST_SHARE * n_events)}
    return np.concatenate([np.empty(0, int), *(p.off_scale for p in found if p.detector in tails)])

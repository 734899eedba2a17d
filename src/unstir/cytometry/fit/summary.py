"""A weighted sample of bounded size in which rare events are over-represented.

An event's chance grows with the rarity of its phenotype bin and with its distance from the bulk.
Its weight is the inverse of its chance, so weighted sums stay unbiased.
"""

from typing import NamedTuple

import numpy as np

from unstir.cytometry.fit.markers import Marker
from unstir.cytometry.fit.scaling import ScaledEvents
from unstir.engine.arrays import Array
from unstir.engine.clustering.kmeans import nearest_centres, refine_centres, seed_centres
from unstir.engine.clustering.mixture import Points
from unstir.engine.parallel.blocks import map_blocks

_BLOCK_ROWS = 32768
_BINS = 1 << 16  # wide panels have more phenotypes than this, and share bins
_LANDMARKS = 32
_LANDMARK_SHARE = 0.005
_LANDMARK_EVENTS = 4096
_PARTS = np.array([0.6, 0.15, 0.25], np.float32)  # drawn evenly, by bin, and by distance
_MOST_REMOTE = 1e4  # times the median, so that a few extreme events do not take all chances


class Summary(NamedTuple):
    """Weighted events, and the score that each was drawn by."""

    points: Points
    scores: Array

    def thinned(self, size: int, rng: np.random.Generator) -> Points:
        """A smaller summary of this one."""
        points, chances = self.points, self.scores * self.points.weights
        if len(chances) <= size:
            return points
        priorities = chances / (1 - rng.random(len(chances)))
        threshold = np.partition(priorities, -size - 1)[-size - 1]
        kept = priorities > threshold
        weights = points.weights[kept] * np.maximum(threshold / chances[kept], 1)
        return Points(points.values[kept], weights)


class _Rarity:
    """Scores events against a uniform sample, the pilot."""

    def __init__(self, pilot: Array, markers: list[Marker], rng: np.random.Generator) -> None:
        self.cutoffs = [(j, np.float32(c)) for j, m in enumerate(markers) for c in m.cutoffs]
        self.codes = rng.integers(_BINS, size=len(self.cutoffs), dtype=np.uint16)
        counts = np.bincount(self._bins(pilot), minlength=_BINS)
        self.by_bin = (1 / (counts + 1)).astype(np.float32)
        few = pilot[rng.permutation(len(pilot))[:_LANDMARK_EVENTS]]
        even = np.ones(len(few))
        centres = refine_centres(few, even, seed_centres(few, even, _LANDMARKS, rng), 3)
        # A landmark on a rare population would make it look ordinary.
        sizes = np.bincount(nearest_centres(few, centres))
        self.landmarks = centres[np.flatnonzero(sizes >= _LANDMARK_SHARE * len(few))].astype(
            np.float32
        )
        self.cap = np.float32(_MOST_REMOTE * np.median(self._remoteness(few)) + 1e-12)

    def __call__(self, scaled: Array) -> Array:
        """Scores (3, n): even, by bin and by distance."""
        remoteness = np.minimum(self._remoteness(scaled) + 1e-15, self.cap)
        return np.array([np.ones_like(remoteness), self.by_bin[self._bins(scaled)], remoteness])

    def _bins(self, scaled: Array) -> Array:
        bins = np.zeros(len(scaled), np.uint16)
        for (j, cutoff), code in zip(self.cutoffs, self.codes, strict=True):
            bins ^= (scaled[:, j] > cutoff) * code
        return bins

    def _remoteness(self, scaled: Array) -> Array:
        squares = (-2 * self.landmarks) @ scaled.T
        squares += (self.landmarks**2).sum(axis=1)[:, None]
        nearest = np.abs(squares.min(axis=0) + np.einsum("ij,ij->i", scaled, scaled))
        return np.asarray(nearest * nearest * nearest)


def summarise(
    events: ScaledEvents, markers: list[Marker], size: int, rng: np.random.Generator
) -> Summary:
    """At most `size` of the events."""
    n = len(events.order)
    rarity = _Rarity(events.pilot, markers, rng)
    blend = _PARTS / rarity(events.pilot).mean(axis=1)

    def scores(scaled: Array) -> Array:
        return np.asarray(blend @ rarity(scaled))

    if n <= size:
        values = np.ascontiguousarray(events.rows(events.order))
        return Summary(Points(values, np.ones(n)), scores(values))

    def score(rows: slice) -> None:
        by_event[rows] = scores(events.rows(rows))

    def prioritise(rows: slice) -> None:
        priorities[rows] = by_event.take(events.order[rows]) / luck[rows]

    by_event, priorities = np.empty(events.n_rows, blend.dtype), np.empty(n, blend.dtype)
    map_blocks(score, events.n_rows, _BLOCK_ROWS)
    # Priority sampling: the size is exact, and no event is drawn twice.
    luck = 1 - rng.random(n, np.float32)
    map_blocks(prioritise, n, 4 * _BLOCK_ROWS)
    best = np.flatnonzero(priorities >= np.partition(priorities, -size - 1)[-size - 1])
    chosen = np.ascontiguousarray(events.rows(events.order[best]))
    # Again, as the last digit of a score depends on the event's place in its block.
    own = scores(chosen)
    threshold = (own / luck[best]).min()
    kept = own / luck[best] > threshold
    return Summary(Points(chosen[kept], np.maximum(threshold / own[kept], 1)), own[kept])

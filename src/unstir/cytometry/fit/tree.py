"""Merge components, the least separated pair first, into a tree that can be cut anywhere."""

from dataclasses import dataclass

import numpy as np

from unstir.cytometry.fit.markers import Marker
from unstir.engine.arrays import Array
from unstir.engine.clustering.mixture import Points, mean_and_scatter
from unstir.engine.parallel.blocks import map_blocks

_DISTINCT = 1.48  # the separation from which two groups are two populations
_FEW_VALLEYS, _VALLEY_RISE = 4, 0.11  # more valleys give more chances to look distinct
_RESOLUTION = 0.1  # added to every SD: smaller differences in expression are no new cell type
_BORROWED_EVENTS = 10
_DOUBT = 4.0  # groups of few events look better separated than they are
_SIZE_POWER = 0.05  # fusing two large groups costs more than leaving one in halves
_VALLEY_BONUS = 0.95
_VALLEY_POWER = 0.3
_LARGE_SHARE = 0.01  # smaller groups across a valley may be the tail of a large one
_TAIL_SHARE = 0.005  # of a group's size; anything smaller must show a dip to stay apart from it
_TAIL_DIP = 0.9  # the density must fall to this share of the peak before it
_TAIL_SIGMAS = 1.5  # and by more than counting noise
_TAIL_WINDOW = 0.6  # the smoothing, in SDs of the smaller group
_BLOCK_PAIRS = 400


@dataclass(frozen=True)
class MergeTree:
    """Step i merges group `pairs[i, 1]` into group `pairs[i, 0]`, at `separations[i]`.

    A group goes by the lowest number among its components.
    """

    pairs: Array
    separations: Array
    automatic_count: int

    def cut(self, count: int) -> Array:
        """The group of each component when `count` groups are left."""
        groups = np.arange(len(self.pairs) + 1)
        for kept, merged in self.pairs[: len(groups) - count]:
            groups[groups == merged] = kept
        return groups


class _Groups:
    """What the separation needs to know about each group. It all adds up when groups merge."""

    def __init__(self, points: Points, labels: Array, markers: list[Marker]) -> None:
        k = labels.max() + 1
        self.d, self.sums = points.n_features, points.sums(labels, k)
        values, weights, labels = (a[labels >= 0] for a in (points.values, points.weights, labels))
        self.values, self.weights, self.labels = values, weights, labels
        self.drawn = np.bincount(labels).astype(float)
        valleys = [(j, c, depth) for j, m in enumerate(markers) for c, depth in m.valleys()]
        above = [np.bincount(labels, weights * (values[:, j] > c)) for j, c, _ in valleys]
        self.above = np.reshape(above, (len(valleys), k)).T.copy()
        self.bonuses = _VALLEY_BONUS * np.array([depth for *_, depth in valleys]) ** _VALLEY_POWER
        self.crowding = max(len(valleys) / _FEW_VALLEYS, 1)
        self.bonuses /= self.crowding**0.5
        self.total = self.sums[:, 0].sum()
        self.pooled = mean_and_scatter(self.sums, self.d)[1].sum(axis=0) / self.total
        self.means, self.covariances = self._shapes(np.arange(k))

    def merge(self, kept: int, merged: int) -> None:
        for totals in (self.sums, self.drawn, self.above):
            totals[kept] += totals[merged]
        self.labels[self.labels == merged] = kept
        self.means[[kept]], self.covariances[[kept]] = self._shapes(np.array([kept]))

    def separations(self, a: Array, others: Array) -> Array:
        """Gap over summed SDs along Fisher's direction, with more for a valley in between.

        For pairs of groups; `a` may be one for all.
        """
        gaps = self.means[others] - self.means[a]
        joint = self.covariances[others] + self.covariances[a]
        directions = np.linalg.solve(joint, gaps[:, :, None])[:, :, 0]
        along = (directions * gaps).sum(axis=1)  # also the two variances' sum
        own = ((directions[:, None] @ self.covariances[a])[:, 0] * directions).sum(axis=1)
        fisher = along / (np.sqrt(own) + np.sqrt(np.abs(along - own)) + 1e-30)
        fisher /= np.sqrt(1 + _DOUBT * self.d**0.5 * (1 / self.drawn[a] + 1 / self.drawn[others]))
        counts = self.sums[:, 0]
        sides = np.abs(self.above[others] / counts[others, None] - self.above[a] / counts[a, None])
        size = 1 / (self.total / counts[a] + self.total / counts[others]) / _LARGE_SHARE
        bonus = (sides * self.bonuses).max(axis=1, initial=0) * np.minimum(size, 1)
        return np.asarray(fisher * np.maximum(size, 1) ** _SIZE_POWER + bonus)

    def is_tail(self, small: int, large: int) -> bool:
        """Whether the density rises all the way from one group to the other, with no real dip."""
        gap = self.means[large] - self.means[small]
        direction = np.linalg.solve(self.covariances[large] + self.covariances[small], gap)
        rows = np.flatnonzero((self.labels == small) | (self.labels == large))
        places, weights = self.values[rows] @ direction, self.weights[rows]
        low, middle, high = np.quantile(places[self.labels[rows] == small], [0.16, 0.5, 0.84])
        width = _TAIL_WINDOW * (high - low) / 2 + 1e-9
        path = np.linspace(middle, self.means[large] @ direction, 16)
        nearby = weights * np.exp(-0.5 * np.minimum(((places - path[:, None]) / width) ** 2, 99))
        densities, noise = nearby.sum(axis=1), _TAIL_SIGMAS * np.sqrt((nearby**2).sum(axis=1))
        return bool(
            (densities + noise > _TAIL_DIP * np.maximum.accumulate(densities - noise)).all()
        )

    def _shapes(self, groups: Array) -> tuple[Array, Array]:
        means, scatters = mean_and_scatter(self.sums[groups], self.d)
        drawn = self.drawn[groups, None, None]
        own = scatters / self.sums[groups, :1, None]
        shrunk = (drawn * own + _BORROWED_EVENTS * self.pooled) / (drawn + _BORROWED_EVENTS)
        return means, shrunk + _RESOLUTION**2 * np.eye(self.d)


def grow_tree(
    points: Points, labels: Array, markers: list[Marker], owners: Array | None = None
) -> MergeTree:
    """Merge what is not distinct, then give each group its tails; the automatic cut is there.

    With each component's population in `owners`, those are made whole before the tails join.
    """
    groups = _Groups(points, labels, markers)
    k = len(groups.means)
    table = np.full((k, k), np.inf)
    a, b = np.triu_indices(k, 1)

    def compare(pairs: slice) -> None:
        table[a[pairs], b[pairs]] = table[b[pairs], a[pairs]] = groups.separations(
            a[pairs], b[pairs]
        )

    map_blocks(compare, len(a), _BLOCK_PAIRS)
    pairs, separations = [], []

    def merge(kept: int, merged: int) -> None:
        pairs.append((kept, merged))
        separations.append(table[kept, merged])
        groups.merge(kept, merged)
        table[merged] = table[:, merged] = np.inf
        others = np.flatnonzero(np.isfinite(table[kept]))
        table[kept, others] = table[others, kept] = groups.separations(np.array([kept]), others)

    if owners is None:
        while table.min() <= _DISTINCT + _VALLEY_RISE * np.log(groups.crowding):
            merge(*divmod(int(table.argmin()), k))
    else:
        barred = np.where(owners[:, None] == owners, 0, np.inf)
        for _ in range(k - len({*owners})):
            merge(*divmod(int((table + barred).argmin()), k))
    peaks: set[tuple[float, ...]] = set()
    while tail := _next_tail(groups, table, peaks):
        merge(*sorted(tail))
    count = k - len(pairs)
    for _ in range(count - 1):
        merge(*divmod(int(table.argmin()), k))
    return MergeTree(np.array(pairs, int).reshape(-1, 2), np.array(separations), count)


def _next_tail(groups: _Groups, table: Array, peaks: set[tuple[float, ...]]) -> list[int]:
    """A group that is only the tail of a far larger one, and that one. `peaks` failed before."""
    counts = groups.sums[:, 0]
    to_larger = np.where(counts[:, None] < _TAIL_SHARE * counts, table, np.inf)
    parents, separations = to_larger.argmin(axis=1), to_larger.min(axis=1)
    for small in np.argsort(separations, kind="stable")[: np.isfinite(separations).sum()]:
        large = parents[small]
        if (pair := (small, large, counts[small], counts[large])) not in peaks:
            if groups.is_tail(small, large):
                return [small, large]
            peaks.add(pair)
    return []

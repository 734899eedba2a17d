"""Each marker by itself: its density, its mixture, and the cutoffs between its levels."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.clustering.mixture import Mixture, Points, Shrinkage, fit_mixture, moments

GRID_POINTS = 128
_BLUR = 0.04  # wide enough that a pile on the detector's limit is no level of its own
_MOST_CUTOFFS = 2
_LEVEL_GAP = 0.25  # closer peaks are one level in two samples
_EDGE = 0.15  # a dip closer to the end of the range only sets off such a pile
_RARE = 0.03  # of the events; so few can be the tail of the others, and need the wider gap
_OWN_GAP = 0.15  # between populations; background alone can differ by less
_VALLEY_DEPTH, _VALLEY_SIGMAS = 0.03, 2.5
# Within a population the bars are higher, as every population and marker is one more chance.
_OWN_DEPTH, _OWN_SIGMAS, _OWN_EDGE = 0.25, 3.0, 0.35
_GAIN = 0.01  # log-likelihood per event that a further component must bring


@dataclass(frozen=True)
class Marker:
    """One marker on the model's scale.

    Attributes
    ----------
    grid, shares
        A smoothed histogram: evenly spaced values, and the share of the events at each.
    cutoffs, depths
        Rising cutoffs, and how far the density dips at each, from 0 to 1.
    n_components
        The size of the mixture; 0 leaves it to the data.
    """

    grid: Array
    shares: Array
    cutoffs: Array
    depths: Array
    n_components: int = 0

    @cached_property
    def mixture(self) -> Mixture:
        """Gaussian components in the order of their means."""
        sizes = [self.n_components] if self.n_components else range(1, _MOST_CUTOFFS + 2)
        points = Points(self.grid[:, None], self.shares)
        shrinkage = Shrinkage(np.array([(_BLUR / 8) ** 2]))
        fits = [
            fit_mixture(points, self._start(size), shrinkage, max_iter=40, tol=2e-4)
            for size in sizes
        ]
        best = max(fits, key=lambda fit: fit.history[-1] - _GAIN * len(fit.mixture.weights)).mixture
        order = np.argsort(best.means[:, 0])
        return Mixture(best.weights[order], best.means[order], best.covariances[order])

    @cached_property
    def window(self) -> Array:
        return _window(self.grid)

    def component_densities(self) -> Array:
        """Each component's weighted density on the grid."""
        distances = self.mixture.distances(moments(self.grid[:, None]))
        return np.asarray(np.exp(self.mixture.log_joint(distances)))

    def smoothed(self, values: Array) -> Array:
        """Counts of other values on the grid, smoothed as `shares` are."""
        window = self.window
        return np.asarray(window @ _histogram(values, self.grid) / window[GRID_POINTS // 2].sum())

    def valleys(self) -> list[tuple[float, float]]:
        """The cutoffs at which the density dips, each with its depth."""
        return [pair for pair in zip(self.cutoffs, self.depths, strict=True) if pair[1] > 0]

    def with_cutoffs(self, cutoffs: Array, depth: float) -> "Marker":
        return replace(self, cutoffs=np.sort(cutoffs), depths=np.full(len(cutoffs), depth))

    def _start(self, size: int) -> Mixture:
        span = self.grid[-1] - self.grid[0]
        means = self.grid[0] + span * (np.arange(size) + 0.5) / size
        spreads = np.full((size, 1, 1), (span / size / 3) ** 2)
        return Mixture(np.full(size, 1 / size), means[:, None], spreads)


def learn_marker(values: Array, limits: Array, n_components: int = 0) -> Marker:
    """Cut at the density's valleys or, without any, where the mixture's components cross."""
    low, high = limits
    grid = np.linspace(low - 3 * _BLUR, high + 3 * _BLUR, GRID_POINTS)
    nearby = _window(grid) @ _histogram(values, grid) + 1e-9
    marker = Marker(grid, nearby / nearby.sum(), np.empty(0), np.empty(0), n_components)
    if n_components:
        return marker.with_cutoffs(np.unique(_crossings(marker, 0)), 1.0)
    found = _spaced(_valleys(grid, nearby), low) or _spaced(
        [(cutoff, 0.0) for cutoff in _crossings(marker, _LEVEL_GAP)], low
    )
    cutoffs, depths = np.reshape(sorted(found), (-1, 2)).T
    return replace(marker, cutoffs=cutoffs, depths=depths)


def dip(marker: Marker, values: Array, weights: Array) -> tuple[float, float]:
    """The surest valley among some weighted values: its standard errors, or 0, and its place."""
    grid, window = marker.grid, marker.window
    nearby = window @ _histogram(values, grid, weights) + 1e-9
    variances = window**2 @ _histogram(values, grid, weights**2) + 1e-9
    steps = np.arange(GRID_POINTS)
    left = np.maximum.accumulate(steps * (nearby == np.maximum.accumulate(nearby)))
    is_top = nearby == np.maximum.accumulate(nearby[::-1])[::-1]
    right = np.minimum.accumulate(np.where(is_top, steps, GRID_POINTS)[::-1])[::-1]
    rim = np.where(nearby[left] < nearby[right], left, right)
    sureness = (nearby[rim] - nearby) / np.sqrt(variances[rim] + variances)
    is_dip = (nearby < (1 - _OWN_DEPTH) * nearby[rim]) & (sureness > _OWN_SIGMAS)
    is_dip &= (grid[right] - grid[left] > _LEVEL_GAP) & (grid - grid[0] > 3 * _BLUR + _OWN_EDGE)
    return float((sureness * is_dip).max()), float(grid[(sureness * is_dip).argmax()])


def levels(scaled: Array, markers: list[Marker]) -> Array:
    """How many of its marker's cutoffs each value (n, d) exceeds."""
    return np.column_stack([m.cutoffs.searchsorted(scaled[:, j]) for j, m in enumerate(markers)])


def cut_between(marker: Marker, shares: Array, means: Array, variances: Array) -> Marker:
    """Without a valley, cut between the populations that lack a marker and those that carry it.

    The other markers have told them apart, however far they overlap on this one.
    """
    if marker.valleys():
        return marker
    sums = (shares * [np.ones_like(means), means, means**2 + variances])[:, np.argsort(means)]
    below = sums.cumsum(axis=1)[:, :-1]
    above = sums[:, ::-1].cumsum(axis=1)[:, -2::-1]
    sizes, firsts, seconds = np.stack([below, above], axis=1)
    centres = firsts / sizes
    gaps, spreads = centres[1] - centres[0], (seconds / sizes - centres**2).clip(0) ** 0.5
    least = np.where(sizes.min(axis=0) < _RARE, _LEVEL_GAP, _OWN_GAP)
    explained = sizes.prod(axis=0) * gaps**2 * (gaps > np.maximum(spreads.mean(axis=0), least))
    if not explained.any():
        return marker
    return marker.with_cutoffs(centres[:, [explained.argmax()]].mean(axis=0), 0.0)


def _histogram(values: Array, grid: Array, weights: Array | None = None) -> Array:
    inside = (values >= grid[0]) & (values <= grid[-1])
    places = np.rint((values[inside] - grid[0]) / (grid[1] - grid[0])).astype(int)
    return np.bincount(places, None if weights is None else weights[inside], len(grid))


def _window(grid: Array) -> Array:
    return np.asarray(np.exp(-0.5 * ((grid[:, None] - grid) / _BLUR) ** 2))


def _valleys(grid: Array, nearby: Array) -> list[tuple[float, float]]:
    """Places and depths of the dips that counting noise does not explain, the deepest first."""
    rim = np.minimum(np.maximum.accumulate(nearby), np.maximum.accumulate(nearby[::-1])[::-1])
    depths = 1 - nearby / rim
    noise = np.sqrt((rim + nearby) / math.sqrt(2))  # for counts under a Gaussian window
    is_dip = (nearby <= np.roll(nearby, 1)) & (nearby <= np.roll(nearby, -1))
    dips = np.flatnonzero(
        is_dip & (depths > _VALLEY_DEPTH) & (rim - nearby > _VALLEY_SIGMAS * noise)
    )
    return [(grid[i], depths[i]) for i in dips[np.argsort(-depths[dips], kind="stable")]]


def _crossings(marker: Marker, least_gap: float) -> list[float]:
    densities, means = marker.component_densities(), marker.mixture.means[:, 0]
    crossings = []
    for i in np.flatnonzero(np.diff(means) > least_gap):
        upper_wins = densities[i + 1 :].sum(axis=0) > densities[: i + 1].sum(axis=0)
        crossings.extend(marker.grid[upper_wins & (marker.grid > means[i])][:1])
    return crossings


def _spaced(candidates: list[tuple[float, float]], low: float) -> list[tuple[float, float]]:
    kept: list[tuple[float, float]] = []
    for place, depth in candidates:
        if place - low > _EDGE and all(abs(place - other) > _LEVEL_GAP for other, _ in kept):
            kept.append((place, depth))
    return kept[:_MOST_CUTOFFS]

"""Put a batch's markers on the scale of a reference, whatever cells each of them holds.

The reference is a mixture. A batch keeps its own share of each component, so abundance is never
corrected. Each marker gets one rising curve for all cells, which moves the batch's components onto
the reference's; a change in one population alone is left as it is.
"""

from dataclasses import dataclass, replace

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.clustering.kmeans import nearest_centres, refine_centres, seed_centres
from unstir.engine.clustering.mixture import normalise

_KNOTS = 4  # enough for a gain, which moves bright cells and leaves unstained ones
_COMPONENTS = 24
_EVENTS_PER_COMPONENT = 100
_BLURS = (0.3, 0.2, 0.14, 0.1, 0.1, 0.07, 0.07, 0.05, 0.05, 0.05)  # from coarse to fine, in spans
_DOF = 6.0
_ENOUGH_EVENTS = 30  # a component's mean then counts half as much as that of a large one
_STRAY = 0.05  # a component that the curve misses by this much has a reason of its own
_STIFFNESS = 0.02  # against slope, and against bends, in components
_LEAST_SLOPE = 0.3


@dataclass(frozen=True)
class Reference:
    """Components on the type markers, which come first, and their means on all markers.

    Attributes
    ----------
    knots
        (knots, markers): evenly over each marker's range, where a batch's shifts are given.
    units
        Each marker's span, or a typical one if that is longer.
    means, variances
        (components, markers) and (components, type markers), in those units.
    """

    knots: Array
    units: Array
    means: Array
    variances: Array

    @classmethod
    def of(cls, events: Array, weights: Array, n_types: int) -> "Reference":
        low, high = np.quantile(events, [0.005, 0.995], axis=0).astype(float)
        units = np.maximum(high - low, np.median(high - low) / 2 or 1)
        knots = low + np.linspace(0, 1, _KNOTS)[:, None] * units
        scaled, rng = events / units, np.random.default_rng(0)
        types = np.ascontiguousarray(scaled[:, :n_types])
        count = min(_COMPONENTS, len(events) // _EVENTS_PER_COMPONENT + 1)
        centres = refine_centres(types, weights, seed_centres(types, weights, count, rng), 10)
        labels = nearest_centres(types, centres)
        shares = (labels == np.unique(labels)[:, None]).astype(float)
        for _ in range(3):  # so that the reference, aligned to itself, stays where it is
            shares *= weights
            shares /= shares.sum(axis=1, keepdims=True)
            means = shares @ scaled
            variances = np.abs(shares @ types**2 - means[:, :n_types] ** 2)
            reference = cls(knots, units, means, variances)
            shares = reference._shares(scaled, np.bincount(labels)[np.unique(labels)], _BLURS[-1])
        return replace(reference, means=(shares * weights) @ scaled / (shares @ weights)[:, None])

    def shifts(self, events: Array, weights: Array) -> Array:
        """What to add to a batch's markers at the knots."""
        shifts, sizes = np.zeros_like(self.knots), np.ones(len(self.means))
        weights, scaled = weights / weights.mean(), events / self.units
        for blur in _BLURS:
            shares = self._shares(self.shifted(events, shifts) / self.units, sizes, blur) * weights
            sizes = shares.sum(axis=1) + 1e-9
            # A blur draws means together, so the reference's are taken under the same one.
            own = shares @ scaled / sizes[:, None]
            shifts = self._curves(own, self._blurred(blur, sizes), sizes / (sizes + _ENOUGH_EVENTS))
        return shifts

    def shifted(self, events: Array, shifts: Array) -> Array:
        moved = np.array(events.T, order="C")
        for row, knots, own in zip(moved, self.knots.T, shifts.T, strict=True):
            row += np.interp(row, knots, own)
        return moved.T

    def _blurred(self, blur: float, sizes: Array) -> Array:
        shares = self._shares(self.means, sizes, np.sqrt(blur**2 - _BLURS[-1] ** 2 + 1e-6)) * sizes
        return np.asarray(shares @ self.means / shares.sum(axis=1, keepdims=True))

    def _shares(self, scaled: Array, sizes: Array, blur: float) -> Array:
        """Each event's probabilities (components, n), less for one that is far from all."""
        d = self.variances.shape[1]
        types, means, inverse = scaled[:, :d], self.means[:, :d], 1 / (self.variances + blur**2)
        distances = inverse @ (types**2).T - 2 * (inverse * means) @ types.T
        distances = np.abs(distances + (inverse * means**2).sum(axis=1, keepdims=True)) + _DOF
        shares = -(_DOF + d) / 2 * np.log(distances)
        shares += (np.log(sizes) + np.log(inverse).sum(axis=1) / 2)[:, None]
        normalise(shares)
        return np.asarray(shares * np.minimum((_DOF + d) / distances, 1))

    def _curves(self, own: Array, wanted: Array, trust: Array) -> Array:
        steps = np.diff(np.eye(_KNOTS), axis=0)
        bends = np.diff(steps, axis=0)
        penalty = _STIFFNESS * (steps.T @ steps + 10 * bends.T @ bends) + 1e-9 * np.eye(_KNOTS)
        curves = []
        for x, gaps, knots in zip(
            own.T, (wanted - own).T, (self.knots / self.units).T, strict=True
        ):
            basis, weights = np.array([np.interp(x, knots, hat) for hat in np.eye(_KNOTS)]), trust
            for _ in range(4):
                curve = np.linalg.solve(
                    (basis * weights) @ basis.T + penalty, basis @ (weights * gaps)
                )
                weights = trust / (1 + ((gaps - curve @ basis) / _STRAY) ** 2)
            rises = np.maximum(np.diff(curve), (_LEAST_SLOPE - 1) * np.diff(knots))
            curves.append(curve[0] + np.r_[0, rises.cumsum()])
        return np.asarray(np.array(curves).T * self.units)

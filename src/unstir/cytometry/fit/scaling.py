"""The scale that all constants of the method refer to: a typical marker's values span 1."""

from dataclasses import dataclass
from statistics import median_low

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.clustering.ordering import column_order, row_order

_PILOT_EVENTS = 40_000
_TAIL = 0.001  # the share of events at each end that a span leaves out
_FENCE = 3.0  # in spans of the central 90%
_OWN_UNITS = (1 / 50, 3.0)  # a marker whose span is outside these ratios has units of its own
_EQUALISING = 0.25  # 1 would blow a marker that is all noise up to the size of the others


@dataclass(frozen=True)
class Scaling:
    """For each marker, in the data's units.

    Attributes
    ----------
    centre, unit
        What becomes 0, and the length that becomes 1.
    limits
        (2, d): the range of ordinary values. Infinite values are put here.
    fences
        (2, d): finite values beyond these are extreme, and are put here.
    """

    centre: Array
    unit: Array
    limits: Array
    fences: Array

    def apply(self, events: Array) -> Array:
        """Scaled events (n, d) in single precision, stored by column. NaN stays."""
        columns = np.array(events.T, np.result_type(events.dtype, np.float32), order="C")
        (low, high), real = self.fences[:, :, None], columns.dtype
        if (columns < low.astype(real)).any() or (columns > high.astype(real)).any():
            columns = np.where(np.isinf(columns), columns.clip(*self.limits[:, :, None]), columns)
            columns = columns.clip(low, high)
        columns -= self.centre[:, None].astype(real)
        columns *= (1 / self.unit[:, None]).astype(real)
        return columns.astype(np.float32, copy=False).T

    def restore(self, scaled: Array) -> Array:
        return np.asarray(scaled * self.unit + self.centre)


class ScaledEvents:
    """Events as a fit sees them: scaled, and in an order that the given one has no say in.

    Attributes
    ----------
    columns, order
        The markers in the order that `rows` gives them, and that of the events without NaN.
    pilot
        A uniform sample, from which the scale is learnt.
    """

    def __init__(self, events: Array, rng: np.random.Generator) -> None:
        self._events, self.n_rows = events, len(events)
        self.columns = column_order(events)
        self.order = row_order(events, self.columns)
        n = len(self.order)
        drawn = events[self.order[np.sort(rng.choice(n, min(n, _PILOT_EVENTS), replace=False))]]
        self.scaling = learn_scaling(drawn)
        self.pilot = self.scaled(drawn)

    def rows(self, rows: slice | Array) -> Array:
        return self.scaled(self._events[rows])

    def scaled(self, events: Array) -> Array:
        return np.asarray(self.scaling.apply(events).T[self.columns].T)


def learn_scaling(events: Array) -> Scaling:
    """Learn from a sample of events that has no NaN."""
    columns = [
        column[np.isfinite(column)] if np.isfinite(column).any() else np.zeros(1)
        for column in np.sort(np.ascontiguousarray(events.T, float), axis=1)
    ]
    low, centre, high = np.array([_quantiles(column, 0.05) for column in columns]).T
    # A marker that few cells carry has a narrow core, so it borrows the others' reach.
    reach = _FENCE * np.maximum(high - low, _typical(high - low, np.ptp(np.concatenate(columns))))
    fences = np.array([low - reach, high + reach])
    inside = [c[(c >= a) & (c <= b)] for c, a, b in zip(columns, *fences, strict=True)]
    limits = np.array([_quantiles(column, _TAIL)[::2] for column in inside]).T
    spans = limits[1] - limits[0]
    typical = _typical(spans, reach.max() / _FENCE)
    ratios = np.where(spans > 0, spans / typical, 1)
    is_shared = (ratios > _OWN_UNITS[0]) & (ratios < _OWN_UNITS[1])
    return Scaling(
        centre, typical * np.where(is_shared, ratios**_EQUALISING, ratios), limits, fences
    )


def _quantiles(ordered: Array, tail: float) -> Array:
    skipped = int(tail * len(ordered))
    return ordered[[skipped, len(ordered) // 2, -1 - skipped]]


def _typical(spans: Array, otherwise: float) -> float:
    return float(median_low(spans[spans > 0]) if spans.any() else otherwise or 1.0)

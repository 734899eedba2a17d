"""Peak shapes, and what a run's shapes have in common.

A shape is three numbers: the apex in scans; the log of the width, which is the sigma of a Gaussian
as wide at half height; and the tailing, the log of the back half-width over the front half-width
at a tenth of the height. The curve is an exponentially modified Gaussian, mirrored for fronting.
"""

from functools import cache, lru_cache
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from unstir.engine.arrays import Array
from unstir.engine.jit import inline, kernel, routine
from unstir.engine.vector import copy

APEX, LOG_WIDTH, TAILING = range(3)
HALF_HEIGHT_WIDTH = 2.3548  # in sigmas
MOST_TAILING = 1.5
_TAILING_STEP = 0.05
_REACH, _STEPS = 24, 32  # widths tabulated on each side of the apex, and points in each width
_NEGLIGIBLE = 2e-5  # of the height
_PRIOR_DEGREES = 4.0
_LEAST_SPREAD = 0.005


class Profiles(NamedTuple):
    """Curves of height 1, their slopes in the three numbers, and their first and end scans."""

    values: Array  # (n_curves, n_scans)
    slopes: Array  # (n_peaks, 3, n_scans); peaks come first, and baseline curves have no slopes
    bounds: Array  # (n_curves, 2)


class ShapeTable(NamedTuple):
    """Curves on a grid of tailing and distance from the apex, and where each begins and ends."""

    curves: Array
    extents: Array


def _modified_gaussian(x: Array, decay: float) -> Array:
    curve = x / -decay + special.log_ndtr(x - 1 / decay)
    return np.asarray(np.exp(curve - curve.max()))


def _landmarks(decay: float) -> tuple[float, float, float]:
    """The apex, width and tailing of a Gaussian of sigma 1 convolved with this decay."""
    x = np.linspace(-4, 5 + 3 * decay, 1500)
    curve = _modified_gaussian(x, decay)
    top = int(curve.argmax())
    before, at, after = curve[top - 1 : top + 2]
    apex = x[top] + (x[1] - x[0]) * (before - after) / (2 * (before - 2 * at + after))
    front = np.interp([0.5, 0.1], curve[:top], x[:top])
    back = np.interp([0.5, 0.1], curve[:top:-1], x[:top:-1])
    tailing = np.log((back[1] - apex) / (apex - front[1]))
    return apex, (back[0] - front[0]) / HALF_HEIGHT_WIDTH, tailing


@cache
def shape_table() -> ShapeTable:
    z = np.arange(-_REACH * _STEPS, _REACH * _STEPS + 1) / _STEPS
    decays = np.geomspace(0.2, 12, 40)
    tailings = [_landmarks(decay)[2] for decay in decays]
    curves = [np.exp(-0.5 * z**2)]
    for tailing in np.arange(1, MOST_TAILING / _TAILING_STEP + 1.5) * _TAILING_STEP:
        decay = float(np.interp(tailing, tailings, decays))
        apex, width, _ = _landmarks(decay)
        curves.append(_modified_gaussian(apex + z * width, decay))
    table = np.array([curve[::-1] for curve in curves[:0:-1]] + curves)
    table = np.maximum(table - _NEGLIGIBLE, 0)
    table[:, :2] = table[:, -2:] = 0
    return ShapeTable(table, np.array([z[np.flatnonzero(curve)[[0, -1]]] for curve in table]))


@lru_cache(512)
def no_curves(n_scans: int) -> Profiles:
    return Profiles(np.zeros((0, n_scans)), np.zeros((0, 3, n_scans)), np.zeros((0, 2), np.int64))


@kernel
def draw(table: ShapeTable, shapes: Array, given: Profiles) -> Profiles:
    """The curves of `shapes`, followed by the `given` ones, over the scans of those."""
    n_peaks, (n_given, n_scans) = len(shapes), given.values.shape
    values, slopes = np.zeros((n_peaks + n_given, n_scans)), np.zeros((n_peaks, 3, n_scans))
    bounds = np.zeros((n_peaks + n_given, 2), np.int64)
    _fill_profiles(table.curves, table.extents, shapes, values, slopes, bounds)
    for k in range(n_given):
        copy(given.values[k], values[n_peaks + k])
        copy(given.bounds[k], bounds[n_peaks + k])
    return Profiles(values, slopes, bounds)


def whole_curves(shapes: Array, n_scans: int) -> list[tuple[int, Array]]:
    """Each shape's first scan and its curve from there on, within a run of `n_scans`."""
    reach = _REACH * np.exp(shapes[:, LOG_WIDTH]) + 1
    start = max(int(np.min(shapes[:, APEX] - reach, initial=n_scans)), 0)
    stop = min(int(np.max(shapes[:, APEX] + reach, initial=start)) + 1, n_scans)
    values, _, bounds = draw(shape_table(), shapes - [start, 0, 0], no_curves(stop - start))
    return [(start + a, values[k, a:b].copy()) for k, (a, b) in enumerate(bounds.tolist())]


@routine
def _fill_profiles(
    table: Array, extents: Array, shapes: Array, values: Array, slopes: Array, bounds: Array
) -> None:
    n_scans = values.shape[1]
    for k in range(len(shapes)):
        apex, width = shapes[k, APEX], np.exp(shapes[k, LOG_WIDTH])
        level = shapes[k, TAILING] / _TAILING_STEP + len(table) // 2
        row = int(level)
        up = level - row
        front = apex + width * min(extents[row, 0], extents[row + 1, 0])
        back = apex + width * max(extents[row, 1], extents[row + 1, 1])
        first = min(max(int(np.ceil(front)), 0), n_scans)
        end = max(min(int(np.floor(back)) + 1, n_scans), first)
        bounds[k, 0], bounds[k, 1] = first, end
        for t in range(first, end):
            z = (t - apex) / width
            place = (z + _REACH) * _STEPS
            cell = int(place)
            low, high = table[row, cell], table[row + 1, cell]
            low_rise, high_rise = table[row, cell + 1] - low, table[row + 1, cell + 1] - high
            low, high = low + (place - cell) * low_rise, high + (place - cell) * high_rise
            rise = (low_rise + up * (high_rise - low_rise)) * _STEPS
            values[k, t] = low + up * (high - low)
            slopes[k, APEX, t] = -rise / width
            slopes[k, LOG_WIDTH, t] = -rise * z
            slopes[k, TAILING, t] = (high - low) / _TAILING_STEP


def baseline_curves(n_scans: int, spacing: float) -> Profiles:
    """Triangles on even knots, whose sums are the broken lines that a baseline may follow."""
    return _triangles(n_scans, max(round(n_scans / spacing), 1))


@lru_cache(512)
def _triangles(n_scans: int, n_spans: int) -> Profiles:
    place = np.linspace(0, n_spans, n_scans)
    values = np.maximum(1 - np.abs(place - np.arange(n_spans + 1)[:, None]), 0)
    first, end = (values > 0).argmax(axis=1), n_scans - (values[:, ::-1] > 0).argmax(axis=1)
    return Profiles(values, np.zeros((0, 3, n_scans)), np.column_stack([first, end]))


class PeakShape(NamedTuple):
    """The usual shape along a run, and how far single peaks stray from it.

    Attributes
    ----------
    usual : (n_scans, 2)
        Log width and tailing.
    spread : (2,)
        The scale of a Student's t around them: a few peaks are overloaded, or stick to the column.
    """

    usual: Array
    spread: Array

    @property
    def widths(self) -> Array:
        return np.asarray(np.exp(self.usual[:, 0]))

    @classmethod
    def learnt(cls, shapes: Array, n_scans: int, doubt: tuple[float, float]) -> Self:
        """From well-measured shapes. The spreads start at `doubt`, which each one lessens."""
        trends = [_trend(shapes[:, APEX], shapes[:, j], n_scans) for j in (LOG_WIDTH, TAILING)]
        usual = np.column_stack([trend for trend, _ in trends])
        usual[:, 1] = usual[:, 1].clip(-MOST_TAILING, MOST_TAILING)
        spread = np.array([scatter for _, scatter in trends]) + np.array(doubt) / len(shapes)
        return cls(usual, np.maximum(spread, _LEAST_SPREAD))


@inline
def usual_at(shape: PeakShape, apex: float) -> tuple[float, float]:
    """The usual log width and tailing."""
    scan = min(max(int(apex), 0), len(shape.usual) - 1)
    return shape.usual[scan, 0], shape.usual[scan, 1]


@routine
def put_usual(shape: PeakShape, apex: float, out: Array) -> None:
    """Write the usual shape of a peak with this apex."""
    out[APEX] = apex
    out[LOG_WIDTH], out[TAILING] = usual_at(shape, apex)


@routine
def shape_penalty(shape: PeakShape, shapes: Array) -> float:
    """-2 log density of the departures from the usual log width and tailing."""
    total = 0.0
    for k in range(len(shapes)):
        for j in range(2):
            scaled = (shapes[k, j + 1] - usual_at(shape, shapes[k, APEX])[j]) / shape.spread[j]
            total += np.log1p(scaled * scaled / _PRIOR_DEGREES)
    return (_PRIOR_DEGREES + 1) * total


@inline
def stiffness(departure: float, spread: float) -> float:
    """Half the curvature of the parabola that touches the penalty from above."""
    return (_PRIOR_DEGREES + 1) / (_PRIOR_DEGREES * spread**2 + departure**2)


def _trend(scans: Array, values: Array, n_scans: int) -> tuple[Array, float]:
    """A polynomial of least absolute error, level beyond the data, and the scatter around it."""
    if not np.ptp(values):
        return np.full(n_scans, values[0]), 0.0
    low, high = scans.min(), scans.max() + 1
    best = (np.inf, np.zeros(n_scans), 0.0)
    for degree in range(min(len(scans) // 6, 3) + 1):
        design = np.vander((scans - low) / (high - low) - 0.5, degree + 1)
        errors = np.ones(len(scans))
        for _ in range(20):
            root = 1 / np.sqrt(np.maximum(errors, 1e-3))
            terms = np.linalg.lstsq(design * root[:, None], values * root)[0]
            errors = np.abs(values - design @ terms)
        bic = 2 * len(scans) * np.log(errors.mean() + 1e-3) + degree * 2 * np.log(len(scans))
        if bic < best[0]:
            places = np.clip((np.arange(n_scans) - low) / (high - low), 0, 1) - 0.5
            best = (bic, np.polyval(terms, places), 1.35 * float(np.median(errors)))
    return best[1].clip(*np.quantile(values, [0.02, 0.98])), best[2]

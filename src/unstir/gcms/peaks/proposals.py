"""Where a fit may gain by adding, splitting, inserting or removing a peak."""

from typing import Any, NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.jit import inline, kernel, routine
from unstir.engine.vector import at_least
from unstir.gcms.peaks.fitting import ION_PRICE, Fit, Stretch, worth_of
from unstir.gcms.peaks.likelihood import residuals_of
from unstir.gcms.peaks.scan_sums import curve_information, curve_sums
from unstir.gcms.peaks.selections import descending, places
from unstir.gcms.peaks.shape_system import shape_system
from unstir.gcms.peaks.shapes import APEX, LOG_WIDTH, PeakShape, Profiles, put_usual

NEIGHBOURHOOD = 3.0  # widths within which peaks are refitted around a move
_CLOSE = 1.5  # widths within which a neighbour might take over a peak's signal


class Moves(NamedTuple):
    """Peaks to be replaced, each by its equal share of the rows of `shapes`."""

    peaks: Array
    shapes: Array


@inline
def distance(shapes: Array, i: int, j: int | slice) -> Any:
    """Between apexes, in mean widths."""
    widths = np.exp(shapes[i, LOG_WIDTH]) + np.exp(shapes[j, LOG_WIDTH])
    return 2 * abs(shapes[i, APEX] - shapes[j, APEX]) / widths


@routine
def _is_new(tried: Array, apex: float, reach: float, promise: float) -> bool:
    """A move is tried again only if it promises much more, or much less.

    `tried` remembers the apex and the promise of each move so far, in rows before those of zeros.
    """
    for move in tried:
        if not move[1]:
            move[0], move[1] = apex, promise
            return True
        if abs(apex - move[0]) < reach and 0.5 < promise / move[1] < 2:
            break
    return False


@routine
def _is_clear(shapes: Array, k: int, others: Array) -> bool:
    reach, is_clear = NEIGHBOURHOOD * np.exp(shapes[k, LOG_WIDTH]), True
    for j in others:
        is_clear &= abs(shapes[k, APEX] - shapes[j, APEX]) > reach
    return is_clear


def additions(stretch: Stretch, fit: Fit, grid: Array, curves: Profiles, tried: Array) -> Array:
    """The shapes of `grid` where the residual holds a peak: maxima of the score statistic."""
    gains = _score_statistics(stretch, fit, curves)
    return np.asarray(grid[_tops(grid, gains, stretch.peak_price, tried)])


@kernel
def _tops(grid: Array, gains: Array, least: float, tried: Array) -> Array:
    chosen, n = np.zeros(len(grid), np.int64), 0
    for k in descending(gains, least):
        is_top = gains[k] >= max(gains[max(k - 1, 0)], gains[min(k + 1, len(gains) - 1)])
        apex, reach = grid[k, APEX], 0.6 * np.exp(grid[k, LOG_WIDTH])
        if is_top and _is_clear(grid, k, chosen[:n]) and _is_new(tried, apex, reach, gains[k]):
            chosen[n], n = k, n + 1
    return chosen[:n]


@kernel
def _score_statistics(stretch: Stretch, fit: Fit, curves: Profiles) -> Array:
    weighted, weight = residuals_of(stretch.readings, fit.working), fit.working.weight
    for t in range(len(weight)):
        for m in range(weight.shape[1]):
            weighted[t, m] *= weight[t, m]
    pulls = curve_sums(curves.values, curves.bounds, weighted)
    information = curve_information(curves.values, curves.bounds, weight)
    gains = np.zeros(len(pulls))
    for k in range(len(gains)):
        gains[k] = _gain(pulls[k], information[k])
    return gains


@routine
def _gain(pulls: Array, information: Array) -> float:
    gain = 0.0
    for m in range(len(pulls)):
        gain += at_least(pulls[m] * abs(pulls[m]) / (information[m] + 1e-300) - ION_PRICE, 0.0)
    return gain


def splits(stretch: Stretch, fit: Fit, tried: Array) -> Moves:
    """Two peaks for each one whose ions disagree about the apex."""
    held = stretch.readings.held
    gains = shape_system(fit.profiles, held, fit.weight, fit.working, fit.regressions).split_gain
    return _splits(stretch.shape, fit.shapes, gains, 0.25 * stretch.peak_price, tried)


@kernel
def _splits(expected: PeakShape, shapes: Array, gains: Array, least: float, tried: Array) -> Moves:
    peaks, halves, n = np.zeros(len(shapes), np.int64), np.zeros((2 * len(shapes), 3)), 0
    for k in descending(gains, least):
        apex, width = shapes[k, APEX], np.exp(shapes[k, LOG_WIDTH])
        if _is_clear(shapes, k, peaks[:n]) and _is_new(tried, apex, 0.3 * width, gains[k]):
            for side in range(2):
                half = halves[2 * n + side]
                put_usual(expected, apex + width * (side - 0.5) / 2, half)
                for p in range(1, 3):
                    half[p] = (half[p] + shapes[k, p]) / 2
            peaks[n], n = k, n + 1
    return Moves(peaks[:n], halves[: 2 * n])


@kernel
def insertions(stretch: Stretch, fit: Fit, tried: Array) -> Moves:
    """A third peak between two close ones that share many ions: they may be dividing it."""
    shapes, heights, earliness = fit.shapes, fit.regressions.heights, np.zeros(len(fit.shapes))
    for k in range(len(shapes)):
        earliness[k] = -shapes[k, APEX]
    order = descending(earliness, -np.inf)
    peaks, pairs, n = np.zeros(len(shapes), np.int64), np.zeros((2 * len(shapes), 3)), 0
    for place in range(1, len(order)):
        i, j, saving = order[place - 1], order[place], 0.0
        for m in range(heights.shape[1]):
            saving += ION_PRICE * (heights[i, m] * heights[j, m] > 0)
        first, gap = shapes[i, APEX], shapes[j, APEX] - shapes[i, APEX]
        is_likely = distance(shapes, i, j) < _CLOSE and saving > 0.5 * stretch.peak_price
        if is_likely and _is_new(tried, first + gap / 2, gap / 2, saving):
            put_usual(stretch.shape, first - 0.1 * gap, pairs[2 * n])
            put_usual(stretch.shape, first + 0.5 * gap, pairs[2 * n + 1])
            peaks[n], n = i, n + 1
    return Moves(peaks[:n], pairs[: 2 * n])


@kernel
def removals(stretch: Stretch, fit: Fit, tried: Array) -> Moves:
    """Doing without each peak that has a close, stronger neighbour; the weakest first."""
    shapes, worth = fit.shapes, worth_of(fit)
    peaks, n = np.zeros(len(shapes), np.int64), 0
    for k in descending(worth, -np.inf)[::-1]:
        is_doubtful = False
        for j in range(len(shapes)):
            is_doubtful |= worth[j] > worth[k] and distance(shapes, k, j) < _CLOSE
        is_doubtful &= worth[k] < 200 * stretch.peak_price
        if is_doubtful and _is_new(tried, shapes[k, APEX], 0.3, worth[k] + 1):
            peaks[n], n = k, n + 1
    return Moves(peaks[:n], np.zeros((0, 3)))


@kernel
def worthy_curves(stretch: Stretch, fit: Fit) -> Array:
    """All but the peaks that do not earn their price; of close ones, the weakest goes first."""
    worth, is_kept = worth_of(fit), np.ones(len(fit.profiles.values), np.bool_)
    for k in range(len(worth)):
        is_kept[k] = not worth[k] < stretch.peak_price
        for j in range(len(worth)):
            is_kept[k] |= worth[j] < worth[k] and distance(fit.shapes, k, j) < _CLOSE
    return places(is_kept)

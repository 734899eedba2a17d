"""Fit a given number of peaks to a stretch of scans."""

from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.jit import kernel, lean_kernel, routine
from unstir.gcms.peaks.likelihood import Readings, Working, first_working, weigh
from unstir.gcms.peaks.regressions import Regressions, regress_ions
from unstir.gcms.peaks.scan_sums import add_scaled
from unstir.gcms.peaks.shape_system import ShapeSystem, shape_system
from unstir.gcms.peaks.shapes import (
    APEX,
    LOG_WIDTH,
    MOST_TAILING,
    TAILING,
    PeakShape,
    Profiles,
    ShapeTable,
    draw,
    shape_penalty,
    stiffness,
    usual_at,
)

ION_PRICE = 4.0  # in deviance: a height must stand two standard errors above zero
_NARROWEST, _WIDEST = np.log(0.4), np.log(5.0)  # of the usual width
_LONGEST_STEP = 0.4  # of the log width or the tailing; the apex moves by one width at most
# One flank hardly fixes a shape. Undamped, its steps swing, until rounding steers the search.
_EDGE_DAMPING = 0.3


class Stretch(NamedTuple):
    """Scans to be fitted, with the shapes to expect, and prices in deviance."""

    readings: Readings
    shape: PeakShape
    table: ShapeTable
    given: Profiles  # curves that do not move, such as the baseline's
    peak_price: float
    ion_price: float


class Fit(NamedTuple):
    """Peaks and given curves on a stretch. Heights have a row for each, in that order."""

    shapes: Array
    profiles: Profiles
    regressions: Regressions
    weight: Array  # that the regressions used
    working: Working
    objective: float


@kernel
def fit_heights(stretch: Stretch, shapes: Array, heights: Array, working: Working) -> Fit:
    """One scoring step from `heights`, under the weights of `working`, with the shapes held."""
    profiles = draw(stretch.table, shapes, stretch.given)
    fits = regress_ions(profiles.values, profiles.bounds, working, heights, stretch.ion_price)
    after, deviance = weigh(stretch.readings, profiles.values, profiles.bounds, fits.heights)
    objective = deviance + charges(stretch, shapes, fits.heights)
    return Fit(shapes, profiles, fits, working.weight, after, objective)


@lean_kernel
def charges(stretch: Stretch, shapes: Array, heights: Array) -> float:
    """The objective less the deviance: the prices of peaks, of ions and of unusual shapes."""
    n_ions = 0
    for k in range(len(heights)):
        for m in range(heights.shape[1]):
            n_ions += heights[k, m] != 0
    prices = stretch.peak_price * len(shapes) + stretch.ion_price * n_ions
    return prices + shape_penalty(stretch.shape, shapes)


@kernel
def worth_of(fit: Fit) -> Array:
    """What each peak's ions gain over their prices, if no shape could change."""
    heights, variances, _ = fit.regressions
    worth = np.zeros(len(fit.shapes))
    for k in range(len(worth)):
        for m in range(heights.shape[1]):
            worth[k] += max(heights[k, m] ** 2 / (variances[k, m] + 1e-300) - ION_PRICE, 0.0)
    return worth


@kernel
def fit_shapes(stretch: Stretch, fit: Fit, most_steps: int, goal: float) -> Fit:
    """Levenberg-Marquardt on the shapes. It gives up early if `goal` is out of reach."""
    damping, tolerance = 1e-3, 1.0 + 0.4 * len(fit.shapes)
    system, gain = ShapeSystem(np.zeros((0, 0)), np.zeros(0), np.zeros(0)), np.inf
    for step in range(most_steps if len(fit.shapes) else 0):
        if gain > 0:
            held = stretch.readings.held
            system = shape_system(fit.profiles, held, fit.weight, fit.working, fit.regressions)
        shapes = _stepped(stretch.shape, fit.shapes, system, damping)
        trial = fit_heights(stretch, shapes, fit.regressions.heights, fit.working)
        gain = fit.objective - trial.objective
        if gain > 0:
            fit, damping = trial, damping / 4
        else:
            damping = max(10 * damping, 0.1)
        is_hopeless = step > 0 and gain > 0 and fit.objective - 8 * gain > goal
        if abs(gain) < tolerance or damping > 50 or is_hopeless:
            break
    return fit


@kernel
def _stepped(expected: PeakShape, shapes: Array, system: ShapeSystem, damping: float) -> Array:
    information, step, moved = system.information.copy(), system.pull.copy(), shapes.copy()
    _add_prior(expected, shapes, damping, information, step)
    _solve(information, step)
    _move(expected, step, moved)
    return moved


@routine
def _add_prior(
    expected: PeakShape, shapes: Array, damping: float, information: Array, pull: Array
) -> None:
    for i in range(len(pull)):
        shape, p = shapes[i // 3], i % 3
        if p == APEX:  # only steadies the step of a peak with hardly any ions
            firmness = np.exp(-2 * shape[LOG_WIDTH])
        else:
            departure = shape[p] - usual_at(expected, shape[APEX])[p - 1]
            firmness = stiffness(departure, expected.spread[p - 1])
            pull[i] -= firmness * departure
        width = np.exp(shape[LOG_WIDTH])
        is_inside = width < shape[APEX] < len(expected.usual) - 1 - width
        brake = damping if is_inside else max(damping, _EDGE_DAMPING)
        information[i, i] = (abs(information[i, i]) + firmness) * (1 + brake)


@routine
def _solve(matrix: Array, vector: Array) -> None:
    """In place. Elimination, as rounding can leave the matrix just short of positive definite."""
    n = len(vector)
    for i in range(n):
        for j in range(i + 1, n):
            factor = matrix[i, j] / matrix[i, i]
            add_scaled(matrix[j, j:], -factor, matrix[i, j:])
            vector[j] -= factor * vector[i]
    for i in range(n - 1, -1, -1):
        for j in range(i + 1, n):
            vector[i] -= matrix[i, j] * vector[j]
        vector[i] /= matrix[i, i]


@routine
def _move(expected: PeakShape, steps: Array, shapes: Array) -> None:
    """Shorten each peak's step to the longest allowed, and keep its shape within bounds."""
    beyond = 0.0
    for k in range(len(shapes)):
        beyond = max(beyond, 2 * np.exp(shapes[k, LOG_WIDTH]))
    for k in range(len(shapes)):
        shape, step = shapes[k], steps[3 * k : 3 * k + 3]
        usual = usual_at(expected, shape[APEX])[0]
        length = max(abs(step[LOG_WIDTH]), abs(step[TAILING])) / _LONGEST_STEP
        length = max(length, abs(step[APEX]) / np.exp(shape[LOG_WIDTH]))
        if np.isfinite(step[APEX] + step[LOG_WIDTH] + step[TAILING]):
            add_scaled(shape, 1 / max(length, 1.0), step)
        shape[APEX] = min(max(shape[APEX], -beyond), len(expected.usual) + beyond)
        shape[LOG_WIDTH] = min(max(shape[LOG_WIDTH], usual + _NARROWEST), usual + _WIDEST)
        shape[TAILING] = min(max(shape[TAILING], -MOST_TAILING), MOST_TAILING)


def start_fit(stretch: Stretch) -> Fit:
    """The given curves alone, under weights from the readings, so that they stay below peaks."""
    first = first_working(stretch.readings)
    heights = np.zeros((len(stretch.given.values), first.weight.shape[1]))
    fit = fit_heights(stretch, np.zeros((0, 3)), heights, first)
    return fit._replace(working=fit.working._replace(weight=first.weight))

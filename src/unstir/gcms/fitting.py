"""Fit a given number of peaks to a stretch of scans."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from unstir.engine.arrays import Array
from unstir.gcms.ion_support import new_support
from unstir.gcms.kernels import (
    Readings,
    Regressions,
    ShapeSystem,
    Working,
    fill_shape_system,
    regress_ions,
    weigh,
)
from unstir.gcms.shapes import APEX, MOST_TAILING, PeakShape, Profiles, profiles_of

ION_PRICE = 4.0  # in deviance: a height must stand two standard errors above zero
_NARROWEST, _WIDEST = np.log(0.4), np.log(5.0)  # of the usual width
_LONGEST_STEP = np.array([1.0, 0.4, 0.4])  # the apex's is in widths


@dataclass(frozen=True)
class Stretch:
    """Scans to be fitted, with the shapes to expect and the price of a peak, in deviance."""

    readings: Readings
    shape: PeakShape
    baseline: Profiles | None
    peak_price: float
    ion_price: float = ION_PRICE


@dataclass(frozen=True)
class Fit:
    """Peaks and baseline on a stretch. `heights` has a row for each peak, then for each knot."""

    stretch: Stretch
    shapes: Array
    profiles: Profiles
    regressions: Regressions
    weight: Array  # that the regressions used
    working: Working
    objective: float

    @property
    def heights(self) -> Array:
        return self.regressions.heights

    @property
    def residuals(self) -> Array:
        return np.asarray(self.working.target + self.stretch.readings.held - self.working.mean)

    @cached_property
    def system(self) -> ShapeSystem:
        n = self.shapes.size
        system = ShapeSystem(np.zeros((n, n)), np.zeros(n), np.zeros(len(self.shapes)))
        held, fits = self.stretch.readings.held, self.regressions
        fill_shape_system(*self.profiles, held, self.weight, self.working, fits, system)
        return system

    @cached_property
    def strengths(self) -> Array:
        """The square of each curve's signal over its noise."""
        information = self.profiles.values**2 @ self.working.weight
        return np.asarray((information * self.heights**2).sum(axis=1))

    @property
    def worth(self) -> Array:
        """What each peak's ions gain over their prices, if no shape could change."""
        heights, variances = (x[: len(self.shapes)] for x in self.regressions[:2])
        gains = heights**2 / (variances + 1e-300) - ION_PRICE
        return np.asarray(np.maximum(gains, 0).sum(axis=1))


def fit_heights(
    stretch: Stretch,
    shapes: Array,
    heights: Array,
    working: Working,
) -> Fit:
    """One scoring step from `heights`, under the weights of `working`, with the shapes held."""
    counts = stretch.readings.counts
    profiles = profiles_of(shapes, len(counts), stretch.baseline)
    n_curves, n_ions = heights.shape
    fits = Regressions(heights.copy(), np.empty(heights.shape), np.empty(n_ions * n_curves**2))
    values, _, bounds = profiles
    regress_ions(values, bounds, working, stretch.ion_price, new_support(n_curves), fits)
    after = Working(*np.empty((3, *counts.shape)))
    deviance = weigh(stretch.readings, values, bounds, fits.heights, after)
    objective = deviance + charges(stretch, shapes, fits.heights)
    return Fit(stretch, shapes, profiles, fits, working.weight, after, objective)


def charges(stretch: Stretch, shapes: Array, heights: Array) -> float:
    """The objective less the deviance: the prices of peaks, of ions and of unusual shapes."""
    departures = (shapes - stretch.shape.at(shapes[:, APEX]))[:, 1:]
    prices = stretch.peak_price * len(shapes) + stretch.ion_price * np.count_nonzero(heights)
    return float(prices + stretch.shape.penalty(departures))


def fit_shapes(fit: Fit, most_steps: int, goal: float | None = None) -> Fit:
    """Levenberg-Marquardt on the shapes. It gives up early if `goal` is out of reach."""
    damping, tolerance = 1e-3, 1.0 + 0.4 * len(fit.shapes)
    for step in range(most_steps if len(fit.shapes) else 0):
        shapes = _stepped(fit, damping)
        trial = fit_heights(fit.stretch, shapes, fit.heights, fit.working)
        gain = fit.objective - trial.objective
        if gain > 0:
            fit, damping = trial, damping / 4
        else:
            damping = max(10 * damping, 0.1)
        if abs(gain) < tolerance or damping > 50:
            break
        if goal is not None and step > 0 and gain > 0 and fit.objective - 8 * gain > goal:
            break
    return fit


def _stepped(fit: Fit, damping: float) -> Array:
    shapes, expected = fit.shapes, fit.stretch.shape
    usual = expected.at(shapes[:, APEX])
    departures, widths = shapes - usual, np.exp(shapes[:, 1])
    stiffness = np.zeros(shapes.shape)
    stiffness[:, 1:] = expected.stiffness(departures[:, 1:])
    pull = fit.system.pull - (stiffness * departures).ravel()
    stiffness[:, APEX] = 1 / widths**2  # only steadies the step of a peak with hardly any ions
    information = fit.system.information.copy()
    diagonal = information.reshape(-1)[:: len(pull) + 1]
    diagonal[:] = (np.abs(diagonal) + stiffness.ravel()) * (1 + damping)
    step = np.linalg.solve(information, pull).reshape(-1, 3)
    lengths = np.abs(step) / _LONGEST_STEP
    lengths[:, APEX] /= widths
    moved = shapes + step / np.maximum(lengths.max(axis=1, keepdims=True), 1)
    usual[:, APEX], usual[:, 2] = 0, 0
    lowest = usual + np.array([-2 * widths.max(), _NARROWEST, -MOST_TAILING])
    highest = usual + np.array([len(expected.usual) + 2 * widths.max(), _WIDEST, MOST_TAILING])
    return np.asarray(np.minimum(np.maximum(moved, lowest), highest))


def start_fit(stretch: Stretch) -> Fit:
    """The baseline alone, under weights taken from the readings, so that it stays below peaks."""
    assert stretch.baseline is not None
    counts = stretch.readings.counts
    working = Working(*np.empty((3, *counts.shape)))
    smooth = (2 * counts + np.roll(counts, 1, axis=0) + np.roll(counts, -1, axis=0)) / 4
    empty = profiles_of(np.zeros((0, 3)), len(counts))
    nothing = np.zeros((0, counts.shape[1]))
    weigh(stretch.readings._replace(held=smooth), empty.values, empty.bounds, nothing, working)
    heights = np.zeros((len(stretch.baseline.values), counts.shape[1]))
    fit = fit_heights(stretch, np.zeros((0, 3)), heights, working._replace(target=counts))
    return replace(fit, working=fit.working._replace(weight=working.weight))

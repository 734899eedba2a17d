"""Free the profiles of tall compounds from their formula, and drop what that makes needless.

Where a run's peaks visibly stray from the formula, a tall compound has enough signal to be given
any unimodal profile. That is a local nonnegative factorisation, under the search's objective.
"""

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.jit import inline, kernel, routine
from unstir.gcms.peaks.fitting import Fit, Stretch, fit_heights
from unstir.gcms.peaks.likelihood import Readings, residuals_of
from unstir.gcms.peaks.scan_sums import add_scaled, curve_information, dot, total
from unstir.gcms.peaks.selections import highest, places
from unstir.gcms.peaks.shapes import Profiles

_TALL = 5000.0  # the square of a compound's signal over its noise
_TOUCHING = 0.1  # the cosine between two profiles
_MOST_SWEEPS = 20
_LEAST_EXPLAINED = 0.05  # of its strength, by a compound that has hardly any ions of its own


def freed(stretch: Stretch, fit: Fit, n_peaks: int) -> Fit:
    """`fit` has only given curves, the first `n_peaks` of them compounds. Dropped ones become 0."""
    is_tall = strengths_of(fit)[1][:n_peaks] > _TALL
    if not is_tall.any():
        return fit
    fit, has_dropped = _swept(stretch, fit, is_tall.nonzero()[0], np.inf), False
    by_ion, strengths = strengths_of(fit)
    for k in strengths[:n_peaks].argsort():
        hosts, own = _hosts(fit, k, is_tall, by_ion[k])
        if not len(hosts) or own > 0.8:
            continue
        goal = fit.objective + stretch.peak_price + 2 * np.count_nonzero(fit.regressions.heights[k])
        goal += _LEAST_EXPLAINED * strengths[k] * (own < 0.15)
        without = stretch._replace(given=_without(fit.profiles, k, hosts))
        trial = fit_heights(without, fit.shapes, fit.regressions.heights, fit.working)
        trial = _swept(stretch, trial, hosts, goal)
        if trial.objective < goal:
            fit, is_tall[k], has_dropped = trial, False, True
            by_ion, strengths = strengths_of(fit)
    return _swept(stretch, fit, is_tall.nonzero()[0], np.inf) if has_dropped else fit


@kernel
def strengths_of(fit: Fit) -> tuple[Array, Array]:
    """The square of each height over its noise, and their sum for each curve."""
    (values, _, bounds), heights = fit.profiles, fit.regressions.heights
    by_ion, sums = curve_information(values, bounds, fit.working.weight), np.zeros(len(values))
    for k in range(len(values)):
        for m in range(heights.shape[1]):
            by_ion[k, m] *= heights[k, m] ** 2
        sums[k] = total(by_ion[k])
    return by_ion, sums


@kernel
def _hosts(fit: Fit, k: int, is_tall: Array, strengths: Array) -> tuple[Array, float]:
    """The tall compounds that k touches, and the share of its strength in ions of its own."""
    values, heights = fit.profiles.values, fit.regressions.heights
    is_host, theirs = np.zeros(len(is_tall), np.bool_), np.zeros(len(strengths))
    square, own = dot(values[k], values[k]), 0.0
    for j in range(len(is_tall)):
        product = dot(values[j], values[k])
        if is_tall[j] and j != k and product**2 > _TOUCHING**2 * square * dot(values[j], values[j]):
            is_host[j] = True
            add_scaled(theirs, product, heights[j])
    for m in range(len(strengths)):
        own += strengths[m] * (heights[k, m] * square > 3 * theirs[m])
    return places(is_host), own / (total(strengths) + 1e-300)


def _without(profiles: Profiles, k: int, hosts: Array) -> Profiles:
    """Curve k is gone, and its hosts may reach over its scans."""
    values, bounds = profiles.values.copy(), profiles.bounds.copy()
    bounds[hosts, 0] = np.minimum(bounds[hosts, 0], bounds[k, 0])
    bounds[hosts, 1] = np.maximum(bounds[hosts, 1], bounds[k, 1])
    values[k], bounds[k] = 0, 0
    return profiles._replace(values=values, bounds=bounds)


def _swept(stretch: Stretch, fit: Fit, free: Array, goal: float) -> Fit:
    """Update the `free` profiles and all spectra in turn; give up if `goal` is out of reach."""
    for sweep in range(_MOST_SWEEPS):
        moved, before = stretch._replace(given=_updated(stretch.readings, fit, free)), fit.objective
        fit = fit_heights(moved, fit.shapes, fit.regressions.heights, fit.working)
        gain = before - fit.objective
        if gain < 0.1 * stretch.peak_price or (sweep > 0 and fit.objective - 6 * gain > goal):
            break
    return fit


@kernel
def _updated(readings: Readings, fit: Fit, free: Array) -> Profiles:
    values, slopes, bounds = fit.profiles
    curves, scratch = Profiles(values.copy(), slopes, bounds), np.zeros((5, values.shape[1]))
    residuals, heights = residuals_of(readings, fit.working), fit.regressions.heights
    _update_profiles(residuals, fit.working.weight, heights, free, scratch, curves)
    return curves


@routine
def _update_profiles(
    residuals: Array, weight: Array, heights: Array, free: Array, scratch: Array, curves: Profiles
) -> None:
    """Weighted least squares for one profile after another, each held unimodal."""
    values, _, bounds = curves
    for k in free:
        first, n, spectrum = bounds[k, 0], bounds[k, 1] - bounds[k, 0], heights[k]
        wanted, firmness = scratch[0, :n], scratch[1, :n]
        for i in range(n):
            pull, total, row, left = 0.0, 1e-30, weight[first + i], residuals[first + i]
            for m in range(len(spectrum)):
                pull += row[m] * spectrum[m] * left[m]
                total += row[m] * spectrum[m] * spectrum[m]
            wanted[i], firmness[i] = values[k, first + i] + pull / total, total
        make_unimodal(wanted, firmness, scratch[2:])
        for i in range(n):
            change = max(wanted[i], 0.0) - values[k, first + i]
            values[k, first + i] += change
            add_scaled(residuals[first + i], -change, spectrum)


@routine
def make_unimodal(values: Array, weights: Array, pools: Array) -> None:
    """In place, the nearest values that rise to the present highest and then fall."""
    top = highest(values)
    _make_rising(values, weights, 0, top, 1, pools)
    _make_rising(values, weights, len(values) - 1, len(values) - 1 - top, -1, pools)


@inline
def _make_rising(
    values: Array, weights: Array, start: int, n: int, step: int, pools: Array
) -> None:
    """Pool adjacent violators among the `n` values from `start` on."""
    levels, masses, ends, last = pools[0], pools[1], pools[2], -1
    for i in range(n):
        last += 1
        levels[last], masses[last] = values[start + step * i], weights[start + step * i]
        while last > 0 and levels[last - 1] > levels[last]:
            last -= 1
            masses[last] += masses[last + 1]
            levels[last] += (levels[last + 1] - levels[last]) * masses[last + 1] / masses[last]
        ends[last] = i
    pool = 0
    for i in range(n):
        pool += i > ends[pool]
        values[start + step * i] = levels[pool]

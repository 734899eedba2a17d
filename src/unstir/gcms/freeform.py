"""Free the profiles of tall compounds from their formula, and drop what that makes needless.

Where a run's peaks visibly stray from the formula, a tall compound has enough signal to be given
any unimodal profile. That is a local nonnegative factorisation, under the search's objective.
"""

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.jit import inline, kernel, routine
from unstir.gcms.fitting import Fit, Stretch, fit_heights
from unstir.gcms.likelihood import Readings, residuals_of
from unstir.gcms.scan_sums import add_scaled, curve_information
from unstir.gcms.selections import highest
from unstir.gcms.shapes import Profiles

_TALL = 5000.0  # the square of a compound's signal over its noise
_TOUCHING = 0.1  # the cosine between two profiles
_MOST_SWEEPS = 20
_LEAST_EXPLAINED = 0.05  # of its strength, by a compound that has hardly any ions of its own


def freed(stretch: Stretch, fit: Fit, n_peaks: int) -> Fit:
    """`fit` has only given curves, the first `n_peaks` of them compounds. Dropped ones become 0."""
    is_tall = strengths_of(fit)[:n_peaks].sum(axis=1) > _TALL
    if not is_tall.any():
        return fit
    fit, has_dropped = _swept(stretch, fit, np.flatnonzero(is_tall), np.inf), False
    strengths, touches = strengths_of(fit), _touches(fit, n_peaks)
    for k in np.argsort(strengths[:n_peaks].sum(axis=1)):
        hosts = np.flatnonzero(is_tall & touches[k])
        own = _own_share(fit, k, hosts, strengths[k]) if len(hosts) else 1.0
        if own > 0.8:
            continue
        goal = fit.objective + stretch.peak_price + 2 * np.count_nonzero(fit.regressions.heights[k])
        goal += _LEAST_EXPLAINED * strengths[k].sum() * (own < 0.15)
        without = stretch._replace(given=_without(fit.profiles, k, hosts))
        trial = fit_heights(without, fit.shapes, fit.regressions.heights, fit.working)
        trial = _swept(stretch, trial, hosts, goal)
        if trial.objective < goal:
            fit, is_tall[k], has_dropped = trial, False, True
            strengths, touches = strengths_of(fit), _touches(fit, n_peaks)
    return _swept(stretch, fit, np.flatnonzero(is_tall), np.inf) if has_dropped else fit


def strengths_of(fit: Fit) -> Array:
    """The square of each height over its noise."""
    values, _, bounds = fit.profiles
    information = curve_information(values, bounds, fit.working.weight)
    return np.asarray(information * fit.regressions.heights**2)


def _touches(fit: Fit, n_peaks: int) -> Array:
    curves = fit.profiles.values[:n_peaks]
    products = curves @ curves.T
    lengths = np.sqrt(products.diagonal())
    return np.asarray(
        (products > _TOUCHING * lengths * lengths[:, None]) & ~np.eye(n_peaks, dtype=bool)
    )


def _own_share(fit: Fit, k: int, hosts: Array, strengths: Array) -> float:
    """The share of a compound's strength in ions where it far outweighs its hosts."""
    values, heights = fit.profiles.values, fit.regressions.heights
    theirs = (values[hosts] @ values[k]) @ heights[hosts]
    is_own = heights[k] * (values[k] @ values[k]) > 3 * theirs
    return float(strengths @ is_own / (strengths.sum() + 1e-300))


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

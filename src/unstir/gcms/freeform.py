"""Free the profiles of tall compounds from their formula, and drop what that makes needless.

Where a run's peaks visibly stray from the formula, a tall compound has enough signal to be given
any unimodal profile. That is a local nonnegative factorisation, under the search's objective.
"""

from dataclasses import replace

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.jit import inline, lean_kernel, routine
from unstir.gcms.fitting import Fit, fit_heights
from unstir.gcms.shapes import Profiles

_TALL = 5000.0  # the square of a compound's signal over its noise
_TOUCHING = 0.1  # the cosine between two profiles
_MOST_SWEEPS = 20
_LEAST_EXPLAINED = 0.05  # of its strength, by a compound that has hardly any ions of its own


def freed(fit: Fit, n_peaks: int) -> Fit:
    """`fit` has only given curves, the first `n_peaks` of them compounds. Dropped ones become 0."""
    is_tall = fit.strengths[:n_peaks] > _TALL
    if not is_tall.any():
        return fit
    fit, has_dropped = _swept(fit, fit.profiles, np.flatnonzero(is_tall)), False
    for k in np.argsort(fit.strengths[:n_peaks]):
        values, slopes, bounds = fit.profiles
        curves = values[:n_peaks] / (np.linalg.norm(values[:n_peaks], axis=1)[:, None] + 1e-300)
        hosts = np.flatnonzero(
            is_tall & (curves @ curves[k] > _TOUCHING) & (np.arange(n_peaks) != k)
        )
        own = _own_share(fit, k, hosts) if len(hosts) else 1.0
        if own > 0.8:
            continue
        values, bounds = values.copy(), bounds.copy()
        bounds[hosts, 0] = np.minimum(bounds[hosts, 0], bounds[k, 0])
        bounds[hosts, 1] = np.maximum(bounds[hosts, 1], bounds[k, 1])
        values[k], bounds[k] = 0, 0
        goal = fit.objective + fit.stretch.peak_price + 2 * np.count_nonzero(fit.heights[k])
        goal += _LEAST_EXPLAINED * fit.strengths[k] * (own < 0.15)
        trial = _swept(fit, Profiles(values, slopes, bounds), hosts, goal)
        if trial.objective < goal:
            fit, is_tall[k], has_dropped = trial, False, True
    return _swept(fit, fit.profiles, np.flatnonzero(is_tall)) if has_dropped else fit


def _own_share(fit: Fit, k: int, hosts: Array) -> float:
    """The share of a compound's strength in ions where it far outweighs its hosts."""
    curve, heights = fit.profiles.values[k], fit.heights[k]
    theirs = (fit.profiles.values[hosts] @ curve) @ fit.heights[hosts]
    is_own = heights * (curve @ curve) > 3 * theirs
    strengths = (curve**2 @ fit.working.weight) * heights**2
    return float(strengths @ is_own / (strengths.sum() + 1e-300))


def _swept(fit: Fit, profiles: Profiles, free: Array, goal: float | None = None) -> Fit:
    """Update the `free` profiles and all spectra in turn; give up if `goal` is out of reach."""
    if goal is not None:
        fit = _refitted(fit, profiles)
    for sweep in range(_MOST_SWEEPS):
        values = profiles.values.copy()
        scratch = np.zeros((5, values.shape[1]))
        _update_profiles(
            fit.residuals, fit.working.weight, fit.heights, profiles.bounds, free, scratch, values
        )
        profiles = profiles._replace(values=values)
        before, fit = fit, _refitted(fit, profiles)
        gain = before.objective - fit.objective
        is_hopeless = goal is not None and sweep > 0 and fit.objective - 6 * gain > goal
        if gain < 0.1 * fit.stretch.peak_price or is_hopeless:
            break
    return fit


def _refitted(fit: Fit, profiles: Profiles) -> Fit:
    stretch = replace(fit.stretch, baseline=profiles)
    return fit_heights(stretch, fit.shapes, fit.heights, fit.working)


@lean_kernel
def _update_profiles(
    residuals: Array,
    weight: Array,
    heights: Array,
    bounds: Array,
    free: Array,
    scratch: Array,
    values: Array,
) -> None:
    """Weighted least squares for one profile after another, each held unimodal."""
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
            change, left = max(wanted[i], 0.0) - values[k, first + i], residuals[first + i]
            values[k, first + i] += change
            for m in range(len(spectrum)):
                left[m] -= change * spectrum[m]


@routine
def make_unimodal(values: Array, weights: Array, pools: Array) -> None:
    """In place, the nearest values that rise to the present highest and then fall."""
    top = 0
    for i in range(len(values)):
        if values[i] > values[top]:
            top = i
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

"""The deviance of a stretch of readings, and the weights that stand in for it."""

from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.jit import inline, kernel, lean_kernel, routine
from unstir.engine.likelihood.family_kernels import negative_binomial_terms
from unstir.engine.vector import at_least, at_most, copy
from unstir.gcms.peaks.scan_sums import add_scaled, total

UNSEEN = 1e-12  # the trust in a scan that was not recorded


class Readings(NamedTuple):
    """Counts by scan and ion, and what `Noise` says of them, in counts."""

    counts: Array
    trust: Array  # a weight for each reading
    held: Array  # the mean that is owed to curves outside this fit
    floor: float
    dispersion: float
    hidden: float  # a zero may hide this much
    ceiling: float


class Working(NamedTuple):
    """The weighted least-squares problem that matches the likelihood at the present mean."""

    mean: Array
    weight: Array
    target: Array


@lean_kernel
def fill_trust(readings: Readings, error: float, decay: float) -> None:
    """Discount the readings near an ion's peak, whose shape may be off by `error` of its height.

    That height's reach shrinks by `decay` with each scan.
    """
    counts, trust = readings.counts, readings.trust
    copy(counts[0], trust[0])
    for t in range(1, len(counts)):
        reach, before, count = trust[t], trust[t - 1], counts[t]
        for m in range(len(reach)):
            reach[m] = at_least(decay * before[m], count[m])
    for t in range(len(counts) - 2, -1, -1):
        reach, after = trust[t], trust[t + 1]
        for m in range(len(reach)):
            reach[m] = at_least(decay * after[m], reach[m])
    for t in range(len(counts)):
        reach, count = trust[t], counts[t]
        for m in range(len(reach)):
            level = count[m] + readings.floor
            variance = level + readings.dispersion * level * level
            reach[m] = variance / (variance + (error * reach[m]) ** 2)
    _distrust_silence(readings)


@inline
def _distrust_silence(readings: Readings) -> None:
    """Empty scans, in a stretch that never fades towards them, mean that the detector was off."""
    for scan in readings.counts:
        if 0 < total(scan) <= 20 + 6 * readings.hidden:
            return
    for t in range(len(readings.counts)):
        if not total(readings.counts[t]):
            readings.trust[t] = UNSEEN


@kernel
def weigh(
    readings: Readings, values: Array, bounds: Array, heights: Array
) -> tuple[Working, float]:
    """The working problem at this fit, and its deviance."""
    size = readings.counts.shape
    working = Working(np.empty(size), np.empty(size), np.empty(size))
    return working, _weigh(readings, values, bounds, heights, working)


@kernel
def first_working(readings: Readings) -> Working:
    """Before there is a fit, the smoothed readings stand for the mean."""
    counts, trust, _, floor, dispersion, hidden, ceiling = readings
    smooth, n_scans = np.zeros(counts.shape), len(counts)
    for t in range(n_scans):
        for offset in range(-1, 2):
            add_scaled(smooth[t], 0.25 if offset else 0.5, counts[(t + offset) % n_scans])
    nothing, bounds = np.zeros((0, 0)), np.zeros((0, 2), np.int64)
    readings = Readings(counts, trust, smooth, floor, dispersion, hidden, ceiling)
    return Working(smooth, weigh(readings, nothing, bounds, nothing)[0].weight, counts)


@routine
def _weigh(readings: Readings, values: Array, bounds: Array, heights: Array, out: Working) -> float:
    deviance = 0.0
    for t in range(len(out.mean)):
        mean, held, counts = out.mean[t], readings.held[t], readings.counts[t]
        weight, target = out.weight[t], out.target[t]
        copy(held, mean)
        for k in range(len(values)):
            if bounds[k, 0] <= t < bounds[k, 1]:
                add_scaled(mean, values[k, t], heights[k])
        deviance += _weigh_scan(readings, counts, readings.trust[t], mean, weight, target)
        add_scaled(target, -1.0, held)
    return deviance


@routine
def _weigh_scan(
    readings: Readings, counts: Array, trust: Array, mean: Array, weight: Array, target: Array
) -> float:
    """A censored reading stands for the value nearest to the mean that it allows."""
    _, _, _, floor, dispersion, hidden, ceiling = readings
    loss = 0.0
    for m in range(len(mean)):
        count = at_least(counts[m], at_most(mean[m], hidden))
        is_free = (counts[m] >= ceiling) & (mean[m] > count)
        count = mean[m] if is_free else count
        terms = negative_binomial_terms(count + floor, mean[m] + floor, dispersion)
        loss += trust[m] * terms[0]
        weight[m], target[m] = trust[m] * terms[3] * (1e-3 if is_free else 1.0), count
    return 2 * loss


@kernel
def residuals_of(readings: Readings, working: Working) -> Array:
    residuals = np.empty(working.mean.shape)
    for t in range(len(residuals)):
        for m in range(working.mean.shape[1]):
            residuals[t, m] = working.target[t, m] + readings.held[t, m] - working.mean[t, m]
    return residuals

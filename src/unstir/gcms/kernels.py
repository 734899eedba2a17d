"""Compiled steps of fitting peak shapes with their spectra projected out.

Arrays run over ions in their last axis. Sums over scans are taken for all ions at once, and only
where two curves overlap, so the cost follows the overlap and not the number of peaks.
"""

from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.family_kernels import negative_binomial_terms
from unstir.engine.jit import inline, kernel, lean_kernel, routine
from unstir.engine.vector import at_least, at_most
from unstir.gcms.ion_support import Equations, Support, choose_curves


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


class Regressions(NamedTuple):
    """Every ion's fit: (n_curves, n_ions) heights and variances, and inverse Gram matrices."""

    heights: Array
    variances: Array
    inverses: Array  # end to end, each over the curves that its ion uses


@lean_kernel
def fill_trust(readings: Readings, error: float, decay: float) -> None:
    """Discount the readings near an ion's peak, whose shape may be off by `error` of its height.

    That height's reach shrinks by `decay` with each scan.
    """
    counts, trust = readings.counts, readings.trust
    for t in range(len(counts)):
        reach, before, count = trust[t], trust[max(t - 1, 0)], counts[t]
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


@lean_kernel
def weigh(readings: Readings, values: Array, bounds: Array, heights: Array, out: Working) -> float:
    """Fill `out` for this fit, and return its deviance."""
    deviance = 0.0
    for t in range(len(out.mean)):
        mean, held, counts = out.mean[t], readings.held[t], readings.counts[t]
        weight, target = out.weight[t], out.target[t]
        for m in range(len(mean)):
            mean[m] = held[m]
        for k in range(len(values)):
            if bounds[k, 0] <= t < bounds[k, 1]:
                _add(mean, values[k, t], heights[k])
        deviance += _weigh_scan(readings, counts, readings.trust[t], mean, weight, target)
        _add(target, -1.0, held)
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


@inline
def _add(out: Array, scale: float, values: Array) -> None:
    for m in range(len(out)):
        out[m] += scale * values[m]


@routine
def _sum_scans(a: Array, b: Array, first: int, end: int, rows: Array, out: Array) -> None:
    """Add a[t] * b[t] * rows[t] to `out` for each scan t; four share a pass, as stores are slow."""
    for t in range(first, end - 3, 4):
        p, q, r, s = a[t] * b[t], a[t + 1] * b[t + 1], a[t + 2] * b[t + 2], a[t + 3] * b[t + 3]
        row_p, row_q, row_r, row_s = rows[t], rows[t + 1], rows[t + 2], rows[t + 3]
        for m in range(len(out)):
            out[m] += p * row_p[m] + q * row_q[m] + r * row_r[m] + s * row_s[m]
    for t in range(max(end - (end - first) % 4, first), end):
        _add(out, a[t] * b[t], rows[t])


@inline
def _shared_scans(bounds: Array, i: int, j: int) -> tuple[int, int]:
    return max(bounds[i, 0], bounds[j, 0]), min(bounds[i, 1], bounds[j, 1])


@routine
def _number_pairs(bounds: Array, n_rows: int, is_symmetric: bool, pairs: Array) -> int:
    """Give each pair of overlapping curves a number from 1 up; the others keep 0."""
    n_pairs = 1
    for i in range(n_rows):
        for j in range(i + 1 if is_symmetric else len(bounds)):
            first, end = _shared_scans(bounds, i, j)
            if first < end:
                pairs[i, j] = n_pairs
                if is_symmetric:
                    pairs[j, i] = n_pairs
                n_pairs += 1
    return n_pairs


@kernel
def regress_ions(
    values: Array,
    bounds: Array,
    working: Working,
    ion_price: float,
    support: Support,
    out: Regressions,
) -> None:
    """Refit `out.heights`, keeping those worth `ion_price`."""
    n_curves, n_ions = out.heights.shape
    pairs = np.zeros((n_curves, n_curves), np.int64)
    gram = np.zeros((_number_pairs(bounds, n_curves, True, pairs), n_ions))
    moments, weighted = np.zeros((n_curves, n_ions)), np.empty(working.weight.shape)
    _normal_equations(values, bounds, working, pairs, weighted, gram, moments)
    _regress(Equations(pairs, gram, moments), ion_price, support, np.zeros(n_curves, np.int64), out)


@routine
def _normal_equations(
    values: Array,
    bounds: Array,
    working: Working,
    pairs: Array,
    weighted: Array,
    gram: Array,
    moments: Array,
) -> None:
    for t in range(len(weighted)):
        row, weight, target = weighted[t], working.weight[t], working.target[t]
        for m in range(len(row)):
            row[m] = weight[m] * target[m]
    for i in range(len(values)):
        for t in range(bounds[i, 0], bounds[i, 1]):
            _add(moments[i], values[i, t], weighted[t])
        for j in range(i + 1):
            first, end = _shared_scans(bounds, i, j)
            if first < end:
                _sum_scans(values[i], values[j], first, end, working.weight, gram[pairs[i, j]])


@routine
def _regress(
    equations: Equations, ion_price: float, support: Support, places: Array, out: Regressions
) -> None:
    start = 0
    for m in range(out.heights.shape[1]):
        n = choose_curves(equations, m, out.heights, ion_price, support)
        for a in range(n):
            places[support.used[a]] = a
        n = 0
        for k in range(len(places)):
            out.heights[k, m] = out.variances[k, m] = 0.0
            if support.is_used[k]:
                a = places[n] = places[k]
                out.heights[k, m], out.variances[k, m] = support.heights[a], support.inverse[a, a]
                n += 1
        for a in range(n):
            for b in range(n):
                out.inverses[start + a * n + b] = support.inverse[places[a], places[b]]
        start += n * n


class ShapeSystem(NamedTuple):
    """Gauss-Newton equations for the shapes, and what splitting each peak would gain."""

    information: Array  # (3 n_peaks, 3 n_peaks)
    pull: Array  # (3 n_peaks,)
    split_gain: Array  # (n_peaks,)


@kernel
def fill_shape_system(
    values: Array,
    slopes: Array,
    bounds: Array,
    held: Array,
    weight: Array,
    working: Working,
    fits: Regressions,
    out: ShapeSystem,
) -> None:
    """`weight` is the one that `fits` were made with; `working` is at their mean."""
    (n_curves, n_ions), n_peaks = fits.heights.shape, len(slopes)
    pairs = np.zeros((n_peaks, n_curves), np.int64)
    cross = np.zeros((_number_pairs(bounds, n_peaks, False, pairs), 3, n_ions))
    pulls, apex_information = np.zeros((n_peaks, 3, n_ions)), np.zeros((n_peaks, n_ions))
    _shape_pulls(slopes, bounds, held, weight, working, np.zeros(n_ions), pulls)
    _shape_products(values, slopes, bounds, weight, pairs, cross, apex_information)
    _direct_information(slopes, bounds, weight, fits.heights, out.information)
    used, scratch = np.zeros(n_curves, np.int64), np.zeros((2, n_curves, 3 * n_peaks))
    _project_out(pairs, cross, pulls, apex_information, fits, used, scratch, out)


@routine
def _shape_pulls(
    slopes: Array,
    bounds: Array,
    held: Array,
    weight: Array,
    working: Working,
    residual: Array,
    pulls: Array,
) -> None:
    for t in range(len(weight)):
        target, mean, row, owed = working.target[t], working.mean[t], weight[t], held[t]
        for m in range(len(residual)):
            residual[m] = row[m] * (target[m] + owed[m] - mean[m])
        for k in range(len(slopes)):
            if bounds[k, 0] <= t < bounds[k, 1]:
                for p in range(3):
                    _add(pulls[k, p], slopes[k, p, t], residual)


@routine
def _shape_products(
    values: Array,
    slopes: Array,
    bounds: Array,
    weight: Array,
    pairs: Array,
    cross: Array,
    apex_information: Array,
) -> None:
    for i in range(len(slopes)):
        first, end = _shared_scans(bounds, i, i)
        _sum_scans(slopes[i, 0], slopes[i, 0], first, end, weight, apex_information[i])
        for j in range(len(values)):
            if pairs[i, j]:
                first, end = _shared_scans(bounds, i, j)
                for p in range(3):
                    _sum_scans(slopes[i, p], values[j], first, end, weight, cross[pairs[i, j], p])


@routine
def _direct_information(
    slopes: Array, bounds: Array, weight: Array, heights: Array, information: Array
) -> None:
    """The lower triangle, as if the spectra were known."""
    for i in range(len(slopes)):
        for j in range(i + 1):
            first, end = _shared_scans(bounds, i, j)
            one, other = heights[i], heights[j]
            for t in range(first, end):
                total, row = 0.0, weight[t]
                for m in range(len(row)):
                    total += one[m] * other[m] * row[m]
                for p in range(3):
                    for q in range(3):
                        change = total * slopes[i, p, t] * slopes[j, q, t]
                        information[3 * i + p, 3 * j + q] += change


@routine
def _project_out(
    pairs: Array,
    cross: Array,
    pulls: Array,
    apex_information: Array,
    fits: Regressions,
    used: Array,
    scratch: Array,
    out: ShapeSystem,
) -> None:
    """Take away what a change of each ion's heights could do as well as a change of shape."""
    products, solved = scratch[0], scratch[1]
    start = 0
    for m in range(fits.heights.shape[1]):
        n = n_peaks = 0
        for k in range(len(used)):
            if fits.heights[k, m] > 0:
                used[n] = k
                n, n_peaks = n + 1, n_peaks + (k < len(pairs))
        inverse = fits.inverses[start : start + n * n]
        start += n * n
        for a in range(n):
            for i in range(n_peaks):
                pair, height = pairs[used[i], used[a]], fits.heights[used[i], m]
                for p in range(3):
                    products[a, 3 * i + p] = height * cross[pair, p, m]
        for i in range(n_peaks):
            k = used[i]
            for a in range(n):
                x = y = z = 0.0
                for b in range(n):
                    x += inverse[a * n + b] * products[b, 3 * i]
                    y += inverse[a * n + b] * products[b, 3 * i + 1]
                    z += inverse[a * n + b] * products[b, 3 * i + 2]
                solved[a, 0], solved[a, 1], solved[a, 2] = x, y, z
            for j in range(i + 1):
                for q in range(3):
                    x = y = z = 0.0
                    for a in range(n):
                        product = products[a, 3 * j + q]
                        x += solved[a, 0] * product
                        y += solved[a, 1] * product
                        z += solved[a, 2] * product
                    column = 3 * used[j] + q
                    out.information[3 * k, column] -= x
                    out.information[3 * k + 1, column] -= y
                    out.information[3 * k + 2, column] -= z
                    if j == i and q == 0:  # would this ion rather peak elsewhere?
                        left = apex_information[k, m] * (1 + 1e-6) - x / fits.heights[k, m] ** 2
                        if left > 0:
                            out.split_gain[k] += pulls[k, 0, m] ** 2 / left - 1
            for p in range(3):
                out.pull[3 * k + p] += fits.heights[k, m] * pulls[k, p, m]
    for i in range(len(out.pull)):
        for j in range(i):
            out.information[j, i] = out.information[i, j]

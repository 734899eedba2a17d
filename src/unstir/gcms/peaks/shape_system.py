"""The Gauss-Newton equations for peak shapes, with the spectra projected out."""

from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.jit import kernel, routine
from unstir.gcms.peaks.likelihood import Working
from unstir.gcms.peaks.regressions import Regressions
from unstir.gcms.peaks.scan_sums import add_scaled, number_pairs, shared_scans, sum_scans
from unstir.gcms.peaks.shapes import Profiles


class ShapeSystem(NamedTuple):
    """Gauss-Newton equations for the shapes, and what splitting each peak would gain."""

    information: Array  # (3 n_peaks, 3 n_peaks)
    pull: Array  # (3 n_peaks,)
    split_gain: Array  # (n_peaks,)


@kernel
def shape_system(
    profiles: Profiles, held: Array, weight: Array, working: Working, fits: Regressions
) -> ShapeSystem:
    """`weight` is the one that `fits` were made with; `working` is at their mean."""
    values, slopes, bounds = profiles
    (n_curves, n_ions), n_peaks = fits.heights.shape, len(slopes)
    n = 3 * n_peaks
    out = ShapeSystem(np.zeros((n, n)), np.zeros(n), np.zeros(n_peaks))
    pairs = np.zeros((n_peaks, n_curves), np.int64)
    cross = np.zeros((number_pairs(bounds, n_peaks, False, pairs), 3, n_ions))
    pulls, apex_information = np.zeros((n_peaks, 3, n_ions)), np.zeros((n_peaks, n_ions))
    _shape_pulls(slopes, bounds, held, weight, working, np.zeros(n_ions), pulls)
    _shape_products(values, slopes, bounds, weight, pairs, cross, apex_information)
    _direct_information(slopes, bounds, weight, fits.heights, out.information)
    used, scratch = np.zeros(n_curves, np.int64), np.zeros((2, n_curves, n))
    _project_out(pairs, cross, pulls, apex_information, fits, used, scratch, out)
    return out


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
                    add_scaled(pulls[k, p], slopes[k, p, t], residual)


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
        first, end = shared_scans(bounds, i, i)
        sum_scans(slopes[i, 0], slopes[i, 0], first, end, weight, apex_information[i])
        for j in range(len(values)):
            if pairs[i, j]:
                first, end = shared_scans(bounds, i, j)
                for p in range(3):
                    sum_scans(slopes[i, p], values[j], first, end, weight, cross[pairs[i, j], p])


@routine
def _direct_information(
    slopes: Array, bounds: Array, weight: Array, heights: Array, information: Array
) -> None:
    """The lower triangle, as if the spectra were known."""
    for i in range(len(slopes)):
        for j in range(i + 1):
            first, end = shared_scans(bounds, i, j)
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

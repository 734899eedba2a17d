"""One step for the peaks of a run, whose spectra are known.

A peak is its compound's template with four numbers of the run's own: a height, a shift in widths,
the log of a stretch, and a lean that stretches one side and shrinks the other. Each scan may also
deviate from that, by a share of the height. Deviations are eliminated scan by scan before the four
numbers move, so a tall peak gets a free profile while a faint one keeps to its template.
"""

from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.jit import kernel, routine
from unstir.gcms.joint.curves import Curves, Residuals
from unstir.gcms.peaks.scan_sums import add_scaled

HEIGHT, SHIFT, STRETCH, LEAN = range(4)
_SWEEPS = 25  # of coordinate descent in one step


class Templates(NamedTuple):
    """Curves of height 1, end to end. Times are points of an even grid on the batch's clock."""

    values: Array
    starts: Array  # of each curve in `values`
    firsts: Array  # the time of each curve's first value
    apexes: Array
    widths: Array


class System(NamedTuple):
    """The normal equations of the four numbers, and what gives the deviations afterwards."""

    information: Array  # (n_pairs, 4, 4)
    pull: Array  # (n_peaks, 4)
    scan_grams: Array  # a square for each scan, end to end
    scan_pulls: Array  # by entry


@kernel
def drawn(templates: Templates, numbers: Array, times: Array, curves: Curves) -> Array:
    """Each entry's value at height 1, then its slopes in the other three numbers."""
    out = np.zeros((len(curves.rows), 4))
    for t in range(len(times)):
        for e in range(curves.starts[t], curves.starts[t + 1]):
            k = curves.rows[e]
            width = templates.widths[k]
            after = times[t] - templates.apexes[k] - numbers[k, SHIFT] * width
            side = 1.0 if after > 0 else -1.0
            shrink = np.exp(-numbers[k, STRETCH] - side * numbers[k, LEAN])
            place = after * shrink + templates.apexes[k] - templates.firsts[k]
            if 0 <= place < templates.starts[k + 1] - templates.starts[k] - 1:
                cell = templates.starts[k] + int(place)
                rise = templates.values[cell + 1] - templates.values[cell]
                out[e, HEIGHT] = templates.values[cell] + (place - int(place)) * rise
                out[e, SHIFT] = -rise * shrink * width * numbers[k, HEIGHT]
                out[e, STRETCH] = -rise * shrink * after * numbers[k, HEIGHT]
                out[e, LEAN] = side * out[e, STRETCH]
    return out


@kernel
def peak_system(
    curves: Curves, spectra: Array, residuals: Residuals, slopes: Array, deviations: Array
) -> System:
    """`deviations` has two rows by entry: those that the curves hold now, and their variances."""
    starts, rows, _, pairs = curves
    n_cells = 0
    for t in range(len(starts) - 1):
        n_cells += (starts[t + 1] - starts[t]) ** 2
    information, pull = np.zeros((pairs[-1], 4, 4)), np.zeros((len(pairs) - 1, 4))
    system = System(information, pull, np.zeros(n_cells), np.zeros(len(rows)))
    weighted, column, cell = np.zeros(spectra.shape[1], np.float32), np.zeros(len(pairs)), 0
    for t in range(len(starts) - 1):
        here, n = slice(starts[t], starts[t + 1]), starts[t + 1] - starts[t]
        gram, wish = system.scan_grams[cell : cell + n * n], system.scan_pulls[here]
        weight, miss = residuals.weight[t], residuals.miss[t]
        _fill_scan(spectra, rows[here], slopes[here], weight, miss, weighted, gram, wish)
        for i in range(n):
            add_scaled(wish, deviations[0, starts[t] + i], gram[i * n : (i + 1) * n])
        _eliminate(deviations[1, here], column, gram, wish)
        _add_scan(rows[here], pairs, slopes[here], gram, wish, system)
        cell += n * n
    return system


@routine
def _fill_scan(
    spectra: Array,
    rows: Array,
    slopes: Array,
    weight: Array,
    miss: Array,
    weighted: Array,
    gram: Array,
    wish: Array,
) -> None:
    n = len(rows)
    for i in range(n):
        if slopes[i, HEIGHT]:
            spectrum = spectra[rows[i]]
            for m in range(len(weighted)):
                weighted[m] = weight[m] * spectrum[m]
            wish[i] = _dot(weighted, miss)
            for j in range(i + 1):
                if slopes[j, HEIGHT]:
                    gram[i * n + j] = gram[j * n + i] = _dot(weighted, spectra[rows[j]])


@routine
def _dot(a: Array, b: Array) -> float:
    """In single precision, which is twice as fast."""
    result = np.float32(0)
    for m in range(len(a)):
        result += a[m] * b[m]
    return float(result)


@routine
def _eliminate(variances: Array, column: Array, gram: Array, wish: Array) -> None:
    """Integrate each deviation out of the scan's equations (Sherman and Morrison)."""
    n = len(wish)
    for i in range(n):
        if variances[i]:
            share = variances[i] / (1 + variances[i] * gram[i * n + i])
            for j in range(n):
                column[j] = gram[i * n + j]
            add_scaled(wish, -share * wish[i], column)
            for j in range(n):
                add_scaled(gram[j * n : (j + 1) * n], -share * column[j], column)


@routine
def _add_scan(
    rows: Array, pairs: Array, slopes: Array, gram: Array, wish: Array, system: System
) -> None:
    n = len(rows)
    for i in range(n):
        for p in range(4):
            system.pull[rows[i], p] += wish[i] * slopes[i, p]
        for j in range(i, n):
            if gram[i * n + j]:
                pair = pairs[rows[i]] + rows[j] - rows[i]
                for p in range(4):
                    scale = gram[i * n + j] * slopes[i, p]
                    for q in range(4):
                        system.information[pair, p, q] += scale * slopes[j, q]


@kernel
def best_step(
    pairs: Array, information: Array, pull: Array, lowest: Array, highest: Array
) -> Array:
    """The least-squares change of all numbers within bounds, by coordinate descent."""
    n, step, pull, change, reach = len(pull), np.zeros(pull.shape), pull.copy(), np.zeros(4), 0
    for k in range(n):
        reach = max(reach, pairs[k + 1] - pairs[k])
    for _ in range(_SWEEPS):
        for k in range(n):
            own, gain = information[pairs[k]], 0.0
            for p in range(4):
                wanted = step[k, p] + pull[k, p] / (own[p, p] + 1e-30)
                change[p] = min(max(wanted, lowest[k, p]), highest[k, p]) - step[k, p]
                step[k, p] += change[p]
                gain += own[p, p] * change[p] ** 2
                add_scaled(pull[k], -change[p], own[p])
            for j in range(max(k - reach, 0), k + pairs[k + 1] - pairs[k] if gain else 0):
                if j > k:
                    for p in range(4):
                        for q in range(4):
                            pull[j, q] -= information[pairs[k] + j - k, p, q] * change[p]
                elif j < k and pairs[j] + k - j < pairs[j + 1]:
                    for q in range(4):
                        for p in range(4):
                            pull[j, q] -= information[pairs[j] + k - j, q, p] * change[p]
    return step


@kernel
def pulls_left(starts: Array, system: System, change: Array) -> Array:
    """Each entry's pull after its `change`. Times its variance, that is its deviation."""
    left, cell = system.scan_pulls.copy(), 0
    for t in range(len(starts) - 1):
        for e in range(starts[t], starts[t + 1]):
            for f in range(starts[t], starts[t + 1]):
                left[e] -= system.scan_grams[cell] * change[f]
                cell += 1
    return left

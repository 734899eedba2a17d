"""Compiled sums over scans, for all ions at once.

Arrays run over ions in their last axis. Sums are taken only where curves overlap, so the cost
follows the overlap and not the number of peaks.
"""

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.jit import inline, kernel, routine


@inline
def add_scaled(out: Array, scale: float, values: Array) -> None:
    for m in range(len(out)):
        out[m] += scale * values[m]


@routine
def total(values: Array) -> float:
    result = 0.0
    for m in range(len(values)):
        result += values[m]
    return result


@routine
def dot(a: Array, b: Array) -> float:
    """Over the length of `a`."""
    result = 0.0
    for m in range(len(a)):
        result += a[m] * b[m]
    return result


@routine
def sum_scans(a: Array, b: Array, first: int, end: int, rows: Array, out: Array) -> None:
    """Add a[t] * b[t] * rows[t] to `out` for each scan t; four share a pass, as stores are slow."""
    for t in range(first, end - 3, 4):
        p, q, r, s = a[t] * b[t], a[t + 1] * b[t + 1], a[t + 2] * b[t + 2], a[t + 3] * b[t + 3]
        row_p, row_q, row_r, row_s = rows[t], rows[t + 1], rows[t + 2], rows[t + 3]
        for m in range(len(out)):
            out[m] += p * row_p[m] + q * row_q[m] + r * row_r[m] + s * row_s[m]
    for t in range(max(end - (end - first) % 4, first), end):
        add_scaled(out, a[t] * b[t], rows[t])


@inline
def shared_scans(bounds: Array, i: int, j: int) -> tuple[int, int]:
    return max(bounds[i, 0], bounds[j, 0]), min(bounds[i, 1], bounds[j, 1])


@routine
def number_pairs(bounds: Array, n_rows: int, is_symmetric: bool, pairs: Array) -> int:
    """Give each pair of overlapping curves a number from 1 up; the others keep 0."""
    n_pairs = 1
    for i in range(n_rows):
        for j in range(i + 1 if is_symmetric else len(bounds)):
            first, end = shared_scans(bounds, i, j)
            if first < end:
                pairs[i, j] = n_pairs
                if is_symmetric:
                    pairs[j, i] = n_pairs
                n_pairs += 1
    return n_pairs


@kernel
def curve_sums(values: Array, bounds: Array, rows: Array) -> Array:
    """`values @ rows`."""
    sums, ones = np.zeros((len(values), rows.shape[1])), np.ones(len(rows))
    for k in range(len(values)):
        sum_scans(values[k], ones, bounds[k, 0], bounds[k, 1], rows, sums[k])
    return sums


@kernel
def curve_information(values: Array, bounds: Array, weight: Array) -> Array:
    """`values**2 @ weight`: one over the variance of each height, if its curve were alone."""
    sums = np.zeros((len(values), weight.shape[1]))
    for k in range(len(values)):
        sum_scans(values[k], values[k], bounds[k, 0], bounds[k, 1], weight, sums[k])
    return sums

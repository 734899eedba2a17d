"""Reduce each spot's counts to a Gaussian likelihood of its weights.

It is a weighted least-squares fit. Weights come from a first fit of the spot, the directions in
which cells of one type vary are integrated out, and the whole is widened by the slide's misfit.
"""

from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array, kernel_ready
from unstir.engine.jit import inline, lean_kernel
from unstir.engine.likelihood.family_kernels import negative_binomial_terms
from unstir.engine.parallel.blocks import blocks_of
from unstir.engine.vector import at_most, copy

# A first fit may wrongly leave a type out, so variances assume a share of the slide's average.
AVERAGE_SHARE = 0.25
_EXTRA_VARIANCE = 0.05  # as in a negative binomial; the directions carry the rest
_OUTLYING = 25.0  # a squared residual beyond this many variances counts for less
_PAIRS_AT_ONCE = 1024


class Evidence(NamedTuple):
    """Per spot, the log-likelihood shift . w - w . precision . w / 2, and its mean chi-square."""

    precision: Array
    shift: Array
    misfit: Array


def variance_ratio(mean: Array) -> Array:
    """The variance of a count over that of a Poisson one."""
    return 1 + _EXTRA_VARIANCE * mean


def evidence_of(
    counts: Array,
    first_fit: Array,
    profiles: Array,
    directions: Array,
    average: Array,
    dispersion: float,
    used: Array | float = 1.0,
) -> Evidence:
    """Serial. `first_fit` holds shares of each spot's total, and `used` may mask genes."""
    (n_spots, n_genes), n_types = counts.shape, len(profiles)
    counts, rows = (
        kernel_ready(x, np.float32) for x in (counts, np.vstack([profiles, directions]))
    )
    typical, used = (
        kernel_ready(np.broadcast_to(x, n_genes), np.float32) for x in (average @ profiles, used)
    )
    out = Evidence(
        np.empty((n_spots, n_types, n_types)), *map(np.empty, (first_fit.shape, n_spots))
    )
    # Whole products are far faster than a pass over the profiles for each spot.
    weights, depths = first_fit.astype(np.float32).dot(rows[:n_types]), np.empty(n_spots)
    _weigh(counts, typical, used, weights, depths, out.misfit)
    triangles = _gram_triangles(weights, rows)
    shifts = np.multiply(weights, counts, out=weights).dot(rows.T).astype(float)
    _reduce(triangles, shifts, depths, float(dispersion), np.zeros((len(rows), len(rows))), out)
    return out


def _gram_triangles(weights: Array, rows: Array) -> Array:
    """For each spot's weights, the lower triangle of the rows' Gram matrix, row after row."""
    down, across = np.tril_indices(len(rows))
    triangles = np.empty((len(weights), len(down)), np.float32)
    for band in blocks_of(len(down), _PAIRS_AT_ONCE):
        pairs = np.empty((band.stop - band.start, rows.shape[1]), np.float32)
        _multiply_pairs(rows, down[band], across[band], pairs)
        triangles[:, band] = weights.dot(pairs.T)
    return triangles


@lean_kernel
def _multiply_pairs(rows: Array, down: Array, across: Array, pairs: Array) -> None:
    for k in range(len(pairs)):
        pair, one, other = pairs[k], rows[down[k]], rows[across[k]]
        for g in range(len(pair)):
            pair[g] = one[g] * other[g]


@lean_kernel
def _weigh(
    counts: Array, typical: Array, used: Array, weights: Array, depths: Array, misfit: Array
) -> None:
    """`weights` comes in holding each gene's fitted share of its spot."""
    real = weights.dtype.type
    for i in range(len(counts)):
        observed, weight = counts[i], weights[i]
        depth = total = real(0)
        for g in range(len(observed)):
            depth += observed[g]
        for g in range(len(observed)):
            count, fitted = observed[g], depth * weight[g]
            mean = fitted + real(AVERAGE_SHARE) * (depth * typical[g] - fitted)
            information = negative_binomial_terms(count, mean, real(_EXTRA_VARIANCE))[3] * used[g]
            square = (count - fitted) * (count - fitted) * information
            # A single count is never an outlier, however small its mean.
            trust = at_most(real(_OUTLYING) * (real(1) + information) / square, real(1))
            weight[g] = information * trust
            total += square * trust
        depths[i], misfit[i] = depth, total / len(observed)


@inline
def _integrate_out(gram: Array, shift: Array, n_kept: int, prior_precision: float) -> None:
    """In place, on the lower triangle."""
    for last in range(len(shift) - 1, n_kept - 1, -1):
        inverse, outgoing = 1 / (gram[last, last] + prior_precision), gram[last]
        for i in range(last):
            factor, row = outgoing[i] * inverse, gram[i]
            shift[i] -= factor * shift[last]
            for j in range(i + 1):
                row[j] -= factor * outgoing[j]


@lean_kernel
def _reduce(
    triangles: Array, shifts: Array, depths: Array, dispersion: float, gram: Array, out: Evidence
) -> None:
    n_types = out.shift.shape[1]
    for i in range(len(triangles)):
        depth, shift, precision = depths[i], shifts[i], out.precision[i]
        scale = depth / dispersion
        for k in range(len(gram)):
            shift[k] *= scale
            row, given = gram[k], triangles[i, k * (k + 1) // 2 :]
            for j in range(k + 1):
                row[j] = given[j] * (scale * depth)
        _integrate_out(gram, shift, n_types, max(depth, 1.0))
        copy(shift[:n_types], out.shift[i])
        for k in range(n_types):
            for j in range(k + 1):
                precision[k, j] = precision[j, k] = gram[k, j]

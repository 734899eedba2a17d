"""Reduce each spot's counts to a Gaussian likelihood of its weights.

It is a weighted least-squares fit. Weights come from a first fit of the spot, the directions in
which cells of one type vary are integrated out, and the whole is widened by the slide's misfit.
"""

from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array, aligned_zeros, kernel_ready, padded
from unstir.engine.family_kernels import negative_binomial_terms
from unstir.engine.jit import inline, lean_kernel
from unstir.engine.vector import at_most, combine, copy, project, weighted_gram

# A first fit may wrongly leave a type out, so variances assume a share of the slide's average.
AVERAGE_SHARE = 0.25
_EXTRA_VARIANCE = 0.05  # as in a negative binomial; the directions carry the rest
_OUTLYING = 25.0  # a squared residual beyond this many variances counts for less


class Evidence(NamedTuple):
    """Per spot, the log-likelihood shift . w - w . precision . w / 2, and its mean chi-square."""

    precision: Array
    shift: Array
    misfit: Array


class _Design(NamedTuple):
    rows: Array  # the profiles, then the directions; padded
    average: Array  # the slide's mean weights
    gene_weight: Array
    dispersion: float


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
    n_rows, length = n_types + len(directions), padded(n_genes)
    design = _Design(
        aligned_zeros((n_rows, length), np.float32),
        kernel_ready(average, float),
        aligned_zeros((length,), np.float32),
        float(dispersion),
    )
    design.rows[:, :n_genes] = np.vstack([profiles, directions])
    design.gene_weight[:n_genes] = used
    out = Evidence(
        np.empty((n_spots, n_types, n_types)), *map(np.empty, (first_fit.shape, n_spots))
    )
    scratch = (
        aligned_zeros((5, length), np.float32),
        np.zeros((n_rows + 2, n_rows)),
        np.arange(n_rows),
    )
    _reduce(kernel_ready(counts, np.float32), kernel_ready(first_fit, float), design, *scratch, out)
    return out


@inline
def _weigh_genes(counts: Array, fitted: Array, typical: Array, used: Array, weight: Array) -> float:
    """Fill in each gene's weight, and return the sum of the weighted squared residuals."""
    real = weight.dtype.type
    total: float = real(0)
    for g in range(len(weight)):
        mean = fitted[g] + real(AVERAGE_SHARE) * (typical[g] - fitted[g])
        information = negative_binomial_terms(counts[g], mean, real(_EXTRA_VARIANCE))[3] * used[g]
        square = (counts[g] - fitted[g]) * (counts[g] - fitted[g]) * information
        # A single count is never an outlier, however small its mean.
        trust = at_most(real(_OUTLYING) * (real(1) + information) / square, real(1))
        weight[g] = information * trust
        total += square * trust
    return total


@inline
def _integrate_out(gram: Array, shift: Array, n_kept: int, prior_precision: float) -> None:
    for last in range(len(shift) - 1, n_kept - 1, -1):
        inverse = 1 / (gram[last, last] + prior_precision)
        for i in range(last):
            factor = gram[last, i] * inverse
            shift[i] -= factor * shift[last]
            for j in range(last):
                gram[i, j] -= factor * gram[last, j]


@lean_kernel
def _reduce(
    counts: Array,
    first_fit: Array,
    design: _Design,
    genes: Array,
    square: Array,
    every: Array,
    out: Evidence,
) -> None:
    observed, fitted, typical, weight, spare = genes[0], genes[1], genes[2], genes[3], genes[4]
    n_rows, n_types = len(every), first_fit.shape[1]
    gram, shift, scaled = square[:n_rows], square[n_rows], square[n_rows + 1]
    for i in range(len(counts)):
        copy(counts[i], observed)
        depth = np.float32(0)
        for g in range(len(observed)):
            depth += observed[g]
        for shares, mean in ((first_fit[i], fitted), (design.average, typical)):
            for k in range(n_types):
                scaled[k] = depth * shares[k]
            mean[:] = 0
            combine(design.rows, every, n_types, scaled, mean)
        chi_square = _weigh_genes(observed, fitted, typical, design.gene_weight, weight)
        out.misfit[i] = chi_square / counts.shape[1]
        weighted_gram(design.rows, every, n_rows, weight, spare, gram)
        for g in range(len(spare)):
            spare[g] = weight[g] * observed[g]
        project(design.rows, every, n_rows, spare, shift)
        scale = depth / design.dispersion
        for k in range(n_rows):
            shift[k] *= scale
            for j in range(n_rows):
                gram[k, j] *= scale * depth
        _integrate_out(gram, shift, n_types, max(float(depth), 1.0))
        copy(shift[:n_types], out.shift[i])
        for k in range(n_types):
            copy(gram[k, :n_types], out.precision[i, k])

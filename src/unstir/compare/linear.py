"""Weighted linear models of many features on one design, with variances shared between them.

The moderated t-test is that of Smyth (2004), as in limma's `lmFit` and `eBayes`.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from unstir.engine.arrays import Array

_ALIASED = 1e-10  # of a column's sum of squares; with less left, others explain it
_LEAST_VARIANCE = 1e-5  # of the median; a variance of zero has no logarithm


class Fit(NamedTuple):
    """By feature. A coefficient that the feature's samples cannot tell from others is NaN."""

    coefficients: Array  # (n_features, n_columns)
    unscaled: Array  # their variances, over the residual variance
    residuals: Array  # (n_features, n_samples)
    squares: Array  # the weighted sum of squared residuals
    freedom: Array
    log_determinant: Array  # of the weighted Gram matrix


class Moderated(NamedTuple):
    """Each feature's variance, drawn toward a prior, and its degrees of freedom."""

    variance: Array
    freedom: Array
    prior_freedom: float


def fit(values: Array, weights: Array, columns: Array, blocks: Array) -> Fit:
    """Least squares on the `columns` (n_samples, n_columns) and a level for each block.

    `values` and `weights` are (n_features, n_samples); a NaN or a weight of zero leaves a sample
    out. Blocks are taken out by centring, so that a hundred pairs cost no more than one.
    """
    weights = np.where(np.isnan(values), 0.0, weights)
    members = (blocks[:, None] == np.arange(blocks.max() + 1)).astype(float)
    totals = weights @ members

    def centred(x: Array) -> Array:
        means = (weights * x) @ members / np.where(totals > 0, totals, 1)
        return np.asarray(x - means[:, blocks])

    y = centred(np.nan_to_num(values))
    scales = np.sqrt(weights @ columns**2) + 1e-300
    x = np.stack([centred(column) for column in columns.T], axis=1) / scales[..., None]
    weighted = x * weights[:, None]
    sizes, axes = np.linalg.eigh(weighted @ x.mT)
    is_kept = sizes > _ALIASED
    sizes = np.where(is_kept, sizes, 1)
    inverse = (axes * (is_kept / sizes)[:, None]) @ axes.mT
    coefficients = np.matvec(inverse, np.matvec(weighted, y))
    residuals = (y - np.vecmat(coefficients, x)) * (weights > 0)
    scales = np.where(np.matvec(axes**2, 1.0 - is_kept) < 1e-8, scales, np.nan)
    return Fit(
        coefficients / scales,
        np.diagonal(inverse, axis1=1, axis2=2) / scales**2,
        residuals,
        (weights * residuals**2).sum(axis=1),
        (weights > 0).sum(axis=1) - (totals > 0).sum(axis=1) - is_kept.sum(axis=1),
        np.log(sizes).sum(axis=1)
        + np.nansum(2 * np.log(scales), axis=1)
        + np.log(np.where(totals > 0, totals, 1)).sum(axis=1),
    )


def moderate(squares: Array, freedom: Array, covariates: Array | None = None) -> Moderated:
    """Fit a scaled F law to the variances by the moments of their logarithms.

    With `covariates` (n_features, n), the prior's logarithm is linear in them. Every feature
    must have a degree of freedom.
    """
    variance = squares / freedom
    floored = np.maximum(variance, _LEAST_VARIANCE * (np.median(variance) or variance.max() or 1))
    logs = np.log(floored) - special.digamma(freedom / 2) + np.log(freedom / 2)
    basis = np.column_stack([np.ones(len(logs)), *([] if covariates is None else covariates.T)])
    coefficients, _, rank, _ = np.linalg.lstsq(basis, logs)
    if len(logs) <= rank:
        return Moderated(floored, freedom, 0.0)
    centre = basis @ coefficients
    spread = ((logs - centre) ** 2).sum() / (len(logs) - rank)
    excess = spread - special.polygamma(1, freedom / 2).mean()
    if excess <= 0:
        prior = np.full(len(logs), floored.mean()) if covariates is None else np.exp(centre)
        return Moderated(prior, np.full(len(logs), freedom.sum()), math.inf)
    prior_freedom = 2 * _inverse_trigamma(excess)
    prior = np.exp(centre + special.digamma(prior_freedom / 2) - math.log(prior_freedom / 2))
    total = freedom + prior_freedom
    shrunk = (squares + prior_freedom * prior) / total
    return Moderated(shrunk, np.minimum(total, freedom.sum()), prior_freedom)


def _inverse_trigamma(value: float) -> float:
    """Newton's method on the reciprocal of trigamma, which is nearly a straight line."""
    x = 0.5 + 1 / value
    for _ in range(50):
        trigamma = special.polygamma(1, x)
        step = trigamma * (1 - trigamma / value) / special.polygamma(2, x)
        x += step
        if abs(step) < 1e-10 * x:
            break
    return float(x)


def false_discovery_rates(p: Array) -> Array:
    """Benjamini and Hochberg's adjustment. NaN stays NaN, and does not count as a test."""
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    scaled = p[order] * len(order) / np.arange(1, len(order) + 1)
    q = np.full(len(p), np.nan)
    q[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return q

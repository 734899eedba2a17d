"""Each gene's rate in each cell type, by Poisson regression on the spots' shares of RNA.

A spot's expected count of a gene is its exposures, one for each type, times the gene's rates.
"""

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.likelihood.families import Poisson
from unstir.engine.parallel.blocks import map_blocks
from unstir.engine.row_solver.rows import solve_rows

_TRACE = 1e-3  # of every type in every spot and gene, so that no count is impossible
_AVERAGE_SHARE = 0.05  # of a gene's mean rate; variances assume it where the fit expects nothing
_REGION_SPOTS = 100  # fewer cannot tell the types' rates apart
_MOST_REGIONS = 64
_ROUNDS = 12  # of the regions' variances; the split changes by under 1% after that
_VALUES_AT_ONCE = 1 << 21


def regress(counts: Array, exposure: Array) -> Array:
    """Rates (n_types, n_genes), from counts (n, n_genes) and exposures (n, n_types)."""
    blurred = (
        exposure + _TRACE * exposure.sum(axis=1)[:, None] * exposure.sum(axis=0) / exposure.sum()
    )
    rates = solve_rows(counts.T, blurred.T.astype(np.float32), Poisson()).weights.T
    return np.asarray(rates + _TRACE * counts.sum(axis=0) / exposure.sum())


def _weights(exposure: Array, rates: Array, usual: Array) -> Array:
    """One over each count's Poisson variance. `usual` is each gene's rate over all types."""
    return np.asarray(1 / (exposure @ (rates + _AVERAGE_SHARE * usual) + 1e-12))


def _information(exposure: Array, weights: Array) -> Array:
    """(n_genes, n_types, n_types)."""
    n_types = exposure.shape[1]
    pairs = (exposure[:, :, None] * exposure[:, None]).reshape(len(exposure), -1)
    return np.asarray((weights.T @ pairs).reshape(-1, n_types, n_types))


def _dispersion(counts: Array, exposure: Array, rates: Array, weights: Array) -> Array:
    squares = ((counts - exposure @ rates) ** 2 * weights).sum(axis=0)
    return np.asarray(np.maximum(squares / max(len(counts) - len(rates), 1), 1))


def rate_variances(counts: Array, exposure: Array, rates: Array, usual: Array) -> Array:
    """(n_types, n_genes), if the rates were the `usual` ones (n_types, n_genes) of other slides.

    A slide's own rates would make a low one seem surer than a high one.
    """
    weights = _weights(exposure, usual, usual.mean(axis=0))
    information = _information(exposure, weights)
    ridge = 1e-9 * np.trace(information, axis1=1, axis2=2)[:, None, None] * np.eye(len(rates))
    variances = np.diagonal(np.linalg.inv(information + ridge), axis1=1, axis2=2).T
    return np.asarray(variances * _dispersion(counts, exposure, rates, weights))


def regions_of(sections: list[Array], points: Array | None) -> list[Array]:
    """Halve the largest section or region along its longer side, for as long as it is large."""
    regions = [rows for rows in sections if len(rows)]
    while points is not None and len(regions) < _MOST_REGIONS:
        largest = int(np.argmax([len(rows) for rows in regions]))
        if len(rows := regions[largest]) < 2 * _REGION_SPOTS:
            break
        own = np.nan_to_num(points[rows])
        order = np.lexsort([*own.T, own[:, np.ptp(own, axis=0).argmax()]])
        regions[largest : largest + 1] = np.array_split(rows[order], 2)
    return regions


def regional_rates(counts: Array, exposure: Array, regions: list[Array], rates: Array) -> Array:
    """(n_regions, n_types, n_genes), drawn toward their mean by as much as the counts allow.

    Each type has its own variance between regions for each gene. It goes to zero for a type
    that does not change, so a change in one type is not spread over the others.
    """
    if len(regions) == 1:
        return rates[None]
    usual = counts.sum(axis=0) / exposure.sum()

    def fit(genes: slice) -> Array:
        observed, common = counts[:, genes], rates[:, genes]
        weights = _weights(exposure, common, usual[genes])
        weights /= _dispersion(observed, exposure, common, weights)
        information = np.stack([_information(exposure[r], weights[r]) for r in regions])
        scores = np.stack([(weights[r] * observed[r]).T @ exposure[r] for r in regions])
        scale = (common + usual[genes] + 1e-12).T  # so that all unknowns are near 1
        information *= scale[..., None] * scale[:, None]
        found = _shrunk(information, scores * scale) * scale
        return np.asarray(np.maximum(found, _TRACE * usual[genes, None]).swapaxes(1, 2))

    per_gene = len(counts) + len(regions) * len(rates) ** 2
    return np.concatenate(map_blocks(fit, len(usual), max(_VALUES_AT_ONCE // per_gene, 1)), axis=2)


def _shrunk(information: Array, scores: Array) -> Array:
    """Random effects by region (the first axis), with MacKay's updates of their variances."""
    identity, variance = np.eye(scores.shape[-1]), np.full(scores.shape[1:], 0.1)
    for _ in range(_ROUNDS):
        damping = np.linalg.inv(identity + information * variance[:, None])
        precision, pull = damping @ information, np.matvec(damping, scores)
        covariance = np.linalg.inv(precision.sum(axis=0) + 1e-3 * identity)
        mean = np.matvec(covariance, pull.sum(axis=0))
        surprise = pull - np.matvec(precision, mean)
        effects = mean + variance * surprise
        expected = precision - precision @ covariance @ precision
        expected = np.diagonal(expected, axis1=2, axis2=3).sum(axis=0)
        variance *= (surprise**2).sum(axis=0) / np.maximum(expected, 1e-12)
        np.minimum(variance, 100, out=variance)
    return np.asarray(effects)

"""Proposals of factors with more or fewer components. A descent then makes the best of each."""

import numpy as np
from scipy import optimize

from unstir.engine.arrays import Array
from unstir.engine.likelihood.families import Family
from unstir.models.nmf.data.factors import Factors
from unstir.models.nmf.data.observed import Observed
from unstir.models.nmf.fit.start import larger_halves
from unstir.models.nmf.rank.leftover import Leftover

_FLOOR = 0.02  # of a new part's mean, so that no entry starts at its bound
_TILT = 0.5  # the most by which a split changes an entry, as a share


def added(
    observed: Observed, noise: Family, factors: Factors, leftover: Leftover, count: int
) -> Factors:
    """New parts, as yet unused, along the directions in which the residuals are largest."""
    _, right = larger_halves(leftover.left[:, :count], leftover.right[:, :count])
    parts = (right + _FLOOR * right.mean(axis=0)).T / observed.scales(noise.power)[1]
    weights = np.zeros((observed.shape[0], count))
    return Factors(np.hstack([factors.weights, weights]), np.vstack([factors.parts, parts]))


def split(factors: Factors, leftover: Leftover, n_fixed: int) -> Factors:
    """Pull in two the component that lies under the leading residual direction."""
    weights, parts = factors
    left, right = leftover.left[:, 0], leftover.right[:, 0]
    row_shares = _shares(weights * parts.sum(axis=1))
    column_shares = _shares(parts.T * weights.sum(axis=0))
    overlap = (
        (left**2 @ row_shares)
        * (right**2 @ column_shares)
        / np.sqrt(row_shares.sum(axis=0) * column_shares.sum(axis=0) + 1e-30)
    )
    chosen = int(overlap.argmax())
    tilt = _TILT * np.tanh(right / (np.sqrt(np.mean(right**2)) + 1e-30))
    weights = np.hstack([weights, weights[:, [chosen]] / 2])
    parts = np.vstack([parts, parts[chosen] * (1 + tilt)])
    weights[:, chosen] /= 2
    if chosen >= n_fixed:
        parts[chosen] *= 1 - tilt
    return Factors(weights, parts)


def _shares(amounts: Array) -> Array:
    return np.asarray(amounts / (amounts.sum(axis=1, keepdims=True) + 1e-300))


def reductions(
    observed: Observed, noise: Family, factors: Factors, n_fixed: int, most: int
) -> list[tuple[str, Factors]]:
    """The cheapest ways, by least squares, to do without one component.

    To delete it, other parts stand in for its part and take on its weights. To merge it, other
    components stand in for its weights and take in its part.
    """
    down, across = observed.scales(noise.power if noise.link == "identity" else 0)
    scaled = factors.weights * down[:, None], (factors.parts * across).T
    roots = [np.asarray(np.linalg.qr(side, mode="r")) for side in scaled]
    options: list[tuple[float, int, str, Array, Array]] = []
    for gone in range(n_fixed, factors.rank):
        for move, side, first in (("delete", 1, 0), ("merge", 0, n_fixed)):
            root, other = roots[side], roots[1 - side]
            heirs = np.setdiff1d(np.arange(first, factors.rank), gone)
            if len(heirs):
                shares, miss = optimize.nnls(
                    root[:, heirs], root[:, gone], maxiter=100 * len(heirs)
                )
                options.append(
                    (float(miss * np.linalg.norm(other[:, gone])), gone, move, heirs, shares)
                )
    proposals: dict[int, tuple[str, Factors]] = {}
    for _, gone, move, heirs, shares in sorted(options, key=lambda option: option[0]):
        if gone not in proposals and len(proposals) < most:
            weights, parts = factors.weights.copy(), factors.parts.copy()
            if move == "delete":
                weights[:, heirs] += np.outer(weights[:, gone], shares)
            else:
                parts[heirs] += np.outer(shares, parts[gone])
            proposals[gone] = move, Factors(weights, parts).only(np.arange(factors.rank) != gone)
    return list(proposals.values())

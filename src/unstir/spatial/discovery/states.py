"""The states of a cell type: extreme profiles between which its reference cells lie."""

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.row_solver.rows import proportions_of
from unstir.spatial.data.reference import leading_directions

DISPERSION = 0.1  # of the negative binomial under which missing types are sought
_FEWEST_CELLS = 20
_ROUNDS = 25


def state_factors(cells: Array, n_directions: int) -> Array:
    """By how much each gene is up in each state, (2 * n_directions, n_genes), or no rows.

    It is an NMF of one type's `cells`, started from both ends of their main directions. Each
    state is held toward the type's mean by one count a gene.
    """
    cells = cells[cells.any(axis=1)]
    if len(cells) < _FEWEST_CELLS or not n_directions:
        return np.zeros((0, cells.shape[1]))
    sizes, profile = cells.sum(axis=1, keepdims=True), proportions_of(cells.sum(axis=0) + 0.1)
    mean = sizes * profile
    residuals = (cells - mean) / np.sqrt(mean * (1 + DISPERSION * mean) + 0.1)
    scores = residuals @ leading_directions(np.clip(residuals, -4, 4), n_directions)[1].T
    scores = np.clip(scores / (scores.std(axis=0) + 1e-9), -2, 2)
    amounts = sizes * proportions_of(np.exp(np.hstack([scores, -scores])))
    states, hold = np.tile(profile, (amounts.shape[1], 1)), len(profile)
    for _ in range(_ROUNDS):
        ratio, weight = update_terms(cells, amounts @ states)
        credited, exposure = states * (amounts.T @ ratio), amounts.T @ weight
        states = proportions_of((credited + hold * profile) / (exposure + hold))
        ratio, weight = update_terms(cells, amounts @ states)
        amounts *= (ratio @ states.T) / (weight @ states.T)
    return np.asarray(states / profile)


def update_terms(counts: Array, mean: Array) -> tuple[Array, Array]:
    """What a multiplicative update sums above and below the line, for each entry."""
    weight = 1 / (1 + DISPERSION * mean)
    return weight * counts / (mean + 1e-6), weight

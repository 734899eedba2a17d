"""Why a fit has its rank: the objective at the ranks around it, and each component's worth."""

from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.models.nmf import moves
from unstir.models.nmf.descent import Objective
from unstir.models.nmf.observed import Factors
from unstir.models.nmf.price import RankPrice
from unstir.models.nmf.residuals import leftover
from unstir.models.nmf.start import lifted

_BELOW, _ABOVE = 3, 2
_SAMPLE_ENTRIES = 1 << 20


class Evidence(NamedTuple):
    """All on the scale of the objective, under the fit's noise model.

    Attributes
    ----------
    ranks, objectives
        The fit's own rank and its neighbours, each reached by one move and a descent.
    worth : (n_components,)
        The rise of the objective when a component is taken out and the weights are refitted.
    """

    ranks: Array
    objectives: Array
    worth: Array


def weigh(
    objective: Objective, price: RankPrice, factors: Factors, rng: np.random.Generator
) -> Evidence:
    observed, noise, n_fixed = objective.observed, objective.noise, objective.n_fixed
    losses = {factors.rank: objective.value(factors)}
    lower = higher = factors
    for _ in range(min(_BELOW, factors.rank - max(n_fixed, 1))):
        proposal = moves.reductions(observed, noise, lower, n_fixed, 1)[0][1]
        lower, trace, _ = objective.descend(lifted(observed, noise, proposal, n_fixed))
        losses[lower.rank] = trace[-1]
    for _ in range(min(_ABOVE, min(observed.shape) - factors.rank)):
        rest = leftover(observed, noise, higher, 1, rng)
        higher, trace, _ = objective.descend(moves.added(observed, noise, higher, rest, 1))
        losses[higher.rank] = trace[-1]
    ranks = sorted(losses)
    objectives = [losses[rank] + price.total(rank) for rank in ranks]
    return Evidence(np.array(ranks), np.array(objectives), _worth(objective, factors))


def _worth(objective: Objective, factors: Factors) -> Array:
    """From evenly spaced rows, if the matrix is large."""
    n_rows, n_columns = objective.observed.shape
    chosen = np.linspace(0, n_rows - 1, min(n_rows, max(_SAMPLE_ENTRIES // n_columns, 200))).astype(
        int
    )
    rows = objective.observed.rows.only(chosen)

    def loss(without: int) -> float:
        allowed = np.arange(factors.rank) != without
        return float(
            rows.solve(
                factors.parts, objective.noise, None, allowed=allowed, tolerance=0.01
            ).objective.sum()
        )

    rises = np.array([loss(gone) for gone in range(factors.rank)]) - loss(-1)
    return np.asarray(2 * np.maximum(rises, 0) * n_rows / len(chosen))

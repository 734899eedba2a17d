"""Why a fit has its rank: the objective at the ranks around it, and each component's worth."""

from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.matrices.passes import evenly_spaced
from unstir.models.nmf.data.factors import Factors
from unstir.models.nmf.fit.descent import Objective
from unstir.models.nmf.fit.start import lifted
from unstir.models.nmf.rank import moves
from unstir.models.nmf.rank.leftover import leftover
from unstir.models.nmf.rank.price import RankPrice

_BELOW, _ABOVE = 3, 2
_SAMPLE_ENTRIES = 1 << 20


class Evidence(NamedTuple):
    """All on the scale of the objective, under the fit's noise model.

    Attributes
    ----------
    ranks, objectives
        The fit's own rank and its neighbours, each reached by a move and a descent. Where the
        residuals hold no direction worth a trial, the rise is that by which it falls short.
    worth : (n_components,)
        The rise of the objective when a component is taken out and the weights are refitted.
    """

    ranks: Array
    objectives: Array
    worth: Array


def weigh(
    objective: Objective, price: RankPrice, factors: Factors, rng: np.random.Generator, nearby: bool
) -> Evidence:
    observed, noise, n_fixed = objective.observed, objective.noise, objective.n_fixed
    chosen = objective.value(factors) + price.total(factors.rank)
    values = {factors.rank: chosen}
    if not nearby:
        return Evidence(np.array([factors.rank]), np.array([chosen]), _worth(objective, factors))

    def tried(proposal: Factors) -> Factors:
        """Like a trial of the search, it ends once it gains little beside what it falls short."""
        charge = price.total(proposal.rank)
        descent = objective.descend(proposal, chosen - charge)
        values[proposal.rank] = descent.trace[-1] + charge
        return descent.factors

    def smaller(near: Factors) -> Factors:
        proposal = moves.reductions(observed, noise, near, n_fixed, 1)[0][1]
        return lifted(observed, noise, proposal, n_fixed)

    near = factors
    for _ in range(
        min(1 if observed.is_dear(factors.rank) else _BELOW, factors.rank - max(n_fixed, 1))
    ):
        near = smaller(near)  # frees the last rank's factors before the descent
        near = tried(near)
    rest = leftover(observed, noise, factors, _ABOVE, rng)
    shortfalls = price.bar(factors.rank, rest.scrambled) - rest.energies
    for added, shortfall in enumerate(shortfalls[: max(min(observed.shape) - factors.rank, 0)], 1):
        if shortfall > 0:  # the search goes by this, and makes no trial
            values[factors.rank + added] = values[factors.rank + added - 1] + shortfall
        else:
            tried(moves.added(observed, noise, factors, rest, added))
    ranks, objectives = np.transpose(sorted(values.items()))
    return Evidence(ranks.astype(int), objectives, _worth(objective, factors))


def _worth(objective: Objective, factors: Factors) -> Array:
    """From evenly spaced rows, if the matrix is large."""
    n_rows, n_columns = objective.observed.shape
    chosen = evenly_spaced(n_rows, max(_SAMPLE_ENTRIES // n_columns, 200))
    rows = objective.observed.rows.only(chosen)

    def loss(without: int) -> float:
        allowed = np.arange(factors.rank) != without
        fit = rows.solve(factors.parts, objective.noise, None, allowed=allowed, tolerance=0.01)
        return float(fit.objective.sum())

    rises = np.array([loss(gone) for gone in range(factors.rank)]) - loss(-1)
    return np.asarray(2 * np.maximum(rises, 0) * n_rows / len(chosen))

"""Quick fits at the ranks around the chosen one: how well each fits, returns, and splits."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import optimize

from unstir.engine.arrays import Array, dense
from unstir.engine.matrices.passes import evenly_spaced
from unstir.engine.parallel.blocks import map_items
from unstir.engine.row_solver.rows import proportions_of
from unstir.models.nmf.data.factors import Factors, unit_rows
from unstir.models.nmf.data.observed import Observed
from unstir.models.nmf.fit.start import least_squares_fit

_AROUND = 3  # ranks on each side
_RESAMPLES = 3
_ROWS, _COLUMNS = 300, 400  # the survey is to cost less than the fit


class Survey(NamedTuple):
    """Least-squares fits to evenly spaced rows and the columns that vary most.

    Attributes
    ----------
    ranks
    unexplained
        The share of the sum of squares that each rank leaves, with the noise evened out.
    stability
        The cosine of the least stable part with its partner, on average over resampled rows.
    shares
        For each rank, each part's share of the signal.
    splits
        For each rank but the last, the share of the signal that goes from each of its parts to
        each of the next rank's.
    """

    ranks: Array
    unexplained: Array
    stability: Array
    shares: list[Array]
    splits: list[Array]


def survey(observed: Observed, power: int, rank: int, rng: np.random.Generator) -> Survey:
    rows = evenly_spaced(observed.shape[0], max(_ROWS, 4 * rank))
    down, across = observed.scales(power)
    values = dense(observed.rows.values[rows]) * down[rows, None] * across
    level = np.outer(observed.row_level[rows] * down[rows], observed.column_level * across)
    columns = np.argsort(-((values - level) ** 2).sum(axis=0), kind="stable")[:_COLUMNS]
    values, across = np.ascontiguousarray(values[:, columns]), across[columns]
    highest = min(rank + _AROUND, *values.shape)
    ranks = np.arange(max(min(rank - _AROUND, highest), 1), highest + 1)
    # Every row keeps a little weight, so that each scale has an inverse.
    draws = 1e-6 + rng.multinomial(len(rows), np.full(len(rows), 1 / len(rows)), _RESAMPLES)

    def fitted(rank: int, times: Array) -> Factors:
        scales, no_fixed = (np.sqrt(times), np.ones(len(columns))), np.zeros((0, len(columns)))
        matrices = values, values.T
        return least_squares_fit(matrices, scales, rank, no_fixed, np.random.default_rng(0))

    def examined(rank: int) -> tuple[Factors, float]:
        factors = fitted(rank, np.ones(len(rows)))
        lowest = [matched(factors.parts, fitted(rank, times).parts).min() for times in draws]
        return factors, float(np.mean(lowest))

    fits, stability = zip(*map_items(examined, ranks.tolist()), strict=True)
    left = [np.sum((values - weights @ parts) ** 2) for weights, parts in fits]
    amounts = [(1 / down[rows] @ weights) * (parts @ (1 / across)) for weights, parts in fits]
    shares = [proportions_of(amount) for amount in amounts]
    profiles = [proportions_of(fit.parts / across) * across for fit in fits]
    splits = [
        share[:, None] * _heirs(*pair)
        for share, pair in zip(shares, pairwise(profiles), strict=False)
    ]
    unexplained = np.array(left) / (np.sum(values**2) or 1)
    return Survey(ranks, unexplained, np.array(stability), shares, splits)


def matched(parts: Array, others: Array) -> Array:
    """Each part's cosine with its partner, under the best pairing."""
    similarity = unit_rows(parts) @ unit_rows(others).T
    return np.asarray(similarity[optimize.linear_sum_assignment(-similarity)])


def _heirs(parts: Array, finer: Array) -> Array:
    shares = [optimize.nnls(finer.T, part, maxiter=100 * len(finer))[0] for part in parts]
    return proportions_of(np.array(shares))

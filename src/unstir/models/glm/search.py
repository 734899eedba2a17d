"""Search for the set of predictors that earn their price."""

from collections.abc import Iterator

import numpy as np

from unstir.engine.arrays import Array
from unstir.models.glm.forecast import Pool, forecast
from unstir.models.glm.regression import Fit, Regression

POOLED = 256  # predictors among which moves are sought between two looks at all of them
_TRIED = 4  # moves refitted in each round, best forecast first
_DETOURS = 12  # uphill moves from which a second move is tried
# An excursion adds up to 32 predictors, in strides short enough that forecasts still hold.
_STRIDES, _STRIDE = 8, 4


def search(problem: Regression, fit: Fit) -> Fit:
    """Add, drop and swap predictors while that pays, in one move or in two."""
    while True:
        start, pool = fit, _screened(problem, fit)
        while better := _improved(problem, fit, pool):
            fit = better
        if fit is start or len(pool.members) == len(problem.predictors):
            return fit


def explore(problem: Regression, empty: Fit, is_free: bool) -> Fit:
    """Take in predictors whatever their price and drop the weakest again, while that pays.

    Where several predictors are strong, each is noise to the others, and none may pay alone.
    """

    def cost(fit: Fit) -> float:
        if not is_free:
            return problem.objective(fit)
        # Up to a constant: each residual degree of freedom costs the log of the dispersion.
        size, most = len(fit.support), max(problem.n - len(problem.kept), 1)
        left = np.maximum(fit.losses / np.maximum(empty.losses, 1e-300), 1e-12)
        freedom = max(most - size, 1)
        return float(freedom * np.log(left * most / freedom).sum()) + problem.price * size

    best, nothing = empty, Pool.of(problem, np.zeros(0, int))
    while True:
        start, fit = best, _widened(problem, best)
        while fit.support:
            best = min(best, fit, key=cost)
            weakest = sorted(fit.support)[np.argmin(forecast(problem, fit, nothing))]
            larger, fit = fit, problem.fit(fit.support - {weakest}, fit.coefficients)
            if len(larger.support) <= len(start.support) and cost(fit) > cost(larger):
                break
        if best.support == start.support:
            return best


def _widened(problem: Regression, fit: Fit) -> Fit:
    most = min(problem.cap, int(problem.n - len(problem.kept)) // 2)
    stride, pool = min(_STRIDE, -(-most // (2 * _STRIDES))), _screened(problem, fit)
    for _ in range(_STRIDES):
        changes = forecast(problem, fit, pool)[-1, :-1]
        best = _lowest(changes, min(stride, most - len(fit.support)), 0)
        if not len(best):
            break
        fit = problem.fit(fit.support | set(pool.members[best].tolist()), fit.coefficients)
    return fit


def _screened(problem: Regression, fit: Fit) -> Pool:
    """The support, and the predictors that promise most when added or swapped in."""
    everything = Pool.of(problem)
    if len(problem.predictors) <= POOLED + len(fit.support):
        return everything
    changes = forecast(problem, fit, everything)[:, :-1]
    changes[-1] += problem.price
    best = _lowest(changes.min(axis=0), POOLED, np.inf)
    return Pool.of(problem, np.union1d(best, np.array(list(fit.support), int)))


def _improved(problem: Regression, fit: Fit, pool: Pool) -> Fit | None:
    least = problem.objective(fit) - 1e-8 * (1 + abs(fit.loss))
    trials = _trials(problem, fit, pool)
    return next((trial for trial in trials if problem.objective(trial) < least), None)


def _trials(problem: Regression, fit: Fit, pool: Pool) -> Iterator[Fit]:
    firsts = []
    for support in _neighbours(problem, fit, pool, _DETOURS, np.inf):
        firsts.append(problem.fit(support, fit.coefficients))
        yield firsts[-1]
    for first in firsts:
        # A move that the forecast puts far uphill is not worth a refit.
        room = problem.objective(fit) - problem.objective(first) + problem.price
        for support in _neighbours(problem, first, pool, _TRIED, room):
            if support != fit.support:
                yield problem.fit(support, first.coefficients)


def _neighbours(
    problem: Regression, fit: Fit, pool: Pool, count: int, room: float
) -> Iterator[frozenset[int]]:
    inside, changes = sorted(fit.support), forecast(problem, fit, pool)
    changes[:-1, -1] -= problem.price
    changes[-1] += problem.price if len(inside) < problem.cap else np.inf
    for move in _lowest(changes.ravel(), count, room):
        dropped, added = divmod(move, changes.shape[1])
        yield (fit.support - set(inside[dropped : dropped + 1])).union(
            pool.members[added : added + 1].tolist()
        )


def _lowest(values: Array, count: int, limit: float) -> Array:
    """The places of at most `count` values below `limit`: lowest first, and ties in order."""
    places = np.flatnonzero(values < limit)
    if len(places) > count > 0:
        places = places[values[places] <= np.partition(values[places], count)[count]]
    return places[np.argsort(values[places], kind="stable")[: max(count, 0)]]

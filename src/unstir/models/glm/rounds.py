"""Search for predictors and estimate the dispersion in turn, until they agree."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import optimize

from unstir.engine.arrays import Array
from unstir.models.glm.support import Fit, Regression

MOST_FITTED = 5000  # predictors at once; the solver's time grows with their cube
_MOST_BACKWARD = 100  # predictors from which a second search starts by dropping
_MOST_ROUNDS = 10


class Outcome(NamedTuple):
    """The best fit of some responses that share a support."""

    fit: Fit
    dispersions: Array
    objective: float
    rounds: int


def solve(problem: Regression, n: float, is_free: bool) -> Outcome:
    """`n` is the number of observations. The dispersion is estimated if it `is_free`."""
    weights, starts = problem.weights, _starts(problem, n)
    best, dispersions = starts[-1], np.full(len(problem.responses), problem.family.dispersion)
    for rounds in range(1, _MOST_ROUNDS + 1):
        if is_free:
            previous, dispersions = dispersions, _reweigh(problem, best, weights, n)
            if rounds > 1 and np.allclose(dispersions, previous, rtol=1e-5, atol=0):
                best = problem.fit(best.support, best.coefficients)
                break
        fits = [problem.fit(start.support, start.coefficients) for start in starts]
        best = min(map(problem.search, fits) if problem.price else fits, key=problem.objective)
        starts = [best]
        if not is_free:
            break
    return Outcome(best, dispersions, problem.objective(best), rounds)


def _starts(problem: Regression, n: float) -> list[Fit]:
    """No predictors, and those that are left in a fit of all, if they are few."""
    everything = frozenset(range(problem.n_kept, len(problem.predictors)))
    if not problem.price:
        return [problem.fit(everything)]
    starts, most = [problem.fit(frozenset())], min(n / 2, _MOST_BACKWARD)
    is_signed = problem.is_signed[problem.n_kept :].any()  # bounds leave most coefficients at zero
    if len(everything) <= (most if is_signed else MOST_FITTED):
        full = problem.fit(everything)
        live = everything & set(np.flatnonzero(full.coefficients.any(axis=0)).tolist())
        if len(live) <= min(problem.cap, most):
            starts.append(full._replace(support=live))
    return starts


def _reweigh(problem: Regression, fit: Fit, weights: Array, n: float) -> Array:
    """Set the dispersion at which Pearson's statistic equals its degrees of freedom."""
    family = problem.family
    mean = family.mean_of(fit.coefficients @ problem.predictors)
    mean = np.maximum(mean, 1e-10) if family.power else mean
    squares = weights * (problem.responses - mean) ** 2
    freedom = np.maximum(n - np.count_nonzero(fit.coefficients, axis=1), 1)
    if family.is_scale_free():  # each response's weights can carry it
        shape = family.variance(mean)
        least = 1e-12 * (weights * mean**2 / shape).sum(axis=1) / n + 1e-100
        dispersions: Array = np.maximum((squares / shape).sum(axis=1) / freedom, least)
        problem.weights = weights / dispersions[:, None]
        return dispersions

    def excess(dispersion: float) -> float:
        variance = replace(family, dispersion=dispersion).variance(mean)
        return float((squares / variance).sum() - freedom.sum())

    low, high = family.dispersion_range
    if excess(low) <= 0 or excess(high) >= 0:
        root = low if excess(low) <= 0 else high
    else:
        root = optimize.brentq(excess, low, high)
    problem.family = replace(family, dispersion=root)
    return np.full(len(mean), root)

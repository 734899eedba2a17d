"""Search for predictors and estimate the dispersion in turn, until they agree."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from unstir.engine.arrays import Array
from unstir.models.glm.regression import Fit, Regression
from unstir.models.glm.search import explore, search

MOST_FITTED = 5000  # predictors at once; the solver's time grows with their cube
_MOST_BACKWARD = 100  # predictors from which a second search starts by dropping
_MOST_MADE_DENSE = 10**7  # entries of sparse predictors, for that start
_MOST_ROUNDS = 10


class Outcome(NamedTuple):
    """The best fit of some responses that share a support."""

    fit: Fit
    dispersions: Array
    objective: float
    rounds: int


def solve(problem: Regression, is_free: bool) -> Outcome:
    """The plain fit, unless it runs off. The dispersion is estimated if it `is_free`."""
    if not problem.steps:
        return _alternate(problem, is_free)
    if not problem.price:
        plain = _alternate(replace(problem), is_free)
        if not problem.runs_off(plain.fit):
            return plain
    # The restrained search comes first, as forecasts mean nothing once a fit has run off.
    restrained = _alternate(replace(problem, is_restrained=True), is_free)
    freed = problem.fit(restrained.fit.support, restrained.fit.coefficients)
    if not problem.price or problem.runs_off(freed):
        return restrained
    plain = _alternate(problem, is_free, freed)
    return restrained if problem.runs_off(plain.fit) else plain


def _alternate(problem: Regression, is_free: bool, found: Fit | None = None) -> Outcome:
    """It leaves the dispersion in the problem's weights or family."""
    weights, starts = problem.weights, _starts(problem, is_free, found)
    best, dispersions = starts[-1], np.full(len(problem.responses), problem.family.dispersion)
    for rounds in range(1, _MOST_ROUNDS + 1):
        if is_free:
            previous, dispersions = dispersions, _reweigh(problem, best, weights)
            if rounds > 1 and np.allclose(dispersions, previous, rtol=1e-5, atol=0):
                best = problem.fit(best.support, best.coefficients)
                break
        fits = [problem.fit(start.support, start.coefficients) for start in starts]
        fits = [search(problem, fit) for fit in fits] if problem.price else fits
        best = min(fits, key=problem.objective)
        starts = [best]
        if not is_free:
            break
    return Outcome(best, dispersions, problem.objective(best), rounds)


def _starts(problem: Regression, is_free: bool, found: Fit | None) -> list[Fit]:
    """What was `found`, or none; and what a fit of all leaves if that is small, else excursions."""
    everything = frozenset(range(len(problem.predictors))).difference(problem.kept)
    if not problem.price:
        return [problem.fit(everything)]
    empty, most = problem.fit(frozenset()), min(problem.n / 2, _MOST_BACKWARD)
    is_signed = problem.is_signed[list(everything)].any()  # bounds leave most coefficients at zero
    matrix = problem.predictors.matrix
    has_room = not sparse.issparse(matrix) or math.prod(matrix.shape) <= _MOST_MADE_DENSE
    if has_room and len(everything) <= (most if is_signed else MOST_FITTED):
        full = problem.fit(everything)
        live = everything & set(np.flatnonzero(full.coefficients.any(axis=0)).tolist())
        is_sound = problem.is_restrained or not problem.runs_off(full)
        if len(live) <= min(problem.cap, most) and is_sound:
            return [found or empty, full._replace(support=live)]
    if found:
        return [found]
    if is_free:  # so that the solver's tolerance does not hang on the units
        _reweigh(problem, empty, problem.weights)
        empty = problem.fit(frozenset(), empty.coefficients)
    return [explore(problem, empty, is_free)]


def _reweigh(problem: Regression, fit: Fit, weights: Array) -> Array:
    """Set the dispersion at which Pearson's statistic equals its degrees of freedom."""
    family, n = problem.family, problem.n
    mean = family.mean_of(fit.linked)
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

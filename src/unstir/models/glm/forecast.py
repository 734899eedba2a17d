"""What the local quadratic expects of every addition, removal and swap of a predictor."""

from typing import NamedTuple, Self

import numpy as np

from unstir.engine.arrays import Array
from unstir.models.glm.predictors import Predictors
from unstir.models.glm.regression import Fit, Regression


class Pool(NamedTuple):
    """The predictors that may be added."""

    members: Array
    predictors: Predictors

    @classmethod
    def of(cls, problem: Regression, members: Array | None = None) -> Self:
        if members is None:
            return cls(np.arange(len(problem.predictors)), problem.predictors)
        return cls(members, problem.predictors.subset(members))


def forecast(problem: Regression, fit: Fit, pool: Pool) -> Array:
    """The change of loss by predictor dropped, in order, and member added. The last is none."""
    changes = _for_response(problem, fit, pool, 0)
    for response in range(1, len(problem.responses)):
        changes += _for_response(problem, fit, pool, response)
    changes[:, np.flatnonzero(np.isin(pool.members, [*problem.kept, *fit.support]))] = np.inf
    changes[-1, -1] = np.inf
    # Rounded, so that moves that are equal but for rounding are taken in order.
    step = 1e-8 * (1 + abs(fit.loss))
    return np.asarray(np.rint(changes / step) * step)


def _quadratic(problem: Regression, fit: Fit, response: int) -> tuple[Array, Array]:
    """The slope and curvature of each observation's loss."""
    family, linked, observed = problem.family, fit.linked[response], problem.responses[response]
    if family.link == "identity" and family.power:
        # Near a mean of zero the quadratic holds over no useful distance.
        precision = 1 / family.variance(np.maximum(linked, 0.01 * observed.mean() + 1e-10))
        slope = (linked - observed) * precision
    else:
        _, slope, _, precision = family.terms(observed, linked)
    return slope * problem.weights[response], precision * problem.weights[response]


def _for_response(problem: Regression, fit: Fit, pool: Pool, response: int) -> Array:
    coefficients, inside = fit.coefficients[response], sorted(fit.support)
    slope, precision = _quadratic(problem, fit, response)
    chosen = np.array([*problem.kept, *inside], int)
    free = chosen[(coefficients[chosen] != 0) | problem.is_signed[chosen]]
    values = problem.predictors.values(free)
    curvature = (values * precision) @ values.T
    if problem.steps and problem.is_restrained:
        curvature += np.diag(problem.steps.of(free, values) ** 2)
    covariance = np.linalg.pinv(curvature, hermitian=True, rcond=1e-13)
    products = pool.predictors.products(np.vstack([values * precision, -slope]))
    overlaps, lengths = products[:-1], pool.predictors.squares(precision)
    stand_ins = covariance @ overlaps
    scores = np.tile(products[-1], (len(inside) + 1, 1))
    spreads = np.tile(lengths - (overlaps * stand_ins).sum(axis=0), (len(inside) + 1, 1))
    changes = np.zeros((len(inside) + 1, len(lengths) + 1))
    droppable = np.isin(free, inside)
    rows = np.searchsorted(inside, free[droppable])
    variances = np.diag(covariance)[droppable, None] + 1e-300
    lost = coefficients[free[droppable], None]
    scores[rows] += lost * stand_ins[droppable] / variances
    spreads[rows] += stand_ins[droppable] ** 2 / variances
    is_needed = (covariance * curvature).sum(axis=1) > 1 - 1e-3  # no sum of the others
    changes[rows] = is_needed[droppable, None] * lost**2 / variances
    is_useful = (spreads > 1e-9 * lengths) & (problem.is_signed[pool.members] | (scores > 0))
    changes[:, :-1] -= np.divide(scores**2, spreads, out=np.zeros_like(scores), where=is_useful)
    return changes

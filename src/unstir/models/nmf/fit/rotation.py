"""Choose among equal fits.

W T and inverse(T) H fit as well as W and H, and noise drives a plain fit to the widest such cone.
Here T is chosen to make the unconstrained estimates of W and H likeliest, when each component's
entries are zero with some probability and exponential otherwise. Both are learned on the way.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from unstir.engine.arrays import Array
from unstir.engine.likelihood.families import Family
from unstir.engine.matrices.passes import evenly_spaced
from unstir.models.nmf.data.factors import Factors, unit_rows
from unstir.models.nmf.data.observed import Observed
from unstir.models.nmf.data.weighted_rows import Rows

_SAMPLE = 1000
_MOST_CELLS = 450_000  # of all covariance matrices of one side
_BLURS = (0.1, 0.01)  # added to standard errors, so that distant zeros attract at first
_MOST_ITERATIONS = 100
_LEAST_LEVEL = 0.05  # of the mean; a nearly empty row is not enlarged without bound
_LOG_ROOT_TAU = 0.5 * np.log(2 * np.pi)


class _Estimates(NamedTuple):
    """Some rows of W, or columns of H, freed from their bounds and brought to one size."""

    values: Array  # (n, rank)
    covariances: Array  # (n, rank, rank)
    weight: float  # how much of the whole matrix each stands for


def can_rotate(factors: Factors, n_fixed: int) -> bool:
    """Dependent components have no unconstrained estimates."""
    if not max(n_fixed, 1) < factors.rank <= min(len(factors.weights), factors.parts.shape[1]):
        return False
    sides = unit_rows(factors.weights.T), unit_rows(factors.parts)
    return all(np.linalg.eigvalsh(side @ side.T)[0] > 1e-8 for side in sides)


def rotated(observed: Observed, noise: Family, factors: Factors, n_fixed: int) -> Factors:
    rank = factors.rank
    balance = np.sqrt(factors.parts.mean(axis=1) / factors.weights.mean(axis=0))
    weights, parts = factors.weights * balance, factors.parts / balance[:, None]
    sides = (
        _estimates(observed.rows, noise, weights, parts, 0),
        _estimates(observed.columns, noise, parts.T, weights.T, n_fixed),
    )
    sizes = np.array([np.abs(side.values).mean(axis=0) for side in sides])
    is_free = ~np.eye(rank, dtype=bool) & (np.arange(rank) >= n_fixed)[:, None]
    point = np.r_[np.zeros(is_free.sum()), np.log(sizes).ravel(), np.zeros(2 * rank)]
    with np.errstate(all="ignore"):  # a line search may stray where nothing is finite
        for blur in _BLURS:
            point = _improved(point, sides, is_free, blur * sizes)
    turn = _turn(point, is_free)
    parts = np.maximum(np.linalg.solve(turn, parts), 0) * balance[:, None]
    parts[:n_fixed] = factors.parts[:n_fixed]
    return Factors(np.maximum(weights @ turn, 0) / balance, parts)


def _improved(
    point: Array, sides: tuple[_Estimates, _Estimates], is_free: Array, blurs: Array
) -> Array:
    """Descend in units of each parameter's standard error; they differ by orders of magnitude."""
    turn = _turn(point, is_free)
    stiffness = []
    for side, matrix, blur in zip(sides, (turn, np.linalg.inv(turn).T), blurs, strict=True):
        squares = (side.values @ matrix) ** 2
        variances = np.einsum("nij,ij->nj", side.covariances @ matrix, matrix) + blur**2
        stiffness.append(side.weight * squares.T @ (1 / (variances + squares)))
    shares = np.repeat([side.weight * len(side.values) / 4 for side in sides], len(turn))
    unit = np.r_[(stiffness[0] + stiffness[1].T)[is_free], shares, shares] ** -0.5

    def cost(step: Array) -> tuple[float, Array]:
        value, gradient = _cost(point + unit * step, sides, is_free, blurs)
        return value, unit * gradient

    options = {"maxiter": _MOST_ITERATIONS, "ftol": 1e-7}
    found = optimize.minimize(cost, 0 * point, method="L-BFGS-B", jac=True, options=options)
    return np.asarray(point + unit * found.x)


def _estimates(rows: Rows, noise: Family, own: Array, other: Array, n_held: int) -> _Estimates:
    n, rank = own.shape
    chosen = evenly_spaced(n, min(_SAMPLE, max(_MOST_CELLS // rank**2, 4 * rank)))
    values, free = own[chosen], slice(n_held, None)
    fit = rows.only(chosen).solve(other, noise, values, max_iter=0, with_information=True)
    information = fit.information[:, free, free]
    diagonal = np.einsum("nkk->nk", information)
    ridge = 1e-6 * diagonal + 1e-12 * np.median(diagonal) + 1e-300
    covariances = np.zeros_like(fit.information)
    covariances[:, free, free] = np.linalg.inv(
        information + ridge[:, :, None] * np.eye(rank - n_held)
    )
    level = values @ other.sum(axis=1)
    level = (level / level.mean() + _LEAST_LEVEL)[:, None]
    values = values - np.einsum("nij,nj->ni", covariances, fit.gradient)
    return _Estimates(
        values / level,
        covariances / level[:, :, None] ** 2,
        n / len(chosen) / max(rows.values.shape),
    )


def _turn(point: Array, is_free: Array) -> Array:
    turn = np.eye(len(is_free))
    turn[is_free] = point[: is_free.sum()]
    return turn


def _cost(
    point: Array, sides: tuple[_Estimates, _Estimates], is_free: Array, blurs: Array
) -> tuple[float, Array]:
    """Negative log-likelihood and gradient in T, the log scales and the log odds of a zero."""
    rank, turn = len(is_free), _turn(point, is_free)
    sign, log_volume = np.linalg.slogdet(turn)
    if not sign > 0:
        return 1e30, np.zeros_like(point)
    turns = turn, np.linalg.inv(turn).T
    priors = point[-4 * rank :].reshape(2, 2, rank)
    total, slopes, prior_slopes = 0.0, [], np.zeros_like(priors)
    for i, (values, covariances, weight) in enumerate(sides):
        turned = (covariances.reshape(-1, rank) @ turns[i]).reshape(covariances.shape)
        error = np.sqrt(np.einsum("nij,ij->nj", turned, turns[i]) + blurs[i] ** 2)
        cost, by_value, by_error, by_prior = _spike_and_slab(
            values @ turns[i], error, *priors[:, i]
        )
        total += weight * (cost - len(values) * (1 - 2 * i) * log_volume)
        slope = values.T @ by_value + np.einsum("nij,nj->ij", turned, by_error / error)
        slopes.append(weight * (slope - len(values) * turns[1 - i]))
        prior_slopes[:, i] = weight * by_prior
    by_turn = slopes[0] - turns[1] @ slopes[1].T @ turns[1]
    gradient = np.r_[by_turn[is_free], prior_slopes.ravel()]
    return (
        (total, gradient) if np.isfinite(total + gradient.sum()) else (1e30, np.zeros_like(point))
    )


def _spike_and_slab(
    values: Array, error: Array, log_scale: Array, log_odds: Array
) -> tuple[float, Array, Array, Array]:
    """Cost of noisy values that are zero or exponential, and its slope in each argument."""
    rate = np.exp(-log_scale)
    score, shift = values / error, error * rate
    log_tail = special.log_ndtr(score - shift)
    spike = special.log_expit(log_odds) - score**2 / 2 - _LOG_ROOT_TAU - np.log(error)
    slab = special.log_expit(-log_odds) - log_scale - values * rate + shift**2 / 2 + log_tail
    likelihood = np.logaddexp(spike, slab)
    zero = np.exp(spike - likelihood)
    hazard = np.exp(-((score - shift) ** 2) / 2 - _LOG_ROOT_TAU - log_tail)
    by_value = (zero * score + (1 - zero) * (shift - hazard)) / error
    by_error = (zero * (1 - score**2) - (1 - zero) * (shift**2 - hazard * (score + shift))) / error
    by_scale = (1 - zero) * (1 - values * rate + shift * (shift - hazard))
    by_prior = np.array([by_scale.sum(axis=0), (special.expit(log_odds) - zero).sum(axis=0)])
    return -float(likelihood.sum()), by_value, by_error, by_prior

"""Projected Newton descent on one row."""

from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.jit import inline, routine
from unstir.engine.row_solver.quadratic import Factor, minimise_quadratic, new_factor
from unstir.engine.row_solver.row_objective import (
    Problem,
    fill_gradient,
    fill_hessian,
    fill_start_gradient,
    objective,
)
from unstir.engine.vector import copy

_MOST_HALVINGS = 24


class Newton(NamedTuple):
    """Settings and scratch space."""

    tolerance: float
    max_iter: int
    damping: float
    gradient: Array
    hessian: Array
    trial: Array
    allowed_parts: Array
    moving_parts: Array
    factor: Factor
    decreases: Array  # of the last descent, by iteration


class Descent(NamedTuple):
    """How a descent ended."""

    value: float
    iterations: int
    converged: bool


def new_newton(n_parts: int, dtype: np.dtype, tolerance: float, max_iter: int) -> Newton:
    damping = 1e-5 if dtype == np.float32 else 1e-12  # a little above the Hessian's rounding error
    return Newton(
        float(tolerance),
        int(max_iter),
        damping,
        np.zeros(n_parts),
        np.zeros((n_parts, n_parts)),
        np.zeros(n_parts),
        np.arange(n_parts),
        np.arange(n_parts),
        new_factor(n_parts),
        np.zeros(max_iter),
    )


@inline
def list_set(mask: Array, out: Array) -> int:
    """Write the places where `mask` is set to `out`, and return their number."""
    n = 0
    for k in range(len(mask)):
        if mask[k]:
            out[n] = k
            n += 1
    return n


@routine
def least_squares_start(problem: Problem, allowed: Array, newton: Newton, weights: Array) -> None:
    parts = newton.allowed_parts[: list_set(allowed, newton.allowed_parts)]
    weights[:] = 0
    fill_start_gradient(problem, parts, newton.gradient)
    gram = problem.dictionary.gram
    minimise_quadratic(gram, newton.gradient, parts, newton.damping, newton.factor, weights)


@inline
def _propose(
    problem: Problem, parts: Array, expected: bool, stride: float, newton: Newton, weights: Array
) -> float:
    """Put the minimum of the local quadratic in `newton.trial`; return the predicted decrease."""
    gradient, hessian = newton.gradient, newton.hessian
    n_moving = 0
    for k in parts:
        if weights[k] > 0 or gradient[k] < 0:
            newton.moving_parts[n_moving] = k
            n_moving += 1
    moving = newton.moving_parts[:n_moving]
    fill_hessian(problem, weights, moving, expected, hessian)
    for k in moving:
        if expected:
            for j in moving:
                hessian[k, j] /= stride
        if hessian[k, k] == 0:  # a straight line: aim well past the bound if it leads there
            hessian[k, k] = gradient[k] / (2 * weights[k]) if gradient[k] > 0 else 1.0
    copy(weights, newton.trial)
    return minimise_quadratic(
        hessian, gradient, moving, newton.damping, newton.factor, newton.trial
    )


@routine
def descend(problem: Problem, allowed: Array, newton: Newton, weights: Array) -> Descent:
    """Move `weights` downhill, until a step promises less than the tolerance.

    Steps use the observed curvature, which converges quadratically. Where that is not convex or
    makes slow progress, they use its expectation, which takes long strides safely.
    """
    parts, trial = newton.allowed_parts[: list_set(allowed, newton.allowed_parts)], newton.trial
    value = objective(problem, weights)
    expected, stride, last_promise = False, 1.0, np.inf
    for iteration in range(newton.max_iter):
        fill_gradient(problem, weights, parts, newton.gradient)
        promise = np.nan
        for attempt in range(int(expected), 2):
            expected = attempt == 1
            promise = _propose(problem, parts, expected, stride, newton, weights)
            if promise >= 0:
                break
        # Near a saddle, the expected curvature promises far less than is still to be had.
        if promise <= newton.tolerance * (0.01 if expected else 1):
            copy(trial, weights)
            newton.decreases[iteration] = promise
            return Descent(value - promise, iteration + 1, True)
        halvings, new_value = 0, objective(problem, trial)
        while not new_value < value:
            halvings += 1
            if halvings == _MOST_HALVINGS:  # rounding hides whatever is left to gain
                return Descent(value, iteration, promise <= newton.damping * abs(value))
            for k in parts:
                trial[k] = (trial[k] + weights[k]) / 2
            new_value = objective(problem, trial)
        copy(trial, weights)
        newton.decreases[iteration] = value - new_value
        if expected and halvings:
            stride = 1.0
        elif expected and value - new_value > 1.5 * promise:  # flatter than expected
            stride *= 3
        expected = not expected and (halvings > 1 or 0.8 * last_promise < promise < np.inf)
        value, last_promise = new_value, promise
    return Descent(value, newton.max_iter, False)

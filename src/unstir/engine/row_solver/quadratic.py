"""Minimise a small quadratic over nonnegative weights, by an active-set method."""

from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.jit import inline, routine


class Factor(NamedTuple):
    """Scratch space: the Cholesky factor of the Hessian among the parts off their bound."""

    free: Array  # the parts, in the factor's order
    lower: Array  # holds reciprocals on its diagonal
    step: Array
    slope: Array


def new_factor(n_parts: int) -> Factor:
    square = np.zeros((n_parts, n_parts))
    return Factor(np.zeros(n_parts, np.int64), square, np.zeros(n_parts), np.zeros(n_parts))


@inline
def _extend(hessian: Array, damping: float, factor: Factor, first: int, n_free: int) -> bool:
    """Compute the factor's rows from `first` on; false if the Hessian is not positive there."""
    free, lower = factor.free, factor.lower
    for i in range(first, n_free):
        pivot = hessian[free[i], free[i]] * (1 + damping)
        for j in range(i):
            value = hessian[free[i], free[j]]
            for k in range(j):
                value -= lower[i, k] * lower[j, k]
            lower[i, j] = value * lower[j, j]
            pivot -= lower[i, j] * lower[i, j]
        if not pivot > 0:
            return False
        lower[i, i] = 1 / np.sqrt(pivot)
    return True


@inline
def _newton_step(factor: Factor, n_free: int) -> None:
    lower, step = factor.lower, factor.step
    for i in range(n_free):
        value = -factor.slope[factor.free[i]]
        for k in range(i):
            value -= lower[i, k] * step[k]
        step[i] = value * lower[i, i]
    for i in range(n_free - 1, -1, -1):
        step[i] *= lower[i, i]
        for k in range(i):
            step[k] -= lower[i, k] * step[i]


@inline
def _move(
    hessian: Array, damping: float, factor: Factor, n_free: int, weights: Array
) -> tuple[int, float]:
    """Follow the step until a weight reaches zero; return its place (or -1) and the decrease."""
    length, blocked, descent = 1.0, -1, 0.0
    for i in range(n_free):
        descent -= factor.step[i] * factor.slope[factor.free[i]]
        if weights[factor.free[i]] + length * factor.step[i] < 0:
            length, blocked = -weights[factor.free[i]] / factor.step[i], i
    for i in range(n_free):
        part, change = factor.free[i], length * factor.step[i]
        weights[part] = 0.0 if i == blocked else max(weights[part] + change, 0.0)
        factor.slope[part] += damping * hessian[part, part] * change
        row = hessian[part]
        for k in range(len(row)):  # all of them, as that vectorises; the rest are never read
            factor.slope[k] += row[k] * change
    return blocked, descent * length * (1 - length / 2)


@inline
def _most_promising(
    hessian: Array, parts: Array, slope: Array, weights: Array, least: float
) -> int:
    """The part at zero that would gain most by itself, or -1 if none gains more than `least`."""
    chosen = -1
    for k in parts:
        if weights[k] == 0 and slope[k] < 0:
            gain = slope[k] * slope[k] / (2 * abs(hessian[k, k]))
            if gain > least:
                least, chosen = gain, k
    return chosen


@inline
def _insert(part: int, firmness: float, factor: Factor, n_free: int) -> None:
    """Parts likely to reach zero go last, where their leaving spoils least of the factor."""
    free, keys, i = factor.free, factor.step, n_free
    while i and keys[i - 1] < firmness:
        free[i], keys[i] = free[i - 1], keys[i - 1]
        i -= 1
    free[i], keys[i] = part, firmness


@routine
def minimise_quadratic(
    hessian: Array, gradient: Array, parts: Array, damping: float, factor: Factor, weights: Array
) -> float:
    """Move `weights[parts]` to the minimum of the quadratic that has this gradient at `weights`.

    `damping` inflates the diagonal by that fraction, which keeps collinear parts solvable.
    Returns the decrease, or NaN if the quadratic is not convex.
    """
    free, slope = factor.free, factor.slope
    n_free = 0
    for k in parts:
        slope[k] = gradient[k]
        if weights[k] > 0:
            _insert(k, weights[k] * weights[k] * hessian[k, k], factor, n_free)
            n_free += 1
    n_factored, gained = 0, 0.0
    for _ in range(4 * len(parts) + 4):  # the bound only guards against cycling by rounding
        if not _extend(hessian, damping, factor, n_factored, n_free):
            return np.nan
        _newton_step(factor, n_free)
        blocked, gain = _move(hessian, damping, factor, n_free, weights)
        gained += gain
        if blocked >= 0:
            n_free, n_factored = n_free - 1, blocked
            for i in range(blocked, n_free):
                free[i] = free[i + 1]
            continue
        entering = _most_promising(hessian, parts, slope, weights, 1e-24 * gained)
        for i in range(n_free):
            if free[i] == entering:
                entering = -1
        if entering < 0:
            break
        free[n_free] = entering
        n_free, n_factored = n_free + 1, n_free
    return gained

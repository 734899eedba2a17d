"""Smooth penalties on a row's weights, or on its proportions (the weights over their sum)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.jit import inline

Scale = Literal["proportions", "weights"]
_WEIGHTS, _PROPORTIONS = 0, 1


@dataclass(frozen=True)
class Penalty:
    """constant + linear . v + quadratic * |v|^2, where v is the proportions or the weights.

    `linear` broadcasts to (n_rows, n_parts); the other two to (n_rows,).
    """

    on: Scale
    linear: Array | float = 0.0
    quadratic: Array | float = 0.0
    constant: Array | float = 0.0


def lasso(strength: Array | float, on: Scale = "proportions") -> Penalty:
    """sum(strength * v). Proportions sum to 1, so there only differences of strength matter."""
    return Penalty(on, linear=strength)


def adaptive_lasso(strength: float, estimate: Array, on: Scale = "proportions") -> Penalty:
    """A lasso that spares the parts that were large in an unpenalised `estimate` of v."""
    return lasso(strength / np.maximum(estimate, 1e-3), on)


def ridge(strength: Array | float, on: Scale = "proportions") -> Penalty:
    """Strength * |v|^2."""
    return Penalty(on, quadratic=strength)


def pull(strength: Array | float, target: Array, on: Scale = "proportions") -> Penalty:
    """Strength * |v - target|^2."""
    linear = -2 * np.asarray(strength)[..., None] * target
    return Penalty(on, linear, strength, strength * np.square(target).sum(axis=-1))


class PackedPenalty(NamedTuple):
    """The sum of penalties as kernels see it; the second axis is weights, then proportions."""

    linear: Array  # (n_rows, 2, n_parts)
    quadratic: Array  # (n_rows, 2)
    constant: Array  # (n_rows,)


def pack_penalties(
    penalties: Sequence[Penalty], rows: slice, shape: tuple[int, int]
) -> PackedPenalty:
    """Add up the penalties of one block of the rows of an (n_rows, n_parts) problem."""
    n = rows.stop - rows.start
    packed = PackedPenalty(np.zeros((n, 2, shape[1])), np.zeros((n, 2)), np.zeros(n))
    for penalty in penalties:
        side = {"weights": _WEIGHTS, "proportions": _PROPORTIONS}[penalty.on]
        packed.linear[:, side] += np.broadcast_to(penalty.linear, shape)[rows]
        packed.quadratic[:, side] += np.broadcast_to(penalty.quadratic, shape[:1])[rows]
        packed.constant[:] += np.broadcast_to(penalty.constant, shape[:1])[rows]
    return packed


@inline
def _proportion_sums(linear: Array, weights: Array) -> tuple[float, float, float]:
    """1 / sum(weights), linear . proportions, and |proportions|^2."""
    total = product = square = 0.0
    for k in range(len(weights)):
        total += weights[k]
        product += linear[k] * weights[k]
        square += weights[k] * weights[k]
    inverse = 1 / total if total > 0 else 0.0
    return inverse, product * inverse, square * inverse * inverse


@inline
def penalty_value(penalty: PackedPenalty, row: int, weights: Array) -> float:
    linear, quadratic = penalty.linear[row], penalty.quadratic[row]
    _, product, square = _proportion_sums(linear[_PROPORTIONS], weights)
    value: float = penalty.constant[row] + product + quadratic[_PROPORTIONS] * square
    for k in range(len(weights)):
        value += (linear[_WEIGHTS, k] + quadratic[_WEIGHTS] * weights[k]) * weights[k]
    return value


@inline
def add_penalty_gradient(penalty: PackedPenalty, row: int, weights: Array, gradient: Array) -> None:
    linear, quadratic = penalty.linear[row], penalty.quadratic[row]
    inverse, product, square = _proportion_sums(linear[_PROPORTIONS], weights)
    for k in range(len(weights)):
        gradient[k] += linear[_WEIGHTS, k] + 2 * quadratic[_WEIGHTS] * weights[k]
        centred = weights[k] * inverse - square
        slope = linear[_PROPORTIONS, k] - product + 2 * quadratic[_PROPORTIONS] * centred
        gradient[k] += inverse * slope


@inline
def add_penalty_curvature(
    penalty: PackedPenalty, row: int, weights: Array, parts: Array, hessian: Array
) -> None:
    """Add the Gauss-Newton curvature among `parts`, which is never negative."""
    on_weights = penalty.quadratic[row, _WEIGHTS]
    on_proportions = penalty.quadratic[row, _PROPORTIONS]
    inverse, _, square = _proportion_sums(weights, weights)
    scale = 2 * on_proportions * inverse * inverse
    for j in parts:
        hessian[j, j] += 2 * on_weights + scale
        if scale:
            for k in parts:
                hessian[j, k] += scale * (square - (weights[j] + weights[k]) * inverse)

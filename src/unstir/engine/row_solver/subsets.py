"""Choose one row's parts: minimise its objective plus a charge for each part that it uses."""

from itertools import combinations
from math import comb
from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.jit import inline, routine
from unstir.engine.row_solver.newton import Newton, list_set
from unstir.engine.row_solver.quadratic import minimise_quadratic
from unstir.engine.row_solver.row_objective import Problem, fill_gradient, fill_hessian, objective
from unstir.engine.vector import copy

_MOST_ENUMERATED = 256
_MOST_TRIED = 4  # moves refitted in each round of the local search, best forecast first


class Search(NamedTuple):
    """Settings and scratch space."""

    charge: float
    cap: int
    is_warm: bool  # refits start from the present weights, of which those not allowed are held
    subsets: Array  # all of them if they are few, else none
    subset: Array
    weights: Array
    gradient: Array
    hessian: Array
    forecasts: Array  # [part dropped, part added]; the last index of each axis is "none"


def new_search(n_parts: int, charge: float, cap: int, is_warm: bool) -> Search:
    sizes = range(min(cap, n_parts) + 1)
    subsets = np.zeros((0, n_parts), bool)
    if (charge or cap < n_parts) and sum(comb(n_parts, n) for n in sizes) <= _MOST_ENUMERATED:
        chosen = [parts for n in sizes for parts in combinations(range(n_parts), n)]
        subsets = np.array([[k in parts for k in range(n_parts)] for parts in chosen])
    vectors = np.zeros(n_parts, bool), np.zeros(n_parts), np.zeros(n_parts)
    squares = np.zeros((n_parts, n_parts)), np.zeros((n_parts + 1, n_parts + 1))
    return Search(float(charge), int(cap), bool(is_warm), subsets, *vectors, *squares)


@inline
def _size(weights: Array) -> int:
    n = 0
    for weight in weights:
        n += weight != 0
    return n


@routine
def next_subset(
    problem: Problem, allowed: Array, newton: Newton, search: Search, weights: Array, n_tried: int
) -> bool:
    """Set `search.subset` and its warm start, unless none is left to try.

    Few subsets are all fitted. Among many, the search drops, adds and swaps one part at a time.
    """
    if n_tried == (len(search.subsets) or _MOST_TRIED):
        return False
    if len(search.subsets):
        for k in range(len(weights)):
            search.subset[k] = search.subsets[n_tried, k] and allowed[k]
    else:
        if n_tried == 0:
            _forecast_moves(problem, allowed, newton, search, weights)
        if not _take_best_move(search, allowed, weights):
            return False
    for k in range(len(weights)):
        search.weights[k] = weights[k] if search.subset[k] or not allowed[k] else 0.0
    return True


@inline
def keep_if_better(
    new_value: float, search: Search, weights: Array, value: float, n_tried: int
) -> tuple[float, int]:
    """The objective of the better fit, and the trials so far; a move starts their count anew."""
    size = _size(weights)
    gain = value - new_value + search.charge * (size - _size(search.weights))
    if size <= search.cap and not gain > 1e-9 * (1 + abs(value)):
        return value, n_tried + 1
    copy(search.weights, weights)
    has_moved = not len(search.subsets) and (new_value != value or _size(weights) != size)
    return new_value, 0 if has_moved else n_tried + 1


@inline
def _mark_move(allowed: Array, weights: Array, dropped: int, added: int, subset: Array) -> None:
    for k in range(len(weights)):
        subset[k] = (allowed[k] and weights[k] != 0 and k != dropped) or k == added


@inline
def _take_best_move(search: Search, allowed: Array, weights: Array) -> bool:
    forecasts = search.forecasts
    dropped = added = 0
    for j in range(len(forecasts)):
        for k in range(len(forecasts)):
            if forecasts[j, k] < forecasts[dropped, added]:
                dropped, added = j, k
    if forecasts[dropped, added] == np.inf:
        return False
    forecasts[dropped, added] = np.inf
    _mark_move(allowed, weights, dropped, added, search.subset)
    return True


@routine
def _forecast_moves(
    problem: Problem, allowed: Array, newton: Newton, search: Search, weights: Array
) -> None:
    """Estimate each move's change of the charged objective from the local quadratic."""
    parts, none = newton.allowed_parts[: list_set(allowed, newton.allowed_parts)], len(weights)
    objective(problem, weights)
    fill_gradient(problem, weights, parts, search.gradient)
    fill_hessian(problem, weights, parts, True, search.hessian)
    size = _size(weights)
    for dropped in range(none + 1):
        for added in range(none + 1):
            new_size = size - (dropped < none) + (added < none)
            possible = (
                dropped != added
                and (dropped == none or (allowed[dropped] and weights[dropped] != 0))
                and (added == none or (allowed[added] and weights[added] == 0))
                and (new_size <= search.cap or new_size < size)
            )
            change = (
                _quadratic_change(allowed, weights, dropped, added, newton, search)
                if possible
                else np.inf
            )
            search.forecasts[dropped, added] = change + search.charge * (new_size - size)


@inline
def _quadratic_change(
    allowed: Array, weights: Array, dropped: int, added: int, newton: Newton, search: Search
) -> float:
    _mark_move(allowed, weights, dropped, added, search.subset)
    parts = newton.moving_parts[: list_set(search.subset, newton.moving_parts)]
    hessian = search.hessian
    k = min(dropped, len(weights) - 1)
    lost = weights[k] if dropped == k else 0.0
    for j in parts:
        newton.gradient[j] = search.gradient[j] - hessian[k, j] * lost
    copy(weights, newton.trial)
    regained = minimise_quadratic(
        hessian, newton.gradient, parts, newton.damping, newton.factor, newton.trial
    )
    change: float = lost * (lost * hessian[k, k] / 2 - search.gradient[k]) if lost else 0.0
    return change - regained if regained >= 0 else change

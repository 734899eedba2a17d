"""The compiled loop over a block of rows."""

from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.jit import inline, lean_kernel
from unstir.engine.likelihood.family_kernels import PackedFamily
from unstir.engine.row_solver.newton import Newton, descend, least_squares_start, list_set
from unstir.engine.row_solver.penalties import PackedPenalty
from unstir.engine.row_solver.row_objective import (
    Block,
    Dictionary,
    Problem,
    Row,
    fill_gradient,
    fill_hessian,
    load_row,
    objective,
)
from unstir.engine.row_solver.subsets import Search, keep_if_better, next_subset
from unstir.engine.vector import copy


class Task(NamedTuple):
    """A block and all that is asked of it."""

    block: Block
    dictionary: Dictionary
    family: PackedFamily
    penalty: PackedPenalty
    allowed: Array  # (n_rows, n_parts)
    has_start: bool
    restarts: Array  # (n_restarts, n_parts) proportions to start again from


class Solution(NamedTuple):
    """A block's results. `weights` comes in holding the start, if there is one."""

    weights: Array
    objective: Array
    iterations: Array
    converged: Array
    gradient: Array  # this and the information have no rows unless they are wanted
    information: Array
    history: Array


@inline
def _problem(task: Task, i: int, row: Row) -> Problem:
    layout = load_row(task.block, i, task.dictionary, task.family, row)
    design = row.gathered if layout.is_gathered else task.dictionary.parts
    return Problem(task.dictionary, task.family, task.penalty, row, layout, design)


@lean_kernel
def solve_block(task: Task, row: Row, newton: Newton, spare: Array, solution: Solution) -> None:
    for i in range(len(solution.weights)):
        problem, allowed, weights = _problem(task, i, row), task.allowed[i], solution.weights[i]
        if not task.has_start:
            least_squares_start(problem, allowed, newton, weights)
        best = descend(problem, allowed, newton, weights)
        remaining = best.value
        for iteration in range(newton.max_iter, -1, -1):
            if iteration < best.iterations:
                remaining += newton.decreases[iteration]
            solution.history[iteration] += remaining
        for restart in task.restarts:
            total = np.sum(weights)
            for k in range(len(weights)):
                spare[k] = total * restart[k] * allowed[k]
            other = descend(problem, allowed, newton, spare)
            if other.value < best.value - newton.tolerance:
                best = other
                copy(spare, weights)
        solution.objective[i], solution.iterations[i], solution.converged[i] = best
        if len(solution.information):
            parts = newton.allowed_parts[: list_set(allowed, newton.allowed_parts)]
            solution.objective[i] = objective(problem, weights)
            fill_gradient(problem, weights, parts, solution.gradient[i])
            fill_hessian(problem, weights, parts, True, solution.information[i])


@lean_kernel
def select_in_block(
    task: Task, row: Row, newton: Newton, search: Search, solution: Solution
) -> None:
    """Replace each row's weights by those of its best subset.

    It stands apart from `solve_block`, so that it is compiled only for those who ask for subsets.
    It calls `descend` itself, which a routine in between would compile again.
    """
    for i in range(len(solution.weights)):
        problem, allowed, weights = _problem(task, i, row), task.allowed[i], solution.weights[i]
        value, n_tried = solution.objective[i], 0
        while next_subset(problem, allowed, newton, search, weights, n_tried):
            if not search.is_warm:
                least_squares_start(problem, search.subset, newton, search.weights)
            refitted = descend(problem, search.subset, newton, search.weights).value
            value, n_tried = keep_if_better(refitted, search, weights, value, n_tried)
        solution.objective[i] = value

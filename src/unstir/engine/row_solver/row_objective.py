"""One row's objective and its derivatives in the weights.

What the family promises decides how they are computed. In general every entry is visited. A
Poisson zero adds just its mean, so a sparse row visits its non-zero entries only. Gaussian
curvature is constant, so all rows share one Gram matrix and no entry is visited twice.
"""

from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import LANES, Array, aligned_zeros
from unstir.engine.jit import inline, routine
from unstir.engine.likelihood.family_kernels import (
    GAUSSIAN,
    POISSON,
    Entries,
    PackedFamily,
    evaluate,
    new_entries,
)
from unstir.engine.likelihood.links import IDENTITY
from unstir.engine.row_solver.penalties import (
    PackedPenalty,
    add_penalty_curvature,
    add_penalty_gradient,
    penalty_value,
)
from unstir.engine.vector import combine, copy, project, weighted_gram


class Dictionary(NamedTuple):
    """What all rows share."""

    parts: Array  # (n_parts, n_columns padded with zeros)
    totals: Array  # (n_parts,)
    column_weight: Array  # for the least-squares start; ones under Gaussian noise
    gram: Array  # (n_parts, n_parts), under those weights
    n_columns: int


class Block(NamedTuple):
    """Consecutive rows, as in CSR. Dense rows have no `columns`."""

    values: Array
    columns: Array
    starts: Array
    entry_weights: Array  # (n_rows, n_columns), one row for all, or no row
    depth: Array


class Row(NamedTuple):
    """The row being solved. Its arrays are scratch space that the next row reuses."""

    entries: Entries
    gathered: Array  # the dictionary's columns at the visited entries, where zeros are skipped
    scratch: Array
    linear: Array  # the part of the loss that is linear in the weights
    scaled: Array
    every_part: Array
    live_parts: Array


class Layout(NamedTuple):
    """How the loaded row is evaluated."""

    position: int  # in its block
    n_entries: int
    depth: float
    constant: float
    is_gathered: bool
    uses_gram: bool


def new_row(dictionary: Dictionary) -> Row:
    (n_parts, length), dtype = dictionary.parts.shape, dictionary.parts.dtype
    return Row(
        new_entries(length, dtype),
        aligned_zeros((n_parts, length), dtype),
        aligned_zeros((length,), dtype),
        np.zeros(n_parts),
        np.zeros(n_parts),
        np.arange(n_parts),
        np.arange(n_parts),
    )


@routine
def load_row(
    block: Block, i: int, dictionary: Dictionary, family: PackedFamily, row: Row
) -> Layout:
    values = block.values[block.starts[i] : block.starts[i + 1]]
    columns = block.columns[block.starts[i] : block.starts[i + 1]]
    is_sparse = len(block.columns) > 0 or len(values) == 0
    is_weighted = len(block.entry_weights) > 0
    depth = float(block.depth[i])
    row.linear[:] = 0
    is_mostly_zero = is_sparse and 2 * len(values) < dictionary.n_columns
    is_plain = family.link == IDENTITY and not is_weighted
    if family.kind == POISSON and is_mostly_zero and is_plain:
        length = _gather(values, columns, dictionary, depth / family.dispersion, row)
        return Layout(i, length, depth, 0.0, True, False)
    observed, weight = row.entries.observed, row.entries.weight
    observed[:] = 0
    if is_sparse:
        for j in range(len(values)):
            observed[np.uint32(columns[j])] = values[j]
    else:
        copy(values, observed)
    weight[dictionary.n_columns :] = 0
    if is_weighted:
        copy(block.entry_weights[min(i, len(block.entry_weights) - 1)], weight)
    else:
        weight[: dictionary.n_columns] = 1
    if family.kind != GAUSSIAN or not is_plain:
        return Layout(i, len(observed), depth, 0.0, False, False)
    project(dictionary.parts, row.every_part, len(row.linear), observed, row.linear)
    for k in range(len(row.linear)):
        row.linear[k] *= -depth / family.dispersion
    square = 0.0
    for j in range(len(observed)):
        square += observed[j] * observed[j]
    return Layout(i, len(observed), depth, square / (2 * family.dispersion), False, True)


@inline
def _gather(values: Array, columns: Array, dictionary: Dictionary, scale: float, row: Row) -> int:
    n = len(values)
    length = -(-n // LANES) * LANES
    copy(values, row.entries.observed)
    row.entries.observed[n:length] = 0
    row.entries.weight[:n] = 1
    row.entries.weight[n:length] = 0
    for k in range(len(row.linear)):
        part, gathered, visited = dictionary.parts[k], row.gathered[k], 0.0
        for j in range(n):
            gathered[j] = part[np.uint32(columns[j])]
            visited += gathered[j]
        row.linear[k] = scale * max(dictionary.totals[k] - visited, 0.0)
    return length


class Problem(NamedTuple):
    """All that defines the objective of the loaded row."""

    dictionary: Dictionary
    family: PackedFamily
    penalty: PackedPenalty
    row: Row
    layout: Layout
    design: Array  # the dictionary's parts, or the row's gathered columns of them


@inline
def _gram_scale(problem: Problem) -> float:
    return problem.layout.depth * problem.layout.depth / problem.family.dispersion


@routine
def objective(problem: Problem, weights: Array) -> float:
    """The penalised loss. It leaves behind the entries' terms that the derivatives need."""
    row, layout = problem.row, problem.layout
    value = layout.constant + penalty_value(problem.penalty, layout.position, weights)
    n_live = 0
    for k in range(len(weights)):
        if weights[k] != 0:
            value += row.linear[k] * weights[k]
            row.scaled[k], row.live_parts[n_live] = layout.depth * weights[k], k
            n_live += 1
    if layout.uses_gram:
        project(problem.dictionary.gram, row.live_parts, n_live, weights, row.scaled)
        for k in row.live_parts[:n_live]:
            value += _gram_scale(problem) * weights[k] * row.scaled[k] / 2
        return value
    mean = row.entries.mean[: layout.n_entries]
    mean[:] = 0
    combine(problem.design, row.live_parts, n_live, row.scaled, mean)
    return value + evaluate(problem.family, row.entries, layout.n_entries)


@inline
def fill_gradient(problem: Problem, weights: Array, parts: Array, gradient: Array) -> None:
    """The gradient for `parts`, at the `weights` of the last call to `objective`."""
    row, layout = problem.row, problem.layout
    if layout.uses_gram:
        project(problem.dictionary.gram, parts, len(parts), weights, gradient)
    else:
        slope = row.entries.slope[: layout.n_entries]
        project(problem.design, parts, len(parts), slope, gradient)
    scale = _gram_scale(problem) if layout.uses_gram else layout.depth
    for k in parts:
        gradient[k] = scale * gradient[k] + row.linear[k]
    add_penalty_gradient(problem.penalty, layout.position, weights, gradient)


@inline
def fill_hessian(
    problem: Problem, weights: Array, parts: Array, expected: bool, hessian: Array
) -> None:
    """The observed or the `expected` curvature among `parts`, at the same weights."""
    row, layout = problem.row, problem.layout
    if layout.uses_gram:
        source, scale = problem.dictionary.gram, _gram_scale(problem)
    else:
        bend = (row.entries.information if expected else row.entries.curvature)[: layout.n_entries]
        weighted_gram(problem.design, parts, len(parts), bend, row.scratch, hessian)
        source, scale = hessian, layout.depth * layout.depth
    for j in parts:
        for k in parts:
            hessian[j, k] = scale * source[j, k]
    add_penalty_curvature(problem.penalty, layout.position, weights, parts, hessian)


@inline
def fill_start_gradient(problem: Problem, parts: Array, gradient: Array) -> None:
    """The gradient at zero of a least-squares problem whose Hessian is the shared Gram matrix."""
    row, layout, dictionary = problem.row, problem.layout, problem.dictionary
    target = row.scratch[: layout.n_entries]
    for j in range(len(target)):
        target[j] = row.entries.observed[j] * row.entries.weight[j]
    if layout.is_gathered:  # the weights of the gathered columns follow from the columns
        typical = row.entries.mean[: layout.n_entries]
        typical[:] = 0
        row.scaled[:] = 1 / len(row.scaled)
        combine(row.gathered, row.every_part, len(row.scaled), row.scaled, typical)
        for j in range(len(target)):
            target[j] = target[j] / typical[j] if typical[j] > 0 else 0
    else:
        for j in range(len(target)):
            target[j] *= dictionary.column_weight[j]
    project(problem.design, parts, len(parts), target, gradient)
    for k in parts:
        gradient[k] /= -layout.depth

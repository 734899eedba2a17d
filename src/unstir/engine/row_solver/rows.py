"""Nonnegative regression of many rows on one dictionary."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import sparse

from unstir.engine.arrays import Array, Matrix, aligned_zeros, dense, kernel_ready, padded
from unstir.engine.likelihood.families import Family, Gaussian, Poisson, QuasiPoisson
from unstir.engine.matrices.passes import map_pass, stored_rows
from unstir.engine.matrices.turned import Turned, is_sparse
from unstir.engine.parallel.blocks import use_threads
from unstir.engine.row_solver.criteria import price
from unstir.engine.row_solver.newton import Newton, new_newton
from unstir.engine.row_solver.penalties import Penalty, pack_penalties
from unstir.engine.row_solver.row_kernel import Solution, Task, select_in_block, solve_block
from unstir.engine.row_solver.row_objective import Block, Dictionary, Row, new_row
from unstir.engine.row_solver.subsets import Search, new_search
from unstir.errors import InputError

_WORK_PER_BLOCK = 6_000_000  # entries times parts: a few milliseconds
_MOST_BLOCK_ROWS = 2048


@dataclass(frozen=True)
class BestSubset:
    """Keep only the parts that earn their price under `criterion`, and at most `cap` of them."""

    criterion: str | float = "bic"
    cap: int | None = None


@dataclass(frozen=True)
class RowFit:
    """The result of `solve_rows`.

    Attributes
    ----------
    weights : (n_rows, n_parts)
    objective, iterations, converged : (n_rows,)
        The objective is the family's loss plus the penalties, without the price of a subset.
    history : (most iterations + 1,)
        The summed objective along the descent from the first start.
    gradient, information : (n_rows, n_parts) and (n_rows, n_parts, n_parts)
        The objective's slope and expected curvature in the weights, before any subset is chosen.
        They have no rows unless they were asked for.
    """

    weights: Array
    objective: Array
    iterations: Array
    converged: Array
    history: Array
    gradient: Array
    information: Array

    @property
    def proportions(self) -> Array:
        return proportions_of(self.weights)


def proportions_of(weights: Array) -> Array:
    """Each row over its sum; a row of zeros stays zero."""
    totals = weights.sum(axis=-1, keepdims=True)
    return np.asarray(weights / np.where(totals > 0, totals, 1))


def solve_rows(
    data: Matrix,
    dictionary: Array,
    family: Family,
    *,
    depth: Array | float | Literal["total"] = 1.0,
    allowed: Array | None = None,
    entry_weights: Array | None = None,
    missing: Matrix | None = None,
    penalties: Sequence[Penalty] = (),
    subset: BestSubset | None = None,
    start: Array | None = None,
    restarts: int = 0,
    seed: int = 0,
    tolerance: float = 1e-3,
    max_iter: int = 100,
    with_information: bool = False,
    held: Array | None = None,
    signed_parts: bool = False,
) -> RowFit:
    """For each row find weights >= 0 such that its mean is depth * weights @ dictionary.

    Under a family with a link, that product is the link of the mean.

    Parameters
    ----------
    data : (n_rows, n_columns), dense or sparse
    dictionary : (n_parts, n_columns)
        Its precision, float32 or float64, is that of the arithmetic on entries.
    depth
        Given for each row, or "total" for the row's sum over the entries in use.
    allowed : bool, broadcast to (n_rows, n_parts)
        The other weights are zero.
    entry_weights : (n_columns,) or (n_rows, n_columns)
        A mask of the entries to use, or a weight for each one's loss. Unused entries may be NaN.
    missing : bool, (n_rows, n_columns), dense or CSR
        Further entries that are not used.
    start : (n_rows, n_parts)
        By default a weighted least-squares fit. With `max_iter=0` it is only scored.
    restarts, seed
        Descend again from this many random proportions, the same for all rows; keep the best.
    tolerance
        A row is done when a Newton step promises less than this, in log-likelihood.
    held : bool, broadcast to (n_rows, n_parts)
        These weights stay as they are in `start`. They cannot be combined with restarts.
    signed_parts
        Accept negative values in the dictionary. The `start` must then give valid means.
    """
    if not isinstance(data, Turned):
        data = data.tocsr() if sparse.issparse(data) else np.asarray(data)
    n_rows, n_parts = shape = data.shape[0], len(dictionary)
    if dictionary.shape[1] != data.shape[1]:
        raise InputError(f"The data have {data.shape[1]} columns, the parts {dictionary.shape[1]}.")
    dtype = np.dtype(np.float32 if dictionary.dtype == np.float32 else np.float64)
    if entry_weights is not None:
        entry_weights = np.atleast_2d(entry_weights)
    if held is not None and (start is None or restarts):
        raise InputError("Held weights need a start, and rule out restarts.")
    is_linked = family.link != "identity"
    if start is None and is_linked:
        start = _linked_start(data, dictionary, family, depth, allowed, entry_weights, missing)
    random_starts = np.zeros((0, n_parts))
    if restarts:
        random_starts = np.random.default_rng(seed).dirichlet(np.full(n_parts, 0.3), restarts)
    n_columns = data.shape[1]
    idle: list[Row] = []  # scratch space is as long as a row, so blocks hand it on

    def solve(given: tuple[Matrix, ...], within: slice, rows: slice) -> Solution:
        depths = depth if isinstance(depth, str) else np.broadcast_to(depth, n_rows)[rows]
        block = _block_of(given[0], weights_in(given[1], given[2], within), within, depths, dtype)
        weights, movable = _opening(start, allowed, held, shape, rows)
        task = Task(
            block,
            shared,
            family.packed(block.values),
            pack_penalties(penalties, rows, shape),
            movable,
            start is not None,
            random_starts,
        )
        solution = _blank(weights, with_information, max_iter)
        newton, search = new_newton(n_parts, dtype, tolerance, max_iter), None
        if subset:
            charge = price(subset.criterion, n_columns, n_parts) / 2
            cap = n_parts if subset.cap is None else subset.cap
            search = new_search(n_parts, charge, cap, is_linked or held is not None)
        _run_kernels(task, newton, search, solution, idle)
        return solution

    def store(rows: slice, solution: Solution) -> Array:
        for whole, part in zip(found[:-1], solution, strict=False):
            whole[rows] = part
        return solution.history

    with use_threads():
        found = _blank(np.empty(shape), with_information, max_iter)
        needs_gram = start is None or subset is not None or family.is_linear
        shared = _shared(dictionary, family, dtype, signed_parts or is_linked, needs_gram)
        per_row = shared.parts.size
        if is_sparse(data) and isinstance(family, Poisson | QuasiPoisson):
            per_row = n_parts * padded(data.nnz // max(n_rows, 1) + 1)
        most_rows = min(_WORK_PER_BLOCK // per_row, _MOST_BLOCK_ROWS)
        histories = map_pass(solve, (data, entry_weights, missing), most_rows, store)
    history = sum(histories, found.history)[: found.iterations.max(initial=0) + 1]
    return RowFit(**found._replace(history=history)._asdict())


def _run_kernels(
    task: Task, newton: Newton, search: Search | None, solution: Solution, idle: list[Row]
) -> None:
    try:
        row = idle.pop()
    except IndexError:
        row = new_row(task.dictionary)
    solve_block(task, row, newton, np.zeros(len(row.linear)), solution)
    if search:
        select_in_block(task, row, newton, search, solution)
    idle.append(row)


def weights_in(given: Array | None, missing: Matrix | None, rows: slice | Array) -> Array | None:
    """Those of the entries of these rows: a row for each, one for all, or None if all are 1."""
    if given is not None and len(given) > 1:
        given = given[rows]
    if missing is None:
        return given
    is_present = ~dense(missing[rows])
    return is_present if given is None else given * is_present


def _linked_start(
    data: Matrix,
    dictionary: Array,
    family: Family,
    depth: Array | float | str,
    allowed: Array | None,
    entry_weights: Array | None,
    missing: Matrix | None,
) -> Array:
    """Least squares on the scale of the link."""
    return solve_rows(
        family.link_of(family.safe_mean(np.nan_to_num(dense(data[:])))),
        dictionary,
        Gaussian(),
        depth=1.0 if isinstance(depth, str) else depth,
        allowed=allowed,
        entry_weights=entry_weights,
        missing=missing,
    ).weights


def _opening(
    start: Array | None,
    allowed: Array | None,
    held: Array | None,
    shape: tuple[int, int],
    rows: slice,
) -> tuple[Array, Array]:
    """A block's first weights, and which of them may move."""
    movable = np.ones((rows.stop - rows.start, shape[1]), bool)
    weights = np.zeros(movable.shape)
    if start is not None:
        start = np.broadcast_to(start, shape)[rows]
        np.maximum(start, 0.0, out=weights)
    if allowed is not None:
        movable[:] = np.broadcast_to(allowed, shape)[rows]
        weights *= movable
    if held is not None and start is not None:
        is_held = np.broadcast_to(held, shape)[rows]
        np.copyto(weights, start, where=is_held)
        movable &= ~is_held
    return weights, movable


def _blank(start: Array, with_information: bool, max_iter: int) -> Solution:
    n_rows, n_parts = start.shape
    n_kept = n_rows if with_information else 0
    return Solution(
        start,
        np.zeros(n_rows),
        np.zeros(n_rows, np.int64),
        np.zeros(n_rows, bool),
        np.zeros((n_kept, n_parts)),
        np.zeros((n_kept, n_parts, n_parts)),
        np.zeros(max_iter + 1),
    )


def _shared(
    dictionary: Array, family: Family, dtype: np.dtype, is_signed: bool, needs_gram: bool
) -> Dictionary:
    n_parts, n_columns = dictionary.shape
    parts = aligned_zeros((n_parts, padded(n_columns)), dtype)
    parts[:, :n_columns] = dictionary
    totals = parts.sum(axis=1, dtype=np.float64)
    if not np.isfinite(totals).all() or (parts.min() < family.lowest and not is_signed):
        raise InputError(f"The parts hold values that {type(family).__name__} noise rules out.")
    if not needs_gram:
        return Dictionary(parts, totals, np.zeros(0, dtype), np.zeros((0, 0)), n_columns)
    exact = parts.astype(np.float64, copy=False)
    typical = np.ones(parts.shape[1]) if isinstance(family, Gaussian) else exact.mean(axis=0)
    column_weight = np.divide(1, typical, out=np.zeros_like(typical), where=typical > 1e-30)
    gram = (exact * column_weight) @ exact.T
    return Dictionary(parts, totals, column_weight.astype(dtype), gram, n_columns)


def _block_of(
    data: Matrix, entry_weights: Array | None, rows: slice, depth: Array | str, dtype: np.dtype
) -> Block:
    n_rows, n_columns = rows.stop - rows.start, data.shape[1]
    weights = np.zeros((0, n_columns)) if entry_weights is None else entry_weights
    if is_sparse(data):
        if data.has_canonical_format:
            values, columns, starts = stored_rows(data, rows, data.dtype)
        else:
            (part := data[rows]).sum_duplicates()
            values, columns, starts = stored_rows(part, slice(0, n_rows), data.dtype)
        if len(weights):
            owner = np.repeat(np.arange(n_rows) % len(weights), np.diff(starts))
            values = np.where(weights[owner, columns] > 0, values, 0)
    else:
        values = (np.where(weights > 0, data[rows], 0) if len(weights) else data[rows]).ravel()
        columns, starts = np.zeros(0, np.int32), np.arange(n_rows + 1) * n_columns
    if isinstance(depth, str):
        depth = np.add.reduceat(np.append(values, 0), starts[:-1]) * (np.diff(starts) > 0)
    return Block(
        kernel_ready(values, dtype),
        columns,
        starts,
        kernel_ready(weights, dtype),
        np.where(depth > 0, depth, 1.0).astype(np.float64),
    )

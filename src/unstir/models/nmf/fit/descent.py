"""Descend at one rank, by improving W and H in turn."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from unstir.engine.arrays import Array, Matrix, kernel_ready
from unstir.engine.jit import lean_kernel
from unstir.engine.likelihood.families import Family
from unstir.engine.matrices.products import least_squares_step
from unstir.engine.row_solver.rows import BestSubset
from unstir.engine.vector import at_least
from unstir.models.nmf.data.factors import Factors
from unstir.models.nmf.data.matrices import margins
from unstir.models.nmf.data.observed import Observed

# Takes the other factor and a start, both with a row for each component. Returns the improved
# factor and the objective there.
Step = Callable[[Array, Array], tuple[Array, float]]

_PATIENCE = 25  # a trial is given up when it is this many good sweeps short of its goal
# These set the number of sweeps, not where they end.
_GROWTH, _CEILING_GROWTH, _BACKOFF = 1.1, 1.02, 1.5  # of the push, after a good or a bad sweep
_LEAST_KEPT = 0.3  # of an entry, when it is pushed towards zero
_DWINDLING = 0.7  # of the recent gains


class Descent(NamedTuple):
    """Where a descent ended. The trace has the objective, less the price of the rank, by sweep."""

    factors: Factors
    trace: list[float]
    converged: bool


def alternate(
    steps: tuple[Step, Step],
    factors: Factors,
    enough: Callable[[list[float]], bool],
    max_iter: int,
    momentum: float = 0.5,
    plain_sweeps: int = 1,
) -> Descent:
    """Sweep until the trace is `enough`.

    Each factor is pushed on along its last change before the other is fitted to it, which saves
    most sweeps. A sweep that ends higher is undone, so the trace never rises.
    """
    last_weights, last_parts = best = ahead = factors.weights.T, factors.parts
    trace: list[float] = []
    push, ceiling = 0.0, 1.0
    for _ in range(max_iter):
        weights = steps[0](ahead[1], ahead[0])[0]
        weights_ahead, last_weights = _pushed(weights, last_weights, push), weights
        parts, value = steps[1](weights_ahead, ahead[1])
        if trace and not value <= trace[-1]:
            if not push:  # a plain sweep rises by rounding only
                return Descent(Factors(best[0].T, best[1]), trace, True)
            last_weights, last_parts = ahead = best
            push, ceiling, momentum = 0.0, momentum, momentum / _BACKOFF
            continue
        trace.append(value)
        best = weights_ahead, parts
        ahead, last_parts = (weights_ahead, _pushed(parts, last_parts, push)), parts
        if enough(trace):
            return Descent(Factors(best[0].T, best[1]), trace, True)
        if len(trace) >= plain_sweeps:
            push = momentum = min(ceiling, _GROWTH * momentum)
            ceiling = min(1.0, _CEILING_GROWTH * ceiling)
    return Descent(Factors(best[0].T, best[1]), trace, False)


def _pushed(new: Array, old: Array, push: float) -> Array:
    if not push:
        return new
    order: Literal["C", "F"] = "C" if new.flags.c_contiguous else "F"
    now, before = (kernel_ready(side.ravel(order), float) for side in (new, old))
    _push(now, before, push, ahead := np.empty(new.size))
    return ahead.reshape(new.shape, order=order)


@lean_kernel
def _push(new: Array, old: Array, push: float, out: Array) -> None:
    """No entry is pushed all the way to zero, where a count's likelihood has a pole."""
    for i in range(len(out)):
        out[i] = at_least(new[i] + push * (new[i] - old[i]), _LEAST_KEPT * new[i])


def least_squares_steps(
    both_ways: tuple[Matrix, Matrix],
    scales: tuple[Array, Array],
    n_fixed: int,
    variance: float = 1.0,
) -> tuple[Step, Step]:
    """Steps on the sum of squares of the residual, with its rows and columns scaled."""
    down, across = scales[0] ** 2, scales[1] ** 2
    total = float(down @ margins(both_ways[0], np.square, down, across)[0])

    def step_on(matrix: Matrix, own: Array, other: Array, first: int) -> Step:
        def step(dictionary: Array, start: Array) -> tuple[Array, float]:
            weighted = dictionary * other
            gram = weighted @ dictionary.T
            factor, explained = least_squares_step(matrix, weighted, gram, start, first, 3)
            return factor, (total - float(explained @ own)) / variance

        return step

    return step_on(both_ways[0], down, across, 0), step_on(both_ways[1], across, down, n_fixed)


@dataclass
class Objective:
    """Deviance over dispersion, plus a price for each non-zero entry of W and of H.

    The first `n_fixed` rows of H are held as they are, and cost nothing.
    """

    observed: Observed
    noise: Family
    n_fixed: int
    tolerance: float
    max_iter: int
    entry_prices: tuple[float, float] = (0.0, 0.0)
    n_sweeps: int = field(default=0, init=False)

    def value(self, factors: Factors) -> float:
        fit = self.observed.rows.solve(factors.parts, self.noise, factors.weights, max_iter=0)
        return 2 * float(fit.objective.sum()) + self._entry_charge(factors.weights, factors.parts)

    def _entry_charge(self, weights: Array, parts: Array) -> float:
        if not any(self.entry_prices):
            return 0.0
        counts = np.count_nonzero(weights), np.count_nonzero(parts[self.n_fixed :])
        return float(np.dot(self.entry_prices, counts))

    def descend(self, factors: Factors, goal: float | None = None) -> Descent:
        """Sweep until the gain is below the tolerance, or a `goal` is seen to be out of reach."""
        least = self.tolerance * factors.rank * sum(self.observed.shape)
        is_plain = self.noise.is_linear

        # On a large matrix a sweep is too dear to be made only to confirm that gains are dwindling.
        dwindled = least * self.observed.is_large * (1 if is_plain else 3)

        def enough(trace: list[float]) -> bool:
            if len(trace) < 3:
                return len(trace) == 2 and not is_plain and trace[0] - trace[1] < dwindled
            gain = (trace[-3] - trace[-1]) / 2
            is_hopeless = goal is not None and trace[-1] - goal > _PATIENCE * gain
            has_dwindled = trace[-2] - trace[-1] < min(dwindled, _DWINDLING * gain)
            # Later on, one small gain is more often a push that went astray.
            return gain <= least or is_hopeless or (has_dwindled and (is_plain or len(trace) == 3))

        if any(self.entry_prices):
            descent = alternate(self._newton_steps(), factors, enough, self.max_iter, momentum=0.0)
        elif is_plain and not self.observed.rows.is_weighted:
            matrices, scales = self.observed.both_ways(rough=False), self.observed.scales(0)
            steps = least_squares_steps(matrices, scales, self.n_fixed, self.noise.dispersion)
            descent = alternate(steps, factors, enough, self.max_iter)
        else:
            # An early push is often undone, which a large matrix can ill afford.
            plain_sweeps = 3 if self.observed.is_large else 1
            steps = self._newton_steps()
            descent = alternate(steps, factors, enough, self.max_iter, plain_sweeps=plain_sweeps)
        self.n_sweeps += len(descent.trace)
        return descent

    def _newton_steps(self) -> tuple[Step, Step]:
        subsets = [BestSubset(price) if price else None for price in self.entry_prices]
        max_iter = 20 if any(subsets) else 1

        def step_on(side: int, dictionary: Array, start: Array) -> tuple[Array, float]:
            rows, subset = (self.observed.rows, self.observed.columns)[side], subsets[side]
            held = np.arange(len(start)) < self.n_fixed if side and self.n_fixed else None
            # A step is taken unchecked only if it promises next to nothing.
            fit = rows.solve(
                dictionary,
                self.noise,
                start.T,
                max_iter=max_iter,
                subset=subset,
                held=held,
                tolerance=1e-6,
            )
            charge = self._entry_charge(dictionary, fit.weights.T) if side else 0.0
            return fit.weights.T, 2 * float(fit.objective.sum()) + charge

        return partial(step_on, 0), partial(step_on, 1)

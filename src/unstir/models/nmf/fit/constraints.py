"""The constraints of curve resolution: weights that sum to one, and one peak in each run.

Each row's loss is replaced by its local quadratic, which the method of multipliers minimises under
the constraints. The parts then take a plain Newton step.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy import optimize

from unstir.engine.arrays import Array
from unstir.engine.likelihood.families import Family
from unstir.engine.row_solver.rows import proportions_of
from unstir.models.nmf.data.factors import Factors
from unstir.models.nmf.data.weighted_rows import Rows
from unstir.models.nmf.fit.descent import Descent, Objective

_STEPS, _LAST_STEPS, _LAST_ROUNDS = 10, 60, 5  # of the multipliers: in a sweep, and at the end
_PATIENCE = 10  # sweeps over which the gain is taken, as one alone may rise
_LEAST_SCALE = 0.05  # of an even share, for a part that the sum would give none
_LEAST_WEIGHT = 1e-6  # of the largest; a count's likelihood has a pole at a mean of zero


@dataclass
class Constraints:
    """`runs` holds the rows of each run in their order of time, if each is to have one peak."""

    sum_to_one: bool
    runs: list[Array]
    _slack: Array | float = field(default=0.0, init=False)  # the multipliers, as weights

    def descend(self, objective: Objective, factors: Factors) -> Descent:
        observed, noise = objective.observed, objective.noise
        weights, parts = self._scaled(factors)
        held = np.arange(factors.rank) < objective.n_fixed
        least = objective.tolerance * factors.rank * sum(observed.shape)
        trace: list[float] = []
        is_settled = False
        while len(trace) < objective.max_iter and not is_settled:
            weights = self._step(observed.rows, noise, weights, parts, _STEPS)
            fit = observed.columns.solve(weights.T, noise, parts.T, max_iter=2, held=held)
            parts = fit.weights.T
            trace.append(2 * float(fit.objective.sum()))
            is_settled = len(trace) > _PATIENCE and trace[-_PATIENCE - 1] - trace[-1] < least
        objective.n_sweeps += len(trace)
        return Descent(Factors(weights, parts), trace, is_settled)

    def weights(self, rows: Rows, noise: Family, start: Array, parts: Array) -> Array:
        """The best weights for these parts."""
        for _ in range(_LAST_ROUNDS):
            start = self._step(rows, noise, start, parts, _LAST_STEPS)
        return start

    def _scaled(self, factors: Factors) -> Factors:
        if not self.sum_to_one:
            return factors
        weights, parts = factors
        scales = optimize.nnls(weights, np.ones(len(weights)))[0]
        even = 1 / (factors.rank * weights.mean(axis=0) + 1e-12 * weights.mean())
        scales = np.maximum(scales, _LEAST_SCALE * even)
        return Factors(weights * scales, parts / scales[:, None])

    def _step(self, rows: Rows, noise: Family, start: Array, parts: Array, n_steps: int) -> Array:
        start = _off_poles(start, noise)
        fit = rows.solve(parts, noise, start, max_iter=0, with_information=True)
        curvature, diagonal = fit.information, np.einsum("nkk->nk", fit.information)
        diagonal = diagonal + 1e-9 * np.median(diagonal) + 1e-100
        # The multipliers converge fastest between the flattest and the steepest direction.
        typical = (curvature / np.sqrt(diagonal[:, :, None] * diagonal[:, None])).mean(axis=0)
        stiffness = diagonal * np.sqrt(max(np.linalg.eigvalsh(typical)[0], 1e-4))
        inverse = np.linalg.inv(curvature + stiffness[:, :, None] * np.eye(len(parts)))
        pull = np.einsum("nij,nj->ni", curvature, start) - fit.gradient
        along = proportions_of(inverse.sum(axis=2))
        bound, slack = start, self._slack
        for _ in range(n_steps):
            free = np.einsum("nij,nj->ni", inverse, pull + stiffness * (bound - slack))
            if self.sum_to_one:
                free += along * (1 - free.sum(axis=1, keepdims=True))
            bound = self._nearest(free + slack, stiffness)
            slack = slack + free - bound
        self._slack = slack
        bound = _off_poles(bound, noise)
        return proportions_of(bound) if self.sum_to_one else bound

    def _nearest(self, weights: Array, stiffness: Array) -> Array:
        for rows in self.runs:
            for profile, firmness in zip(weights.T, stiffness.T, strict=True):
                profile[rows] = one_peak(profile[rows], firmness[rows])
        return np.maximum(weights, 0)


def _off_poles(weights: Array, noise: Family) -> Array:
    return np.asarray(np.maximum(weights, _LEAST_WEIGHT * weights.max() * bool(noise.power)))


def one_peak(values: Array, weights: Array) -> Array:
    """The nearest values, by weighted least squares, that rise to the highest one and then fall."""
    apex = int(values.argmax())
    rising = optimize.isotonic_regression(values[: apex + 1], weights=weights[: apex + 1]).x
    falling = optimize.isotonic_regression(values[apex:], weights=weights[apex:], increasing=False)
    return np.concatenate([rising[:-1], falling.x])

"""One regression problem, and its fit on a given set of predictors."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from unstir.engine.arrays import Array
from unstir.engine.likelihood.families import Family, Gaussian
from unstir.engine.row_solver.penalties import pull
from unstir.engine.row_solver.rows import RowFit, solve_rows
from unstir.models.glm import restraint
from unstir.models.glm.predictors import Predictors

_INTERCEPT_STEP = 1e-9  # the solver's ridge is on all weights; one this small does not feel it


class Fit(NamedTuple):
    """The fit on one support. Each array has a row for each response."""

    support: frozenset[int]
    coefficients: Array  # of all predictors
    linked: Array  # the link of each mean
    losses: Array  # deviance / dispersion, and the restraint
    converged: bool

    @property
    def loss(self) -> float:
        return float(self.losses.sum())


@dataclass
class Regression:
    """Responses that share one support. The `kept` predictors are always in, for free."""

    predictors: Predictors
    responses: Array  # (n_responses, n_observations)
    weights: Array  # like the responses
    offset: Array  # (n_observations,)
    n: float  # observations, with their repeats
    family: Family
    is_signed: Array  # (n_predictors,)
    kept: list[int]
    steps: restraint.Steps | None  # None if no coefficient can run off
    price: float  # of one predictor, for all responses together
    cap: int
    max_iter: int
    is_restrained: bool = False

    def objective(self, fit: Fit) -> float:
        return fit.loss + self.price * len(fit.support)

    def fit(self, support: frozenset[int], near: Array | None = None) -> Fit:
        """A signed coefficient is two weights: one on the predictor, one on its negative."""
        chosen = np.array([*self.kept, *sorted(support)], int)
        coefficients = np.zeros((len(self.responses), len(self.predictors)))
        if not len(chosen):
            linked = self.offset + np.zeros(self.responses.shape)
            return Fit(support, coefficients, linked, self._losses(linked), True)
        values = self.predictors.values(chosen)
        if self.family.is_linear and self.price and self.is_signed[chosen].all():
            weighted = values * self.weights[0]  # those of other responses are in proportion
            gram, targets = weighted @ values.T, weighted @ self.responses.T
            coefficients[:, chosen] = linalg.lstsq(gram, targets, 1e-13, lapack_driver="gelsy")[0].T
            linked = coefficients[:, chosen] @ values
            return Fit(support, coefficients, linked, self._losses(linked), True)
        owners = np.r_[: len(chosen), np.flatnonzero(self.is_signed[chosen])]
        scales = np.where(np.arange(len(owners)) < len(chosen), 1.0, -1.0)
        start = self._start(
            scales[:, None] * values[owners],
            None if near is None else scales * near[:, chosen[owners]],
        )
        if self.steps and self.is_restrained:  # then each weight is an effect
            steps = np.maximum(self.steps.of(chosen, values), _INTERCEPT_STEP)[owners]
            scales, start = scales / steps, start * steps
        result = self._solve(scales[:, None] * values[owners], start)
        np.add.at(coefficients.T, chosen[owners], (scales * result.weights[:, : len(owners)]).T)
        linked = coefficients[:, chosen] @ values + self.offset
        converged = bool(result.converged.all())
        return Fit(support, coefficients, linked, 2 * result.objective, converged)

    def runs_off(self, fit: Fit) -> bool:
        """Whether a plain fit needs restraint. Without a price, only if it has no optimum."""
        if not self.steps:
            return False
        chosen = np.flatnonzero(fit.coefficients.any(axis=0))
        values = self.predictors.values(chosen)
        information = self.family.terms(self.responses, fit.linked).information
        effects = fit.coefficients[:, chosen] * self.steps.of(chosen, values)
        return any(
            restraint.is_running_off(effect, row)
            and (self.price > 0 or restraint.has_run_off(values, row))
            for effect, row in zip(effects, information, strict=True)
        )

    def _losses(self, linked: Array) -> Array:
        losses = self.family.terms(self.responses, linked).loss
        return np.asarray(2 * (losses * self.weights).sum(axis=1))

    def _start(self, parts: Array, near: Array | None) -> Array:
        """For each response the best of: the last fit, least squares, and a constant."""
        family = self.family
        if family.is_linear:
            return np.zeros((len(self.responses), len(parts)))
        safe = np.array([family.safe_mean(response) for response in self.responses])
        level = family.link_of(safe.mean(axis=1, keepdims=True)) - self.offset.mean() + 0 * safe
        if near is not None and family.link in ("log", "logit"):  # no start is out of range
            near = np.maximum(near, 0)
            if (self._losses(near @ parts + self.offset) < self._losses(level + self.offset)).all():
                return near
        targets = np.vstack([family.link_of(safe) - self.offset, level])
        starts = np.split(solve_rows(targets, parts, Gaussian()).weights, 2)
        starts += [] if near is None else [np.maximum(near, 0)]
        losses = [self._losses(start @ parts + self.offset) for start in starts]
        return np.asarray(np.array(starts)[np.argmin(losses, axis=0), np.arange(len(safe))])

    def _solve(self, parts: Array, start: Array) -> RowFit:
        """An offset is one more part, whose weight is held at 1."""
        is_offset = np.zeros(len(parts), bool)
        if self.offset.any():
            parts, start = np.vstack([parts, self.offset]), np.c_[start, np.ones(len(start))]
            is_offset = np.r_[is_offset, True]
        return solve_rows(
            self.responses,
            parts,
            self.family,
            entry_weights=self.weights,
            penalties=[pull(0.5, 1.0 * is_offset, "weights")] if self.is_restrained else [],
            start=start,
            held=is_offset if is_offset.any() else None,
            signed_parts=True,
            tolerance=1e-9,
            max_iter=self.max_iter,
        )

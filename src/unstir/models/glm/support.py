"""Search for the set of predictors that earn their price. The row solver fits each set."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.likelihood.families import Family, Gaussian
from unstir.engine.row_solver.rows import solve_rows

_TRIED = 4  # moves refitted in each round, best forecast first
_DETOURS = 12  # uphill moves from which a second move is tried


class Fit(NamedTuple):
    """The coefficients (n_responses, n_predictors) on one support, and deviance / dispersion."""

    support: frozenset[int]
    coefficients: Array
    loss: float
    converged: bool


@dataclass
class Regression:
    """Responses that share one support. The first `n_kept` predictors are always in, for free."""

    predictors: Array  # (n_predictors, n_observations)
    responses: Array  # (n_responses, n_observations)
    weights: Array  # like the responses
    family: Family
    is_signed: Array  # (n_predictors,)
    n_kept: int
    price: float  # of one predictor, for all responses together
    cap: int
    max_iter: int

    def objective(self, fit: Fit) -> float:
        return fit.loss + self.price * len(fit.support)

    def fit(self, support: frozenset[int], near: Array | None = None) -> Fit:
        """A signed coefficient is two weights: one on the predictor, one on its negative."""
        chosen = np.array([*range(self.n_kept), *sorted(support)], int)
        coefficients = np.zeros((len(self.responses), len(self.predictors)))
        if not len(chosen):
            losses = self.family.terms(self.responses, np.zeros(self.responses.shape)).loss
            return Fit(support, coefficients, 2 * float((losses * self.weights).sum()), True)
        owners = np.r_[chosen, chosen[self.is_signed[chosen]]]
        signs = np.where(np.arange(len(owners)) < len(chosen), 1.0, -1.0)
        parts = signs[:, None] * self.predictors[owners]
        result = solve_rows(
            self.responses,
            parts,
            self.family,
            entry_weights=self.weights,
            start=self._start(parts, None if near is None else signs * near[:, owners]),
            signed_parts=True,
            tolerance=1e-9,
            max_iter=self.max_iter,
        )
        np.add.at(coefficients.T, owners, (signs * result.weights).T)
        return Fit(
            support, coefficients, 2 * float(result.objective.sum()), bool(result.converged.all())
        )

    def _start(self, parts: Array, near: Array | None) -> Array | None:
        """For each response the best of: the last fit, least squares, and a constant."""
        family = self.family
        if family.is_linear:
            return np.zeros((len(self.responses), len(parts)))
        safe = np.array([family.safe_mean(response) for response in self.responses])
        targets = family.link_of(safe), family.link_of(safe.mean(axis=1, keepdims=True)) + 0 * safe
        starts = [solve_rows(target, parts, Gaussian()).weights for target in targets]
        starts += [] if near is None else [np.maximum(near, 0)]
        losses = [
            (family.terms(self.responses, start @ parts).loss * self.weights).sum(axis=1)
            for start in starts
        ]
        return np.asarray(np.array(starts)[np.argmin(losses, axis=0), np.arange(len(safe))])

    def search(self, fit: Fit) -> Fit:
        """Add, drop and swap predictors while that pays, in one move or in two."""
        while True:
            least = self.objective(fit) - 1e-8 * (1 + abs(fit.loss))
            better = next(
                (trial for trial in self._trials(fit) if self.objective(trial) < least), None
            )
            if better is None:
                return fit
            fit = better

    def _trials(self, fit: Fit) -> Iterator[Fit]:
        firsts = []
        for support in self._neighbours(fit, _DETOURS):
            firsts.append(self.fit(support, fit.coefficients))
            yield firsts[-1]
        for first in firsts:
            # A move that the forecast puts far uphill is not worth a refit.
            room = self.objective(fit) - self.objective(first) + self.price
            for support in self._neighbours(first, _TRIED, room):
                if support != fit.support:
                    yield self.fit(support, first.coefficients)

    def _neighbours(self, fit: Fit, count: int, room: float = np.inf) -> Iterator[frozenset[int]]:
        inside, none = sorted(fit.support), len(self.predictors)
        changes = self._forecast(fit, inside, 0)
        for response in range(1, len(self.responses)):
            changes += self._forecast(fit, inside, response)
        changes[:-1] -= self.price
        changes[:, :-1] += self.price
        changes[:, [*range(self.n_kept), *inside]] = changes[-1, -1] = np.inf
        if len(inside) >= self.cap:
            changes[-1] = np.inf
        # Rounded, so that moves that are equal but for rounding are taken in order.
        order = np.argsort(np.round(changes / (1 + abs(fit.loss)), 8), axis=None, kind="stable")
        for dropped, added in zip(*np.unravel_index(order[:count], changes.shape), strict=True):
            if changes[dropped, added] < room:
                yield (fit.support - set(inside[dropped : dropped + 1])) | ({int(added)} - {none})

    def _forecast(self, fit: Fit, inside: list[int], response: int) -> Array:
        """The quadratic's change of loss, by predictor dropped and added; the last is none."""
        coefficients, observed = fit.coefficients[response], self.responses[response]
        predictor = coefficients @ self.predictors
        if self.family.link == "identity" and self.family.power:
            # Near a mean of zero the quadratic holds over no useful distance.
            precision = 1 / self.family.variance(
                np.maximum(predictor, 0.01 * observed.mean() + 1e-10)
            )
            slope = (predictor - observed) * precision
        else:
            _, slope, _, precision = self.family.terms(observed, predictor)
        slope, precision = slope * self.weights[response], precision * self.weights[response]
        free = np.array(
            [j for j in (*range(self.n_kept), *inside) if coefficients[j] or self.is_signed[j]], int
        )
        overlaps = (self.predictors[free] * precision) @ self.predictors.T
        covariance = np.linalg.pinv(overlaps[:, free], hermitian=True, rcond=1e-13)
        stand_ins = covariance @ overlaps
        lengths = np.einsum("pn,pn,n->p", self.predictors, self.predictors, precision)
        scores = np.tile(-self.predictors @ slope, (len(inside) + 1, 1))
        spreads = np.tile(lengths - (overlaps * stand_ins).sum(axis=0), (len(inside) + 1, 1))
        changes = np.zeros((len(inside) + 1, len(self.predictors) + 1))
        droppable = free >= self.n_kept
        rows = np.searchsorted(inside, free[droppable])
        variances = np.diag(covariance)[droppable, None] + 1e-300
        lost = coefficients[free[droppable], None]
        scores[rows] += lost * stand_ins[droppable] / variances
        spreads[rows] += stand_ins[droppable] ** 2 / variances
        changes[rows] = lost**2 / variances
        is_useful = (spreads > 1e-9 * lengths) & (self.is_signed | (scores > 0))
        changes[:, :-1] -= np.divide(scores**2, spreads, out=np.zeros_like(scores), where=is_useful)
        return changes

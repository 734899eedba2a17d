"""SDePER's regression of spots on profiles: gene effects, noise, selection and smoothing."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from unstir.engine.arrays import Array, Matrix
from unstir.engine.likelihood.families import PoissonLognormal
from unstir.engine.row_solver.penalties import adaptive_lasso, pull
from unstir.engine.row_solver.rows import RowFit, proportions_of, solve_rows

_LEAST_SIGMA = PoissonLognormal.dispersion_range[0]
# In log-likelihood for each count. SDePER's sum over the noise comes to 1.6, not 1, at its lowest
# sigma, so its search ends there unless the noise explains this much. Its answers rest on that.
_PRICE_OF_NOISE = np.log(1.6)
_MOST_SIGMA_ROUNDS = 20
_SIGMA_TOLERANCE = 0.01  # relative; proportions move by less than 0.001 over it
_RESTARTS = 10  # as many as SDePER gives the pooled spot
_TOLERANCE = 1e-4  # of a spot's log-likelihood; tight enough to settle which weights are zero
_MOST_STEPS = 250  # of one spot, as in SDePER
_MOST_SWEEPS = 500


@dataclass(frozen=True)
class Regression:
    """Spots whose counts, (n_spots, n_genes), have the means depth * weights @ profiles."""

    counts: Array
    profiles: Array
    depth: Array
    noise: PoissonLognormal = field(default_factory=PoissonLognormal)

    def on_spots(self, spots: Array | slice) -> "Regression":
        return replace(self, counts=self.counts[spots], depth=self.depth[spots])

    def on_genes(self, genes: Array) -> "Regression":
        counts = np.ascontiguousarray(self.counts[:, genes])
        return replace(self, counts=counts, profiles=self.profiles[:, genes])

    def scaled(self, shares: Array) -> Array:
        """The weights in these proportions that give each spot its total."""
        expected = self.depth * (shares @ self.profiles.sum(axis=1, dtype=float))
        return np.asarray(shares * (self.counts.sum(axis=1) / expected)[:, None])

    def mean(self, weights: Array) -> Array:
        return np.asarray(
            (self.depth[:, None] * weights).astype(self.profiles.dtype) @ self.profiles
        )

    def solve(self, start: Array, **how: Any) -> RowFit:
        how = {"tolerance": _TOLERANCE, "max_iter": _MOST_STEPS, **how}
        return solve_rows(
            self.counts, self.profiles, self.noise, depth=self.depth, start=start, **how
        )

    def loss(self, weights: Array) -> Array:
        """Each spot's negative log-likelihood, less a term of its counts alone."""
        return self.solve(weights, max_iter=0).objective

    def unpenalised(self, start: Array, seed: int) -> Array:
        """Under strong noise, the heavy tails give a spot several minima, and restarts matter."""
        restarts = _RESTARTS if self.noise.dispersion > _LEAST_SIGMA else 0
        return self.solve(start, restarts=restarts, seed=seed).weights

    def selected(self, estimate: Array, strength: float) -> RowFit:
        """The first stage: a lasso that spares what was large in the unpenalised `estimate`."""
        return self.solve(estimate, penalties=[adaptive_lasso(strength, proportions_of(estimate))])

    def smoothed(
        self, start: Array, support: Array, graph: Matrix, strength: float, tolerance: float
    ) -> tuple[Array, bool]:
        """The second stage: add strength * A |shares - shares'|^2 for each edge, and minimise.

        Pulling both ends of an edge toward its middle bounds its penalty from above, and leaves
        one problem for each spot. That is a proximal gradient step, so Nesterov's momentum applies.
        Returns the weights, and whether the shares had settled within `tolerance`.
        """
        degree = np.asarray(graph.sum(axis=1), float)
        weights, shares = start, proportions_of(start)
        ahead, n_steps = shares, 0
        for _ in range(_MOST_SWEEPS):
            middle = (ahead + graph @ ahead / np.maximum(degree, 1e-30)[:, None]) / 2
            penalty = pull(2 * strength * degree, middle)
            weights = self.solve(weights, allowed=support, penalties=[penalty]).weights
            last, shares = shares, proportions_of(weights)
            if np.abs(shares - ahead).max() < tolerance:
                return weights, True
            has_overshot = degree @ ((ahead - shares) * (shares - last)).sum(axis=1) > 0
            n_steps = 0 if has_overshot else n_steps + 1
            ahead = shares + n_steps / (n_steps + 3) * (shares - last)
        return weights, False


def with_noise(model: Regression, weights: Array, **how: Any) -> tuple[Regression, Array]:
    """Fit sigma and the unpenalised weights in turns, from those given."""
    least, counts = replace(model, noise=PoissonLognormal(_LEAST_SIGMA)), model.counts
    for _ in range(_MOST_SIGMA_ROUNDS):
        weights = model.solve(weights, **how).weights
        if (least.loss(weights) - model.loss(weights)).sum() < _PRICE_OF_NOISE * counts.size:
            return least, least.solve(weights, **how).weights
        noise = PoissonLognormal.estimated(counts, model.mean(weights), _SIGMA_TOLERANCE / 3)
        if abs(noise.dispersion / model.noise.dispersion - 1) < _SIGMA_TOLERANCE:
            break
        model = replace(model, noise=noise)
    return model, weights


def gene_effects(totals: Array, profiles: Array, depth: float, seed: int) -> Array:
    """Each gene's total over what the best mix of `profiles` predicts for the pooled slide."""
    model = Regression(totals[None], profiles, np.array([depth]))
    start = model.scaled(np.ones((1, len(profiles))))
    model, weights = with_noise(model, start, restarts=_RESTARTS, seed=seed, tolerance=1e-7)
    return np.asarray(totals / model.mean(weights)[0])

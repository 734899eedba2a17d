"""Gene-level platform effects: how much more of each gene the slide sees than the reference.

In the slide's pooled counts, these gains are confounded with its mean composition. Three things
set them apart: gains are mostly near each other, single spots vary in composition, and no type's
share is likely to be extreme.
"""

from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.likelihood.families import PoissonLognormal
from unstir.engine.row_solver.rows import proportions_of, solve_rows
from unstir.spatial.data.reference import TypeMeans

# What each source of knowledge of the composition is worth.
_PRIOR_CELLS = 3
_SPOT_CELLS = 200
_INDEPENDENT_GENES = 300  # gains are correlated, so more genes than this add nothing
_ROUNDS = 3
_LEAST_SPREAD = 0.03


class Gains(NamedTuple):
    """A factor for each gene, and the standard deviation of their logarithms."""

    factors: Array
    spread: float


def estimate_gains(totals: Array, sample: Array, reference: TypeMeans) -> Gains:
    """From the slide's `totals` for each gene, and a `sample` of its spots."""
    profiles, depth = reference.profiles, sample.sum(axis=1)
    prior = _PRIOR_CELLS * proportions_of(np.sqrt(reference.means.sum(axis=1)))
    composition, gains = _fit_pooled(totals, reference, proportions_of(prior), prior)
    family = PoissonLognormal(0.3)
    for _ in range(_ROUNDS):
        seen = profiles * gains.factors
        scaled = proportions_of(seen).astype(np.float32)
        fit = solve_rows(sample, scaled, family, depth=depth, tolerance=0.3)
        in_spots = proportions_of(depth @ fit.proportions / seen.sum(axis=1))
        composition, gains = _fit_pooled(
            totals, reference, composition, prior + _SPOT_CELLS * in_spots
        )
    return gains


def _fit_pooled(
    totals: Array, reference: TypeMeans, composition: Array, prior: Array
) -> tuple[Array, Gains]:
    """The composition under which log gains best fit a Student t, given a Dirichlet `prior`."""
    profiles, log_totals = reference.profiles, np.log(totals + 0.5)
    sampling = composition**2 @ (profiles**2 * reference.relative_variance)
    noise = 1 / (totals + 0.5) + sampling / (composition @ profiles) ** 2
    worth = min(1, _INDEPENDENT_GENES / len(totals))
    for _ in range(8):
        mixed = composition @ profiles
        residual = log_totals - np.log(mixed)
        residual -= np.median(residual)
        scatter = (1.48 * np.median(np.abs(residual))) ** 2
        variance = max(scatter - float(np.median(noise)), _LEAST_SPREAD**2)
        weight = worth * 5 / (4 * (variance + noise) + residual**2)
        slopes = profiles * composition[:, None] / mixed
        slopes -= (slopes @ weight / weight.sum())[:, None]
        expected = prior.sum() * composition
        curvature = (slopes * weight) @ slopes.T + np.diag(np.maximum(prior, expected))
        step = np.linalg.solve(curvature, slopes @ (weight * residual) + prior - expected)
        composition = proportions_of(composition * np.exp(np.clip(step, -1.5, 1.5)))
    # A gene with few counts keeps a gain near 1, the more so the more alike gains are.
    pseudo_counts = 0.5 / np.expm1(min(variance, 0.7))
    predicted = totals.sum() * (composition @ profiles)
    factors = (totals + pseudo_counts) / (predicted + pseudo_counts)
    return composition, Gains(factors, float(np.sqrt(variance)))

"""Gene-level platform effects: how much more of each gene the slide sees than the reference.

In the slide's pooled counts, these gains are confounded with its mean composition. Two things set
them apart. The gains of good markers are mostly near each other. And a spot's shares add up to
one, so a type whose markers swing while nothing else gives way must be a small one.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from unstir.engine.arrays import Array
from unstir.engine.row_solver.rows import proportions_of
from unstir.spatial.data.reference import TypeMeans
from unstir.spatial.fit.markers import marker_strength, marker_support

_DEGREES = 4  # of the Student t of log gains, as some genes are far off
_LEAST_SPREAD = 0.03
_ABUNDANCE_POWER = 0.35  # abundant genes carry over better between platforms
_SLIGHTLY = 0.2  # the first fit's preference for markers, as a power of their strength
_INDEPENDENT_GENES = (300, 40)  # gains are correlated: what all genes are worth, and the markers
_PRIOR_CELLS = (3, 10)  # of an even composition, in the same two fits
_SUM_WORTH = 90  # in spots, at full effect; their errors are shared
_SUM_ERROR = 0.03  # of a spot's summed shares, under the right composition
_GROWTH_COST = 8.0  # a type that never varies would else pass for the one that fills the slide
_SHRINKAGE = 0.02  # keeps the shares of near twins finite
_WEIGHT_POWER = 0.7  # at full effect; weak genes still help to fit a spot
_TRUST_SLOPE = 3  # an unsupported marker one SD too high has next to no trust
_STEPS, _ROUNDS = 12, 3  # by which the composition has settled


class Gains(NamedTuple):
    """A factor for each gene, the SD of their logarithms, and how far to trust each gene."""

    factors: Array
    spread: float
    weights: Array | None = None

    @property
    def effect(self) -> float:
        """The strength of every correction: 0 on one platform, and 1 on very different ones."""
        return min(self.spread, 1.0)


class _Pooled:
    """The slide's summed counts against a mixture of the reference's profiles."""

    def __init__(self, totals: Array, reference: TypeMeans) -> None:
        self.totals, self.profiles = totals.astype(float), reference.profiles
        self._sampling = self.profiles**2 * reference.relative_variance
        self.even = proportions_of(np.sqrt(reference.means.sum(axis=1)))

    def worth(self, preference: Array, most: float) -> Array:
        """Weights that add up to the number of independent genes, or to `most`."""
        weights = proportions_of(preference * self.profiles.max(axis=0) ** _ABUNDANCE_POWER)
        return np.asarray(weights * min(most, 1 / (weights @ weights)))

    def log_gains(self, composition: Array, weights: Array) -> tuple[Array, Array]:
        """About their weighted mean; and their variance from counting on both sides."""
        mixed = composition @ self.profiles
        gains = np.log((self.totals + 0.5) / mixed)
        noise = 1 / (self.totals + 0.5) + composition**2 @ self._sampling / mixed**2
        return gains - np.average(gains, weights=weights), noise

    def newton_terms(
        self, composition: Array, gains: Array, weights: Array, prior_cells: float
    ) -> tuple[Array, Array]:
        """Curvature and slope in the log composition, under a Dirichlet prior."""
        slopes = self.profiles * composition[:, None] / (composition @ self.profiles)
        slopes -= np.average(slopes, axis=1, weights=weights)[:, None]
        prior = prior_cells * np.maximum(self.even, composition)
        slope = slopes @ (weights * gains) + prior_cells * (self.even - composition)
        return (slopes * weights) @ slopes.T + np.diag(prior), slope

    def factors(self, composition: Array, spread: float) -> Array:
        """A gene with few counts keeps a gain near 1, the more so the more alike gains are."""
        pseudo_counts = 0.5 / np.expm1(min(spread**2, 0.7))
        predicted = self.totals.sum() * (composition @ self.profiles)
        return np.asarray((self.totals + pseudo_counts) / (predicted + pseudo_counts))


def estimate_gains(sample: Array, reference: TypeMeans, directions: Array) -> Gains:
    """From a `sample` of the slide's spots. Cells of one type vary along `directions`."""
    pooled, strength = _Pooled(sample.sum(axis=0), reference), marker_strength(reference)
    support = marker_support(sample, pooled.profiles)
    start, spread = _from_all_genes(pooled, strength)
    composition, effect = start, min(spread, 1)
    worth = weights = pooled.worth(np.sqrt(strength), _INDEPENDENT_GENES[1])
    # The sum says something only through counts that belong to no marker.
    unmarked = 1 - np.average(np.sqrt(strength), weights=pooled.totals + 0.5)
    sum_worth = _SUM_WORTH * effect * unmarked**2
    for _ in range(_ROUNDS):
        seen = pooled.profiles * pooled.factors(composition, spread)
        shares, before = proportions_of(composition * seen.sum(axis=1)), composition
        covariance = _covariance_of_shares(
            sample, proportions_of(seen), shares, strength * support, directions
        )
        for _ in range(_STEPS):
            gains, noise = pooled.log_gains(composition, weights)
            trust = _trust(support, gains, spread)
            weights = worth * np.sqrt(trust) * _student(gains, spread**2 + noise)
            terms = (
                pooled.newton_terms(composition, gains, weights, _PRIOR_CELLS[1]),
                _sum_terms(covariance, shares, composition / before, sum_worth),
                _growth_terms(composition, start, _GROWTH_COST / effect**2),
            )
            curvature, slope = (np.sum(parts, axis=0) for parts in zip(*terms, strict=True))
            composition = _stepped(composition, curvature, slope)
    believed = (strength * trust) ** (_WEIGHT_POWER * effect)
    believed /= np.average(believed, weights=(pooled.totals + 0.5) * strength * trust)
    return Gains(pooled.factors(composition, spread), spread, np.minimum(believed, 1))


def platform_spread(totals: Array, reference: TypeMeans) -> float:
    return _from_all_genes(_Pooled(totals, reference), marker_strength(reference))[1]


def spread_between(totals: Array, reference: TypeMeans) -> float:
    """The SD of log gains from slide to slide, whatever their mixtures. `totals` has a row each."""
    pooled, strength = _Pooled(totals.sum(axis=0), reference), marker_strength(reference)
    factors = pooled.factors(*_from_all_genes(pooled, strength))
    seen = replace(reference, means=reference.means * factors)
    squares = sum(platform_spread(own, seen) ** 2 for own in totals)
    return float(np.sqrt(squares / (len(totals) - 1)))


def _from_all_genes(pooled: _Pooled, strength: Array) -> tuple[Array, float]:
    """The composition under which log gains best fit a Student t, and its spread."""
    composition = pooled.even
    worth = weights = pooled.worth(strength**_SLIGHTLY, _INDEPENDENT_GENES[0])
    for _ in range(_STEPS):
        gains, noise = pooled.log_gains(composition, weights)
        scatter = (1.48 * np.median(np.abs(gains - np.median(gains)))) ** 2
        variance = max(scatter - float(np.median(noise)), _LEAST_SPREAD**2)
        weights = worth * _student(gains, variance + noise)
        terms = pooled.newton_terms(composition, gains, weights, _PRIOR_CELLS[0])
        composition = _stepped(composition, *terms)
    return composition, float(np.sqrt(variance))


def _student(residuals: Array, variance: Array) -> Array:
    return np.asarray((_DEGREES + 1) / (_DEGREES * variance + residuals**2))


def _stepped(composition: Array, curvature: Array, slope: Array) -> Array:
    return proportions_of(composition * np.exp(np.linalg.solve(curvature, slope).clip(-1, 1)))


def _trust(support: Array, log_gains: Array, spread: float) -> Array:
    """A marker fails by being too high. One that is low without support shows its type absent."""
    return np.asarray(support + (1 - support) * expit(-_TRUST_SLOPE * log_gains / spread))


def _covariance_of_shares(
    sample: Array, profiles: Array, average: Array, gene_weights: Array, directions: Array
) -> Array:
    """Between spots. Each half of the genes gives a linear estimate, so their noise cancels."""
    depth, overall, n_types = sample.sum(axis=1), average @ profiles, len(profiles)
    weights = gene_weights / (overall * (1 + overall * np.median(depth) / 2))
    by_type_and_worth = np.lexsort((weights * overall**2, profiles.argmax(axis=0)))
    half = np.argsort(by_type_and_worth) % 2
    rows = np.vstack([profiles, directions * np.sqrt(overall)])
    spot_weights = proportions_of(depth / (depth + np.median(depth)))

    def estimate(used: Array) -> Array:
        gram = (rows * used) @ rows.T
        ridge = _SHRINKAGE * gram.diagonal() + 1e-12
        ridge[n_types:] = (used * overall).mean()
        solver = np.linalg.solve(gram + np.diag(ridge), rows * used)[:n_types]
        shares = sample @ solver.T.astype(np.float32) / depth[:, None]
        return np.asarray(shares - spot_weights @ shares, float)

    cross = (estimate(weights * half).T * spot_weights) @ estimate(weights * (1 - half))
    values, vectors = np.linalg.eigh((cross + cross.T) / 2)
    return np.asarray((vectors * np.maximum(values, 0)) @ vectors.T)


def _sum_terms(
    covariance: Array, shares: Array, scales: Array, worth: float
) -> tuple[Array, Array]:
    """Newton terms of the log variance of a spot's summed shares, once they are rescaled."""
    scales = scales / (shares @ scales)
    slopes = np.diag(scales) - np.outer(scales, scales * shares)
    pull = worth / (scales @ covariance @ scales + _SUM_ERROR**2) * slopes.T @ covariance
    return pull @ slopes, -pull @ scales


def _growth_terms(composition: Array, start: Array, price: float) -> tuple[Array, Array]:
    """Newton terms of the cubed log growth of each type beyond the pooled fit."""
    growth = np.maximum(np.log(composition / start), 0)
    cost = price * growth**2
    return np.diag(2 * price * growth), composition * cost.sum() - cost

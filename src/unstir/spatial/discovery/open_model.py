"""An NMF of a sample of spots, in which the known types are held and further profiles are free.

A known type is its reference profile and states, times the genes' gains, times a shift of its own.
The gains must move: left alone, they have already spread a missing type's markers over the others.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.likelihood.families import NegativeBinomial
from unstir.engine.parallel.blocks import map_items
from unstir.engine.row_solver.rows import RowFit, proportions_of, solve_rows
from unstir.spatial.data.reference import leading_directions, sample_cells
from unstir.spatial.discovery.states import DISPERSION, state_factors, update_terms
from unstir.spatial.fit.evidence import AVERAGE_SHARE
from unstir.spatial.fit.learning import overall_profile, with_background
from unstir.spatial.fit.panel import Panel
from unstir.spatial.fit.platform import Gains

_FAMILY = NegativeBinomial(DISPERSION)
_SHARES_FOR_STATES = (0.02, 0.08)  # a type gets a pair of states for each of these that it passes
_FREEDOM = 2.0  # the slide's weight against the reference's in a type's shift, at full effect
_SEED_DIRECTIONS = 3


class Factors(NamedTuple):
    """The known profiles come first. `gains` are relative to the start."""

    profiles: Array
    gains: Array
    weights: Array
    loss: float = np.inf


@dataclass(frozen=True)
class OpenModel:
    """What stays fixed during the search.

    Attributes
    ----------
    anchors : (n_known, n_genes)
        The known types and their states, as the slide's platform is first thought to see them.
    members : (n_types, n_known)
        1 where an anchor belongs to a type.
    hold : (n_types, 1)
        The share of the slide's counts that the reference is worth against each type's shift.
    overall
        The sample's mean profile.
    gene_weights
        Low for genes that vary much by themselves; one such gene makes no type.
    """

    sample: Array
    anchors: Array
    members: Array
    hold: Array
    overall: Array
    gene_weights: Array

    def refined(self, start: Factors, rounds: int) -> Factors:
        """Update in turn the spots' weights and the profiles."""
        factors, depth = start, self.sample.sum(axis=1, keepdims=True)
        for _ in range(rounds):
            profiles = factors.profiles.astype(np.float32)
            fit = _fit(self.sample, profiles, self.gene_weights, factors.weights)
            amounts = (depth * fit.weights).astype(np.float32)
            ratio, weight = update_terms(self.sample, amounts @ profiles)
            moved = self._moved(profiles * (amounts.T @ ratio), amounts.T @ weight, factors.gains)
            factors = Factors(*moved, fit.weights, float(fit.objective.sum()))
        return factors

    def _moved(self, credited: Array, exposure: Array, gains: Array) -> tuple[Array, Array]:
        known, free = slice(len(self.anchors)), slice(len(self.anchors), None)
        expected = (exposure[known] * proportions_of(self.anchors * gains)).sum(axis=0)
        step = (credited[known].sum(axis=0) + 1) / (expected + 1)
        gains = gains * step**1.3  # a power of 1 would be slower
        seen = proportions_of(self.anchors * gains)
        held = self.hold * exposure.sum(axis=0) * proportions_of(self.members @ seen) + 2
        shifts = (self.members @ credited[known] + held) / (
            self.members @ (exposure[known] * seen) + held
        )
        added = (credited[free] + 0.1) / (exposure[free] + 0.1 / self.overall)
        return proportions_of(np.vstack([seen * (self.members.T @ shifts), added])), gains

    def with_one_more(self, current: Factors) -> tuple[Factors, float]:
        """The best further profile, and its gain over what one fitted to noise would earn.

        It is tried from the spots at either end of each main pattern in the residuals.
        """
        residuals = pearson_residuals(self.sample, current.weights, current.profiles)
        residuals = np.clip(residuals * np.sqrt(self.gene_weights), -4, 4)
        scores = leading_directions(residuals, _SEED_DIRECTIONS)[1] @ residuals.T

        def attempt(score: Array) -> Factors:
            extreme = self.sample[np.argsort(-score)[: len(score) // 20 + 1]].sum(axis=0)
            seed = proportions_of(extreme + 30 * current.profiles.mean(axis=0))
            weights = np.pad(current.weights, ((0, 0), (0, 1)))
            return self.refined(
                Factors(np.vstack([current.profiles, seed]), current.gains, weights), 5
            )

        best = self.refined(min(map_items(attempt, [*scores, *-scores]), key=lambda f: f.loss), 10)
        # Half the largest squared singular value of noise (Marchenko and Pastur).
        by_chance = np.square(residuals).mean() * np.sqrt(residuals.shape).sum() ** 2 / 2
        return best, float((current.loss - best.loss) / by_chance)


def fit_known_types(
    panel: Panel, sample: Array, gains: Gains, seed: int
) -> tuple[OpenModel, Factors]:
    reference, overall = panel.reference, overall_profile(sample)

    def seen(profiles: Array) -> Array:
        return with_background(proportions_of(profiles * gains.factors), overall, gains)

    shares = _fit(sample, seen(reference.profiles)).proportions.mean(axis=0)
    groups = list(reference.profiles[:, None])
    if panel.cells:
        cells, type_of = sample_cells(*panel.cells, seed)

        def with_states(k: int) -> Array:
            n_pairs = int(np.searchsorted(_SHARES_FOR_STATES, shares[k]))
            return np.vstack([groups[k], groups[k] * state_factors(cells[type_of == k], n_pairs)])

        groups = map_items(with_states, range(len(groups)))
    members = np.repeat(np.eye(len(groups)), list(map(len, groups)), axis=1)
    # A profile is in doubt by the platform's effect, and by the fewness of its cells.
    doubt = gains.effect**2 + 2 / reference.n_cells + 1e-6
    hold = 1 / (_FREEDOM * len(groups) * doubt[:, None])
    model = OpenModel(
        sample, seen(np.vstack(groups)), members, hold, overall, np.ones(len(overall))
    )
    weights = _fit(sample, model.anchors).weights
    factors = model.refined(Factors(model.anchors, np.ones(len(overall)), weights), 5)
    variances = np.square(pearson_residuals(sample, factors.weights, factors.profiles)).mean(axis=0)
    model = replace(model, gene_weights=np.maximum(variances / np.median(variances), 1) ** -1.5)
    return model, model.refined(factors, 6)


def pearson_residuals(sample: Array, weights: Array, profiles: Array) -> Array:
    depth = sample.sum(axis=1, keepdims=True)
    weights, profiles = weights.astype(np.float32), profiles.astype(np.float32)
    fitted = depth * weights @ profiles
    mean = fitted + AVERAGE_SHARE * (depth * (weights.mean(axis=0) @ profiles) - fitted) + 1e-9
    return np.asarray((sample - fitted) / np.sqrt(mean * (1 + DISPERSION * mean)))


def _fit(
    sample: Array, profiles: Array, gene_weights: Array | None = None, start: Array | None = None
) -> RowFit:
    return solve_rows(
        sample,
        profiles.astype(np.float32),
        _FAMILY,
        depth=sample.sum(axis=1),
        entry_weights=gene_weights,
        start=start,
        tolerance=0.3,
    )

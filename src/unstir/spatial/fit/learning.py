"""Learn the slide's model from a bounded sample of its spots."""

from dataclasses import replace

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.likelihood.families import PoissonLognormal
from unstir.engine.parallel.blocks import map_blocks, map_items
from unstir.engine.row_solver.rows import proportions_of
from unstir.spatial.data.reference import TypeMeans
from unstir.spatial.fit.evidence import variance_ratio
from unstir.spatial.fit.model import SlideModel
from unstir.spatial.fit.platform import Gains

SAMPLE_BLOCK = 128
_ADAPTATION_ROUNDS = 2
_ADAPTATION = 2.5  # the slide's weight against the reference's, for an average type, at full effect
_BACKGROUND = 0.15  # the share of counts that all types have in common, at full effect
_SIGMA_ENTRIES = 60_000
_SIGMAS = np.geomspace(0.11, 2, 9).tolist()
_EVEN_SHARE = 0.3  # of the prior frequencies, so that a type that is rare at first can recover


def learn_model(sample: Array, reference: TypeMeans, gains: Gains, directions: Array) -> SlideModel:
    """`sample` holds spots with counts, in random order."""
    seen, depth = reference.means * gains.factors, sample.sum(axis=1)
    anchor, even = proportions_of(seen), np.full(len(seen), 1 / len(seen))
    overall = overall_profile(sample)
    anchor = with_background(anchor, overall, gains.spread)
    model = SlideModel(
        anchor, directions[:0], PoissonLognormal(0.4), even, even, even, float(np.median(depth))
    )
    shares = model.first_fit(sample).proportions
    for _ in range(_ADAPTATION_ROUNDS if gains.spread else 0):
        model = _with_composition(model, sample, shares, seen.sum(axis=1))
        shares, model = _adapted(model, sample, shares, anchor, min(gains.spread, 1) * _ADAPTATION)
    model = replace(model, directions=directions * np.sqrt(overall))
    model = replace(model, family=_most_likely_sigma(model, sample))
    return _with_composition(model, sample, model.first_fit(sample).proportions, seen.sum(axis=1))


def overall_profile(sample: Array) -> Array:
    return proportions_of(sample.sum(axis=0, dtype=float) + 0.5)


def with_background(profiles: Array, overall: Array, platform_spread: float) -> Array:
    return np.asarray(profiles + _BACKGROUND * min(platform_spread, 1) * (overall - profiles))


def _with_composition(model: SlideModel, sample: Array, shares: Array, sizes: Array) -> SlideModel:
    cell_sizes = _cell_sizes(sizes, shares, sample.sum(axis=1))
    frequencies = proportions_of(shares / cell_sizes).mean(axis=0)
    frequencies += _EVEN_SHARE * (1 / len(sizes) - frequencies)
    model = replace(
        model, cell_sizes=cell_sizes, frequencies=frequencies, average=shares.mean(axis=0)
    )
    few = slice(2 * SAMPLE_BLOCK)
    misfit = model.evidence(sample[few], shares[few]).misfit
    return replace(model, dispersion=max(1.0, float(misfit.mean())))


def _cell_sizes(reference_sizes: Array, shares: Array, depth: Array) -> Array:
    """Counts in a cell of each type, from the reference and from which spots are deep.

    Dissociation distorts the one and cell density the other, so each is trusted only in part.
    """
    log_sizes = np.log(reference_sizes)
    log_sizes = np.clip(0.65 * (log_sizes - np.median(log_sizes)), -0.7, 1.5)
    log_cells = np.log(depth * (shares @ np.exp(-log_sizes)) + 1e-9)
    centred = shares - shares.mean(axis=0)
    gram = centred.T @ centred + 0.05 * len(shares) * np.eye(len(log_sizes))
    return np.asarray(np.exp(log_sizes + 0.8 * np.linalg.solve(gram, centred.T @ log_cells)))


def _adapted(
    model: SlideModel, sample: Array, shares: Array, anchor: Array, freedom: float
) -> tuple[Array, SlideModel]:
    """Move each profile toward the counts that its type is credited with, held by `anchor`."""
    profiles = model.profiles.astype(np.float32)

    def credit(rows: slice) -> tuple[Array, Array, Array, Array]:
        counts, depth = sample[rows], sample[rows].sum(axis=1)
        refitted = model.posterior(model.evidence(counts, shares[rows]), depth, shares[rows]).mean
        amounts = (depth[:, None] * refitted).astype(np.float32)
        mean = amounts @ profiles
        weight = 1 / variance_ratio(mean)
        return (
            refitted,
            amounts.T @ (weight * counts / mean),
            amounts.T @ weight,
            weight.sum(axis=0),
        )

    refitted, *sums = zip(*map_blocks(credit, len(sample), SAMPLE_BLOCK), strict=True)
    ratio, exposure, weight = (np.sum(part, axis=0, dtype=float) for part in sums)
    hold = weight * sample.sum(axis=1).mean() / len(anchor) / freedom
    adapted = proportions_of((ratio * profiles + hold * anchor) / (exposure + hold))
    return np.concatenate(refitted), replace(model, profiles=adapted)


def _most_likely_sigma(model: SlideModel, sample: Array) -> PoissonLognormal:
    """Maximise the profile likelihood: each trial value gets its own fit of the spots.

    Each also needs its own table, so there are few: a walk along a ladder, then a parabola.
    """
    few = sample[: max(_SIGMA_ENTRIES // sample.shape[1], 32)]
    losses: dict[int, float] = {}

    def loss(rung: int) -> float:
        family = PoissonLognormal(_SIGMAS[rung])
        return float(replace(model, family=family).first_fit(few, 0.03).objective.sum())

    middle = 3
    while True:
        untried = [rung for rung in (middle - 1, middle, middle + 1) if rung not in losses]
        losses |= zip(untried, map_items(loss, untried), strict=True)
        best = min(losses, key=losses.__getitem__)
        if best in (0, len(_SIGMAS) - 1):
            return PoissonLognormal(_SIGMAS[best])
        if best == middle:
            break
        middle = best
    below, here, above = (losses[best + side] for side in (-1, 0, 1))
    offset = (below - above) / (2 * (below - 2 * here + above) + 1e-9)
    return PoissonLognormal(float(_SIGMAS[best] * (_SIGMAS[1] / _SIGMAS[0]) ** offset))

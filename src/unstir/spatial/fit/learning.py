"""Learn the slide's model from a bounded sample of its spots."""

from dataclasses import replace

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.likelihood.families import PoissonLognormal
from unstir.engine.parallel.blocks import map_blocks, map_items
from unstir.engine.row_solver.rows import proportions_of
from unstir.spatial.data.reference import TypeMeans
from unstir.spatial.fit.evidence import variance_ratio
from unstir.spatial.fit.markers import lack_of_support
from unstir.spatial.fit.model import SlideModel
from unstir.spatial.fit.platform import Gains

SAMPLE_BLOCK = 128
_ROUNDS = 3  # with many more, types drift toward their neighbours
_FEW_COUNTS = 5
_RELAXATION = 0.5  # a power of the genes' weights: weak genes earn trust as the profiles adapt
_UPDATES = 3  # of the profiles in a round; they are cheap beside the fit of the spots
_ADAPTATION = 2.5  # the slide's weight against the reference's, for an average type, at full effect
_BACKGROUND = 0.15  # the share of counts that all types have in common, at full effect
_SIGMA_ENTRIES = 60_000  # enough to settle one number
_SIGMAS = np.geomspace(0.11, 2, 9).tolist()
_EVEN_SHARE = 0.3  # of the prior frequencies, so that a type that is rare at first can recover
_ABSENCE_POWER = 4  # a type whose markers half lack support keeps a sixteenth of its prior
# Dissociation distorts the reference's cell sizes, and cell density those that depth shows.
_TRUST_IN_REFERENCE_SIZES = 0.65
_TRUST_IN_DEPTH = 0.8
_LOG_SIZES = (-0.7, 1.5)  # about the median; very small cells are mostly damaged ones
_SIZE_RIDGE = 0.05  # a type whose share has less variance than this says little of its size


def learn_model(sample: Array, reference: TypeMeans, gains: Gains, directions: Array) -> SlideModel:
    """`sample` holds spots with counts, in random order."""
    seen, depth = reference.means * gains.factors, sample.sum(axis=1)
    overall, even = overall_profile(sample), np.full(len(seen), 1 / len(seen))
    anchor = with_background(proportions_of(seen), overall, gains)
    model = SlideModel(
        anchor, directions[:0], PoissonLognormal(0.4), even, even, even, float(np.median(depth))
    )
    model = replace(model, gene_weights=gains.weights)
    shares = model.first_fit(sample).proportions
    for _ in range(_ROUNDS if gains.spread else 0):
        model = _with_composition(model, sample, shares, seen.sum(axis=1))
        shares = _posterior_shares(model, sample, shares)
        # The gains go half way to what these shares imply; all the way, absent types creep in.
        ratio = (sample.sum(axis=0) + _FEW_COUNTS) / (depth @ shares @ anchor + _FEW_COUNTS)
        seen = seen * np.sqrt(ratio)
        anchor = with_background(proportions_of(seen), overall, gains)
        profiles = _adapted(model.profiles, sample, shares, anchor, gains.effect * _ADAPTATION)
        weights = None if model.gene_weights is None else model.gene_weights**_RELAXATION
        model = replace(model, profiles=profiles, gene_weights=weights)
    model = replace(model, directions=directions * np.sqrt(overall))
    model = replace(model, family=_most_likely_sigma(model, sample))
    model = _with_composition(model, sample, model.first_fit(sample).proportions, seen.sum(axis=1))
    # A type that never varies is absent, unless it fills the slide.
    absence = lack_of_support(sample, reference) * (1 - model.average)
    return replace(
        model, frequencies=proportions_of(model.frequencies * (1 - absence) ** _ABSENCE_POWER)
    )


def overall_profile(sample: Array) -> Array:
    return proportions_of(sample.sum(axis=0, dtype=float) + 0.5)


def with_background(profiles: Array, overall: Array, gains: Gains) -> Array:
    return np.asarray(profiles + _BACKGROUND * gains.effect * (overall - profiles))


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
    """Counts in a cell of each type, from the reference and from which spots are deep."""
    log_sizes = np.log(reference_sizes / np.median(reference_sizes))
    log_sizes = np.clip(_TRUST_IN_REFERENCE_SIZES * log_sizes, *_LOG_SIZES)
    log_cells = np.log(depth * (shares @ np.exp(-log_sizes)) + 1e-9)
    centred = shares - shares.mean(axis=0)
    gram = centred.T @ centred + _SIZE_RIDGE * len(shares) * np.eye(len(log_sizes))
    shown = np.linalg.solve(gram, centred.T @ log_cells)
    return np.asarray(np.exp(log_sizes + _TRUST_IN_DEPTH * shown))


def _posterior_shares(model: SlideModel, sample: Array, shares: Array) -> Array:
    def refit(rows: slice) -> Array:
        evidence = model.evidence(sample[rows], shares[rows])
        return model.posterior(evidence, sample[rows].sum(axis=1), shares[rows]).mean

    return np.concatenate(map_blocks(refit, len(sample), SAMPLE_BLOCK))


def _adapted(profiles: Array, sample: Array, shares: Array, anchor: Array, freedom: float) -> Array:
    """Move each profile toward the counts that its type is credited with, held by `anchor`."""
    depth = sample.sum(axis=1, keepdims=True)
    amounts = (depth * shares).astype(np.float32)

    def adapt(genes: slice) -> Array:
        moved = profiles[:, genes].astype(np.float32)
        weight = 1 / variance_ratio(amounts @ moved)
        weighted, exposure = weight * sample[:, genes], amounts.T @ weight
        hold = weight.sum(axis=0) * depth.mean() / len(anchor) / freedom
        for _ in range(_UPDATES):
            credited = moved * (amounts.T @ (weighted / (amounts @ moved)))
            moved = ((credited + hold * anchor[:, genes]) / (exposure + hold)).astype(np.float32)
        return moved

    return proportions_of(np.hstack(map_blocks(adapt, sample.shape[1], SAMPLE_BLOCK), dtype=float))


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

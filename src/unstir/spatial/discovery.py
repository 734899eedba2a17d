"""Cell types that the slide has and the reference lacks.

This is an NMF in which the known profiles are held fixed up to the genes' gains. The gains must
move with it: left alone, they have already spread a missing type's markers over the known types.
"""

import logging
from typing import NamedTuple

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.engine.blocks import map_items
from unstir.engine.families import NegativeBinomial
from unstir.engine.rows import proportions_of, solve_rows
from unstir.errors import listing
from unstir.spatial.evidence import AVERAGE_SHARE, variance_ratio
from unstir.spatial.learning import overall_profile, with_background
from unstir.spatial.model import SlideModel
from unstir.spatial.panel import Panel
from unstir.spatial.platform import Gains
from unstir.spatial.reference import TypeMeans, leading_directions

log = logging.getLogger(__name__)

_FAMILY = NegativeBinomial(0.1)
_MOST_ADDED = 3
_PRICE_PER_PARAMETER = 2.5  # in log-likelihood; variation within types earns about 2
_LEAST_SHARE = 0.02
_TYPE_SHIFT = 0.7  # a platform shifts single types by up to this fraction of its gains' spread
# Both are fractions of what the known types explain.
_WORTH_ADDING = 0.07
_WORTH_A_WARNING = 0.1
_SPOTS_FOR_WARNING = 384


class _Factors(NamedTuple):
    profiles: Array
    gains: Array  # relative to the start
    shares: Array
    loss: float


def add_missing_types(panel: Panel, sample: Array, gains: Gains) -> tuple[Panel, Gains]:
    """Add types named "Unknown 1" and so on, for as long as each is worth its place."""
    known, n_known = panel.reference, len(panel.reference.types)
    overall = overall_profile(sample)
    start = with_background(proportions_of(known.means * gains.factors), overall, gains.spread)
    current = _alternate(sample, _Factors(start, np.ones(start.shape[1]), start, 0), n_known, 8)
    explained = (
        _alternate(sample, current._replace(profiles=overall[None]), 0, 1).loss - current.loss
    )
    price = max(_WORTH_ADDING * explained, _PRICE_PER_PARAMETER * sum(sample.shape))
    for _ in range(2 * _MOST_ADDED):
        best = _alternate(sample, _with_one_more(sample, current, n_known), n_known, 6)
        if current.loss - best.loss < price or best.shares[:, -1].mean() < _LEAST_SHARE:
            break
        distances = _distances(best.profiles[:n_known], best.profiles[-1], overall)
        if distances.min() < _TYPE_SHIFT * gains.spread:  # a known type, as this platform sees it
            best.profiles[distances.argmin()] = best.profiles[-1]
            best = _alternate(sample, best._replace(profiles=best.profiles[:-1]), n_known, 3)
        current = best
        if len(current.profiles) == n_known + _MOST_ADDED:
            break
    found = current.profiles[n_known:]
    log.info("Found %d types that the reference lacks.", len(found))
    if not len(found):
        return panel, gains
    factors = gains.factors * current.gains
    size = np.median((known.means * factors).sum(axis=1))
    names = pd.Index([f"Unknown {i + 1}" for i in range(n_known + len(found))])
    reference = TypeMeans(
        known.types.append(names.difference(known.types, sort=False)[: len(found)]),
        np.r_[known.n_cells, np.full(len(found), np.inf)],
        np.vstack([known.means, size * found / factors]),
    )
    share_used = np.r_[panel.share_used, np.full(len(found), np.median(panel.share_used))]
    return panel._replace(reference=reference, share_used=share_used), Gains(factors, gains.spread)


def _distances(known: Array, new: Array, overall: Array) -> Array:
    """Root mean square of log ratios; a floor keeps background from counting."""
    ratios = np.log((new + 0.3 * overall) / (known + 0.3 * overall))
    return np.asarray(np.sqrt(((known + new) / 2 * ratios**2).sum(axis=1)))


def _with_one_more(sample: Array, current: _Factors, n_known: int) -> _Factors:
    """Start from the spots at either end of each main pattern in the residuals; keep the best."""
    residuals, _ = _standardised(sample, current.shares, current.profiles)
    scores = leading_directions(residuals, 3)[1] @ residuals.T

    def attempt(score: Array) -> _Factors:
        extreme = sample[np.argsort(-score)[: len(sample) // 20 + 1]].sum(axis=0)
        seed = proportions_of(extreme + 30 * current.profiles.mean(axis=0))
        start = current._replace(profiles=np.vstack([current.profiles, seed]))
        return _alternate(sample, start, n_known, 12)

    return min(map_items(attempt, [*scores, *-scores]), key=lambda factors: factors.loss)


def _alternate(sample: Array, start: _Factors, n_known: int, rounds: int) -> _Factors:
    """Update in turn the spots' weights, the known profiles' gains, and the other profiles."""
    profiles, gains, depth = start.profiles.astype(np.float32), start.gains, sample.sum(axis=1)
    overall = overall_profile(sample)
    for _ in range(rounds):
        fit = solve_rows(sample, profiles, _FAMILY, depth=depth, tolerance=0.3)
        amounts = (depth[:, None] * fit.weights).astype(np.float32)
        mean = amounts @ profiles + 1e-6
        weight = 1 / (1 + _FAMILY.dispersion * mean)
        credited, exposure = amounts.T @ (weight * sample / mean) * profiles, amounts.T @ weight
        expected = (exposure * profiles)[:n_known].sum(axis=0)
        step = ((credited[:n_known].sum(axis=0) + 1) / (expected + 1)) ** 1.5  # 1 would be slower
        profiles[:n_known] *= step
        profiles[n_known:] = ((credited + 0.1) / (exposure + 0.1 / overall))[n_known:]
        profiles, gains = proportions_of(profiles), gains * step
    return _Factors(profiles, gains, fit.proportions, float(fit.objective.sum()))


def _standardised(sample: Array, shares: Array, profiles: Array) -> tuple[Array, float]:
    """Clipped Pearson residuals, and on their scale the sum of squares that the types explain."""
    depth, profiles = sample.sum(axis=1, keepdims=True), profiles.astype(np.float32)
    fitted = depth * shares.astype(np.float32) @ profiles
    pattern = fitted - depth * (shares.mean(axis=0).astype(np.float32) @ profiles)
    mean = fitted - AVERAGE_SHARE * pattern + 1e-9
    scale = 1 / np.sqrt(mean * variance_ratio(mean))
    return np.clip((sample - fitted) * scale, -5, 5), float(np.square(pattern * scale).sum())


def warn_of_missing_type(model: SlideModel, sample: Array, genes: pd.Index) -> None:
    """Warn if one pattern in the residuals stands far above the others and above noise."""
    few = sample[:_SPOTS_FOR_WARNING]
    if min(few.shape) < 20:
        return
    residuals, explained = _standardised(few, model.first_fit(few).proportions, model.profiles)
    lengths, directions = leading_directions(residuals, 3)
    excess = lengths[0] ** 2 - lengths[2] ** 2
    if lengths[0] > 1.25 * lengths[2] and excess > _WORTH_A_WARNING * explained:
        log.warning(
            "The slide seems to hold a cell type that the reference lacks: %s vary together in "
            "a way that no type explains. Run with --discover to add it.",
            listing(genes[np.argsort(-np.abs(directions[0]))[:4]]),
        )

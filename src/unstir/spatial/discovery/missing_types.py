"""Cell types that the slide has and the reference lacks: find them, or warn of one."""

import logging

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.engine.row_solver.rows import proportions_of
from unstir.errors import listing
from unstir.spatial.data.reference import TypeMeans, leading_directions
from unstir.spatial.discovery.open_model import (
    Factors,
    OpenModel,
    fit_known_types,
    pearson_residuals,
)
from unstir.spatial.discovery.states import DISPERSION
from unstir.spatial.fit.learning import overall_profile
from unstir.spatial.fit.model import SlideModel
from unstir.spatial.fit.panel import Panel
from unstir.spatial.fit.platform import Gains, estimate_gains

log = logging.getLogger(__name__)

_FEWEST_SPOTS = 20
_TRIED = 5  # three types, and two to show what mere variation earns
_LEAST_GAIN = 1.25  # times what noise would earn
_GAIN_BY_PLATFORM = 0.4  # it shifts the states of a type apart, at full effect
_LEAST_MERIT = 0.03  # below it, a type is too rare or too faint to name
_STANDS_OUT = 3  # times the merit of mere variation within types
_CLEAR_GAP = 5  # from the third merit to the fourth, for the third to be a type
_TYPE_SHIFT = 0.6  # a platform shifts single types by up to this fraction of its gains' spread
_CELL_VARIANCE = 0.5  # of a gene's log level between cells of one type
_ROUGH_PROFILE = 0.3  # sampling error that leaves a pattern in the residuals
_WORTH_A_WARNING = 1.32  # times the third pattern
_COMMON = 0.05  # a share from which a type's errors show in the residuals
_SPOTS_FOR_WARNING = 384


def add_missing_types(panel: Panel, sample: Array, given: Gains, seed: int) -> tuple[Panel, Gains]:
    """Add up to three types, named "Unknown 1" and so on.

    Components are added one by one. Variation within types gives many of like merit, which is the
    share times the gain beyond noise; a type stands out from those.
    """
    if len(sample) < _FEWEST_SPOTS:
        log.warning("No types were added, as that needs %d spots with counts.", _FEWEST_SPOTS)
        return panel, given
    # Where the platform is not to be corrected, its effect must still not pass for a type.
    gains = given if given.spread else estimate_gains(sample, panel.reference, panel.directions)
    model, current = fit_known_types(panel, sample, gains, seed)
    n_known = len(model.anchors)
    steps, merits, is_distinct = [], np.zeros(_TRIED), np.zeros(_TRIED, bool)
    for i in range(_TRIED):
        before = current
        current, gain = model.with_one_more(before)
        if gain < _LEAST_GAIN + _GAIN_BY_PLATFORM * gains.effect:
            break
        merits[i] = proportions_of(current.weights)[:, -1].mean() * (gain - 1)
        is_distinct[i] = not _is_known(model, before, current, panel.reference, gains.spread)
        steps.append(current)
    types = np.flatnonzero(is_distinct & (merits >= _merit_of_a_type(merits)))
    log.info("Found %d types that the reference lacks.", len(types))
    if not len(types):
        return panel, given
    last = steps[types[-1]]  # later components would split the types
    factors = gains.factors * last.gains
    panel = _with_unknown(panel, last.profiles[n_known + types], factors)
    # The genes' weights knew nothing of the new types' markers.
    return panel, Gains(factors, given.spread)


def _is_known(
    model: OpenModel, before: Factors, after: Factors, reference: TypeMeans, spread: float
) -> bool:
    """Whether the last component is a known type, as this platform or more cells would show it."""
    n_known, error = len(model.anchors), _sampling_error(reference)
    known, new = after.profiles[:n_known], after.profiles[-1]
    leeway = np.hypot(_TYPE_SHIFT * spread, error) @ model.members
    had, has = (
        model.members @ proportions_of(factors.weights).mean(axis=0)[:n_known]
        for factors in (before, after)
    )
    donor = np.argmax(had - has)
    is_replaced = error[donor] > _ROUGH_PROFILE and has[donor] < had[donor] / 4
    return bool(is_replaced or (_distances(known, new, model.overall) < leeway).any())


def _merit_of_a_type(merits: Array) -> float:
    """The third best shows what variation earns, unless it is so far ahead as to be a type too."""
    third, fourth = np.sort(merits)[::-1][2:4]
    usual = fourth if third > _CLEAR_GAP * max(fourth, _LEAST_MERIT) else third
    return max(_LEAST_MERIT, _STANDS_OUT * float(usual))


def _with_unknown(panel: Panel, found: Array, factors: Array) -> Panel:
    """The profiles `found` go back to the reference's platform, as cells of a middling size."""
    known = panel.reference
    size = np.median((known.means * factors).sum(axis=1))
    names = pd.Index([f"Unknown {i + 1}" for i in range(len(known.types) + len(found))])
    reference = TypeMeans(
        known.types.append(names.difference(known.types, sort=False)[: len(found)]),
        np.r_[known.n_cells, np.full(len(found), np.inf)],
        np.vstack([known.means, size * found / factors]),
    )
    share_used = np.r_[panel.share_used, np.full(len(found), np.median(panel.share_used))]
    return panel._replace(reference=reference, share_used=share_used)


def _sampling_error(reference: TypeMeans) -> Array:
    """About how far, on the scale of `_distances`, each profile is from that of many more cells."""
    counting = (reference.profiles * np.minimum(reference.relative_variance, 1)).sum(axis=1)
    return np.asarray(np.sqrt(counting + _CELL_VARIANCE / reference.n_cells))


def _distances(known: Array, new: Array, overall: Array) -> Array:
    """Root mean square of log ratios; a floor keeps background from counting."""
    ratios = np.log((new + 0.3 * overall) / (known + 0.3 * overall))
    return np.asarray(np.sqrt(((known + new) / 2 * ratios**2).sum(axis=1)))


def warn_of_missing_type(
    model: SlideModel, sample: Array, panel: Panel, is_corrected: bool, pattern: Array | None
) -> None:
    """`pattern` is one that the reference cannot explain; else one is sought in the residuals."""
    if pattern is None and (pattern := _outstanding_pattern(model, sample, panel)) is None:
        return
    is_rough = (_sampling_error(panel.reference) > _ROUGH_PROFILE) & (model.average > _COMMON)
    advice = "The reference may lack a cell type; run with --discover to add it."
    if not is_corrected:
        advice = "The platforms may differ; leave out --platform none."
    elif is_rough.any():
        advice += f" Or it has too few cells of {listing(panel.reference.types[is_rough])}."
    genes = listing(panel.names[np.argsort(-np.abs(pattern))[:4]])
    log.warning("%s vary together in a way that no type explains. %s", genes, advice)


def _outstanding_pattern(model: SlideModel, sample: Array, panel: Panel) -> Array | None:
    """One in the fit's residuals that stands far above the others.

    Genes that vary by themselves, and patterns that the reference's cells show too, do not count.
    """
    few = sample[:_SPOTS_FOR_WARNING]
    if min(few.shape) < _FEWEST_SPOTS + len(model.profiles) + len(panel.directions):
        return None
    weights = model.first_fit(few).proportions
    residuals = np.clip(pearson_residuals(few, weights, model.profiles), -5, 5)
    variances = np.square(residuals).mean(axis=0)
    spread = np.sqrt(np.maximum(variances, np.median(variances)) + 1e-9)
    overall = overall_profile(few)
    residuals /= spread
    # The profiles too, as the fit has taken their part out of each direction.
    usual = np.vstack([panel.directions, model.profiles / np.sqrt(overall)])
    usual /= spread * np.sqrt(1 + DISPERSION * few.sum(axis=1).mean() * overall)
    usual = np.linalg.qr(usual.T)[0].astype(np.float32)
    lengths, directions = leading_directions(residuals - residuals @ usual @ usual.T, 3)
    return directions[0] if lengths[0] > _WORTH_A_WARNING * lengths[2] else None

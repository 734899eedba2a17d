"""How far the reference can be trusted on this slide: at all, and type by type."""

import logging

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from unstir.engine.arrays import Array
from unstir.engine.row_solver.rows import proportions_of
from unstir.errors import InputError, listing
from unstir.spatial.data.reference import TypeMeans, leading_directions
from unstir.spatial.fit.markers import departures, lack_of_support

log = logging.getLogger(__name__)

_SPOTS = 512
_FEWEST = 30  # spots and genes, for a test to have power
_GENES_FOR_A_TYPE = 4  # with fewer, any profiles explain most of a slide
_SHUFFLES = 20
_BEYOND_CHANCE = 4.0  # a z-score; real references had 12 or more, and wrong ones 3 or less
_CLEAR_PATTERN = 1.5  # times the variance of the strongest one in noise
_ALIKE = 0.5  # a platform effect so small that the tissue must be the right one
_UNEXPLAINED = 0.45  # of the slide's strongest pattern; complete references mostly leave less
_CLOSE = 0.05  # a chi-square distance, from 0 to 1, that profiles' errors blur even on one platform
_COUNTS_TO_SEPARATE = 5  # times one over that distance
_FEW_CELLS = 20
_UNSUPPORTED = 0.5
_TRACE = 0.01  # a mean share that needs no support


def check_reference(
    sample: Array, reference: TypeMeans, directions: Array, spread: float, source: str
) -> Array | None:
    """Stop if the types explain how spots differ no better than with their genes shuffled.

    Returns the genes' loadings in a strong pattern that the types leave unexplained, if any.
    """
    profiles, few = reference.profiles, sample[:_SPOTS]
    if min(few.shape) < _FEWEST or few.shape[1] < _GENES_FOR_A_TYPE * len(profiles):
        return None
    residuals = departures(few)
    residuals -= residuals.mean(axis=0)
    spreads = np.maximum(residuals.std(axis=0), 1)  # one wild gene makes no pattern
    residuals /= spreads
    contrasts = profiles / profiles.mean(axis=0)
    scale = np.sqrt(proportions_of(few.sum(axis=0) + 0.1)) / spreads

    def explained(rows: Array) -> float:
        return float(np.square(residuals @ _basis(rows * scale)).sum(dtype=float))

    rng = np.random.default_rng(0)
    by_chance = np.array([explained(rng.permutation(contrasts, axis=1)) for _ in range(_SHUFFLES)])
    is_chance = explained(contrasts) < by_chance.mean() + _BEYOND_CHANCE * by_chance.std()
    clear = _CLEAR_PATTERN * residuals.var() * np.sqrt(residuals.shape).sum() ** 2
    strongest = leading_directions(residuals, 3)[0][0] ** 2
    if is_chance and spread > _ALIKE:
        if strongest > clear:
            raise InputError(
                f"The types of {source} fit this slide no better than chance; check that it is "
                "the same tissue, and that the genes' names belong to their counts."
            )
        log.warning("The spots are too alike to show that %s suits this slide.", source)
    known = _basis(np.vstack([contrasts * scale, directions / spreads]))
    lengths, patterns = leading_directions(residuals - residuals @ known @ known.T, 3)
    return patterns[0] if lengths[0] ** 2 > max(_UNEXPLAINED * strongest, clear) else None


def _basis(rows: Array) -> Array:
    return np.linalg.qr(rows.T.astype(np.float32))[0]


def learnt_groups(reference: TypeMeans, depth: float, effect: float) -> pd.Series:
    """Cut the tree of the types where spots of this `depth` stop telling them apart."""
    profiles, types = reference.profiles, reference.types
    distances = np.array(
        [((one - profiles) ** 2 / (one + profiles)).sum(axis=1) for one in profiles]
    )
    tree = hierarchy.linkage(squareform(distances / 2, checks=False), "complete")
    cut = _CLOSE * (1 + effect) + _COUNTS_TO_SEPARATE / depth
    branches = hierarchy.fcluster(tree, cut, "distance")
    return pd.Series(types, types).groupby(branches).transform(" + ".join)


def doubts(sample: Array, reference: TypeMeans, average: Array, groups: pd.Series) -> list[str]:
    """For each type, the reasons to distrust its shares, or "". `groups` are the learnt ones."""
    unsupported = (lack_of_support(sample, reference) > _UNSUPPORTED) & (average > _TRACE)
    found = []
    for k, name in enumerate(reference.types):
        twins = groups.index[groups == groups[name]].drop(name)
        reasons = {
            f"only {reference.n_cells[k]:.0f} reference cells": reference.n_cells[k] < _FEW_CELLS,
            "its markers do not vary together here": unsupported[k],
            f"hard to tell from {listing(twins)}": len(twins) > 0,
        }
        found.append("; ".join(reason for reason, holds in reasons.items() if holds))
    return found

"""Check positions against the rest: whether slides were joined, and whether rows were reordered."""

import logging
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from unstir.engine.arrays import Array
from unstir.errors import InputError
from unstir.spatial.data.spots import TILE, Spots
from unstir.spatial.reading.from_anndata import LEAST_SECTION

log = logging.getLogger(__name__)

_PROBED_SPOTS = 4000
_ROLES = {
    "specimens": "donor|patient|subject|individual|animal|mouse|embryo|specimen|replicate|library"
    "|sample|slide|slice|section",
    "tiles": "fov|field|tile|roi",
}
_SUFFIX = r"([ _.]?(id|name|no|num|number))?"
_BIOLOGY = r"type|cluster|class|label|annot|leiden|louvain|^ident$|niche|phase|res\."
_LEAST_SPREAD = (
    0.6  # of the variance on each axis, which a slide covers and a row of spots does not
)
# How often a spot's nearest one must be of another kind, relative to chance, for their positions
# to overlap. Specimens never touch; tiles have borders; any other column may mark mingled cells.
_MINGLED = {"specimens": 0.02, "tiles": 0.3, "other": 0.8}
_LEAST_ORDERED = 100  # spots; fewer cannot show that an order is wrong
_LEAST_LIKENESS = 3  # of neighbours, in standard errors above chance


def told_apart(spots: Spots) -> Spots:
    """Split the sections by any column whose kinds of spot lie on top of each other."""
    if spots.coordinates is None:
        return spots
    points, nearest = np.nan_to_num(spots.coordinates), None
    is_placed = np.asarray(np.isfinite(spots.coordinates).all(axis=1))
    for name, role, column in sorted(_candidates(spots), key=lambda c: list(_MINGLED).index(c[1])):
        outer = np.zeros(len(points), int)
        if spots.sections is not None:
            outer = pd.factorize(spots.sections)[0]
        if nearest is None:
            nearest = _nearest_pairs(points, outer, is_placed)
        inner = pd.factorize(column, use_na_sentinel=False)[0]
        if not _overlap(points, outer, inner, nearest, role):
            continue
        log.info("Taking %s to tell slides apart, as their positions overlap.", name)
        names = TILE * (role == "tiles") + column.astype(str).to_numpy(object)
        is_nested = pd.Series(outer).groupby(inner).nunique().max() == 1 and role != "tiles"
        if spots.sections is not None and not is_nested:
            names = spots.sections.astype(str).astype(object) + ":" + names
        spots, nearest = replace(spots, sections=names), None
    return spots


def _candidates(spots: Spots) -> Iterator[tuple[str, str, pd.Series]]:
    for name, column in spots.annotations.items():
        heading = str(name).lower()
        roles = (r for r, usual in _ROLES.items() if re.fullmatch(rf"({usual}){_SUFFIX}", heading))
        role = next(roles, "other")
        if role == "other" and (re.search(_BIOLOGY, heading) or column.dtype.kind == "f"):
            continue
        if 1 < column.nunique() <= len(column) / LEAST_SECTION:
            yield f"the column {name!r}", role, column
    ends = [re.fullmatch(r".*[ACGT]{10}\W(.+)", name) for name in spots.names[[0, -1]]]
    if ends[0] and ends[1] and ends[0][1] != ends[1][1]:
        endings = spots.names.str.replace(r".*[ACGT]{10}\W", "", regex=True)
        yield "the barcodes' endings", "other", pd.Series(endings)


def _nearest_pairs(points: Array, sections: Array, is_placed: Array) -> tuple[Array, Array]:
    """Some spots, and the nearest other spot of each one's section."""
    rows = np.flatnonzero(is_placed)
    if len(rows) < 2:
        return rows[:0], rows[:0]
    apart = np.column_stack([points, sections * (4 * np.ptp(points) + 1)])[rows]
    probed = np.arange(0, len(rows), len(rows) // _PROBED_SPOTS + 1)
    found = KDTree(apart, balanced_tree=False).query(apart[probed], 2)[1]
    return rows[probed], rows[np.where(found[:, 0] == probed, found[:, 1], found[:, 0])]


def _overlap(
    points: Array, outer: Array, inner: Array, pairs: tuple[Array, Array], role: str
) -> bool:
    own, nearest = pairs
    if not len(own):
        return False
    differs = inner[own] != inner[nearest]
    coincides = (points[own] == points[nearest]).all(axis=1)
    # On one grid, the right column leaves no two spots in one place.
    if coincides.mean() > 0.1 and differs[coincides].all():
        return True
    kinds = pd.factorize(outer * (inner.max() + 1) + inner)[0]
    if role == "other":
        if (np.diff(kinds) < 0).any():  # joining leaves a slide's rows together
            return False
        probed = pd.DataFrame(points[own, :2])
        within, whole = (probed.groupby(by[own]).var().mean() for by in (kinds, outer))
        if not (within > _LEAST_SPREAD * whole).all():
            return False
    chance = np.mean(1 - np.bincount(kinds)[kinds[own]] / np.bincount(outer)[outer[own]])
    return bool(differs.mean() > _MINGLED[role] * chance)


def check_order(spots: Spots, shares: Array) -> None:
    """Positions without names were taken in the spots' order. If so, neighbours are alike."""
    if spots.coordinates is None or spots.in_row_order is None:
        return
    usable = np.isfinite(spots.coordinates.sum(axis=1) + shares.sum(axis=1))
    if usable.sum() < _LEAST_ORDERED:
        return
    sections = np.zeros(len(usable), int)
    if spots.sections is not None:
        sections = pd.factorize(spots.sections)[0]
    own, nearest = _nearest_pairs(np.nan_to_num(spots.coordinates), sections, usable)
    roots = pd.DataFrame(np.sqrt(shares[np.r_[own, nearest]], dtype=float))
    centred = (roots - roots.groupby(sections[np.r_[own, nearest]]).transform("mean")).to_numpy()
    likeness = (centred[: len(own)] * centred[len(own) :]).sum(axis=1)
    # Two spots may be each other's nearest, so a pair counts as half.
    if likeness.mean() * np.sqrt(len(own) / 2) >= _LEAST_LIKENESS * likeness.std():
        return
    doubt = "taken in the spots' order, they make neighbours no more alike than any two spots"
    if not spots.in_row_order:
        log.warning("Check the coordinates: %s.", doubt)
        return
    raise InputError(
        f"{spots.in_row_order} names no spots beside its positions and, {doubt}; add a column "
        "of the spots' names."
    )

"""Wild entries, such as cosmic rays and overflows. Each would else become a component."""

import numpy as np

from unstir.engine.arrays import Array, dense
from unstir.models.nmf.data.observed import Observed
from unstir.models.nmf.rank.spectrum import Spectrum

_LOCAL = 0.01  # share of a direction's energy in one entry, from which entries are looked at
_WIDTH = 3  # entries of one row or column that may be wild together, as under one cosmic ray
_DOMINANT = 6  # times the other residuals of its row and column, and half that in each
_VOUCHED = 10  # times that, under a stated precision: a plume from one source is no error
_DOUBTED = 1e-3  # of the usual root of the precision; below, the user does not vouch for an entry
_FEW = 3  # counts, which are no surprise however small the mean
_WEIGHTY = 0.3  # of the size of the next direction
_FEWEST = 8  # rows and columns; among fewer, one large entry may well be a part
_LEAST = 1e-4  # of the largest singular value; what exact data leave is rounding


def wild_entries(observed: Observed, spectrum: Spectrum) -> Array:
    """The places (n, 2) of entries that tower over their row and their column of the residuals.

    The residuals are those left by the leading directions, just before the next takes them in.
    """
    left, right, sizes = spectrum.left, spectrum.right, spectrum.sizes
    is_local = (left**2).max(axis=0) * (right**2).max(axis=0) > _LOCAL
    ranks = np.flatnonzero((is_local & (sizes > _LEAST * sizes[0]))[: min(observed.shape) // 2])
    if min(observed.shape) < _FEWEST or not len(ranks):
        return np.zeros((0, 2), int)
    residuals = dense(observed.rows.values) * spectrum.down[:, None] * spectrum.across
    is_present = True if observed.rows.missing is None else ~dense(observed.rows.missing)
    found, taken = np.zeros((0, 2), int), 0
    for rank in ranks.tolist():
        residuals -= (left[:, taken:rank] * sizes[taken:rank]) @ right[:, taken:rank].T
        heights, taken = np.abs(residuals) * is_present, rank
        places = np.argwhere(heights > _WEIGHTY * sizes[rank])
        others = [_largest_other(side, places[:, i]) for i, side in enumerate((heights, heights.T))]
        one = observed.is_counts * spectrum.down[places[:, 0]] * spectrum.across[places[:, 1]]
        ratios = heights[*places.T] / np.maximum(others, _FEW * one) / _leeway(observed, places)
        is_wild = (ratios.min(axis=0) > _DOMINANT / 2) & (ratios.prod(axis=0) > _DOMINANT**2)
        # Directions that have taken wild entries in mispredict the rest of their rows and columns.
        is_wild &= ~(np.isin(places[:, 0], found[:, 0]) | np.isin(places[:, 1], found[:, 1]))
        found = np.vstack([found, places[is_wild]])
    return found


def _leeway(observed: Observed, places: Array) -> Array | float:
    if (weights := observed.rows.given_weights) is None:
        return 1.0
    down, across = observed.scales(0)
    usual = down[places[:, 0]] * across[places[:, 1]]
    return np.where(np.sqrt(weights[*places.T]) > _DOUBTED * usual, _VOUCHED, 1.0)


def _largest_other(heights: Array, rows: Array) -> Array:
    """Infinite in a row that is otherwise empty, whose entry nothing contradicts."""
    distinct, which = np.unique(rows, return_inverse=True)
    width = min(_WIDTH, heights.shape[1] // _FEWEST)
    other = -np.partition(-heights[distinct], width, axis=1)[:, width]
    return np.asarray(np.where(other > 0, other, np.inf)[which])

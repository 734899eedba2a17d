"""Intervals for shares of cells, and a call for each spot."""

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.spatial.fit.model import CELL_SIZE_SPREAD

_SQUARED_Z = 1.645**2  # of a 90% interval
# Set for the least interval score on real slides, at a coverage of 87% of the types present.
_MISFIT_WIDENING, _MOST_WIDENING = 150, 22  # of the posterior's variance, by sigma squared
_PROFILE_ERROR = 0.12  # a spot's own types trade shares, by platform effect and by sigma squared
_OVERLOOKED = 0.06  # a common type may hide in any spot, at full effect

_CALLS = ("one type", "two types", "more types", "rejected")
_A_CELL = 0.2  # the least share of one cell of two, as cells differ in size
_SURE = 0.75  # that the main type is there
_WORST_MISFIT = 3.0


def share_intervals(
    shares: Array, variance: Array, cells: Array, average: Array, sigma: float, effect: float
) -> tuple[Array, Array]:
    """90% intervals, cut off at 0 and 1.

    The posterior's `variance` takes the profiles as exact. A high `sigma` and a platform `effect`
    show that they are not, and more counts do not average that out. Nor does even an exact share
    of the RNA settle the share of a few `cells`. `average` is the slide's composition.
    """
    widening = np.clip(_MISFIT_WIDENING * sigma**2, _SQUARED_Z, _MOST_WIDENING)
    by_share = _PROFILE_ERROR * (effect + sigma**2) + CELL_SIZE_SPREAD**2 / cells
    squared = widening * variance + by_share * shares * np.maximum(1 - shares, 0)
    overlooked = _OVERLOOKED * effect * average * np.maximum(1 - shares, 0)
    lower, upper = shares - np.sqrt(squared), shares + np.sqrt(squared + overlooked)
    return lower.clip(0, 1), upper.clip(0, 1)


def spot_calls(
    shares: Array, presence: Array, misfit: Array, types: pd.Index
) -> dict[str, pd.Categorical]:
    """Each spot's `call`, and its `second_type` if it has two. Empty spots have NaN `shares`."""
    spots, empty = np.arange(len(shares)), np.isnan(shares[:, 0])
    first = shares.argmax(axis=1)
    rest = np.where(np.arange(len(types)) == first[:, None], -1, shares)
    second = rest.argmax(axis=1)
    top, next_best = shares[spots, first], shares[spots, second]
    has_second = (next_best >= _A_CELL) & (presence[spots, second] >= 0.5)
    is_rejected = (presence[spots, first] < _SURE) | (misfit > _WORST_MISFIT)
    call = np.select([empty, is_rejected, 1 - top - next_best >= _A_CELL], [-1, 3, 2], has_second)
    return {
        "call": pd.Categorical.from_codes(call, pd.Index(_CALLS)),
        "second_type": pd.Categorical.from_codes(np.where(call == 1, second, -1), types),
    }

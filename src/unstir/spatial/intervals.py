"""Credible intervals for shares of cells."""

import numpy as np
from scipy import special

from unstir.engine.arrays import Array
from unstir.spatial.model import CELL_SIZE_SPREAD

LEVEL = 0.9


def share_intervals(
    shares: Array, variance: Array, presence: Array, cells: Array
) -> tuple[Array, Array]:
    """Intervals for a share that is zero, or else logit-normal with matching moments.

    `variance` is that of the measurement. To it comes the spread in size of the few `cells` in a
    spot, because of which even an exact share of the RNA leaves the share of cells open.
    """
    presence = np.clip(presence, np.maximum(shares, 1e-6), 1)
    if_present = np.clip(shares / presence, 1e-4, 1 - 1e-3)
    from_absence = presence * (1 - presence) * if_present**2
    binomial = if_present * (1 - if_present)
    spread = (
        np.maximum(variance - from_absence, 0) / presence + binomial * CELL_SIZE_SPREAD**2 / cells
    )
    log_odds_sd = np.sqrt(np.log1p(spread / binomial**2))
    centre = special.logit(if_present) + (if_present - 0.5) * log_odds_sd**2

    def quantile(level: Array | float) -> Array:
        within = np.clip(1 - (1 - level) / presence, 0, 1)
        return np.asarray(special.expit(centre + (log_odds_sd + 1e-6) * special.ndtri(within)))

    tail = (1 - LEVEL) / 2
    from_zero = 1 - presence >= tail  # nothing lies below zero, so the whole miss lies above
    lower, upper = quantile(tail), quantile(np.where(from_zero, LEVEL, LEVEL + tail))
    alone = presence.sum(axis=1, keepdims=True) - presence < 1  # the others may all be absent
    upper = np.where(alone & (upper > 0.9), 1, upper)
    return np.minimum(lower, shares), np.maximum(upper, shares)

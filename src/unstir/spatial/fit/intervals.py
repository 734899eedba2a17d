"""Credible intervals for shares of cells."""

import numpy as np
from scipy import special

from unstir.engine.arrays import Array
from unstir.spatial.fit.model import CELL_SIZE_SPREAD

LEVEL = 0.9
_SIGMA_OF_CELLS = 0.2  # a slide that fits its profiles has this much, as its cells vary
_MOST_SIGMA = 0.6


def share_intervals(
    shares: Array, variance: Array, presence: Array, cells: Array, sigma: float
) -> tuple[Array, Array]:
    """Intervals for a share that is zero, or else logit-normal with matching moments.

    `variance` is that of the measurement. To it comes the spread in size of the few `cells` in a
    spot, because of which even an exact share of the RNA leaves the share of cells open.
    A high `sigma` shows that the profiles are off, an error that more counts do not average out.
    """
    doubt = 4 * max(min(sigma, _MOST_SIGMA) ** 2 - _SIGMA_OF_CELLS**2, 0)
    presence = np.clip(presence, np.maximum(shares, 1e-6), 1)
    if_present = np.clip(shares / presence, 1e-4, 1 - 1e-3)
    from_absence = presence * (1 - presence) * if_present**2
    binomial = if_present * (1 - if_present)
    spread = (
        np.maximum(variance - from_absence, 0) / presence + binomial * CELL_SIZE_SPREAD**2 / cells
    )
    log_odds_sd = np.sqrt(np.log1p(spread / binomial**2) + doubt)
    centre = special.logit(if_present) + (if_present - 0.5) * log_odds_sd**2

    def quantile(level: Array | float) -> Array:
        within = np.clip(1 - (1 - level) / presence, 0, 1)
        return np.asarray(special.expit(centre + (log_odds_sd + 1e-6) * special.ndtri(within)))

    tail = (1 - LEVEL) / 2
    # Nothing lies below zero, so the whole miss may lie above, as far as absence can be trusted.
    above = np.where(1 - presence >= tail, max(2 * tail / (1 + 4 * doubt), tail), tail)
    lower, upper = quantile(tail), quantile(1 - above)
    alone = presence.sum(axis=1, keepdims=True) - presence < 1  # the others may all be absent
    upper = np.where(alone & (upper > 0.9), 1, upper)
    return np.minimum(lower, shares), np.maximum(upper, shares)

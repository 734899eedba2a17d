"""Name a marker whose stain failed in a sample, or two that were swapped.

The other markers say which cells should carry a marker. In a sound sample, they do.
"""

from itertools import combinations

import numpy as np

from unstir.cytometry.fit.learning import Learned, posterior
from unstir.engine.arrays import Array
from unstir.engine.clustering.mixture import normalise

_FEWEST_CARRIERS = 20
_FAILED = 0.1  # of the cells that should carry a marker, and of the share that did in the fit
_SUSPECT = 0.6
_MOST_SUSPECTS = 6
_SWAP_GAIN = 1.0  # in log density per event
_WORTH_A_LOOK = 0.1  # the share of unusual events, five times what the fitted ones had


def faulty_stains(learned: Learned, events: Array, unusual_share: float) -> list[list[int]]:
    """One column for each failed stain, and two for a swap, from about a thousand events."""
    if len(events := events[np.isfinite(events).all(axis=1)]) < _FEWEST_CARRIERS:
        return []
    scaled = learned.scaling.apply(events)
    cutoffs = np.array([m.cutoffs[-1] if len(m.cutoffs) else np.inf for m in learned.markers])
    fitted = np.array(
        [m.shares[m.grid > c].sum() for m, c in zip(learned.markers, cutoffs, strict=True)]
    )
    is_gone = (scaled > cutoffs).mean(axis=0) < _FAILED * fitted
    if len(cutoffs) < 2 or not (is_gone.any() or unusual_share > _WORTH_A_LOOK):
        return []
    should = _expected(learned, scaled) > cutoffs
    n_should = should.sum(axis=0)
    do = (should & (scaled > cutoffs)).sum(axis=0) / np.maximum(n_should, 1)
    do[n_should < _FEWEST_CARRIERS] = 1
    suspects = [int(j) for j in np.argsort(do)[:_MOST_SUSPECTS] if do[j] < _SUSPECT]
    swap = _best_swap(learned, events, suspects)
    return [
        *[swap] * bool(swap),
        *([j] for j in suspects if is_gone[j] and do[j] < _FAILED and j not in swap),
    ]


def _expected(learned: Learned, scaled: Array) -> Array:
    """Each marker's level (n, d) as the event's other markers predict it."""
    mixture = learned.mixture
    precisions = np.linalg.inv(mixture.covariances).astype(np.float32)
    gaps = scaled - mixture.means[:, None].astype(np.float32)
    pulls = gaps @ precisions
    distances, expected = (pulls * gaps).sum(axis=2), np.empty_like(scaled)
    for j in range(scaled.shape[1]):
        own = precisions[:, j, j, None]
        shares = mixture.log_joint(np.abs(distances - pulls[:, :, j] ** 2 / own)) - np.log(own) / 2
        normalise(shares)
        expected[:, j] = mixture.means[:, j] @ shares
    return expected


def _best_swap(learned: Learned, events: Array, suspects: list[int]) -> list[int]:
    def fit(pair: list[int]) -> float:
        order = np.arange(events.shape[1])
        order[pair] = pair[::-1]
        return float(posterior(learned.mixture, learned.scaling.apply(events[:, order]))[1].mean())

    # A partner that few cells carry is no suspect itself.
    pairs = [
        [*pair] for pair in combinations(range(events.shape[1]), 2) if {*pair} & {*suspects[:2]}
    ]
    best = max(pairs, key=fit, default=[])
    return best if fit(best) > max(fit([]) + _SWAP_GAIN, learned.unusual_below) else []

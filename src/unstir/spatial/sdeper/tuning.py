"""SDePER's choice of its two strengths, by the likelihood of held-out genes."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array, Matrix
from unstir.engine.parallel.blocks import map_items
from unstir.spatial.sdeper.regression import Regression

_FOLDS = 5  # SDePER's
_PATIENCE = 3  # SDePER's: this many worse candidates in a row end the search
_PATCH_SPOTS = 100  # so that most spots of a patch have all their neighbours in it

Refit = Callable[[Regression, Array, float], Array]  # from these weights, at this strength


def held_out_losses(
    model: Regression, start: Array, refit: Refit, candidates: list[float], seed: int
) -> pd.DataFrame:
    """Each `strength` tried, with a spot's mean `loss` above that at the best, and its `error`."""
    fold_of = np.random.default_rng(seed).permutation(model.counts.shape[1]) % _FOLDS
    folds = [(model.on_genes(fold_of != k), model.on_genes(fold_of == k)) for k in set(fold_of)]
    weights, by_spot = [start] * len(folds), list[Array]()

    def score(strength: float, k: int) -> Array:
        weights[k] = refit(folds[k][0], weights[k], strength)
        return folds[k][1].loss(weights[k])

    for strength in candidates:
        by_spot.append(np.sum(map_items(partial(score, strength), range(len(folds))), axis=0))
        best = np.argmin(means := np.mean(by_spot, axis=1))
        if (np.diff(means[best:])[:_PATIENCE] >= 0).sum() == _PATIENCE:
            break
    excess = np.array(by_spot) - by_spot[best]
    error = excess.std(axis=1) / np.sqrt(len(start))
    tried = candidates[: len(excess)]
    return pd.DataFrame({"strength": tried, "loss": excess.mean(axis=1), "error": error})


def patches(graph: Matrix, most: int) -> Array:
    """At most `most` spots, in patches around the first ones."""
    is_in = np.zeros(graph.shape[0], bool)
    while (room := min(most, len(is_in)) - int(is_in.sum())) > 0:
        reached = np.flatnonzero((graph @ is_in.astype(np.float32) > 0) & ~is_in)
        if not len(reached):
            reached = np.flatnonzero(~is_in)[: max(most // _PATCH_SPOTS, 1)]
        is_in[reached[:room]] = True
    return np.flatnonzero(is_in)

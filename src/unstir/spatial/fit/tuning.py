"""Choose the strengths of selection and smoothing by the likelihood of held-out genes.

Spots are fitted on one half of the genes and scored on the other, both ways round.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.engine.parallel.blocks import map_items
from unstir.engine.row_solver.posterior import Posterior
from unstir.engine.row_solver.rows import proportions_of
from unstir.spatial.fit.evidence import Evidence
from unstir.spatial.fit.model import SlideModel
from unstir.spatial.fit.smoothing import Edges, pulled, released

SELECTIONS = (1 / 24, 1 / 12, 1 / 6, 1 / 3, 2 / 3)
SMOOTHINGS = (0.0, 2.0, 5.0, 12.0, 30.0, 80.0)
TUNING_SPOTS = 384  # enough to tell neighbouring strengths apart


class _Fold(NamedTuple):
    shares: Array
    evidence: Evidence
    held_out_precision: Array
    held_out_shift: Array


class HeldOutGenes:
    """A sample of spots, ready to be fitted without each half of the genes."""

    def __init__(self, model: SlideModel, sample: Array) -> None:
        self._depth = sample.sum(axis=1)
        # Alternating by abundance gives both halves their share of the strong genes.
        rank = np.argsort(np.argsort(model.average @ model.profiles, kind="stable"))

        def prepare(half: int) -> _Fold:
            used = rank % 2 != half
            shares = model.first_fit(sample, used=used).proportions
            evidence = model.evidence(sample, shares, used)
            whole = model.evidence(sample, shares)
            return _Fold(
                shares, evidence, whole.precision - evidence.precision, whole.shift - evidence.shift
            )

        self._folds = map_items(prepare, (0, 1))

    def selection_curve(self, model: SlideModel) -> pd.DataFrame:
        def shares(strength: float, half: int) -> Array:
            return self._posterior(with_selection(model, strength), half).mean

        return _curve(SELECTIONS, self._losses(SELECTIONS, shares))

    def smoothing_curve(
        self, model: SlideModel, edges: Edges, spots: Array, field: Array
    ) -> pd.DataFrame:
        """`field` holds every spot's unsmoothed shares, and `spots` the sample's places in it.

        The column `is_spatial` says whether true neighbours do clearly better than neighbours
        that all hold the slide's average.
        """
        own = map_items(lambda half: self._posterior(model, half), (0, 1))

        def losses(field: Array) -> Array:
            def shares(strength: float, half: int) -> Array:
                mean, variance = released(own[half].mean, own[half].variance, strength)
                return pulled(edges, spots, mean, variance, field, strength)

            return self._losses(SMOOTHINGS, shares)

        loss, placeless = losses(field), losses(np.tile(field[spots].mean(axis=0), (len(field), 1)))
        gain = placeless - loss
        return _curve(SMOOTHINGS, loss).assign(is_spatial=gain.mean(axis=1) > _error(gain))

    def _posterior(self, model: SlideModel, half: int) -> Posterior:
        fold = self._folds[half]
        return model.posterior(fold.evidence, self._depth, fold.shares)

    def _losses(self, strengths: Sequence[float], shares: Callable[[float, int], Array]) -> Array:
        """The held-out loss, (n_strengths, n_spots)."""

        def score(task: tuple[int, float]) -> Array:
            half, strength = task
            fold = self._folds[half]
            precision, shift = fold.held_out_precision, fold.held_out_shift
            w = proportions_of(shares(strength, half))
            return np.asarray((w * ((precision @ w[..., None])[..., 0] / 2 - shift)).sum(axis=1))

        losses = map_items(score, list(product((0, 1), strengths)))
        return np.asarray(np.reshape(losses, (2, len(strengths), -1)).sum(axis=0))


def _error(differences: Array) -> Array:
    return np.asarray(differences.std(axis=1) / np.sqrt(differences.shape[1]))


def _curve(strengths: Sequence[float], losses: Array) -> pd.DataFrame:
    """Each strength's loss per spot above the best one's, and the standard error of that."""
    excess = losses - losses[losses.mean(axis=1).argmin()]
    return pd.DataFrame(
        {"strength": strengths, "loss": excess.mean(axis=1), "error": _error(excess)}
    )


def with_selection(model: SlideModel, strength: float) -> SlideModel:
    return replace(model, selection=strength or model.selection, selects=strength > 0)


def tuned_selection(curve: pd.DataFrame) -> float:
    return float(curve["strength"][curve["loss"].idxmin()])


def tuned_smoothing(curve: pd.DataFrame) -> float:
    """The weakest strength that is within a standard error of the best."""
    good = curve["strength"][curve["loss"] <= curve["error"]]
    return float(good.iloc[0]) if curve["is_spatial"].any() else 0.0

"""Factorise a labelled matrix, and gather what is needed to judge the result."""

import logging
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize
from sklearn.base import clone

from unstir.engine.arrays import Array, dense
from unstir.engine.parallel.blocks import map_items, use_threads
from unstir.errors import listing
from unstir.factor.known import aligned, known_values
from unstir.factor.reading import Labelled, labelled
from unstir.models.nmf.estimator import BestRankNMF
from unstir.models.nmf.matrices import gaps_in, is_finite, stored

log = logging.getLogger(__name__)

_PRESENT = 0.05  # of a row's signal


@dataclass(frozen=True)
class Factorisation:
    """The result of `factorise`.

    Attributes
    ----------
    components, weights
        H and W. A row or column with no value at all has NaN.
    summary
        By component: its share of the signal, the share of rows of which it makes up over 5%, its
        worth in multiples of a component's price and, if asked for, its stability.
    ranks
        The objective at the chosen rank and its neighbours.
    """

    matrix: Labelled
    model: BestRankNMF
    components: pd.DataFrame
    weights: pd.DataFrame
    summary: pd.DataFrame
    ranks: pd.Series

    def residuals(
        self, rows: Array | slice = slice(None), columns: Array | slice = slice(None)
    ) -> tuple[Array, Array]:
        """Some entries' fitted means, and their residuals in standard deviations of the noise."""
        model = self.model
        mean = model.noise_.mean_of(self.weights.to_numpy()[rows] @ model.components_[:, columns])
        spread = np.sqrt(model.variance(mean))
        values = dense(self.matrix.values[rows][:, columns])
        return mean, (values - mean) / np.where(spread > 0, spread, np.nan)


def factorise(
    data: Any,
    *,
    fixed: pd.DataFrame | None = None,
    layer: str | None = None,
    resamples: int = 0,
    **options: Any,
) -> Factorisation:
    """Find the components of a data frame, AnnData or matrix whose rows are mixtures.

    Parameters
    ----------
    fixed
        Known components, one a row or one a column, with the data's column names in any order.
    layer
        The AnnData layer to use in place of X.
    resamples
        Refit on this many bootstrap samples of the rows, to measure each component's stability.
    **options
        Those of `BestRankNMF`.
    """
    with use_threads():
        matrix, model = labelled(data, layer), BestRankNMF(**options)
        empty_rows, empty_columns = _unmeasured(matrix)
        if fixed is not None:
            fixed = aligned(fixed, matrix.columns)
            model.set_params(fixed_components=known_values(fixed, empty_columns))
        weights = model.fit_transform(matrix.values)
        rank = model.n_components_
        log.info("Found %d component%s under %s noise.", rank, "s" * (rank > 1), model.family_)
        evidence = model.evidence(matrix.values, W=weights)
        names = _names([] if fixed is None else list(map(str, fixed.index)), rank)
        summary = _summary(model, weights, evidence.worth).set_axis(names)
        if resamples:
            cosines = _resampled_cosines(model, matrix, resamples)
            summary["stability"] = cosines.mean(axis=0)
            summary["lowest_stability"] = cosines.min(axis=0)
    weights[empty_rows] = np.nan
    return Factorisation(
        matrix,
        model,
        pd.DataFrame(np.where(empty_columns, np.nan, model.components_), names, matrix.columns),
        pd.DataFrame(weights, matrix.rows, names),
        summary,
        pd.Series(evidence.objectives, pd.Index(evidence.ranks, name="rank"), name="objective"),
    )


def _names(known: list[str], rank: int) -> pd.Index:
    new = (name for i in count(1) if (name := f"C{i}") not in known)
    return pd.Index([*known, *islice(new, rank - len(known))], name="component")


def _summary(model: BestRankNMF, weights: Array, worth: Array) -> pd.DataFrame:
    amounts = weights * model.components_.sum(axis=1)
    is_present = amounts > _PRESENT * amounts.sum(axis=1, keepdims=True)
    return pd.DataFrame(
        {
            "share": amounts.sum(axis=0) / (amounts.sum() or 1),
            "prevalence": is_present.mean(axis=0),
            "worth": worth / (model.component_penalty_ or np.nan),
        }
    )


def _unmeasured(matrix: Labelled) -> tuple[Array, Array]:
    """The rows and the columns that hold no value at all."""
    if is_finite(matrix.values):
        return np.zeros(len(matrix.rows), bool), np.zeros(len(matrix.columns), bool)
    gaps = gaps_in(matrix.values)
    n_gaps = np.count_nonzero(stored(gaps))
    log.warning("%s missing entries were left out of the fit.", f"{n_gaps:,}")
    rows, columns = (gaps.sum(axis=axis) == gaps.shape[axis] for axis in (1, 0))
    if rows.any():
        log.warning("Rows with no value at all have no weights: %s.", listing(matrix.rows[rows]))
    if columns.any():
        names = listing(matrix.columns[columns])
        log.warning("Columns with no value at all stay empty: %s.", names)
    return rows, columns


def _resampled_cosines(model: BestRankNMF, matrix: Labelled, resamples: int) -> Array:
    """Each component's cosine with its partner in fresh fits of the same rank."""
    values = matrix.values

    def refit(seed: int) -> Array:
        rows = np.random.default_rng(seed).integers(values.shape[0], size=values.shape[0])
        again = clone(model).set_params(n_components=model.n_components_, random_state=seed)
        similarity = model.components_ @ again.fit(values[rows]).components_.T
        return np.asarray(similarity[optimize.linear_sum_assignment(-similarity)])

    seeds = np.random.default_rng(model.random_state).integers(1 << 31, size=resamples).tolist()
    return np.array(map_items(refit, seeds, "Resampling"))

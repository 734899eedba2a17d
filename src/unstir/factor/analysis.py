"""Factorise a labelled matrix, and gather what is needed to judge the result."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize
from sklearn.base import clone

from unstir.engine.arrays import Array, dense
from unstir.engine.blocks import map_items, use_threads
from unstir.errors import InputError, listing
from unstir.factor.reading import Labelled, labelled
from unstir.models.nmf.estimator import BestRankNMF

log = logging.getLogger(__name__)

_NOISE_SHARE = 0.05  # of a known component's sum of squares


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

    def residuals(self, rows: Array | slice = slice(None)) -> tuple[Array, Array]:
        """Some rows' fitted means, and their residuals in standard deviations of the noise."""
        mean = self.model.inverse_transform(self.weights.to_numpy()[rows])
        spread = np.sqrt(self.model.variance(mean))
        return mean, (dense(self.matrix.values[rows]) - mean) / np.where(spread > 0, spread, np.nan)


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
    matrix = labelled(data, layer)
    model = BestRankNMF(**options)
    empty_rows, empty_columns = _unmeasured(matrix)
    if fixed is not None:
        fixed = _aligned(fixed, matrix.columns)
        model.set_params(fixed_components=_known_values(fixed, empty_columns))
    with use_threads():
        weights = model.fit_transform(matrix.values)
        log.info(
            "Found %d component%s under %s noise.",
            model.n_components_,
            "s" * (model.n_components_ > 1),
            model.family_,
        )
        evidence = model.evidence(matrix.values)
        known = [] if fixed is None else list(map(str, fixed.index))
        names = pd.Index(
            [*known, *islice(_new_names(known), model.n_components_ - len(known))], name="component"
        )
        amounts = weights * model.components_.sum(axis=1)
        summary = pd.DataFrame(
            {
                "share": amounts.sum(axis=0) / (amounts.sum() or 1),
                "prevalence": (amounts > 0.05 * amounts.sum(axis=1, keepdims=True)).mean(axis=0),
                "worth": evidence.worth / (model.component_penalty_ or np.nan),
            },
            names,
        )
        if resamples:
            cosines = _resampled_cosines(model, matrix, resamples)
            summary["stability"], summary["lowest_stability"] = (
                cosines.mean(axis=0),
                cosines.min(axis=0),
            )
    weights[empty_rows] = np.nan
    return Factorisation(
        matrix,
        model,
        pd.DataFrame(np.where(empty_columns, np.nan, model.components_), names, matrix.columns),
        pd.DataFrame(weights, matrix.rows, names),
        summary,
        pd.Series(evidence.objectives, pd.Index(evidence.ranks, name="rank"), name="objective"),
    )


def _new_names(taken: list[str]) -> Iterator[str]:
    return (name for i in count(1) if (name := f"C{i}") not in taken)


def _keys(names: pd.Index) -> pd.Index:
    """Names for matching: 400 and 400.0 are one wavelength."""
    text = names.astype(str)
    numbers = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
    return numbers.astype(float).map("{:.12g}".format) if numbers.notna().all() else text


def _aligned(fixed: pd.DataFrame, columns: pd.Index) -> pd.DataFrame:
    wanted = _keys(columns)
    if not wanted.isin(_keys(fixed.columns)).all() and wanted.isin(_keys(fixed.index)).all():
        fixed = fixed.T
    given = _keys(fixed.columns)
    for what, names in (("names", fixed.index), ("columns", given)):
        if names.has_duplicates and not names.equals(wanted):
            raise InputError(
                f"The fixed components repeat the {what} {listing(names[names.duplicated()])}."
            )
    if given.equals(wanted):
        return fixed
    if len(absent := wanted.difference(given, sort=False)):
        raise InputError(
            f"The fixed components lack the columns {listing(absent)}; they need "
            "a row each, with the matrix's column names."
        )
    if len(extra := given.difference(wanted, sort=False)):
        log.warning(
            "Columns of the fixed components that the matrix lacks were left out: %s.",
            listing(extra),
        )
    return fixed.set_axis(given, axis=1)[wanted]


def _known_values(fixed: pd.DataFrame, empty_columns: Array) -> Array:
    """A measured spectrum dips below zero where it is only noise."""
    values = np.where(empty_columns, 0, fixed.to_numpy(float))
    for row, column in np.argwhere(~np.isfinite(values))[:1]:
        raise InputError(
            f"The fixed component {fixed.index[row]!r} has no finite value in column "
            f"{fixed.columns[column]!r}."
        )
    below = np.minimum(values, 0)
    if below.any() and ((below**2).sum(axis=1) <= _NOISE_SHARE * (values**2).sum(axis=1)).all():
        log.warning("Small negative values of the fixed components were taken as zero.")
        return np.asarray(values - below)
    return values


def _unmeasured(matrix: Labelled) -> tuple[Array, Array]:
    """The rows and the columns that hold no value at all."""
    gaps = matrix.values != matrix.values
    if n_gaps := gaps.sum():
        log.warning("%s missing entries were left out of the fit.", f"{n_gaps:,}")
    rows, columns = (np.ravel(gaps.sum(axis=axis)) == gaps.shape[axis] for axis in (1, 0))
    if rows.any():
        log.warning("Rows with no value at all have no weights: %s.", listing(matrix.rows[rows]))
    if columns.any():
        log.warning(
            "Columns with no value at all stay empty: %s.", listing(matrix.columns[columns])
        )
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

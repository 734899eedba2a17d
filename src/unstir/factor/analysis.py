"""Factorise a labelled matrix, and gather what is needed to judge the result."""

import logging
import os
import warnings
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from unstir.engine.arrays import Array
from unstir.engine.parallel.blocks import map_items, use_threads
from unstir.errors import listing
from unstir.factor.known import aligned, known_values
from unstir.factor.reading import Labelled, labelled, narrowed, read_matrix
from unstir.factor.result import Factorisation
from unstir.io.samples import Samples
from unstir.io.tables import read_table
from unstir.models.nmf.data.matrices import gaps_in, is_finite, stored
from unstir.models.nmf.estimator import BestRankNMF
from unstir.results import recorded, stage

log = logging.getLogger(__name__)

_PRESENT = 0.05  # of a row's signal


@recorded
def factorise(
    data: Any,
    *,
    fixed: pd.DataFrame | str | os.PathLike[str] | None = None,
    layer: str | None = None,
    transpose: bool = False,
    row_names: bool | None = None,
    resamples: int = 0,
    **options: Any,
) -> Factorisation:
    """Find the components of a matrix whose rows are mixtures.

    Parameters
    ----------
    data
        A file, a data frame, an AnnData, a dense or sparse matrix, or the result of `read_matrix`.
    fixed
        Known components, one a row or one a column, with the data's column names in any order.
    layer
        The AnnData layer to use in place of X.
    transpose
        Whether the mixtures are the columns of `data`.
    row_names
        Whether the first column of a table's file holds names.
    resamples
        Refit on this many bootstrap samples of the rows, to measure each component's stability.
    **options
        Those of `BestRankNMF`.

    Returns
    -------
    Factorisation
        The components, each row's weights and the evidence. Its `write` saves the command's files.
    """
    samples = Samples.of([data])
    with use_threads():
        with stage("read"):
            if isinstance(data, str | os.PathLike):
                matrix = narrowed(read_matrix(Path(data), layer=layer, row_names=row_names))
            else:
                matrix = labelled(data, layer)
            matrix = matrix.transposed() if transpose else matrix
            if isinstance(fixed, str | os.PathLike):
                fixed = read_table(Path(fixed), expects_header=True).numbers
        log.info("Read %d rows and %d columns.", *matrix.values.shape)
        with stage("fit"):
            return _fitted(matrix, samples, BestRankNMF(**options), fixed, resamples)


def _fitted(
    matrix: Labelled,
    samples: Samples,
    model: BestRankNMF,
    fixed: pd.DataFrame | None,
    resamples: int,
) -> Factorisation:
    empty_rows, empty_columns = _unmeasured(matrix)
    if fixed is not None:
        fixed = aligned(fixed, matrix.columns)
        model.set_params(fixed_components=known_values(fixed, empty_columns))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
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
    ranks = pd.Series(evidence.objectives, pd.Index(evidence.ranks, name="rank"), name="objective")
    return Factorisation(
        matrix,
        model,
        pd.DataFrame(np.where(empty_columns, np.nan, model.components_), names, matrix.columns),
        pd.DataFrame(weights, matrix.rows, names),
        summary,
        ranks,
        samples,
        _chosen(model, ranks),
    )


def _chosen(model: BestRankNMF, ranks: pd.Series) -> dict[str, Any]:
    """What the fit settled on, with a warning where it was cut short."""
    if not model.converged_:
        log.warning("The fit was still improving after %d sweeps.", model.max_iter)
    if model.n_components is None and model.n_components_ == model.max_components:
        log.warning("The rank reached --max-rank, so there may be more components.")
    return {
        "rank": model.n_components_,
        "family": model.family_,
        "dispersion": model.dispersion_,
        "objective": model.objective_,
        "objective_by_rank": ranks.to_dict(),
        "component_penalty": model.component_penalty_,
        "penalty_w": model.penalty_w_,
        "penalty_h": model.penalty_h_,
        "sweeps": model.n_iter_,
        "converged": model.converged_,
    }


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

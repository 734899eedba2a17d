"""Fit a matrix, and gather what is needed to judge the result."""

import logging
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from unstir.engine.arrays import Array, Matrix
from unstir.engine.parallel.blocks import map_items
from unstir.errors import listing
from unstir.factor.catalogue import matches
from unstir.factor.genes import for_all_genes, top_genes
from unstir.factor.reading import Labelled
from unstir.factor.result import Factorisation
from unstir.factor.uncertainty import q_statistics
from unstir.io.samples import Samples
from unstir.models.nmf.data.known import known_values
from unstir.models.nmf.data.matrices import gaps_in, is_finite, picked, stored
from unstir.models.nmf.estimator import BestRankNMF
from unstir.models.nmf.rank.survey import matched

log = logging.getLogger(__name__)

_PRESENT = 0.05  # of a row's signal


@dataclass
class Problem:
    """A matrix and what goes with it. Only the `columns` are fitted, if they are given."""

    matrix: Labelled
    fixed: pd.DataFrame | None = None
    catalogue: pd.DataFrame | None = None
    deviations: Array | None = None
    runs: Array | None = None
    columns: Array | None = None
    is_cells: bool = False


def fitted(problem: Problem, model: BestRankNMF, samples: Samples, resamples: int) -> Factorisation:
    matrix, deviations = problem.matrix, problem.deviations
    empty_rows, empty_columns = _unmeasured(matrix)
    values, columns = matrix.values, np.arange(len(matrix.columns))
    if problem.columns is not None:
        values = picked(values, np.arange(len(matrix.rows)), columns := problem.columns)
    precisions = None if deviations is None else deviations**-2
    if problem.fixed is not None:
        model.set_params(fixed_components=known_values(problem.fixed, empty_columns))
    if model.purest is None:
        model.set_params(purest=deviations is None)
    if deviations is not None and model.family == "auto":
        model.set_params(family="gaussian")

    weights = model.fit_transform(values, entry_weights=precisions, runs=problem.runs)
    _tell(model, matrix.rows, matrix.columns[columns])
    worth, ranks = _evidence(model, values, weights, precisions)
    room = model.rotation_range(values, W=weights, entry_weights=precisions)
    parts, band = model.components_, np.full((2, model.n_components_, len(matrix.columns)), np.nan)
    band[:, :, columns] = room[1:]
    if problem.columns is not None:
        parts = for_all_genes(matrix.values, weights, parts, columns)
        if not model.sum_to_one:
            lengths = np.linalg.norm(parts, axis=1, keepdims=True) + 1e-300
            weights, parts, band = weights * lengths.T, parts / lengths, band / lengths

    summary = _summary(weights, parts)
    summary["worth"], summary["rotation"] = worth, room.degrees
    if resamples:
        cosines = _resampled_cosines(model, values, precisions, resamples)
        summary["stability"], summary["lowest_stability"] = (
            cosines.mean(axis=0),
            cosines.min(axis=0),
        )
    chosen, q = _chosen(model, ranks), None
    if deviations is not None:
        q = q_statistics(matrix, deviations, model.inverse_transform(weights), len(parts))
        chosen |= q.overall
    weights[empty_rows], parts = np.nan, np.where(empty_columns, np.nan, parts)
    found = None if problem.catalogue is None else matches(parts, problem.catalogue)
    names = _names(problem.fixed, found, len(parts))
    if found is not None:
        summary = summary.join(found[["match", "similarity"]])
    components = pd.DataFrame(parts, names, matrix.columns)
    return Factorisation(
        matrix=matrix,
        model=model,
        components=components,
        weights=pd.DataFrame(weights, matrix.rows, names),
        summary=summary.set_axis(names),
        ranks=ranks,
        survey=model.survey(values, entry_weights=precisions),
        band=band,
        fitted_columns=columns,
        samples=samples,
        chosen=chosen,
        deviations=deviations,
        q=q,
        top_genes=top_genes(components) if problem.is_cells else None,
    )


def _tell(model: BestRankNMF, rows: pd.Index, columns: pd.Index) -> None:
    rank, n_minor = model.n_components_, model.n_minor_
    log.info("Found %d component%s under %s noise.", rank, "s" * (rank > 1), model.family_)
    if model.rank_rule_ == "gap" and n_minor and not model.minor:
        log.info("Below them, %d minor ones stand above the noise; --minor adds these.", n_minor)
    if len(model.wild_entries_):
        places = [f"{rows[i]} / {columns[j]}" for i, j in model.wild_entries_]
        log.warning("Wild entries were left out of the fit (row / column): %s.", listing(places))
    for names, copies in ((rows, model.copied_rows_), (columns, model.copied_columns_)):
        if len(copies):
            what = "rows" if names is rows else "columns"
            log.warning("These %s repeat others, and count once: %s.", what, listing(names[copies]))
    if not model.converged_:
        log.warning("The fit was still improving after %d sweeps.", model.max_iter)
    if model.n_components is None and rank == model.max_components:
        log.warning("The rank reached --max-rank, so there may be more components.")


def _evidence(
    model: BestRankNMF, values: Matrix, weights: Array, precisions: Array | None
) -> tuple[Array, pd.Series]:
    """Each component's worth in prices, and the criterion that set the rank."""
    is_gap = model.rank_rule_ == "gap"
    evidence = model.evidence(values, W=weights, entry_weights=precisions, nearby=not is_gap)
    ranks, objectives = evidence.ranks, evidence.objectives
    if is_gap:
        ranks, objectives = np.arange(1, len(model.gaps_) + 1), -model.gaps_
    criterion = pd.Series(objectives, pd.Index(ranks, name="rank"), name="objective")
    return evidence.worth / (model.component_penalty_ or np.nan), criterion


def _chosen(model: BestRankNMF, ranks: pd.Series) -> dict[str, Any]:
    return {
        "rank": model.n_components_,
        "rank_rule": model.rank_rule_,
        "minor_components": model.n_minor_,
        "family": model.family_,
        "dispersion": model.dispersion_,
        "objective": model.objective_,
        "objective_by_rank": ranks.to_dict(),
        "component_penalty": model.component_penalty_,
        "penalty_w": model.penalty_w_,
        "penalty_h": model.penalty_h_,
        "wild_entries": len(model.wild_entries_),
        "sweeps": model.n_iter_,
        "converged": model.converged_,
    }


def _names(fixed: pd.DataFrame | None, found: pd.DataFrame | None, rank: int) -> pd.Index:
    known = [] if fixed is None else list(map(str, fixed.index))
    offered = [None] * rank if found is None else found["name"].tolist()
    new = (name for i in count(1) if (name := f"C{i}") not in [*known, *offered])
    others = [
        x if isinstance(x, str) and x not in known else next(new) for x in offered[len(known) :]
    ]
    return pd.Index([*known, *others], name="component")


def _summary(weights: Array, parts: Array) -> pd.DataFrame:
    amounts = weights * parts.sum(axis=1)
    is_present = amounts > _PRESENT * amounts.sum(axis=1, keepdims=True)
    shares = amounts.sum(axis=0) / (amounts.sum() or 1)
    return pd.DataFrame({"share": shares, "prevalence": is_present.mean(axis=0)})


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


def _resampled_cosines(
    model: BestRankNMF, values: Matrix, precisions: Array | None, resamples: int
) -> Array:
    """Each component's cosine with its partner in fresh fits of the same rank."""

    def refit(seed: int) -> Array:
        rows = np.random.default_rng(seed).integers(values.shape[0], size=values.shape[0])
        again = clone(model).set_params(n_components=model.n_components_, random_state=seed)
        again.set_params(one_peak=False)  # resampled rows have no order
        if not model.n_minor_:  # rows drawn twice would pass for minor components
            again.set_params(component_penalty="noise")
        again.fit(values[rows], entry_weights=None if precisions is None else precisions[rows])
        return matched(model.components_, again.components_)

    seeds = np.random.default_rng(model.random_state).integers(1 << 31, size=resamples).tolist()
    return np.array(map_items(refit, seeds, "Resampling"))

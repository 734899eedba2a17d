"""Factorise a matrix: read it with the tables that go with it, fit, and gather the result."""

import logging
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from unstir.engine.arrays import Array
from unstir.engine.parallel.blocks import use_threads
from unstir.errors import InputError, listing
from unstir.factor.catalogue import on_columns
from unstir.factor.fitting import Problem, fitted
from unstir.factor.genes import MOST_GENES, are_counts, varying_genes
from unstir.factor.reading import Labelled, labelled, narrowed, read_matrix
from unstir.factor.result import Factorisation
from unstir.factor.uncertainty import deviations_for
from unstir.io.files import file_kind
from unstir.io.samples import Samples
from unstir.io.tables import TableOptions, read_table
from unstir.models.nmf.data.known import aligned
from unstir.models.nmf.estimator import BestRankNMF
from unstir.results import recorded, stage

log = logging.getLogger(__name__)

Known: TypeAlias = pd.DataFrame | pd.Series | str | os.PathLike[str]


@recorded
def factorise(
    data: Any,
    *,
    fixed: Known | None = None,
    uncertainty: Any = None,
    match: Known | None = None,
    runs: str | Sequence[Any] | pd.Series | None = None,
    genes: int | None = None,
    layer: str | None = None,
    transpose: bool = False,
    resamples: int = 0,
    key_added: str | None = "programmes",
    **options: Any,
) -> Factorisation:
    """Find the parts of a matrix whose rows are mixtures.

    Parameters
    ----------
    data
        A file, a data frame, an AnnData, a dense or sparse matrix, or the result of `read_matrix`.
    fixed
        Known components, one a row or one a column, with the data's column names in any order.
    uncertainty
        Each entry's standard deviation, laid out like `data`. The noise is then Gaussian.
    match
        A catalogue laid out like `fixed`. Components take the names of entries that they resemble.
    runs
        For `one_peak`: each row's run, the name of a column of text that holds it, or the runs'
        lengths as text such as "51,51".
    genes
        Fit only so many of the most variable columns, or with 0 all; the components still cover
        all. By default 2,000 for an AnnData of counts.
    layer
        The AnnData layer to use in place of X.
    transpose
        Whether the mixtures are the columns of `data`.
    resamples
        Refit on this many bootstrap samples of the rows, to measure each component's stability.
    key_added
        An AnnData gains `obsm`, `varm` and `uns` entries of this name, unless it is None.
    **options
        Those of `BestRankNMF`, and how to read a table: `header`, `row_names`, `skip_rows`,
        `ignore` and `decimal`.

    Returns
    -------
    Factorisation
        The components, each row's weights and the evidence. Its `write` saves the command's files.
    """
    samples = Samples.of([data])
    table: Any = {name: options.pop(name, None) for name in TableOptions.__annotations__}
    model = BestRankNMF(**options)
    _refuse_at_odds(model)
    with use_threads():
        with stage("read"):
            problem = Problem(matrix := _matrix(data, layer, transpose, table))
            log.info("Read %d rows and %d columns.", *matrix.values.shape)
            if fixed is not None:
                problem.fixed = aligned(_known(fixed, table), matrix.columns)
            if match is not None:
                problem.catalogue = on_columns(_known(match, table), matrix.columns)
            if uncertainty is not None:
                given = _matrix(uncertainty, None, transpose, table)
                problem.deviations = deviations_for(matrix, given)
            if runs is not None:
                problem.runs = _runs(runs, matrix)
        is_anndata = _is_anndata(data) and not transpose
        _choose_genes(problem, model, genes, is_anndata)
        with stage("fit"), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            result = fitted(problem, model, samples, resamples)
    if key_added and is_anndata and not samples.paths:
        result.store(data, key_added)
    return result


def _refuse_at_odds(model: BestRankNMF) -> None:
    if (rank := model.n_components) is not None and model.minor:
        raise InputError("--minor adds to a rank that is searched; give it or --rank, not both.")
    if rank is not None and model.max_components is not None and rank > model.max_components:
        raise InputError(f"--rank {rank} is above --max-rank {model.max_components}.")


def _is_anndata(data: Any) -> bool:
    if isinstance(data, str | os.PathLike):
        return file_kind(Path(data)) == ".h5ad"
    return hasattr(data, "obsm") and not isinstance(data, pd.DataFrame)


def _matrix(data: Any, layer: str | None, transpose: bool, table: TableOptions) -> Labelled:
    if isinstance(data, str | os.PathLike):
        matrix = narrowed(read_matrix(Path(data).expanduser(), layer=layer, **table))
    else:
        matrix = labelled(data, layer)
    return matrix.transposed() if transpose else matrix


def _known(given: Known, table: TableOptions) -> pd.DataFrame:
    if isinstance(given, str | os.PathLike):
        path = Path(given).expanduser()
        return read_table(path, expects_header=True, decimal=table["decimal"]).numbers
    return given.to_frame().T if isinstance(given, pd.Series) else given


def _runs(runs: Any, matrix: Labelled) -> Array:
    if not isinstance(runs, str):
        is_named = isinstance(runs, pd.Series) and runs.index.is_unique
        return np.asarray(
            runs[matrix.rows] if is_named and matrix.rows.isin(runs.index).all() else runs
        )
    described = pd.DataFrame() if matrix.described is None else matrix.described
    if runs in described:
        return np.asarray(described[runs])
    if not all(length.strip().isdecimal() for length in runs.split(",")):
        raise InputError(
            f"The runs must be lengths such as 51,51, or a column of text; {runs!r} is neither. "
            f"Those of text are: {listing(described) or 'none'}. --ignore adds one of numbers."
        )
    lengths = [int(length) for length in runs.split(",")]
    if sum(lengths) != len(matrix.rows):
        raise InputError(
            f"The runs add up to {sum(lengths)} rows, but there are {len(matrix.rows)}."
        )
    return np.repeat(np.arange(len(lengths)), lengths)


def _choose_genes(problem: Problem, model: BestRankNMF, most: int | None, is_anndata: bool) -> None:
    values = problem.matrix.values
    problem.is_cells = bool(is_anndata or most) and are_counts(values)
    is_plain = problem.fixed is None and problem.deviations is None and model.link == "identity"
    if most and not (problem.is_cells and is_plain and most > 0):
        raise InputError(
            "Genes are chosen only in raw counts, without fixed parts, uncertainties or a link."
        )
    most = MOST_GENES if most is None else most
    if problem.is_cells and is_plain and 0 < most < values.shape[1]:
        log.info("Fitting the %d most variable genes.", most)
        problem.columns = varying_genes(values, most)

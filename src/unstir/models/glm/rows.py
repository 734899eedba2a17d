"""Check and count what `SparseGLM` is told about its rows."""

import numpy as np
from sklearn.utils import check_array

from unstir.engine.arrays import Array
from unstir.errors import InputError
from unstir.models.glm.predictors import Predictors


def per_row(name: str, given: Array | None, n_rows: int, default: float) -> Array:
    if given is None:
        return np.full(n_rows, default)
    if (shape := np.asarray(given).shape) != (n_rows,):
        raise InputError(f"There are {n_rows} rows, but `{name}` has the shape {shape}.")
    values: Array = check_array(given, ensure_2d=False, dtype=np.float64, input_name=name)
    return values


def weights_and_repeats(
    sample_weight: Array | None, repeats: Array | None, n_rows: int
) -> tuple[Array, Array]:
    """The weight of each row's loss, and its repeats. Both have the same sum."""
    precisions = per_row("sample_weight", sample_weight, n_rows, 1.0)
    counts = per_row("repeats", repeats, n_rows, 1.0)
    if counts.min() < 0 or not np.allclose(counts, np.rint(counts), rtol=1e-9):
        raise InputError(
            "`repeats` must be whole numbers of at least 0. Give precisions as `sample_weight`."
        )
    counts = np.rint(counts) * (precisions > 0)
    if precisions.min() < 0 or not counts.any():
        raise InputError("Sample weights must not be negative, nor they or the repeats all zero.")
    weights = counts * (precisions / precisions.max())
    return weights * (counts.sum() / weights.sum()), counts


def count_distinct(predictors: Predictors, responses: Array) -> int:
    """Rows are told apart by random projections, rounded above their error."""
    draw = np.random.default_rng(0).normal
    marks = draw(size=len(predictors)) @ predictors.matrix, draw(size=len(responses)) @ responses
    return len(np.unique(marks[0].astype(np.float32) + 1j * marks[1].astype(np.float32)))

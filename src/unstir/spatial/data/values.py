"""Tell counts, also estimated or corrected ones, from values that were logged or normalised."""

from typing import Any, Literal

import numpy as np
from scipy import sparse

from unstir.engine.arrays import Array, Matrix
from unstir.io.on_disk import RowsOnDisk
from unstir.spatial.data.counts import are_counts

_PROBED_VALUES = 100_000
_PROBED_ROWS = 64
_STRAY_SHARE = 0.001  # of the values; logged or scaled data have hardly a whole number
_EQUAL_TOTALS = 0.01  # their spread over their mean, which is 0.1 or more in any real library
_LEAST_DISPERSION = 0.9  # variance over mean of the strongest genes; counting alone gives 1
_LARGEST_LOGARITHM = 21  # log2 of a million, with room to spare
_LEAST_TAIL = 8  # the largest count over the median one that is not zero


def kind_of(matrix: Any) -> Literal["whole", "estimated"] | None:
    """By the first values. A stray one passes, so that the message for it can name its place."""
    if not min(matrix.shape):
        return "whole"
    values = _first_values(matrix)
    n_allowed = _STRAY_SHARE * np.count_nonzero(values)
    if (~(values >= 0)).sum() > n_allowed:
        return None
    if (~are_counts(values)).sum() <= n_allowed:
        return "whole"
    return None if _look_transformed(first_rows(matrix)) else "estimated"


def _first_values(matrix: Any) -> Array:
    if isinstance(matrix, RowsOnDisk):
        return matrix.first_values()
    if sparse.issparse(matrix) and hasattr(matrix, "indptr"):
        return np.asarray(matrix.data[:_PROBED_VALUES])
    return first_rows(matrix).ravel()


def first_rows(matrix: Any, n_rows: int = _PROBED_ROWS) -> Array:
    """As a dense array. Where there are few genes, there are more rows."""
    n_rows = min(matrix.shape[0], max(n_rows, _PROBED_VALUES // 10 // matrix.shape[1]))
    head: Matrix = matrix[:n_rows]
    return np.asarray(sparse.csr_array(head).toarray() if sparse.issparse(head) else head, float)


def _look_transformed(rows: Array) -> bool:
    rows = np.nan_to_num(rows[(rows > 0).any(axis=1)], posinf=0)
    if not len(rows):
        return True
    totals, positive = rows.sum(axis=1), rows[rows > 0]
    strongest = rows[:, np.argsort(-rows.mean(axis=0))[: min(20, rows.any(axis=0).sum())]]
    typical = np.median(positive)
    return bool(
        totals.std() < _EQUAL_TOTALS * totals.mean()
        or np.median(strongest.var(axis=0) / strongest.mean(axis=0)) < _LEAST_DISPERSION
        or (typical > 2 and positive.max() < min(_LARGEST_LOGARITHM, _LEAST_TAIL * typical))
        or _have_tied_fractions(rows)
        or _have_own_units(rows)
    )


def _have_tied_fractions(rows: Array) -> bool:
    """Whatever was done to a whole cell, its many genes with one count still share one value."""
    fractions = np.where(are_counts(rows), np.inf, rows)
    lowest = fractions.min(axis=1, keepdims=True)
    is_tied = (rows == lowest).sum(axis=1) >= np.maximum(3, 0.05 * (rows > 0).sum(axis=1))
    if is_tied.mean() < 0.25:
        return False
    # Halves, or one amount or share off every count, are still counts: the steps do not shrink.
    one = np.median(lowest[is_tied])
    two = np.median(np.where(rows > lowest, rows, np.inf).min(axis=1)[is_tied])
    is_shared = np.mean(np.abs(lowest[is_tied] - one) < 1e-3) > 0.5
    return not (is_shared and (one % 0.5 == 0 or (one < 1 and two > 1.9 * one)))


def _have_own_units(rows: Array) -> bool:
    """Counts over a size factor are multiples of one step, which differs from cell to cell."""
    units = []
    for row in rows[:_PROBED_ROWS]:
        if len(levels := np.unique(np.append(row, 0))[:20]) > 4:
            steps = levels / (unit := np.diff(levels).min())
            units += [unit] * bool(np.abs(steps - np.rint(steps)).max() < 0.02)
    n_rows = min(len(rows), _PROBED_ROWS)
    return len(set(np.round(np.log(units), 3))) > n_rows / 3

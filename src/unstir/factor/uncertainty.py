"""Known uncertainties of the entries, and the Q statistics of positive matrix factorisation."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array, dense
from unstir.errors import InputError
from unstir.factor.reading import Labelled
from unstir.io.tables import counted
from unstir.models.nmf.data.known import in_order

_OUTLYING = 4  # uncertainties; past them Q (robust) grows in proportion, as in the EPA's PMF


class QStatistics(NamedTuple):
    """The sum of squared residuals, each over its uncertainty.

    Attributes
    ----------
    overall
        `q_true`, `q_robust`, and `q_expected`: the entries in use, less the entries of W and H.
    by_row, by_column
        Their `q`, and its ratio to their share of the expected. Columns have `signal_to_noise`.
    """

    overall: dict[str, Any]
    by_row: pd.DataFrame
    by_column: pd.DataFrame


def deviations_for(matrix: Labelled, given: Labelled) -> Array:
    """The uncertainties in the matrix's order; matched by name along a side that has names."""
    table = pd.DataFrame(dense(given.values), given.rows, given.columns, dtype=float)
    for names in (matrix.rows, matrix.columns):
        if not table.index.equals(counted(len(table))):
            table = in_order(table, names, "The uncertainties")
        table = table.T
    if table.shape != matrix.values.shape:
        raise InputError(
            f"The uncertainties have the shape {table.shape}, but the matrix {matrix.values.shape}."
        )
    deviations = table.to_numpy()
    for row, column in np.argwhere(~(deviations > 0) & np.isfinite(dense(matrix.values)))[:1]:
        raise InputError(
            f"The uncertainty of row {matrix.rows[row]!r}, column {matrix.columns[column]!r} is "
            f"{deviations[row, column]:g}; each value needs one above zero."
        )
    return np.where(deviations > 0, deviations, np.inf)


def q_statistics(matrix: Labelled, deviations: Array, mean: Array, rank: int) -> QStatistics:
    values = dense(matrix.values)
    sizes = pd.DataFrame(np.abs(values - mean) / deviations, matrix.rows, matrix.columns)
    n_used = int(sizes.count().sum())
    expected = max(n_used - rank * sum(sizes.shape), 0)

    def along(axis: Any) -> pd.DataFrame:
        q = (sizes**2).sum(axis=axis, min_count=1)
        share = sizes.count(axis=axis) / n_used
        return pd.DataFrame({"q": q, "q_over_expected": q / (share * (expected or np.nan))})

    by_column = along(0)
    above = pd.DataFrame(np.maximum(values / deviations - 1, 0))
    by_column["signal_to_noise"] = above.mean().to_numpy()
    overall = {
        "q_true": float(by_column["q"].sum()),
        "q_robust": float((sizes * sizes.clip(upper=_OUTLYING)).sum().sum()),
        "q_expected": expected,
    }
    return QStatistics(overall, along(1), by_column.rename_axis("column"))

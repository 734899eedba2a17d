"""Checks of what the estimator is given."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from unstir.engine.arrays import Array
from unstir.errors import InputError
from unstir.models.nmf.data.matrices import by_chunks

_MOST_NEGATIVE = 0.3  # share of the sum of squares; noise around zero alone would hold a half


def rows_by_run(runs: Any, n_rows: int, used_rows: Array) -> list[Array]:
    """For each run, the places of its rows among those used, in the order given."""
    labels = np.zeros(n_rows) if runs is None else np.asarray(runs)
    if labels.shape != (n_rows,):
        raise InputError(f"There must be a run for each of the {n_rows} rows, not {labels.size}.")
    order = np.argsort(used_rows)
    codes = pd.factorize(labels, use_na_sentinel=False)[0][used_rows[order]]
    return [order[codes == code] for code in np.unique(codes)]


def refuse_centred(values: Array) -> None:
    def squares(chunk: Array) -> tuple[float, float]:
        chunk = chunk.astype(float, copy=False)
        below = np.minimum(chunk, 0)
        return float(below @ below), float(chunk @ chunk)

    if (lowest := by_chunks(np.min, values).min(initial=0)) < 0:
        below, whole = by_chunks(squares, values).sum(axis=0)
        if below > _MOST_NEGATIVE * whole:
            raise InputError(
                f"Negative values in data hold {below / whole:.0%} of the sum of squares, too much "
                f"to be noise (the lowest is {lowest:g}); give the values as measured, not "
                "centred or as log ratios, and leave missing ones empty."
            )


def checked_factor(values: Array, name: str, axis: int, length: int) -> Array:
    factor: Array = check_array(values, dtype=float, input_name=name)
    if factor.shape[axis] != length:
        what = ("rows", "columns")[axis]
        raise InputError(f"{name} must have the data's {length} {what}, not {factor.shape[axis]}.")
    if factor.min() < 0:
        raise InputError(f"{name} must not hold negative values.")
    return factor

"""A matrix with the weights of its entries, ready for the row solver."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import assert_all_finite

from unstir.engine.arrays import Array, Matrix, dense
from unstir.engine.likelihood.families import Family, Gaussian
from unstir.engine.matrices.products import precision
from unstir.engine.matrices.turned import turned
from unstir.engine.parallel.blocks import even_blocks
from unstir.engine.row_solver.rows import RowFit, solve_rows, weights_in
from unstir.errors import InputError
from unstir.models.nmf.data.matrices import (
    BLOCK_ENTRIES,
    canonical,
    gaps_in,
    is_finite,
    stored,
    transposed,
    with_entries,
)

_MOST_PLAIN = 1 << 22  # stored entries; up to here a transpose is not worth packing


@dataclass(frozen=True)
class Rows:
    """A matrix and the weights of its entries. Missing entries hold a finite stand-in."""

    values: Matrix  # dense, CSR or `Turned`
    given_weights: Array | None = None  # of the same shape, maybe a broadcast view
    missing: Matrix | None = None  # stored like the values

    @property
    def is_weighted(self) -> bool:
        return self.given_weights is not None or self.missing is not None

    def weights_of(self, rows: slice | Array) -> Array | None:
        return weights_in(self.given_weights, self.missing, rows)

    def present(self) -> Array:
        """The values that are not missing; of a sparse matrix, the extremes and a zero."""
        values = stored(self.values)
        if self.missing is not None:
            values = values[~stored(self.missing)]
        if self.values.size < np.prod(self.values.shape):
            return np.array([values.min(initial=0), values.max(initial=0), 0])
        return values

    def blocks(self) -> list[slice]:
        n_rows, n_columns = self.values.shape
        return even_blocks(n_rows, BLOCK_ENTRIES // n_columns)

    def only(self, rows: Array) -> "Rows":
        weights = None if self.given_weights is None else self.given_weights[rows]
        return Rows(
            self.values[rows], weights, None if self.missing is None else self.missing[rows]
        )

    def without(self, places: Array) -> "Rows":
        """With the entries at these places (n, 2) missing too."""
        values = dense(self.values).astype(float)
        if self.missing is not None:
            values[dense(self.missing)] = np.nan
        values[*places.T] = np.nan
        return rows_of(values, self.given_weights)

    def transposed(self) -> "Rows":
        weights = None if self.given_weights is None else self.given_weights.T
        missing = None if self.missing is None else transposed(self.missing)
        is_packed = sparse.issparse(self.values) and self.values.nnz > _MOST_PLAIN
        return Rows((turned if is_packed else transposed)(self.values), weights, missing)

    def below(self, weights: Array, parts: Array, noise: Family) -> Array:
        """Scale down the rows whose means reach the family's upper edge, which is a pole."""
        if noise.link != "identity" or noise.highest == np.inf:
            return weights
        tops = np.concatenate([(weights[rows] @ parts).max(axis=1) for rows in self.blocks()])
        return np.asarray(weights / np.maximum(tops / (0.99 * noise.highest), 1)[:, None])

    def solve(self, parts: Array, noise: Family, start: Array | None, **options: Any) -> RowFit:
        """Regress each row on `parts`."""
        parts = parts.astype(precision(self.values), copy=False)
        # The solver's own start knows neither the scale of entry weights nor an upper edge.
        is_special = self.given_weights is not None or noise.highest < np.inf
        if start is None and is_special and noise.power and noise.link == "identity":
            start = self.solve(parts, Gaussian(), None, allowed=options.get("allowed")).weights
            start = self.below(start + 0.01 * start.mean(axis=1, keepdims=True), parts, noise)
        options |= {"entry_weights": self.given_weights, "missing": self.missing}
        return solve_rows(self.values, parts, noise, start=start, **options)


def rows_of(matrix: Matrix, entry_weights: Array | None) -> Rows:
    """Find the missing entries: NaN, or of weight zero. They are blanked."""
    matrix = canonical(matrix)
    if entry_weights is None and is_finite(matrix):
        return Rows(matrix)
    assert_all_finite(matrix, allow_nan=True, input_name="X")
    missing = gaps_in(matrix)
    if entry_weights is not None:
        entry_weights = _checked_weights(entry_weights, matrix.shape)
        is_sparse = sparse.issparse(matrix)
        weights = entry_weights[matrix.tocoo().coords] if is_sparse else entry_weights.reshape(-1)
        stored(missing)[weights == 0] = True
    if not stored(missing).any():
        return Rows(matrix, entry_weights)
    blanked = with_entries(matrix, np.where(stored(missing), 0, stored(matrix)))
    return Rows(blanked, entry_weights, missing)


def _checked_weights(given: Matrix, shape: tuple[int, int]) -> Array:
    weights = np.asarray(dense(given), float)
    try:
        spread = np.broadcast_to(weights, shape)
    except ValueError:
        raise InputError(f"Entry weights of shape {weights.shape} do not fit {shape}.") from None
    if not (weights.min() >= 0 and weights.max() < np.inf):
        raise InputError("Entry weights must be finite and not negative.")
    return spread

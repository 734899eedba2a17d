"""Standardised predictors. Sparse ones are centred only in the arithmetic, so stay sparse."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from sklearn.utils.sparsefuncs import mean_variance_axis

from unstir.engine.arrays import Array, Matrix, dense


@dataclass(frozen=True)
class Predictors:
    """The values are `matrix` less each row's `shift`, which is zero where the matrix is dense."""

    matrix: Matrix  # (n_predictors, n_observations)
    shift: Array

    def __len__(self) -> int:
        return len(self.shift)

    def subset(self, chosen: Array) -> Self:
        return type(self)(self.matrix[chosen], self.shift[chosen])

    def values(self, chosen: Array) -> Array:
        values = dense(self.matrix[chosen])
        return values - self.shift[chosen, None] if sparse.issparse(self.matrix) else values

    def products(self, vectors: Array) -> Array:
        """Those of each vector with each predictor: (n_vectors, n_predictors)."""
        return np.asarray(vectors @ self.matrix.T - np.outer(vectors.sum(axis=1), self.shift))

    def squares(self, weights: Array) -> Array:
        """Each predictor's weighted sum of squares."""
        matrix, shift = self.matrix, self.shift
        if not sparse.issparse(matrix):
            return np.asarray(np.einsum("pn,pn,n->p", matrix, matrix, weights))
        correction = shift * (shift * weights.sum() - 2 * (matrix @ weights))
        return np.asarray(matrix.power(2) @ weights + correction)


def standardised(
    X: Matrix, weights: Array, has_intercept: bool, is_centred: bool
) -> tuple[Predictors, Array, Array]:
    """The predictors, with their centres and scales. An intercept is the first of each."""
    n_rows, first = X.shape[0], int(has_intercept)
    shares, centre = weights / weights.sum(), np.zeros(first + X.shape[1])
    if sparse.issparse(X):
        matrix = sparse.vstack([sparse.csr_array(np.ones((first, n_rows))), X.T], format="csr")
        matrix.sum_duplicates()
        means, variances = mean_variance_axis(matrix, 1, shares)
        centre[first:] = means[first:] * is_centred
        scale = np.sqrt(np.maximum(variances, 0) + (means - centre) ** 2)
        scale[scale <= 1e-6 * np.abs(centre)] = np.inf  # below this, `squares` is rounding error
        matrix.data /= np.repeat(scale, np.diff(matrix.indptr))
        return Predictors(matrix, centre / scale), centre, scale
    matrix = np.ones((len(centre), n_rows))
    centre[first:] = shares @ X * is_centred
    np.subtract(X.T, centre[first:, None], out=matrix[first:])
    predictors = Predictors(matrix, np.zeros(len(centre)))
    scale = np.sqrt(predictors.squares(shares))
    scale[scale <= 1e-12 * np.abs(centre)] = np.inf  # a constant adds nothing to an intercept
    matrix /= scale[:, None]
    return predictors, centre, scale

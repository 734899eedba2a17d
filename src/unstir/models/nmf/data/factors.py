"""The two factors of an NMF."""

from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array


class Factors(NamedTuple):
    """W and H. Their product is the mean, or its link."""

    weights: Array
    parts: Array

    @property
    def rank(self) -> int:
        return len(self.parts)

    def only(self, kept: Array) -> "Factors":
        return Factors(self.weights[:, kept], self.parts[kept])

    def transposed(self) -> "Factors":
        return Factors(self.parts.T, self.weights.T)

    def in_order(self, n_fixed: int, keeps_scale: bool = False) -> "Factors":
        """Parts of unit length; after the fixed ones, the largest contribution first."""
        weights, parts = self
        if not keeps_scale:
            weights, parts = weights * np.linalg.norm(parts, axis=1), unit_rows(parts)
        amounts = weights.sum(axis=0) * parts.sum(axis=1)
        order = np.r_[:n_fixed, n_fixed + np.argsort(-amounts[n_fixed:], kind="stable")]
        return Factors(weights, parts).only(order)


def unit_rows(matrix: Array) -> Array:
    lengths = np.linalg.norm(matrix, axis=1, keepdims=True)
    return np.asarray(matrix / np.where(lengths > 0, lengths, 1))

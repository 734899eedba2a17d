"""Rows of known composition in the latent space, which give a first guess of a spot's."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.engine.row_solver.rows import proportions_of

REFERENCE, SLIDE = 0, 1  # the platforms, as the network numbers them
MOST_LANDMARKS = 4000  # the counts correct the guess, so more would only cost time
_NEIGHBOURS = 10  # this and the next are SDePER's
_LEAST_GUESS = 0.01


class Landmarks(NamedTuple):
    """Their `latent` means, and their `shares` of each type."""

    latent: Array
    shares: Array

    def guess(self, spots: Array) -> Array:
        """The shares of spots at these latent places, from their nearest landmarks."""
        squares = (self.latent**2).sum(axis=1) - 2 * spots @ self.latent.T  # less a constant
        n = min(_NEIGHBOURS, len(self.latent))
        nearest = np.argpartition(squares, n - 1, axis=1)[:, :n]
        squares = np.take_along_axis(squares, nearest, axis=1)
        weights = np.exp((squares.min(axis=1, keepdims=True) - squares) / 2)
        shares = proportions_of(np.einsum("sn,snk->sk", weights, self.shares[nearest]))
        return proportions_of(shares * (shares >= _LEAST_GUESS))

    def with_spots(self, spots: Array, guess: Array, types: pd.Index) -> pd.DataFrame:
        """Landmarks and spots on the two main axes of the latent space."""
        points = np.vstack([self.latent, spots])
        points -= points.mean(axis=0)
        axes = np.linalg.svd(points, full_matrices=False)[2][:2]
        return pd.DataFrame(points @ axes.T, columns=["PC1", "PC2"]).assign(
            on_slide=np.arange(len(points)) >= len(self.latent),
            main_type=pd.Categorical.from_codes(np.vstack([self.shares, guess]).argmax(1), types),
        )

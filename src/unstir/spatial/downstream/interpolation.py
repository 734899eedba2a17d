"""Estimates between spots, and how well they predict spots that are left out."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from unstir.engine.arrays import Array, Matrix
from unstir.engine.row_solver.rows import proportions_of
from unstir.spatial.downstream.expression import GeneCounts
from unstir.spatial.downstream.outline import Tissue

_NEIGHBOURS = 24  # two rings of a square grid; further spots have next to no weight
_LEFT_OUT = 4000  # spots of a section, to choose the bandwidths and measure the error
_LEFT_OUT_FOR_GENES = 1000  # of all sections, as there may be many genes


class Interpolator:
    """A weighted average of the nearest spots of the same piece of one section."""

    def __init__(self, points: Array, values: Array, largest_filled_hole: int = 1) -> None:
        self.values, self.tissue = values, Tissue(points, largest_filled_hole)
        self._is_speck = np.bincount(self.tissue.pieces) < 3

    def left_out(self, most: int) -> tuple[Array, Array, Array]:
        """Some spots, and the distances and places of the nearest others."""
        spots = np.arange(0, len(self.values), len(self.values) // most + 1)
        distances, nearest = self.nearest(self.tissue.tree.data[spots])
        others = np.argsort(nearest == spots[:, None], axis=1, kind="stable")[:, :-1]
        return (
            spots,
            np.take_along_axis(distances, others, 1),
            np.take_along_axis(nearest, others, 1),
        )

    def left_out_errors(self, bandwidths: Array) -> Array:
        """Summed squared errors of spots predicted from the others, (n_bandwidths, n_types)."""
        spots, distances, nearest = self.left_out(_LEFT_OUT)
        predicted = (self.weights(distances, nearest, h) @ self.values for h in bandwidths)
        return np.array([((p - self.values[spots]) ** 2).sum(axis=0) for p in predicted])

    def nearest(self, places: Array) -> tuple[Array, Array]:
        distances, nearest = self.tissue.tree.query(places, min(_NEIGHBOURS, len(self.values)))
        return distances, nearest

    def predict(self, distances: Array, nearest: Array, bandwidths: Array) -> Array:
        """Each type has its own bandwidth: layers are sharp, and scattered cells are not."""
        shares = np.empty((len(nearest), len(bandwidths)), np.float32)
        for bandwidth in np.unique(bandwidths):
            types = bandwidths == bandwidth
            shares[:, types] = (self.weights(distances, nearest, bandwidth) @ self.values)[:, types]
        return proportions_of(shares)

    def weights(self, distances: Array, nearest: Array, bandwidth: float) -> Matrix:
        """A sparse (n_places, n_spots) matrix whose rows sum to 1."""
        # Exponential tails predict better than Gaussian ones; the rounded top avoids bull's-eyes.
        reach = np.sqrt(distances.astype(np.float32) ** 2 + self.tissue.pitch**2 / 4) / float(
            bandwidth
        )
        pieces = self.tissue.pieces[nearest]
        is_near = (pieces == pieces[:, :1]) | self._is_speck[pieces[:, :1]]
        weights = proportions_of(np.exp(reach[:, :1] - reach) * is_near)
        starts = np.arange(len(nearest) + 1) * nearest.shape[1]
        return sparse.csr_array(
            (weights.ravel(), nearest.ravel(), starts), (len(nearest), len(self.values))
        )


def expression_at(
    shares: Array, weights: Matrix, counts: Array, exposure: Array, rates: Array
) -> Array:
    """The types' rates give the level; nearby counts correct it for variation within types."""
    return np.asarray(shares @ rates * ((weights @ counts + 1) / (weights @ exposure @ rates + 1)))


def accuracy_of_types(models: Sequence[Interpolator], bandwidths: pd.Series) -> pd.DataFrame:
    """Errors of spots predicted from the others, beside those of their section's mean."""
    errors, spreads = [], []
    for model in models:
        spots, *near = model.left_out(_LEFT_OUT)
        errors.append(model.predict(near[0], near[1], bandwidths.to_numpy()) - model.values[spots])
        spreads.append(model.values.mean(axis=0) - model.values[spots])
    rmse, of_mean = (
        pd.Series(np.sqrt((np.concatenate(x) ** 2).mean(axis=0, dtype=float)), bandwidths.index)
        for x in (errors, spreads)
    )
    r2 = 1 - (rmse / of_mean.where(of_mean > 1e-6)) ** 2
    return pd.DataFrame({"rmse": rmse, "rmse_of_mean": of_mean, "r2": r2})


def accuracy_of_genes(
    models: Sequence[Interpolator], sections: Sequence[Array], bandwidths: Array, found: GeneCounts
) -> pd.DataFrame:
    """How the predicted share of each gene follows the observed one, in spots left out."""
    predicted, observed = [], []
    for model, rows in zip(models, sections, strict=True):
        spots, distances, nearest = model.left_out(_LEFT_OUT_FOR_GENES // len(models) + 1)
        weights = model.weights(distances, nearest, float(np.median(bandwidths)))
        used = np.unique(nearest)
        near = found.counts[rows[used]], found.depth[rows[used], None] * model.values[used]
        shares, depth = model.predict(distances, nearest, bandwidths), found.depth[rows[spots]]
        predicted.append(expression_at(shares, weights[:, used], *near, found.rates)[depth > 0])
        observed.append((found.counts[rows[spots]] / np.maximum(depth, 1e-9)[:, None])[depth > 0])
    x, y = (both - both.mean(axis=0) for both in map(np.concatenate, (predicted, observed)))
    scale = np.linalg.norm(x, axis=0) * np.linalg.norm(y, axis=0)
    correlation = (x * y).sum(axis=0) / np.where(scale > 0, scale, np.nan)
    return pd.DataFrame({"correlation": correlation}, found.names)

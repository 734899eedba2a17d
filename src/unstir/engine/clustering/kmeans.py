"""Weighted k-means, which starts mixtures."""

import math

import numpy as np
from scipy.sparse import csc_array

from unstir.engine.arrays import Array
from unstir.engine.parallel.blocks import map_blocks

_BLOCK_ROWS = 8192


def seed_centres(points: Array, weights: Array, k: int, rng: np.random.Generator) -> Array:
    """Greedy k-means++. Fewer than `k` centres come back if fewer points are distinct."""
    columns = np.ascontiguousarray(points.T)
    norms = (columns**2).sum(axis=0)
    weights = weights.astype(points.dtype)
    resolution = 16 * np.finfo(points.dtype).eps * norms
    nearest, chances = np.full_like(norms, np.inf), weights
    chosen: list[int] = []
    while len(chosen) < k and chances.any():
        ladder = np.cumsum(chances, dtype=float)
        draws = rng.random(2 + int(math.log(k))) * ladder[-1]
        trials = np.searchsorted(ladder, draws, side="right")
        squares = (-2 * points[trials]) @ columns
        squares += norms
        squares += norms[trials, None]
        np.minimum(squares, nearest, out=squares)
        costs = squares @ weights
        best = int(np.argmax(costs <= costs.min() + 1e-9 * abs(costs.min())))  # ties: the first
        chosen.append(trials[best])
        nearest = np.where(squares[best] > resolution, squares[best], 0)
        chances = nearest * weights
    return points[chosen]


def nearest_centres(points: Array, centres: Array) -> Array:
    """The index of the centre that is closest to each point."""
    transposed = np.ascontiguousarray(centres.T, points.dtype)
    halves = (transposed**2).sum(axis=0) / 2

    def work(rows: slice) -> Array:
        closeness = points[rows] @ transposed
        closeness -= halves
        return np.asarray(closeness.argmax(axis=1))

    return np.concatenate(map_blocks(work, len(points), _BLOCK_ROWS))


def refine_centres(points: Array, weights: Array, centres: Array, n_iter: int) -> Array:
    """Lloyd's iterations. A centre that loses all its points stays where it is."""
    weighted = np.column_stack([np.ones(len(points)), points]) * weights[:, None]

    def work(rows: slice) -> Array:
        labels = nearest_centres(points[rows], centres)
        starts = np.arange(len(labels) + 1)
        members = csc_array((np.ones(len(labels)), labels, starts), (len(centres), len(labels)))
        return np.asarray(members @ weighted[rows])

    for _ in range(n_iter):
        sums = np.sum(map_blocks(work, len(points), _BLOCK_ROWS), axis=0)
        earlier, counts = centres, sums[:, :1]
        centres = np.divide(sums[:, 1:], counts, out=centres.astype(float), where=counts > 0)
        if np.array_equal(centres, earlier):
            break
    return centres

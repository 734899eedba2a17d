"""Label events, block by block."""

import math
from typing import NamedTuple

import numpy as np

from unstir.cytometry.fit.learning import Learned, posterior
from unstir.engine.arrays import Array
from unstir.engine.clustering.mixture import block_rows
from unstir.engine.parallel.blocks import map_blocks

MISSING = -1
_OUTLIER_SIGMAS = 4.75  # one event in a million, for a Gaussian population


class Labels(NamedTuple):
    """For each event. Outliers get no population; `unusual` ones lie where few did."""

    population: Array
    probability: Array
    outlier: Array
    unusual: Array


class Classifier:
    """Sums the probabilities of each population's components."""

    def __init__(self, learned: Learned, populations: Array) -> None:
        self.learned = learned
        count, d = populations.max() + 1, learned.means.shape[1]
        self.members = (populations == np.arange(count)[:, None]).astype(np.float32)
        self.block_rows = block_rows(d)
        # Wilson and Hilferty's form of a chi-squared quantile.
        self.far = d * (1 - 2 / (9 * d) + _OUTLIER_SIGMAS * math.sqrt(2 / (9 * d))) ** 3

    def labels(self, events: Array) -> Labels:
        parts = map_blocks(lambda rows: self._labels(events[rows]), len(events), self.block_rows)
        return Labels(*map(np.concatenate, zip(*parts or [self._labels(events)], strict=True)))

    def probabilities(self, events: Array) -> Array:
        out = np.empty((len(events), len(self.members)), np.float32)

        def fill(rows: slice) -> None:
            out[rows] = self._posterior(events[rows])[0].T

        map_blocks(fill, len(events), self.block_rows)
        return out

    def _posterior(self, events: Array) -> tuple[Array, Array, Array]:
        """Probabilities (populations, n), log densities, and the least squared distances."""
        scaled, pieces = self.learned.scaling.apply(events), self.learned.pieces
        shares, log_densities, nearest = posterior(self.learned.mixture, scaled)
        if pieces:
            shares = shares[pieces.origins] * pieces.of(scaled, self.learned.markers)
        return self.members @ shares, log_densities, nearest

    def _labels(self, events: Array) -> Labels:
        probabilities, log_densities, nearest = self._posterior(events)
        best = np.minimum(probabilities.max(axis=0), 1)
        populations = probabilities.argmax(axis=0).astype(np.int32)
        is_outlier = nearest > self.far
        best[is_outlier] = np.nan
        populations[np.isnan(best)] = MISSING
        unusual = log_densities < self.learned.unusual_below
        return Labels(populations, best, is_outlier, unusual)

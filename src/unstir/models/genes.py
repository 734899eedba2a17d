"""The genes that are worth fitting where no reference says which."""

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.parallel.blocks import map_blocks


def variable_genes(sample: Array, most: int) -> Array:
    """The genes whose Pearson residuals from the rows' average vary most, beyond chance."""
    overall, depth = sample.sum(axis=0) / sample.sum(), sample.sum(axis=1, keepdims=True)

    def excess(genes: slice) -> Array:
        mean = depth * overall[genes] + 1e-9
        squares = np.minimum(
            (sample[:, genes] - mean) ** 2 / (mean + 0.02 * mean**2), len(sample) / 8
        )
        return np.asarray((squares.mean(axis=0) - 1) / np.sqrt((2 + 1 / mean).mean(axis=0)))

    scores = np.concatenate(map_blocks(excess, sample.shape[1], 1024))
    return np.sort(np.argsort(-scores, kind="stable")[:most])

"""Keep any one cell, spot or entry from moving what is learnt from many."""

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.spatial.data.counts import Counts

_GIANT = 5  # times the 90th percentile of like rows; real sizes seldom get there
_SPIKE = 3  # times the gene's second highest count
_HARMLESS = 10  # counts, which a rare gene may have by chance


def _size_limit(sizes: Array) -> float:
    return _GIANT * max(float(np.quantile(sizes, 0.9, method="lower")), 1)


def without_giants(cells: Counts, type_of: Array) -> Array:
    """Each cell's type, or -1 for one that dwarfs the others of its type."""
    summed = cells.with_genes(pd.Index(["all"]), np.where(cells.gene_of < cells.n_genes, 0, -1))
    view = summed.detached()
    sizes = pd.Series(np.concatenate(summed.map(view.dense))[:, 0])
    return np.where(sizes > sizes.groupby(type_of).transform(_size_limit), -1, type_of)


def without_spikes(rows: Array) -> Array:
    """Cut each gene's highest count down to a few times the next."""
    if len(rows) < 3:
        return rows
    top, rest = (rows.argmax(axis=0), np.arange(rows.shape[1])), rows.copy()
    rest[top] = 0
    rest[top] = np.minimum(rows[top], _SPIKE * rest.max(axis=0) + _HARMLESS)
    return rest


def tamed(sample: Array) -> Array:
    """Spots without spikes, and with giants scaled down."""
    if not len(sample):
        return sample
    sample = without_spikes(sample)
    depth = sample.sum(axis=1, keepdims=True)
    giants = depth[:, 0] > (limit := _size_limit(depth))
    scaled = sample[giants] * limit / depth[giants]
    sample[giants] = np.diff(np.rint(scaled.cumsum(axis=1)), prepend=0)  # rounds without a loss
    return sample

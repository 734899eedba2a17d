"""One set of profiles from a reference that pools donors or protocols.

Averaged as they come, types from different batches differ by their batch, which passes for
markers. So each batch is brought to the scale of the one that suits the slide best, and counts
for less the worse it suits.
"""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.spatial.data.counts import Counts
from unstir.spatial.data.reference import TypeMeans
from unstir.spatial.fit.platform import platform_spread

log = logging.getLogger(__name__)

_MOST_MEANS = 600  # batches times types; past it, the smallest batches are taken as one
_GENES_FOR_SPREAD = 1000
_SPREAD_POWER = 4  # a batch that is 20% further from the slide counts half
_SPREAD_OF_ONE_PLATFORM = 0.1  # below it, batches suit alike
_PSEUDO_COUNTS = 5


def pooled_batches(
    cells: Counts, type_of: Array, batches: Array, plain: TypeMeans, slide_totals: Array
) -> tuple[TypeMeans, Array]:
    """The means, and each cell's type, or -1 if its batch counts for little in that type."""
    n_types = len(plain.types)
    sizes = pd.Series(batches[type_of >= 0]).value_counts().sort_index()
    names = sizes.nlargest(max(_MOST_MEANS // n_types, 2)).index
    batch_of = names.get_indexer(batches) % len(names)
    groups = np.where(type_of < 0, -1, batch_of * n_types + type_of)
    n_cells = np.bincount(groups[groups >= 0], minlength=len(names) * n_types).reshape(-1, n_types)
    sums = cells.totals(groups, n_cells.size).reshape(*n_cells.shape, -1)
    n_cells = n_cells * sums.any(axis=2)
    spreads = np.array([_spread(*batch, slide_totals) for batch in zip(sums, n_cells, strict=True)])
    if np.isinf(spreads).all():  # no batch has two types, so batches and types are one
        return plain, type_of
    log.info("Of %d reference batches, %r suits best.", len(names), names[spreads.argmin()])
    worth = np.maximum((spreads.min() / spreads) ** _SPREAD_POWER, 1e-6)
    total, counted = np.zeros(sums.shape[1:]), np.zeros(n_types)
    for b in np.argsort(spreads, kind="stable"):
        total += worth[b] * sums[b] * _factors(total, counted, sums[b], n_cells[b])
        counted += worth[b] * n_cells[b]
    best = (worth[:, None] * (n_cells > 0)).max(axis=0) + 1e-12
    effective = np.maximum(np.rint(counted / best), 1)
    means = total / np.maximum(counted, 1e-12)[:, None]
    is_typical = worth[batch_of] >= best[type_of] / 2
    return replace(plain, n_cells=effective, means=means), np.where(is_typical, type_of, -1)


def _spread(sums: Array, n_cells: Array, slide_totals: Array) -> float:
    """The batch's platform effect, on the genes that the slide sees most."""
    genes, has = np.argsort(-slide_totals, kind="stable")[:_GENES_FOR_SPREAD], n_cells > 0
    means = sums[has][:, genes] / n_cells[has, None]
    if has.sum() < 2 or not means.any():
        return np.inf
    batch = TypeMeans(pd.RangeIndex(has.sum()), n_cells[has], means).without_zeros()
    return float(np.hypot(platform_spread(slide_totals[genes], batch), _SPREAD_OF_ONE_PLATFORM))


def _factors(total: Array, counted: Array, sums: Array, n_cells: Array) -> Array | float:
    """For each gene, from a batch to those before it, by the types that both have."""
    shared = (counted > 0) & (n_cells > 0)
    if not shared.any():
        return (
            total.sum() / counted.sum() * n_cells.sum() / sums.sum()
            if total.any() and sums.any()
            else 1.0
        )
    weights = 1 / (1 / counted[shared] + 1 / n_cells[shared])
    theirs = weights / counted[shared] @ total[shared]
    own = weights / n_cells[shared] @ sums[shared]
    scale = theirs.sum() / own.sum()
    prior = _PSEUDO_COUNTS * max(scale, 1)
    return np.asarray(scale * (theirs + prior) / (scale * own + prior))

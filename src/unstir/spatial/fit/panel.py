"""Narrow the slide and the reference to the genes that the fit uses."""

import logging
from typing import NamedTuple

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.errors import InputError
from unstir.spatial.data.counts import GeneView, shuffled
from unstir.spatial.data.genes import (
    SharedGenes,
    follows_the_protocol,
    given_genes,
    informative_genes,
    variable_genes,
)
from unstir.spatial.data.reference import TypeMeans, check_types, type_means, variation_within_types
from unstir.spatial.data.settings import Settings

log = logging.getLogger(__name__)

MOST_VALUES = 1_000_000_000  # of any table of results
_SAMPLED_COUNTS = 1_000_000
_SAMPLED_SPOTS = (1024, 4096)
_GENES_FOR_DISCOVERY = 500


class Panel(NamedTuple):
    """The slide and the types, on the genes in use."""

    slide: GeneView
    names: pd.Index
    totals: Array  # on the slide
    reference: TypeMeans
    directions: Array
    share_used: Array  # of each type's counts on all shared genes
    n_shared: int
    has_reference: bool = True
    cells: tuple[GeneView, Array] | None = None  # of the reference, and each one's type


def usable_genes(shared: SharedGenes, settings: Settings) -> tuple[Array, Array]:
    """The slide's total for each gene, and which genes have counts and may be used."""
    totals = shared.slide.gene_totals()
    given = settings.genes
    wanted = ~follows_the_protocol(shared) if given is None else given_genes(shared, given)
    return totals, wanted & (totals > 0)


def enough(usable: Array, shared: SharedGenes) -> Array:
    if usable.sum() < 2:
        sources = dict.fromkeys(view.counts.source for view in (shared.slide, shared.reference))
        raise InputError(f"Under two of the genes to use have counts in {' and '.join(sources)}.")
    return np.flatnonzero(usable)


def choose_panel(shared: SharedGenes, labels: Array | None, settings: Settings) -> Panel:
    everything, type_of = type_means(shared.reference, labels)
    n_spots, n_types = len(shared.slide.counts.rows), len(everything.types)
    if n_spots * n_types > MOST_VALUES:
        raise InputError(
            f"{n_spots:,} spots of {n_types} types are more than the limit of {MOST_VALUES:,} "
            "proportions; use larger bins or broader types, or run the slides apart."
        )
    totals, usable = usable_genes(shared, settings)
    genes = candidates = enough(usable & everything.means.any(axis=0), shared)
    if settings.genes is None:
        means = everything.on(genes).without_zeros()
        per_spot = totals[genes] / len(shared.slide.counts.rows)
        expected = means.profiles / means.profiles.mean(axis=0) * per_spot
        genes = genes[informative_genes(expected, expected**2 * means.relative_variance)]
    if settings.discover and len(genes) < len(candidates):  # a missing type has other markers
        sample = sample_spots(shared.slide.on(candidates), totals[candidates], settings.seed)[1]
        genes = np.union1d(genes, candidates[variable_genes(sample, _GENES_FOR_DISCOVERY)])
    check_types(everything.on(genes), shared.reference.counts.source)
    reference = everything.on(genes).without_zeros()
    log.info("Using %d of %d shared genes for %d types.", len(genes), len(totals), n_types)
    if len(genes) < n_types:
        log.warning("There are fewer genes than cell types, so some types cannot be told apart.")
    directions, cells = np.zeros((0, len(genes))), None
    if labels is not None:
        cells = shared.reference.on(genes), type_of
        directions = variation_within_types(*cells, reference, settings.seed)
    share_used = everything.profiles[:, genes].sum(axis=1)
    slide, names = shared.slide.on(genes), shared.names[genes]
    return Panel(
        slide, names, totals[genes], reference, directions, share_used, len(totals), True, cells
    )


def sample_spots(slide: GeneView, totals: Array, seed: int) -> tuple[Array, Array]:
    """Places and counts of spots that have some; more of them where they are shallow."""
    order = shuffled(slide.counts.rows, seed)
    size = int(np.clip(_SAMPLED_COUNTS * len(order) / totals.sum(), *_SAMPLED_SPOTS))
    sample = slide.take(order[:size])
    if sample.any(axis=1).mean() < 0.5:  # mostly empty, such as a whole capture area
        filled = slide.counts.map(lambda *block: slide.dense(*block).any(axis=1))
        order = order[np.concatenate(filled)[order]]
        sample = slide.take(order[:size])
    return order[:size][sample.any(axis=1)], sample[sample.any(axis=1)]

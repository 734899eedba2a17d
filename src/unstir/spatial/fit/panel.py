"""Narrow the slide and the reference to the genes that the fit uses."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.errors import InputError
from unstir.models.genes import variable_genes
from unstir.spatial.data.counts import Counts, shuffled
from unstir.spatial.data.genes import (
    follows_the_protocol,
    given_genes,
    informative_genes,
)
from unstir.spatial.data.outliers import tamed
from unstir.spatial.data.reference import (
    Reference,
    TypeMeans,
    check_types,
    despiked,
    sample_cells,
    type_means,
    variation_within_types,
)
from unstir.spatial.data.settings import Settings
from unstir.spatial.fit.batches import pooled_batches

log = logging.getLogger(__name__)

MOST_VALUES = 1_000_000_000  # of any table of results
_SAMPLED_COUNTS = 1_000_000  # some hundreds a gene, which settle its gain
_SAMPLED_SPOTS = (1024, 4096)
_GENES_FOR_DISCOVERY = 500  # the most variable; a third as many as the known types have


class Panel(NamedTuple):
    """The slide and the types, on the genes in use."""

    slide: Counts
    totals: Array  # on the slide
    reference: TypeMeans
    directions: Array
    share_used: Array  # of each type's counts on all shared genes
    n_shared: int
    has_reference: bool = True
    cells: tuple[Counts, Array] | None = None  # of the reference, and each one's type
    groups: dict[str, str] | None = None  # of the types, if given
    source: str = ""  # of the reference

    @property
    def names(self) -> pd.Index:
        return self.slide.genes


def usable_genes(sides: Sequence[Counts], settings: Settings) -> tuple[Array, Array]:
    """The slide's total for each gene, and which genes have counts and may be used.

    `sides` is the slide and, if there is one, the reference.
    """
    totals = sides[0].gene_totals()
    given = settings.genes
    wanted = ~follows_the_protocol(sides) if given is None else given_genes(sides, given)
    return totals, wanted & (totals > 0)


def enough(usable: Array, sides: Sequence[Counts]) -> Array:
    if usable.sum() < 2:
        sources = dict.fromkeys(counts.source for counts in sides)
        raise InputError(f"Under two of the genes to use have counts in {' and '.join(sources)}.")
    return np.flatnonzero(usable)


def choose_panel(slide: Counts, given: Reference, settings: Settings) -> Panel:
    """The slide and the reference are on their shared genes."""
    sides, labels = (slide, given.counts), given.labels
    everything, type_of = type_means(given.counts, labels)
    n_spots, n_types = len(slide.rows), len(everything.types)
    if n_spots * n_types > MOST_VALUES:
        raise InputError(
            f"{n_spots:,} spots of {n_types} types are more than the limit of {MOST_VALUES:,} "
            "proportions; use larger bins or broader types, or run the slides apart."
        )
    totals, usable = usable_genes(sides, settings)
    if given.batches is not None:
        enough(usable, sides)
        everything, type_of = pooled_batches(
            given.counts, type_of, given.batches, everything, totals * usable
        )
    genes = candidates = enough(usable & everything.means.any(axis=0), sides)
    if settings.genes is None:
        means = everything.on(genes).without_zeros()
        per_spot = totals[genes] / len(slide.rows)
        expected = means.profiles / means.profiles.mean(axis=0) * per_spot
        genes = genes[informative_genes(expected, expected**2 * means.relative_variance)]
    if settings.discover and len(genes) < len(candidates):  # a missing type has other markers
        sample = sample_spots(slide.on(candidates), totals[candidates], settings.seed)[1]
        genes = np.union1d(genes, candidates[variable_genes(sample, _GENES_FOR_DISCOVERY)])
    check_types(everything.on(genes), given.counts.source)
    reference = everything.on(genes).without_zeros()
    log.info("Using %d of %d shared genes for %d types.", len(genes), len(totals), n_types)
    if len(genes) < n_types:
        log.warning("There are fewer genes than cell types, so some types cannot be told apart.")
    directions, cells = np.zeros((0, len(genes))), None
    if labels is not None:
        cells = given.counts.on(genes), type_of
        some, their_types = sample_cells(*cells, settings.seed)
        some, reference = despiked(some, their_types, reference)
        directions = variation_within_types(some, their_types, reference)
    share_used = everything.profiles[:, genes].sum(axis=1)
    return Panel(
        slide.on(genes),
        totals[genes],
        reference,
        directions,
        share_used,
        len(totals),
        True,
        cells,
        given.groups,
        given.counts.source,
    )


def sample_spots(slide: Counts, totals: Array, seed: int) -> tuple[Array, Array]:
    """Places and counts of spots that have some; more of them where they are shallow."""
    order = shuffled(slide.rows, seed)
    size = int(np.clip(_SAMPLED_COUNTS * len(order) / totals.sum(), *_SAMPLED_SPOTS))
    sample = slide.take(order[:size])
    if sample.any(axis=1).mean() < 0.5:  # mostly empty, such as a whole capture area
        filled = slide.map(lambda *block: slide.dense(*block).any(axis=1))
        order = order[np.concatenate(filled)[order]]
        sample = slide.take(order[:size])
    return order[:size][sample.any(axis=1)], tamed(sample[sample.any(axis=1)])

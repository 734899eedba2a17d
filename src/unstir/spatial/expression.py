"""Gene expression by cell type, learnt from the slide itself so that any gene will do."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.engine.blocks import use_threads
from unstir.engine.families import Poisson
from unstir.engine.rows import proportions_of, solve_rows
from unstir.errors import InputError, listing
from unstir.spatial.api import gene_list
from unstir.spatial.composition import Composition, load_composition
from unstir.spatial.counts import shuffled
from unstir.spatial.genes import given_genes, own_genes
from unstir.spatial.inputs import load_slide

Genes = Sequence[str] | str | os.PathLike[str]

MOST_VALUES = 1_000_000_000
_SAMPLED_SPOTS = 20_000


class GeneCounts(NamedTuple):
    """Chosen genes in the spots of a composition."""

    names: pd.Index
    counts: Array  # (n_spots, n_genes)
    depth: Array  # each spot's total over all genes
    rates: Array  # (n_types, n_genes): the gene's share of the counts of a spot of one type


def check_size(n_rows: int, n_genes: int) -> None:
    if n_rows * n_genes > MOST_VALUES:
        raise InputError(
            f"{n_genes:,} genes in {n_rows:,} places are more than {MOST_VALUES:,} values; "
            "choose fewer with --genes."
        )


def gene_counts(composition: Composition, slide: Any, genes: Genes | None) -> GeneCounts:
    spots, forms = composition.proportions.index, load_slide(slide)[0].counts.orientations()
    counts = max(forms, key=lambda form: spots.isin(form.rows).sum())
    if not counts.rows.equals(spots) and (
        counts.rows.has_duplicates or not spots.isin(counts.rows).all()
    ):
        unmatched = spots.difference(counts.rows).union(counts.rows[counts.rows.duplicated()])
        raise InputError(f"{counts.source} lacks or repeats the spots {listing(unmatched)}.")
    own, wanted = own_genes(counts), gene_list(genes)
    chosen = pd.unique(own.slide.gene_of[own.slide.gene_of < len(own.names)])
    if wanted is not None:
        chosen = chosen[given_genes(own, wanted)[chosen]]
    if not len(chosen):
        raise InputError(f"{counts.source} has none of the genes {listing(wanted or [])}.")
    check_size(len(spots), len(chosen))
    rows = np.arange(len(spots)) if counts.rows.equals(spots) else counts.rows.get_indexer(spots)
    depth = np.concatenate(counts.map(lambda _, block: np.ravel(np.asarray(block.sum(axis=1)))))[
        rows
    ]
    values = own.slide.on(chosen).take(rows)
    return GeneCounts(own.names[chosen], values, depth, _rates(composition, values, depth))


def _rates(composition: Composition, counts: Array, depth: Array) -> Array:
    """Poisson regression of each gene on the spots' proportions."""
    order = shuffled(composition.proportions.index, 0)
    sample = order[(composition.is_known & (depth > 0))[order]][:_SAMPLED_SPOTS]
    shares = composition.proportions.to_numpy()[sample]
    # A little of every type in every spot, so that no count is impossible.
    exposure = depth[sample, None] * (shares + 1e-3 * shares.mean(axis=0))
    rates = solve_rows(counts[sample].T, exposure.T.astype(np.float32), Poisson()).weights.T
    return np.asarray(rates + 1e-3 * counts[sample].sum(axis=0) / depth[sample].sum(), np.float32)


def expression_by_type(proportions: Any, slide: Any, genes: Genes) -> pd.DataFrame:
    """Share out each spot's counts of some genes among its cell types.

    Parameters
    ----------
    proportions : Deconvolution, its output folder or AnnData, or a table of spots x types
    slide : AnnData, DataFrame or path
        Raw counts.
    genes : names or path

    Returns
    -------
    DataFrame
        Spots x (gene, type). A gene's columns sum to its observed counts; a spot without
        proportions is NaN.
    """
    with use_threads():
        composition = load_composition(proportions)
        found, table = gene_counts(composition, slide, genes), composition.proportions
    check_size(table.size, len(found.names))
    split = (
        proportions_of(table.to_numpy()[:, None] * (found.rates.T + 1e-30))
        * found.counts[..., None]
    )
    columns = pd.MultiIndex.from_product([found.names, table.columns], names=["gene", "type"])
    return pd.DataFrame(split.reshape(len(table), -1), table.index, columns)

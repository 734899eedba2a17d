"""Gene expression by cell type, learnt from the slide itself so that any gene will do."""

import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Unpack

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.engine.parallel.blocks import use_threads
from unstir.engine.row_solver.rows import proportions_of
from unstir.errors import InputError, listing
from unstir.io.samples import Samples
from unstir.io.tables import TableOptions
from unstir.results import BySample, Result, Writer, recorded, stage, table_writer
from unstir.spatial.data.counts import Counts, shuffled
from unstir.spatial.data.genes import find_genes, own_genes
from unstir.spatial.data.spots import Spots, title_of
from unstir.spatial.downstream.composition import Composition, load_composition
from unstir.spatial.downstream.rates import regional_rates, regions_of, regress
from unstir.spatial.fit.panel import MOST_VALUES
from unstir.spatial.reading.cohort import cohort_samples, is_cohort, join_slides
from unstir.spatial.reading.from_anndata import with_kind
from unstir.spatial.reading.inputs import load_slide
from unstir.spatial.reading.side_tables import gene_list, join

if TYPE_CHECKING:
    from unstir.report.page import Page

log = logging.getLogger(__name__)

Genes = Iterable[str] | str | os.PathLike[str]

_SAMPLED_SPOTS = 20_000


class GeneCounts(NamedTuple):
    """Chosen genes in the spots of a composition."""

    names: pd.Index
    counts: Array  # (n_spots, n_genes)
    depth: Array  # each spot's total over all genes
    rates: Array  # (n_types, n_genes): the gene's share of the counts of a spot of one type


def check_size(n_rows: int, n_columns: int) -> None:
    if n_rows * n_columns > MOST_VALUES:
        raise InputError(
            f"{n_rows:,} rows of {n_columns:,} columns are more than the limit of {MOST_VALUES:,} "
            "values; use fewer genes or, to impute, a coarser grid."
        )


def counted_slide(composition: Composition, slide: Any) -> tuple[Counts, Spots]:
    """The slide or slides with the composition's counts; by default those that were fitted."""
    origins, samples = composition.origins, composition.samples
    is_joined = not pd.Index(origins["name"]).equals(origins.index)
    if slide is None:
        if any(source is None for source in samples.sources.values()):
            raise InputError("The genes' counts are needed; give the slide with --slide.")
        slide = samples.sources if is_joined else samples.sources[samples.names[0]]
    if not is_cohort(slide):
        return load_slide(slide, with_positions=composition.layout.coordinates is None)

    def with_spots_as_rows(name: str, counts: Counts) -> Counts:
        own = origins.index[origins.index.str.startswith(f"{name}:")].str.slice(len(name) + 1)
        form = max(counts.orientations(), key=lambda form: form.rows.isin(own).sum())
        return with_kind(own_genes(form))

    slides = cohort_samples(slide)
    if not is_joined and len(slides.names) == 1:
        return counted_slide(composition, slides.sources[slides.names[0]])
    return join_slides(slides, with_spots_as_rows)[1:]


def counted_genes(
    composition: Composition, slide: Counts, genes: Genes | None
) -> tuple[Counts, Array]:
    """The counts on the chosen genes, and the row of each spot of the composition, or -1."""
    counts, rows = _matched(composition, slide)
    own = with_kind(own_genes(counts))
    return own.on(_chosen_genes(own, genes)), rows


def shares_of_rna(composition: Composition) -> Array:
    """Counts come in proportion to these. Another program's table mostly holds them already."""
    table = composition.proportions if composition.rna_shares is None else composition.rna_shares
    return np.asarray(table.to_numpy())


def gene_counts(
    composition: Composition, slide: Counts, genes: Genes | None, shares: Array | None = None
) -> GeneCounts:
    """The rates are those under `shares`, by default the shares of cells."""
    counts, rows = counted_genes(composition, slide, genes)
    is_counted = rows >= 0
    check_size(len(rows), counts.n_genes)
    depth = np.concatenate(counts.map(lambda _, block: np.ravel(np.asarray(block.sum(axis=1)))))
    depth, values = depth[rows] * is_counted, counts.take(rows[is_counted])
    if not is_counted.all():  # such spots have no proportions either, so any row will do
        values = values[np.cumsum(is_counted) - 1]
    if not depth[composition.is_known].any():
        raise InputError(f"{counts.source} has no counts in the spots that have proportions.")
    shares = composition.proportions.to_numpy() if shares is None else shares
    rates = _rates(composition, values, depth, shares)
    return GeneCounts(counts.genes, values, depth, rates)


def _matched(composition: Composition, counts: Counts) -> tuple[Counts, Array]:
    """The counts with spots as rows, and the row of each spot of the composition, or -1."""
    spots, forms = composition.proportions.index, counts.orientations()
    if same := [form for form in forms if form.rows.equals(spots)]:
        return replace(same[0], may_be_transposed=False), np.arange(len(spots))
    tags = pd.Series([f"spot #{i}" for i in range(len(spots))], spots)
    joined = join(tags, [form.rows for form in forms], "proportions")
    spot_of = pd.Index(tags).get_indexer(joined.table.iloc[:, -1])
    rows = np.full(len(spots), -1)
    rows[spot_of[spot_of >= 0]] = np.flatnonzero(spot_of >= 0)
    if (lacking := (rows < 0) & composition.is_known).any():
        raise InputError(f"{counts.source} lacks the spots {listing(spots[lacking])}.")
    return replace(forms[joined.orientation], may_be_transposed=False), rows


def _chosen_genes(own: Counts, genes: Genes | None) -> Array:
    """In the order asked for, or else the slide's."""
    gene_of, source = own.gene_of, own.source
    if genes is None:
        return np.asarray(pd.unique(gene_of[gene_of < own.n_genes]))
    is_one = isinstance(genes, str) and "," not in genes and not Path(genes).is_file()
    wanted = pd.Index([str(genes).strip()] if is_one else gene_list(genes), dtype=str)
    wanted = wanted[wanted != ""]
    found = find_genes(wanted, [own])
    if is_one and found.max(initial=-1) < 0:
        raise InputError(f"{genes!r} is neither a file nor a gene of {source}.")
    if (found < 0).all():
        raise InputError(f"{source} has none of the genes {listing(wanted) or 'given'}.")
    if (found < 0).any():
        log.warning("%s lacks the genes %s.", source, listing(wanted[found < 0], 20))
    return np.asarray(pd.unique(found[found >= 0]))


def _rates(composition: Composition, counts: Array, depth: Array, shares: Array) -> Array:
    order = shuffled(composition.proportions.index, 0)
    sample = order[(composition.is_known & (depth > 0))[order]][:_SAMPLED_SPOTS]
    return regress(counts[sample], depth[sample, None] * shares[sample]).astype(np.float32)


def _split(composition: Composition, found: GeneCounts) -> Array:
    """(n_spots, n_genes, n_types), by each type's share of RNA and its rate in that region."""
    shares = shares_of_rna(composition)
    layout, known = composition.layout, np.flatnonzero(composition.is_known)
    sections = np.zeros(len(known)) if layout.sections is None else layout.sections[known]
    groups = pd.Series(known).groupby(sections, dropna=False).indices
    regions = regions_of([known[rows] for rows in groups.values()], layout.coordinates)
    exposure = np.nan_to_num(found.depth[:, None] * shares)
    local = regional_rates(
        found.counts * exposure.any(axis=1)[:, None], exposure, regions, found.rates
    )
    split = np.full((*found.counts.shape, shares.shape[1]), np.nan, np.float32)
    for rows, rates in zip(regions, local.astype(np.float32), strict=True):
        split[rows] = (
            proportions_of(shares[rows, None] * (rates.T + 1e-30)) * found.counts[rows, :, None]
        )
    return split


@dataclass(frozen=True, repr=False, eq=False)
class Expression(Result):
    """`split` is spots x (gene, type)."""

    command: ClassVar[str] = "expression"

    split: pd.DataFrame
    spots: Composition
    samples: Samples
    chosen: dict[str, Any] = field(default_factory=dict)

    def files(self) -> dict[str, Writer]:
        names = [f"{gene} in {name}" for gene, name in self.split.columns]
        return {"expression_by_type.csv": table_writer(self.split.set_axis(names, axis=1))}

    def by_sample(self) -> BySample:
        return self.spots.by_sample()

    def report(self) -> "Page":
        from unstir.spatial.output.map_reports import expression_page

        return expression_page(self.split, title_of(self.samples))


def expression_by_type(
    proportions: Any,
    slide: Any,
    genes: Genes,
    *,
    key: str | None = None,
    **table: Unpack[TableOptions],
) -> pd.DataFrame:
    """Share out each spot's counts of some genes among its cell types.

    Parameters
    ----------
    proportions : Deconvolution, its output folder or AnnData, or a table of spots x types
    slide : AnnData, DataFrame or path, a list or dict of them, or None
        Raw counts. None takes those that were deconvolved.
    genes : names or path
    key
        The `key_added` of a run in an AnnData; by default the latest.
    **table
        `header`, `row_names`, `skip_rows`, `ignore` and `decimal`, for proportions in a table.

    Returns
    -------
    DataFrame
        Spots x (gene, type). A gene's columns sum to its observed counts; a spot without
        proportions is NaN.
    """
    return split_expression(proportions, slide, genes, key, **table).split


@recorded
def split_expression(
    proportions: Any, slide: Any, genes: Genes, key: str | None, **table: Unpack[TableOptions]
) -> Expression:
    with use_threads(), stage("fit"):
        composition = load_composition(proportions, key=key, **table)
        counts = counted_slide(composition, slide)[0]
        found = gene_counts(composition, counts, genes, shares_of_rna(composition))
        shares = composition.proportions
        check_size(len(shares), shares.shape[1] * len(found.names))
        split = _split(composition, found)
    columns = pd.MultiIndex.from_product([found.names, shares.columns], names=["gene", "type"])
    frame = pd.DataFrame(split.reshape(len(shares), -1), shares.index, columns)
    return Expression(frame, composition, composition.samples)

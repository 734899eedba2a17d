"""Several slides as one, on the genes that all have."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from unstir.engine.arrays import Array, Matrix
from unstir.errors import InputError
from unstir.io.samples import Samples, Sheet
from unstir.io.tables import TableOptions
from unstir.spatial.data.counts import Counts, row_block
from unstir.spatial.data.genes import match_genes
from unstir.spatial.data.graph import checked_adjacency
from unstir.spatial.data.reference import Reference
from unstir.spatial.data.spots import Spots, samples_in
from unstir.spatial.reading.inputs import load_slide
from unstir.spatial.reading.layout_checks import told_apart


class _Stack:
    """The slides' matrices one above the other; each is read only when its rows are asked for.

    The last column gathers the genes that not all slides have.
    """

    def __init__(self, slides: Sequence[Counts]) -> None:
        self.slides = slides
        self.starts = np.cumsum([0, *(len(slide.rows) for slide in slides)])
        self.shape = int(self.starts[-1]), slides[0].n_genes + 1

    def __getitem__(self, rows: slice) -> Matrix:
        blocks = []
        for slide, first, stop in zip(self.slides, self.starts, self.starts[1:], strict=False):
            own = slice(max(rows.start, first) - first, min(rows.stop, stop) - first)
            if own.start < own.stop:
                block = sparse.csr_array(row_block(slide.matrix, own))
                arrays = block.data, slide.gene_of[block.indices], block.indptr
                blocks.append(sparse.csr_array(arrays, (block.shape[0], self.shape[1])))
        return sparse.vstack(blocks, format="csr")


def is_cohort(source: Any) -> bool:
    return isinstance(source, list | tuple | Mapping | pd.Series)


def cohort_samples(sources: Any, sheet: Sheet | None = None) -> Samples:
    """A list of objects is named "slide1" and so on; a Series by its index, if that is text."""
    if isinstance(sources, pd.Series):
        is_named = sources.index.inferred_type == "string" and sources.index.is_unique
        sources = dict(sources.items()) if is_named else list(sources)
    if not isinstance(sources, Mapping) and not all(
        isinstance(source, str | os.PathLike) for source in sources
    ):
        sources = {f"slide{i + 1}": source for i, source in enumerate(sources)}
    return Samples.of(sources, sheet)


def slide_samples(source: Any, sections: Array | None, sheet: Sheet | None = None) -> Samples:
    """Of one slide: its sections, unless it has none or the sheet names just the slide."""
    is_path = isinstance(source, str | os.PathLike)
    whole = Samples.of([source]) if is_path else samples_in(source)
    if sections is None:
        return whole if sheet is None else whole.with_sheet(sheet)[0]
    parts = samples_in(whole.sources[whole.names[0]], sections, whole.names[0])
    if sheet is None:
        return parts
    with suppress(InputError):
        if not (named := whole.with_sheet(sheet))[1]:
            return named[0]
    return parts.with_sheet(sheet)[0]


def join_slides(
    samples: Samples,
    match: Callable[[str, Counts], Counts],
    layer: str | None = None,
    table: TableOptions | None = None,
) -> tuple[Samples, Counts, Spots]:
    """The usable slides, and these joined, with their spots called "slide:spot".

    `match` turns a named slide's counts the right way round, and picks its genes.
    """

    def read(name: str, source: Any) -> tuple[Counts, Spots]:
        counts, spots = load_slide(source, layer, table)
        counts = match(name, counts)
        if spots.adjacency is not None:
            checked_adjacency(spots.adjacency, len(counts.rows))
        # One pass over the counts finds a damaged file now, while it can still be left out.
        totals = np.zeros(len(counts.gene_of))
        totals[counts.first_columns()] = counts.gene_totals()
        return replace(counts, column_totals=totals), told_apart(replace(spots, names=counts.rows))

    samples, slides = samples.keep(read)
    spots = _joined_spots({name: spots for name, (_, spots) in slides.items()})
    parts = _on_common_genes({name: counts for name, (counts, _) in slides.items()})
    columns = parts[0].first_columns()
    namings = tuple(names[columns].append(pd.Index([""])) for names in parts[0].gene_names)
    totals = np.append(np.sum([part.gene_totals() for part in parts], axis=0), 0)
    counts = Counts.of("the cohort", _Stack(parts), spots.names, namings)
    return (
        samples,
        replace(
            counts, column_totals=totals, is_estimated=any(part.is_estimated for part in parts)
        ),
        spots,
    )


def slide_alone(
    counts: Counts, rows: Array, names: pd.Index, reference: Reference
) -> tuple[Counts, Reference]:
    """The slide in these `rows`, with the genes back that the other slides lack."""
    own, stack = counts.only(rows, names), counts.matrix
    if not isinstance(stack, _Stack):
        return own, reference
    slide = stack.slides[int(np.searchsorted(stack.starts, rows[0], "right")) - 1]
    if not slide.rows.equals(names):  # a section of it
        return own, reference
    own, cells = match_genes(replace(slide, column_totals=None), reference.counts)
    ignored = None if counts.ignored is None else counts.ignored[rows]
    return replace(own, ignored=ignored), replace(reference, counts=cells)


def _on_common_genes(slides: Mapping[str, Counts]) -> list[Counts]:
    genes = reduce(pd.Index.intersection, (slide.genes for slide in slides.values()))
    most = max(slide.n_genes for slide in slides.values())
    if 2 * len(genes) < most:
        fewest = min(slides, key=lambda name: slides[name].n_genes)
        raise InputError(
            f"The slides have only {len(genes):,} genes in common, of up to {most:,} ({fewest} has "
            "the fewest); name their genes alike, or run slides with different panels apart."
        )
    return [slide.on(_first_places(slide.genes, genes)) for slide in slides.values()]


def _first_places(names: pd.Index, wanted: pd.Index) -> Array:
    return np.asarray(np.flatnonzero(~names.duplicated())[names.unique().get_indexer(wanted)])


def _joined_spots(slides: Mapping[str, Spots]) -> Spots:
    parts = list(slides.values())
    graphs = [part.adjacency for part in parts]
    columns = [p.annotations.reset_index(drop=True).reindex(range(len(p.names))) for p in parts]
    return Spots(
        pd.Index(np.concatenate([f"{name}:" + part.names for name, part in slides.items()])),
        _coordinates(parts),
        np.concatenate([_sections(name, part) for name, part in slides.items()]),
        None if any(graph is None for graph in graphs) else sparse.block_diag(graphs, "csr"),
        pd.concat(columns, ignore_index=True),
    )


def _sections(name: str, spots: Spots) -> Array:
    if spots.sections is None:
        return np.full(len(spots.names), name, object)
    return np.asarray(f"{name}:" + pd.Index(spots.sections).astype(str), object)


def _coordinates(parts: Sequence[Spots]) -> Array | None:
    widths = [part.coordinates.shape[1] for part in parts if part.coordinates is not None]
    if not widths:
        return None
    points = (
        np.full((len(part.names), 3), np.nan) if part.coordinates is None else part.coordinates
        for part in parts
    )
    return np.vstack([part[:, : min(widths)] for part in points])

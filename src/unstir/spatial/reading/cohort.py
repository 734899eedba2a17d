"""Several slides as one, so that they share a model and their proportions are comparable."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from unstir.engine.arrays import Array, Matrix
from unstir.errors import InputError, left_out_if_bad
from unstir.spatial.data.counts import Counts, GeneView, row_block
from unstir.spatial.data.genes import SharedGenes, match_genes, own_genes
from unstir.spatial.data.graph import checked_adjacency
from unstir.spatial.data.slide import Slide
from unstir.spatial.reading.inputs import load_slide, with_layout


class _Member(NamedTuple):
    slide: Slide
    shared: SharedGenes
    totals: Array


class _Stack:
    """The slides' matrices one above the other; each is read only when its rows are asked for.

    The last column gathers the genes that not all slides have.
    """

    def __init__(self, views: Sequence[GeneView]) -> None:
        self._views = views
        self._starts = np.cumsum([0, *(len(view.counts.rows) for view in views)])
        self.shape = int(self._starts[-1]), views[0].n_genes + 1

    def __getitem__(self, rows: slice) -> Matrix:
        blocks = []
        for view, first, stop in zip(self._views, self._starts, self._starts[1:], strict=False):
            own = slice(max(rows.start, first) - first, min(rows.stop, stop) - first)
            if own.start < own.stop:
                block = sparse.csr_array(row_block(view.counts.matrix, own))
                arrays = block.data, view.gene_of[block.indices], block.indptr
                blocks.append(sparse.csr_array(arrays, (block.shape[0], self.shape[1])))
        return sparse.vstack(blocks, format="csr")


def join_slides(
    sources: Sequence[Any] | Mapping[str, Any], reference: Counts | None, layer: str | None
) -> tuple[Slide, list[str]]:
    """The joined slide, whose spots are called "slide:spot", and the slides that were left out."""
    named = (
        sources
        if isinstance(sources, Mapping)
        else dict(zip(_names(sources), sources, strict=True))
    )
    members = {}
    for name, source in named.items():
        with left_out_if_bad(f"The slide {name}"):
            members[name] = _read(source, reference, layer)
    if not members:
        raise InputError("None of the slides could be read.")
    genes = reduce(pd.Index.intersection, (member.shared.names for member in members.values()))
    most = max(len(member.shared.names) for member in members.values())
    if 2 * len(genes) < most:
        fewest = min(members, key=lambda name: len(members[name].shared.names))
        raise InputError(
            f"The slides have only {len(genes):,} genes in common, of up to {most:,} ({fewest} has "
            "the fewest); name their genes alike, or run slides with different panels apart."
        )
    slides = [member.slide for member in members.values()]
    places = [(member, _first_places(member.shared.names, genes)) for member in members.values()]
    views = [member.shared.slide.on(own) for member, own in places]
    totals = np.append(np.sum([member.totals[own] for member, own in places], axis=0), 0)
    spots = np.concatenate([f"{name}:" + m.slide.counts.rows for name, m in members.items()])
    counts = Counts("the cohort", _Stack(views), pd.Index(spots), _namings(views[0]), False, totals)
    graphs = [slide.adjacency for slide in slides]
    joined = Slide(
        counts,
        _coordinates(slides),
        np.concatenate([_sections(name, member.slide) for name, member in members.items()]),
        None if any(graph is None for graph in graphs) else sparse.block_diag(graphs, "csr"),
        pd.concat(
            [
                s.annotations.reset_index(drop=True).reindex(range(len(s.counts.rows)))
                for s in slides
            ],
            ignore_index=True,
        ),
    )
    return joined, [name for name in named if name not in members]


def _read(source: Any, reference: Counts | None, layer: str | None) -> _Member:
    slide, positions = load_slide(source, layer)
    shared = own_genes(slide.counts) if reference is None else match_genes(slide.counts, reference)
    # One pass over the counts finds a damaged file now, while it can still be left out.
    totals = shared.slide.gene_totals()
    slide = with_layout(replace(slide, counts=shared.slide.counts), positions, None, None)
    if slide.adjacency is not None:
        checked_adjacency(slide.adjacency, len(slide.counts.rows))
    return _Member(slide, shared, totals)


def _names(sources: Sequence[Any]) -> list[str]:
    """The last part of the paths that tells them all apart, such as the folder above "outs"."""
    if all(isinstance(source, str | os.PathLike) for source in sources):
        paths = [Path(source).expanduser().absolute() for source in sources]
        if len(set(paths)) < len(paths):
            raise InputError("A slide is given twice.")
        for up in range(1, min(len(path.parts) for path in paths)):
            names = [path.parts[-up] for path in paths]
            names = [
                Path(name.removesuffix(".gz")).stem if up == 1 and path.is_file() else name
                for name, path in zip(names, paths, strict=True)
            ]
            if len(set(names)) == len(names):
                return names
    return [f"slide{i + 1}" for i in range(len(sources))]


def _first_places(names: pd.Index, wanted: pd.Index) -> Array:
    return np.asarray(np.flatnonzero(~names.duplicated())[names.unique().get_indexer(wanted)])


def _namings(view: GeneView) -> tuple[pd.Index, ...]:
    columns = view.first_columns()
    return tuple(names[columns].append(pd.Index([""])) for names in view.counts.gene_names)


def _sections(name: str, slide: Slide) -> Array:
    if slide.sections is None:
        return np.full(len(slide.counts.rows), name, object)
    return np.asarray(f"{name}:" + pd.Index(slide.sections).astype(str), object)


def _coordinates(slides: Sequence[Slide]) -> Array | None:
    widths = [slide.coordinates.shape[1] for slide in slides if slide.coordinates is not None]
    if not widths:
        return None
    nowhere = (np.full((len(slide.counts.rows), 3), np.nan) for slide in slides)
    points = (
        blank if s.coordinates is None else s.coordinates
        for s, blank in zip(slides, nowhere, strict=True)
    )
    return np.vstack([part[:, : min(widths)] for part in points])

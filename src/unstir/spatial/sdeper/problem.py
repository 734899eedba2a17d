"""What SDePER's regression is given: its genes, the spots' counts on them, and the profiles."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from unstir.engine.arrays import Array
from unstir.engine.row_solver.rows import proportions_of
from unstir.errors import InputError
from unstir.spatial.cvae.diagnostics import CvaeDiagnostics
from unstir.spatial.data.counts import Counts, shuffled
from unstir.spatial.data.genes import given_genes
from unstir.spatial.data.reference import Reference, TypeMeans, check_types, type_means
from unstir.spatial.sdeper.filters import (
    LEAST_CELLS_OF_GENE,
    Cells,
    filter_reference,
    filter_slide,
    mean_by_type,
)
from unstir.spatial.sdeper.markers import find_markers, most_variable
from unstir.spatial.sdeper.options import Options

LEAST_TOTAL = 5  # SDePER's, of a gene and then of a spot
_MOST_VALUES = 1_000_000_000  # of the slide on the genes in use, which is held in memory
_SHOWN_SPOTS = 2000  # in the plots of the CVAE


@dataclass(frozen=True)
class Problem:
    """Some spots, in a random order that follows their names. `places` are theirs in the slide."""

    places: Array
    genes: pd.Index
    counts: Array
    depth: Array
    reference: TypeMeans  # of normalised cells
    guess: Array | None = None
    cvae: CvaeDiagnostics | None = None

    def on(self, genes: Array) -> "Problem":
        counts, reference = self.counts[:, genes], self.reference.on(genes)
        return replace(self, genes=self.genes[genes], counts=counts, reference=reference)

    def among(self, spots: Array) -> "Problem":
        guess = None if self.guess is None else self.guess[spots]
        counts, depth = self.counts[spots], self.depth[spots]
        return replace(self, places=self.places[spots], counts=counts, depth=depth, guess=guess)


def prepare(
    slide: Counts,
    reference: Reference,
    options: Options,
    wanted: Sequence[str] | None,
    seed: int,
) -> Problem:
    """Both sides are on their shared genes, and `options.use_cvae` is settled."""
    means, type_of = type_means(reference.counts, reference.labels)
    usable, depth = filter_slide(slide, options)
    places, cells = shuffled(slide.rows, seed), None
    places = places[depth[places] != 0]  # a value that is no count is refused when its row is read
    if reference.labels is not None:
        passes, cells = filter_reference(reference.counts, type_of, means.types, options, seed)
        usable &= passes
    is_given = None if wanted is None else given_genes((slide, reference.counts), wanted)
    if (usable if is_given is None else usable & is_given).sum() < 2:
        raise InputError(
            f"Under two of the genes to use pass SDePER's filters in {slide.source} and "
            f"{reference.counts.source}."
        )
    genes = np.flatnonzero(usable)
    slide, given = slide.on(genes), None if is_given is None else np.flatnonzero(is_given[genes])
    if cells is None:
        options.explain_skipped("the profiles are given", "cells", "markers", "cvae")
        problem = _as_counted(slide, places, depth, means.on(genes), given)
    elif options.use_cvae:
        problem = _as_decoded(slide, places, depth, cells.on(genes), given, options, seed)
    else:
        options.explain_skipped("the CVAE is not used", "cvae")
        if given is not None:
            options.explain_skipped("the genes are given", "markers")
        cells = cells.on(genes)
        markers = _markers(cells.normalised, cells.type_of, options) if given is None else given
        problem = _as_counted(slide, places, depth, _type_means(cells), markers)
    return _without_the_sparsest(problem, slide.source, reference.counts.source)


def _type_means(cells: Cells) -> TypeMeans:
    means = mean_by_type(cells.normalised, cells.type_of)
    return TypeMeans(cells.types, np.bincount(cells.type_of), means)


def _markers(values: Array, type_of: Array, options: Options) -> Array:
    if len(markers := find_markers(values, type_of, options)) < 2:
        raise InputError(
            "SDePER's search finds under two markers in the reference; raise pct2_cutoff (now "
            f"{options.pct2_cutoff:g}), or give the genes."
        )
    return markers


def _as_counted(
    slide: Counts, places: Array, depth: Array, means: TypeMeans, genes: Array | None
) -> Problem:
    if genes is not None:
        slide, means = slide.on(genes), means.on(genes)
    if len(places) * slide.n_genes > _MOST_VALUES:
        raise InputError(
            f"{len(places):,} spots of {slide.n_genes:,} genes are more than the {_MOST_VALUES:,} "
            "counts that SDePER's estimator can hold; use the default method."
        )
    return Problem(places, slide.genes, slide.take(places), depth[places], means)


def _as_decoded(
    slide: Counts,
    places: Array,
    depth: Array,
    cells: Cells,
    markers: Array | None,
    options: Options,
    seed: int,
) -> Problem:
    from unstir.spatial.sdeper.translation import translate  # JAX is optional, and slow to import

    genes, has_few = np.arange(slide.n_genes), slide.n_genes <= options.n_hv_gene
    if markers is not None and not options.redo_de:
        options.explain_skipped("the genes are given", "markers")
    elif markers is None and not (has_few and options.redo_de):
        markers = _markers(cells.normalised, cells.type_of, options)
    if markers is not None and not has_few:
        genes = np.union1d(markers, most_variable(cells.counts, options.n_hv_gene))
    raw = _as_counted(slide, places, depth, _type_means(cells), genes)
    normalised = raw.counts / raw.depth[:, None].astype(np.float32)
    found = translate(normalised, cells.on(genes), options, seed)
    decoded = replace(raw.reference, means=mean_by_type(found.cells, found.type_of))
    shown, types = slice(_SHOWN_SPOTS), cells.types
    diagnostics = CvaeDiagnostics(
        found.history,
        found.landmarks.with_spots(found.latent[shown], found.guess[shown], types),
        pd.DataFrame(raw.reference.profiles, types, raw.genes),
        pd.DataFrame(proportions_of(decoded.means), types, raw.genes),
        pd.DataFrame(found.guess[shown], places[shown], types),
    )
    depth = found.spots.sum(axis=1, dtype=float)
    problem = Problem(places, raw.genes, found.spots, depth, decoded, found.guess, diagnostics)
    if markers is not None and not options.redo_de:
        return problem.on(np.isin(genes, markers))
    n_detecting = np.count_nonzero(found.cells, axis=0)
    seen = np.flatnonzero(n_detecting >= LEAST_CELLS_OF_GENE * options.filter_gene)
    values = sparse.csr_array(found.cells[:, seen])
    return problem.on(seen[_markers(values, found.type_of, options)])


def _without_the_sparsest(problem: Problem, slide: str, reference: str) -> Problem:
    is_seen = problem.reference.means.any(axis=0)
    problem = problem.on(is_seen & (problem.counts.sum(axis=0) >= LEAST_TOTAL))
    problem = problem.among(problem.counts.sum(axis=1) >= LEAST_TOTAL)
    if len(problem.genes) < 2 or not len(problem.places):
        raise InputError(f"{slide} has too few counts in the genes that SDePER chose.")
    check_types(problem.reference, reference)
    return problem

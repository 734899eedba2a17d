"""`deconvolve`: the workflow's entry point."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from unstir.engine.arrays import Array
from unstir.engine.parallel.blocks import use_threads
from unstir.errors import InputError, listing
from unstir.spatial.data.genes import SharedGenes, match_genes, own_genes
from unstir.spatial.data.settings import Settings
from unstir.spatial.data.slide import Slide
from unstir.spatial.fit.panel import choose_panel
from unstir.spatial.pipeline import run_pipeline
from unstir.spatial.reading.cohort import join_slides
from unstir.spatial.reading.inputs import cells_per_spot, load_reference, load_slide, with_layout
from unstir.spatial.reading.side_tables import gene_list
from unstir.spatial.result import Deconvolution

log = logging.getLogger(__name__)


def deconvolve(
    slide: Any,
    reference: Any = None,
    labels: Any = None,
    *,
    label_column: str | None = None,
    layer: str | None = None,
    coordinates: Any = None,
    adjacency: Any = None,
    sections: Any = None,
    cell_counts: Any = None,
    genes: Sequence[str] | str | os.PathLike[str] | None = None,
    platform: str = "auto",
    selection: float | None = None,
    smoothing: float | None = None,
    max_types: int | None = None,
    discover: bool = False,
    seed: int = 0,
    key_added: str = "proportions",
) -> Deconvolution:
    """Estimate the share of each cell type in each spot.

    Parameters
    ----------
    slide, reference : AnnData, DataFrame or path
        Raw counts. Without `labels`, the reference is a table of one profile for each type.
        Without a reference, the slide's own parts are found. A list or dict of slides is fitted
        as one cohort, and the slides are not changed.
    labels : column of `reference.obs`, Series, array or path
        Each cell's type. `label_column` picks from a table with several columns.
    layer
        The slide's layer with the raw counts; by default they are looked for.
    coordinates, adjacency : array, DataFrame or path
        By default from `slide.obsp["spatial_connectivities"]` or `slide.obsm["spatial"]`.
    sections : column of `slide.obs`, Series, array or path
        The slide of each spot, where several were joined. Usual column names are recognised.
    cell_counts : column of `slide.obs`, Series, array or path
        The number of cells in each spot, to be shared out among the types.
    genes : names or path
        The genes to use; by default they are chosen.
    platform
        "auto" corrects for the difference between the two technologies; "cvae" does so with
        the help of SDePER's autoencoder; "none" does not.
    selection, smoothing
        The two strengths. By default held-out genes choose them; 0 turns one off.
    max_types
        The most types in a spot; 2 is RCTD's doublet mode.
    discover
        Add types that the slide has and the reference lacks.
    key_added
        An AnnData slide gains `obsm[key_added]`, a DataFrame, and more under that prefix.
    """
    settings = Settings(gene_list(genes), platform, selection, smoothing, max_types, seed, discover)
    layout = coordinates, adjacency, sections
    with use_threads():
        inputs = read_inputs(slide, reference, labels, label_column, layer, layout, cell_counts)
        result = fit_inputs(inputs, settings)
    if hasattr(slide, "obsm"):
        result.store(slide, key_added)
    return result


class Inputs(NamedTuple):
    """Everything read and matched."""

    slide: Slide
    shared: SharedGenes
    labels: Array | None
    cells: Array | None
    left_out: list[str]  # slides of a cohort


def read_inputs(
    slide_source: Any,
    reference_source: Any,
    labels: Any,
    label_column: str | None,
    layer: str | None,
    layout: tuple[Any, Any, Any],
    cell_counts: Any,
) -> Inputs:
    if reference_source is None and labels is not None:
        raise InputError("Labels belong to the cells of a reference; give one with --reference.")
    is_cohort, left_out = isinstance(slide_source, list | tuple | dict), list[str]()
    if not is_cohort:  # first, as it is quick to open and the reference may not be
        slide, positions = load_slide(slide_source, layer)
    counts = None
    if reference_source is not None:
        reference = load_reference(reference_source, labels, label_column)
        counts, labels = reference.counts, reference.labels
    if is_cohort:
        (slide, left_out), positions = join_slides(slide_source, counts, layer), None
    shared = own_genes(slide.counts) if counts is None else match_genes(slide.counts, counts)
    spots = shared.slide.counts.rows
    if slide.counts.may_be_transposed and spots.has_duplicates:
        repeated = listing(spots[spots.duplicated()].unique())
        raise InputError(
            f"{slide.counts.source} names {repeated} more than once; each spot needs its own name."
        )
    coordinates, adjacency, sections = layout
    slide = replace(slide, counts=shared.slide.counts)
    slide = with_layout(
        slide, positions if coordinates is None else coordinates, adjacency, sections
    )
    if "in_tissue" in slide.annotations:
        outside = slide.annotations["in_tissue"].isin([0, "0"]).to_numpy()
        if 0 < outside.sum() < len(outside):  # their ambient RNA would distort the whole model
            log.warning("Spots outside the tissue (in_tissue is 0), left empty: %d.", outside.sum())
            view = replace(shared.slide, ignored=outside)
            shared = SharedGenes(view, view if counts is None else shared.reference, shared.names)
    cells = None if cell_counts is None else cells_per_spot(slide, cell_counts)
    return Inputs(slide, shared, labels, cells, left_out)


def fit_inputs(inputs: Inputs, settings: Settings) -> Deconvolution:
    if inputs.shared.reference is inputs.shared.slide:
        from unstir.spatial.discovery.reference_free import (
            panel_from_slide,  # scikit-learn is slow to import
        )

        panel = panel_from_slide(inputs.shared, settings)
    else:
        panel = choose_panel(inputs.shared, inputs.labels, settings)
    result = run_pipeline(inputs.slide, panel, settings)
    if inputs.left_out:
        result.chosen["slides_left_out"] = inputs.left_out
    if inputs.cells is None:
        return result
    return replace(result, cell_counts=result.proportions * inputs.cells)

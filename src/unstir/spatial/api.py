"""`deconvolve`: the workflow's entry point."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Unpack

from unstir.engine.parallel.blocks import use_threads
from unstir.errors import InputError
from unstir.io.samples import Samples, Sheet
from unstir.io.tables import TableOptions
from unstir.results import recorded, stage
from unstir.spatial.data.counts import Counts
from unstir.spatial.data.reference import Reference
from unstir.spatial.data.settings import Settings
from unstir.spatial.data.spots import Spots, origins
from unstir.spatial.fit.panel import choose_panel
from unstir.spatial.output.into_anndata import as_anndata, fillable
from unstir.spatial.pipeline import run_pipeline
from unstir.spatial.reading.cohort import cohort_samples, is_cohort, join_slides, slide_samples
from unstir.spatial.reading.inputs import (
    cells_per_spot,
    inside_tissue,
    load_slide,
    matched,
    with_layout,
)
from unstir.spatial.reading.layout_checks import check_order, told_apart
from unstir.spatial.reading.references import load_reference, with_plain_profiles
from unstir.spatial.reading.side_tables import gene_list
from unstir.spatial.result import Deconvolution
from unstir.spatial.sdeper.estimator import estimate
from unstir.spatial.sdeper.options import sdeper_options
from unstir.spatial.unlike_slides import fit_slides


@recorded
def deconvolve(
    slide: Any,
    reference: Any = None,
    labels: Any = None,
    *,
    samples: Sheet | None = None,
    label_column: str | None = None,
    reference_batch: Any = None,
    type_groups: Any = None,
    layer: str | None = None,
    coordinates: Any = None,
    adjacency: Any = None,
    sections: Any = None,
    cell_counts: Any = None,
    genes: Iterable[str] | str | os.PathLike[str] | None = None,
    method: str = "unstir",
    sdeper: Mapping[str, Any] | None = None,
    platform: str = "auto",
    selection: float | None = None,
    smoothing: float | None = None,
    max_types: int | None = None,
    discover: bool = False,
    parts: int | None = None,
    seed: int = 0,
    key_added: str = "proportions",
    **table: Unpack[TableOptions],
) -> Deconvolution:
    """Estimate the share of each cell type in each spot.

    Parameters
    ----------
    slide, reference : AnnData, DataFrame or path
        Raw counts. Without `labels`, the reference is a table of one profile for each type.
        Without a reference, the slide's own parts are found. A list or dict of slides is fitted
        as one cohort.
    labels : column of `reference.obs`, Series, array or path
        Each cell's type.
    samples : DataFrame or path
        A sample sheet, whose first column names the slides, or the sections of one.
    label_column
        The column to take from a table of labels with several.
    reference_batch : column of the reference or its labels, Series, array or path
        Each cell's donor or protocol. Usual column names are recognised, unless this is "none".
    type_groups : such a column, or a dict, Series or table from type to group
        Broader labels, under which close types are reported together too.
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
    method, sdeper
        "sdeper" runs SDePER's published estimator. In place of the next five options it takes
        `sdeper`, a dict with the names of its flags, such as {"lambda_r": 0.72}.
    platform
        "auto" corrects for the difference between the two technologies; "cvae" does so with
        the help of SDePER's autoencoder; "none" does not.
    selection, smoothing
        The two strengths. By default held-out genes choose them; 0 turns one off.
    max_types
        The most types in a spot; 2 is RCTD's doublet mode.
    discover
        Add types that the slide has and the reference lacks.
    parts
        Without a reference, the number of parts; by default it is chosen.
    seed
        Picks the samples of spots and cells.
    key_added
        An AnnData slide gains `obsm[key_added]`, a DataFrame, and more under that prefix.
    **table
        `header`, `row_names`, `skip_rows`, `ignore` and `decimal`, for a slide that is a table.

    Returns
    -------
    Deconvolution
    """
    settings = Settings(
        gene_list(genes), platform, selection, smoothing, max_types, seed, discover, parts
    )
    if parts is not None and reference is not None:
        raise InputError("A reference sets the number of types; leave out --parts (parts=).")
    options = sdeper_options(method, sdeper, settings, reference, (reference_batch, type_groups))
    with use_threads():
        with stage("read"):
            slides, counts, spots, cells = read_inputs(
                slide,
                reference,
                labels,
                samples=samples,
                label_column=label_column,
                reference_batch=reference_batch,
                type_groups=type_groups,
                layer=layer,
                coordinates=coordinates,
                adjacency=adjacency,
                sections=sections,
                **table,
            )
            n_cells = (
                None
                if cell_counts is None
                else cells_per_spot(spots, cell_counts, table.get("decimal"))
            )
        with stage("fit"):
            if options and cells:
                result = estimate(counts, spots, cells, options, settings.genes, seed)
            elif cells and slides.names[1:]:
                whose = origins(slides, spots.names, spots.sections)
                result = fit_slides(counts, spots, cells, settings, whose)
            else:
                result = fit_slide(counts, spots, cells, settings)
    result = replace(result, samples=slides)
    check_order(spots, result.proportions.to_numpy())
    if n_cells is not None:
        result = replace(result, cell_counts=result.proportions * n_cells)
    if slides.left_out:
        result.chosen["slides_left_out"] = list(slides.left_out)
    for name, source in slides.sources.items() if is_cohort(slide) else [(None, slide)]:
        if (data := fillable(source)) is not None:
            result.store(data, key_added, sample=name)
    return result


def read_slide(source: Any, *, layer: str | None = None, **table: Unpack[TableOptions]) -> Any:
    """Read a slide, several slides or a reference into memory, as `deconvolve` sees them.

    Parameters
    ----------
    source : path, or a list or dict of them
        Any form of slide that `deconvolve` takes.
    layer
        The layer or assay with the raw counts; by default they are looked for.
    **table
        `header`, `row_names`, `skip_rows`, `ignore` and `decimal`, for a table.

    Returns
    -------
    AnnData
        The counts, sparse, with the spots' columns in `obs` and other names of the genes in
        `var`. It has `obsm["spatial"]` if the positions are known, and `obs["section"]` if it
        joins several slides.
    """
    with use_threads():
        _, counts, spots, _ = read_inputs(source, layer=layer, **table)
        return as_anndata(counts, spots)


def read_inputs(
    slide: Any,
    reference: Any = None,
    labels: Any = None,
    *,
    samples: Sheet | None = None,
    label_column: str | None = None,
    reference_batch: Any = None,
    type_groups: Any = None,
    layer: str | None = None,
    coordinates: Any = None,
    adjacency: Any = None,
    sections: Any = None,
    **table: Unpack[TableOptions],
) -> tuple[Samples, Counts, Spots, Reference | None]:
    """Everything read, with spots and cells as rows, and on the genes that both sides have."""
    if reference is None and any(x is not None for x in (labels, reference_batch, type_groups)):
        raise InputError("Labels belong to the cells of a reference; give one with --reference.")
    # The slides come first, as they are quick to open and the reference may not be.
    if is_cohort(slide):
        slides = cohort_samples(slide, samples)
    else:
        counts, spots = load_slide(slide, layer, table, with_positions=coordinates is None)
    cells = None
    if reference is not None:
        cells = load_reference(reference, labels, label_column, reference_batch, type_groups, table)
    if is_cohort(slide):
        slides, counts, spots = join_slides(
            slides, lambda _, own: matched(own, Spots(own.rows), cells)[0], layer, table
        )
    counts, spots, cells = matched(counts, spots, cells)
    spots = with_layout(spots, coordinates, adjacency, sections, table.get("decimal"))
    if not is_cohort(slide):
        spots = told_apart(spots) if sections is None else spots
        slides = slide_samples(slide, spots.sections, samples)
    cells = cells and with_plain_profiles(cells, counts)
    return slides, inside_tissue(counts, spots), spots, cells


def fit_slide(
    counts: Counts, spots: Spots, reference: Reference | None, settings: Settings
) -> Deconvolution:
    if reference is not None:
        return run_pipeline(spots, choose_panel(counts, reference, settings), settings)
    # scikit-learn is slow to import
    from unstir.spatial.discovery.reference_free import panel_from_slide

    return run_pipeline(spots, panel_from_slide(counts, settings), settings)

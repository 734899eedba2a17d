"""Deconvolution from start to end, on inputs that are already read."""

import logging
from dataclasses import replace

import numpy as np

from unstir.engine.arrays import Array, Matrix
from unstir.engine.parallel.blocks import meanwhile
from unstir.errors import InputError
from unstir.spatial.cvae.correction import learn_translation
from unstir.spatial.data.graph import among, neighbour_graph
from unstir.spatial.data.settings import Settings
from unstir.spatial.data.spots import Spots
from unstir.spatial.discovery.missing_types import add_missing_types, warn_of_missing_type
from unstir.spatial.fit.learning import learn_model
from unstir.spatial.fit.model import SpotFits, joined
from unstir.spatial.fit.panel import Panel, sample_spots
from unstir.spatial.fit.platform import Gains, estimate_gains, platform_spread
from unstir.spatial.fit.smoothing import edges_of, released, smooth
from unstir.spatial.fit.trust import check_reference
from unstir.spatial.fit.tuning import (
    TUNING_SPOTS,
    HeldOutGenes,
    tuned_selection,
    tuned_smoothing,
    with_selection,
)
from unstir.spatial.result import Deconvolution
from unstir.spatial.tabulation import marker_genes, tabulate

log = logging.getLogger(__name__)


def run_pipeline(spots: Spots, panel: Panel, settings: Settings) -> Deconvolution:
    neighbours = meanwhile(lambda: None if settings.smoothing == 0 else neighbour_graph(spots))
    sampled, sample = sample_spots(panel.slide, panel.totals, settings.seed)
    gains = Gains(np.ones(len(panel.names)), 0.0)
    if settings.platform != "none" and panel.has_reference:
        gains = estimate_gains(sample, panel.reference, panel.directions)
    unexplained = None
    if panel.has_reference:
        spread = gains.spread or platform_spread(sample.sum(axis=0), panel.reference)
        unexplained = check_reference(
            sample, panel.reference, panel.directions, spread, panel.source
        )
    translation, diagnostics = None, None
    if settings.platform == "cvae":
        translation = learn_translation(panel, sample, gains, settings.seed)
        diagnostics = translation.diagnostics(panel, sampled, sample)
        panel = panel._replace(reference=translation.decoded(panel.reference, gains))
    if settings.discover and panel.has_reference:
        panel, gains = add_missing_types(panel, sample, gains, settings.seed)
    elif settings.discover:
        log.info("Without a reference all parts are discovered, so --discover adds nothing.")
    model = learn_model(sample, panel.reference, gains, panel.directions)
    if panel.has_reference and not settings.discover:
        warn_of_missing_type(model, sample, panel, settings.platform != "none", unexplained)

    held_out, tuning = HeldOutGenes(model, sample[:TUNING_SPOTS]), {}
    if settings.selection is None:
        tuning["selection"] = held_out.selection_curve(model)
        model = with_selection(model, tuned_selection(tuning["selection"]))
    else:
        model = with_selection(model, settings.selection)
    model, smoothing = replace(model, max_types=settings.max_types), settings.smoothing

    view = panel.slide.detached()
    # The guess has seen all genes, so the held-out fits do without it.
    final = translation.guiding(model) if translation else model
    basis = panel.totals, model.profiles
    markers = marker_genes(panel)

    def fit_block(rows: slice, block: Matrix) -> tuple[SpotFits, Array]:
        counts = view.dense(rows, block)
        return final.fit(counts), counts @ markers

    blocks = panel.slide.map(fit_block, "Fitting spots", basis)
    fits, marked = joined([fit for fit, _ in blocks]), np.concatenate([x for _, x in blocks])
    graph = among(neighbours(), fits.counts > 0)
    converged = bool(fits.converged.all())
    if graph is not None:
        edges = edges_of(graph)
        if smoothing is None:
            tuning["smoothing"] = held_out.smoothing_curve(
                model, edges, sampled[:TUNING_SPOTS], fits.mean
            )
            smoothing = tuned_smoothing(tuning["smoothing"])
        if smoothing:
            mean, reached = smooth(edges, *released(fits.mean, fits.variance, smoothing), smoothing)
            converged &= reached
            fits = fits._replace(mean=mean * (fits.mean > 0) if settings.max_types else mean)
    elif smoothing:
        raise InputError("Smoothing needs neighbours; give coordinates or an adjacency.")
    chosen = {
        "shared_genes": panel.n_shared,
        "genes_used": len(panel.names),
        "spots_without_counts": int((fits.counts == 0).sum()),
        "platform_spread": gains.spread,
        "sigma": model.family.dispersion,
        "selection": model.selection * model.selects,
        "smoothing": smoothing or 0.0,
        "edges": 0 if graph is None else graph.nnz // 2,
        "converged": converged,
        "seed": settings.seed,
    }
    return replace(
        tabulate(spots, panel, model, fits, sample, marked, tuning, chosen), cvae=diagnostics
    )

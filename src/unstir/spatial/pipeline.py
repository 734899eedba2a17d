"""Deconvolution from start to end, on inputs that are already read."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.engine.blocks import map_blocks
from unstir.engine.rows import proportions_of
from unstir.errors import InputError
from unstir.spatial.counts import GeneView, shuffled
from unstir.spatial.genes import (
    SharedGenes,
    given_genes,
    informative_genes,
    is_mitochondrial,
    top_markers,
)
from unstir.spatial.graph import neighbour_graph
from unstir.spatial.intervals import share_intervals
from unstir.spatial.learning import learn_model
from unstir.spatial.model import SlideModel, SpotFits, joined
from unstir.spatial.platform import Gains, estimate_gains
from unstir.spatial.reference import TypeMeans, check_types, type_means, variation_within_types
from unstir.spatial.result import Deconvolution
from unstir.spatial.slide import Slide
from unstir.spatial.smoothing import edges_of, released, smooth
from unstir.spatial.tuning import (
    TUNING_SPOTS,
    HeldOutGenes,
    tuned_selection,
    tuned_smoothing,
    with_selection,
)

log = logging.getLogger(__name__)

PLATFORMS = ("auto", "none")
_SAMPLED_COUNTS = 1_000_000
_SAMPLED_SPOTS = (1024, 4096)


@dataclass(frozen=True)
class Settings:
    """The options of `deconvolve` that steer the fit."""

    genes: Sequence[str] | None = None
    platform: str = "auto"
    selection: float | None = None
    smoothing: float | None = None
    max_types: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.platform not in PLATFORMS:
            raise InputError(f"platform must be one of {PLATFORMS}, not {self.platform!r}.")
        limits = {
            "selection": (0, 1),
            "smoothing": (0, 1e4),
            "max_types": (1, 300),
            "seed": (0, 2**63),
        }
        for name, (low, high) in limits.items():
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                raise InputError(f"{name} must lie between {low} and {high:g}, not {value}.")


class _Panel(NamedTuple):
    """The slide and the reference on the genes that the fit uses."""

    slide: GeneView
    names: pd.Index
    totals: Array
    reference: TypeMeans
    directions: Array
    share_used: Array  # of each type's counts on all shared genes


def run_pipeline(
    slide: Slide, shared: SharedGenes, labels: Array | None, settings: Settings
) -> Deconvolution:
    panel = _choose_panel(shared, labels, settings)
    spots, sample = _sample_spots(panel, settings.seed)
    gains = Gains(np.ones(len(panel.names)), 0.0)
    if settings.platform == "auto":
        gains = estimate_gains(panel.totals, sample, panel.reference)
    model = learn_model(sample, panel.reference, gains, panel.directions)

    held_out, tuning = HeldOutGenes(model, sample[:TUNING_SPOTS]), {}
    if settings.selection is None:
        tuning["selection"] = held_out.selection_curve(model)
        model = tuned_selection(model, tuning["selection"])
    else:
        model = with_selection(model, settings.selection)
    model, smoothing = replace(model, max_types=settings.max_types), settings.smoothing

    view = panel.slide
    fits = joined(view.counts.map(lambda *block: model.fit(view.dense(*block)), "Fitting spots"))
    graph = None if smoothing == 0 else neighbour_graph(slide, fits.counts > 0)
    converged = bool(fits.converged.all())
    if graph is not None:
        edges = edges_of(graph)
        if smoothing is None:
            tuning["smoothing"] = held_out.smoothing_curve(
                model, edges, spots[:TUNING_SPOTS], fits.mean
            )
            smoothing = tuned_smoothing(tuning["smoothing"])
        smoothed, reached = smooth(edges, *released(fits.mean, fits.variance, smoothing), smoothing)
        converged &= reached
        fits = fits._replace(mean=smoothed * (fits.mean > 0) if settings.max_types else smoothed)
    elif smoothing:
        raise InputError("Smoothing needs neighbours; give coordinates or an adjacency.")
    chosen = {
        "shared_genes": len(shared.names),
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
    return _result(slide, panel, model, fits, tuning, chosen)


def _choose_panel(shared: SharedGenes, labels: Array | None, settings: Settings) -> _Panel:
    everything, type_of = type_means(shared.reference, labels)
    n_spots = len(shared.slide.counts.rows)
    totals = shared.slide.totals(np.zeros(n_spots, int), 1)[0]
    wanted = ~is_mitochondrial(shared.names)
    if settings.genes is not None:
        wanted = given_genes(shared, settings.genes)
    genes = np.flatnonzero(wanted & (totals > 0) & everything.means.any(axis=0))
    if len(genes) < 2:
        raise InputError(
            f"Only {len(genes)} of the genes to use have counts in both "
            f"{shared.slide.counts.source} and {shared.reference.counts.source}."
        )
    if settings.genes is None:
        candidates = everything.on(genes).without_zeros()
        expected = candidates.profiles / candidates.profiles.mean(axis=0) * totals[genes] / n_spots
        genes = genes[informative_genes(expected, expected**2 * candidates.relative_variance)]
    check_types(everything.on(genes), shared.reference.counts.source)
    reference = everything.on(genes).without_zeros()
    log.info(
        "Using %d of %d shared genes for %d types.", len(genes), len(totals), len(reference.types)
    )
    if len(genes) < len(reference.types):
        log.warning("There are fewer genes than cell types, so some types cannot be told apart.")
    directions = np.zeros((0, len(genes)))
    if labels is not None:
        cells = shared.reference.on(genes)
        directions = variation_within_types(cells, type_of, reference, settings.seed)
    share_used = everything.profiles[:, genes].sum(axis=1)
    slide = shared.slide.on(genes)
    return _Panel(slide, shared.names[genes], totals[genes], reference, directions, share_used)


def _sample_spots(panel: _Panel, seed: int) -> tuple[Array, Array]:
    """Places and counts of spots that have some; more of them where they are shallow."""
    order = shuffled(panel.slide.counts.rows, seed)
    size = int(np.clip(_SAMPLED_COUNTS * len(order) / panel.totals.sum(), *_SAMPLED_SPOTS))
    sample = panel.slide.take(order[:size])
    if sample.any(axis=1).mean() < 0.5:  # mostly empty, such as a whole capture area
        filled = panel.slide.counts.map(lambda *block: panel.slide.dense(*block).any(axis=1))
        order = order[np.concatenate(filled)[order]]
        sample = panel.slide.take(order[:size])
    return order[:size][sample.any(axis=1)], sample[sample.any(axis=1)]


def _result(
    slide: Slide,
    panel: _Panel,
    model: SlideModel,
    fits: SpotFits,
    tuning: dict[str, pd.DataFrame],
    chosen: dict[str, Any],
) -> Deconvolution:
    names, types, empty = panel.slide.counts.rows, panel.reference.types, fits.counts == 0
    if empty.any():
        log.warning("%d spots have no counts in the genes used; their rows are empty.", empty.sum())
    if not chosen["converged"]:
        log.warning("The fit stopped at its limit of steps before all spots had settled.")
    values = np.empty((5, *fits.mean.shape), np.float32)

    def convert(rows: slice) -> None:
        cells = fits.mean[rows] / model.cell_sizes
        scale = 1 / np.maximum(cells.sum(axis=1, keepdims=True), 1e-30)
        shares, variance = cells * scale, fits.variance[rows] * (scale / model.cell_sizes) ** 2
        expected = model.cells_expected(fits.counts[rows])[:, None]
        bounds = share_intervals(shares, variance, fits.presence[rows], expected)
        rna = proportions_of(fits.mean[rows] / panel.share_used)
        values[:, rows] = shares, *bounds, fits.presence[rows], rna

    map_blocks(convert, len(names), 4096)
    dominant = pd.Categorical.from_codes(np.where(empty, -1, values[0].argmax(axis=1)), types)
    values[:, empty] = np.nan
    proportions, *others = (pd.DataFrame(table, names, types, copy=False) for table in values)
    quality = {"depth_effect": fits.depth_effect, "misfit": fits.misfit}
    spots = {
        "counts": fits.counts.astype(np.int64),
        **{name: np.where(empty, np.nan, x).astype(np.float32) for name, x in quality.items()},
        "dominant_type": dominant,
    }
    profiles = pd.DataFrame(model.profiles, types, panel.names)
    about_types = {
        "reference_cells": np.where(
            np.isfinite(panel.reference.n_cells), panel.reference.n_cells, np.nan
        ),
        "cell_size": model.cell_sizes / np.median(model.cell_sizes),
        "mean_proportion": values[0][~empty].mean(axis=0, dtype=float),
        "markers": [", ".join(genes) for genes in top_markers(profiles, 6)],
    }
    lower, upper, presence, rna_shares = others
    return Deconvolution(
        proportions,
        lower,
        upper,
        presence,
        rna_shares,
        pd.DataFrame(spots, names),
        profiles,
        pd.DataFrame(about_types, types),
        tuning,
        chosen,
        slide.coordinates,
        slide.sections,
    )

"""From the spots' fits to the tables that users see."""

import logging
from typing import Any

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.engine.parallel.blocks import map_blocks
from unstir.engine.row_solver.rows import proportions_of
from unstir.spatial.data.genes import top_markers
from unstir.spatial.data.spots import Spots
from unstir.spatial.fit.intervals import share_intervals, spot_calls
from unstir.spatial.fit.model import SlideModel, SpotFits
from unstir.spatial.fit.panel import Panel
from unstir.spatial.fit.trust import doubts, learnt_groups
from unstir.spatial.result import Deconvolution

log = logging.getLogger(__name__)

_MARKERS = 6


def _markers(panel: Panel) -> list[pd.Index]:
    """The reference's own, so that they are a check on the fit and no echo of it."""
    reference = panel.reference
    return top_markers(pd.DataFrame(reference.profiles, reference.types, panel.names), _MARKERS)


def marker_genes(panel: Panel) -> Array:
    """(n_genes, n_types): 1 for each type's markers."""
    return np.array([panel.names.isin(genes) for genes in _markers(panel)], np.float32).T


def tabulate(
    spots: Spots,
    panel: Panel,
    model: SlideModel,
    fits: SpotFits,
    sample: Array,
    marked: Array,
    tuning: dict[str, pd.DataFrame],
    chosen: dict[str, Any],
) -> Deconvolution:
    """`marked` holds each spot's counts in each type's markers."""
    names, types, empty = spots.names, panel.reference.types, fits.counts == 0
    if empty.any():
        log.warning(
            "Spots with no counts in the genes used, whose rows are empty: %d.", empty.sum()
        )
    if not chosen["converged"]:
        log.warning("The fit stopped at its limit of steps before all spots had settled.")
    values = np.empty((6, *fits.mean.shape), np.float32)
    effect = min(chosen["platform_spread"], 1)

    def convert(rows: slice) -> None:
        shares, variance = _of_cells(fits.mean[rows], fits.variance[rows], model.cell_sizes)
        expected = model.cells_expected(fits.counts[rows])[:, None]
        bounds = share_intervals(shares, variance, expected, model.average, chosen["sigma"], effect)
        rna = proportions_of(fits.mean[rows] / panel.share_used)
        observed = marked[rows] / np.maximum(fits.counts[rows], 1)[:, None]
        values[:, rows] = shares, *bounds, fits.presence[rows], rna, observed

    map_blocks(convert, len(names), 4096)
    dominant = pd.Categorical.from_codes(np.where(empty, -1, values[0].argmax(axis=1)), types)
    values[:, empty] = np.nan
    proportions, *others = (pd.DataFrame(table, names, types, copy=False) for table in values)
    quality = {"depth_effect": fits.depth_effect, "misfit": fits.misfit}
    about_spots = {
        "counts": fits.counts.astype(np.int64),
        **{name: np.where(empty, np.nan, x).astype(np.float32) for name, x in quality.items()},
        "dominant_type": dominant,
        **spot_calls(values[0], fits.presence, fits.misfit, types),
    }
    if spots.sections is not None:
        about_spots["section"] = pd.Categorical(spots.sections)
    profiles = pd.DataFrame(model.profiles, types, panel.names)
    groups = learnt_groups(panel.reference, model.typical_depth, effect)
    about_types = {
        "reference_cells": np.where(
            np.isfinite(panel.reference.n_cells), panel.reference.n_cells, np.nan
        ),
        "cell_size": model.cell_sizes / np.median(model.cell_sizes),
        "mean_proportion": values[0][~empty].mean(axis=0, dtype=float),
        "markers": [", ".join(genes) for genes in _markers(panel)],
        "group": groups if panel.groups is None else [panel.groups.get(x, x) for x in types],
        "doubts": doubts(sample, panel.reference, model.average, groups),
    }
    lower, upper, presence, rna_shares, marker_shares = others
    return Deconvolution(
        proportions,
        lower,
        upper,
        presence,
        rna_shares,
        pd.DataFrame(about_spots, names),
        profiles,
        pd.DataFrame(about_types, types),
        tuning,
        chosen | {"has_reference": panel.has_reference},
        spots.coordinates,
        spots.sections,
        marker_shares=marker_shares,
    )


def _of_cells(mean: Array, variance: Array, sizes: Array) -> tuple[Array, Array]:
    """From shares of counts. Sizes matter only as far as a spot is mixed, not merely in doubt."""
    mean = proportions_of(mean)
    in_doubt = variance.sum(axis=1) / ((mean * (1 - mean)).sum(axis=1) + 1e-9)
    sizes = sizes ** np.clip(1 - in_doubt, 0, 1)[:, None]
    scale = 1 / sizes / np.maximum((mean / sizes).sum(axis=1, keepdims=True), 1e-30)
    return mean * scale, variance * scale**2

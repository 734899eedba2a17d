"""SDePER's estimator from start to end, on inputs that are already read."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array, Matrix
from unstir.engine.parallel.blocks import map_blocks
from unstir.engine.row_solver.rows import proportions_of
from unstir.errors import has_extra, require_extra
from unstir.spatial.data.counts import Counts
from unstir.spatial.data.genes import top_markers
from unstir.spatial.data.graph import neighbour_graph
from unstir.spatial.data.reference import Reference
from unstir.spatial.data.spots import Spots
from unstir.spatial.result import Deconvolution
from unstir.spatial.sdeper.options import Options
from unstir.spatial.sdeper.problem import LEAST_TOTAL, Problem, prepare
from unstir.spatial.sdeper.regression import Regression, gene_effects
from unstir.spatial.sdeper.stages import Stages, fit_stages

log = logging.getLogger(__name__)

_LEAST_PROFILE = 1e-12  # SDePER's; it keeps every mean positive
_POOR_SIGMA = 1.0  # counts are then typically off by a factor of e


def with_cvae_settled(options: Options, has_cells: bool) -> Options:
    """With `use_cvae` true or false. Where the CVAE was to run and cannot, a warning says why."""
    if options.use_cvae is False:
        return options
    if not has_cells:
        if options.use_cvae:
            log.warning("The CVAE needs single cells, so it is not used with ready profiles.")
        return replace(options, use_cvae=False)
    if options.use_cvae is None and not has_extra("cvae"):
        log.warning(
            "SDePER's default uses the CVAE, which is not installed, so this run goes on without "
            "it. To install it, run: pip install jax optax"
        )
        return replace(options, use_cvae=False)
    require_extra("cvae", "The CVAE")
    return replace(options, use_cvae=True)


def estimate(
    slide: Counts,
    spots: Spots,
    reference: Reference,
    options: Options,
    genes: Sequence[str] | None,
    seed: int,
) -> Deconvolution:
    """The slide and the reference are on their shared genes. `genes` replace the marker search."""
    options = with_cvae_settled(options, reference.labels is not None)
    problem = prepare(slide, reference, options, genes, seed)
    n_types, n_genes = problem.reference.means.shape
    log.info("Using %d of %d shared genes for %d types.", n_genes, slide.n_genes, n_types)
    if n_genes < n_types:
        log.warning("There are fewer genes than cell types, so some types cannot be told apart.")
    profiles, spread = problem.reference.means + _LEAST_PROFILE, None
    if not options.use_cvae:
        totals = problem.counts.sum(axis=0, dtype=float)
        gains = gene_effects(totals, profiles, problem.depth.sum(), seed)
        profiles, spread = profiles * gains, float(np.log(gains).std())
    for penalty in ("lambda_r", "lambda_g"):
        if getattr(options, penalty) is not None:
            options.explain_skipped(f"{penalty} is given", f"{penalty} range")
    if (graph := _graph_among(spots, problem.places)) is None:
        options.explain_skipped("no spot has a neighbour", "lambda_g", "lambda_g range")
    model = Regression(
        np.ascontiguousarray(problem.counts), profiles.astype(np.float32), problem.depth
    )
    fit = fit_stages(model, problem.guess, graph, options, seed)
    chosen = {
        "method": "sdeper",
        "has_reference": True,
        "shared_genes": slide.n_genes,
        "genes_used": n_genes,
        "spots_without_counts": len(spots.names) - len(problem.places),
        "used_cvae": options.use_cvae,
        "platform_spread": spread,
        **fit.chosen,
        "seed": seed,
    }
    if n_dropped := chosen["spots_without_counts"]:
        log.warning(
            "Spots with under %d counts in the genes used, whose rows are empty: %d.",
            LEAST_TOTAL,
            n_dropped,
        )
    if options.use_cvae and fit.model.noise.dispersion > _POOR_SIGMA:
        log.warning(
            "The spots that the CVAE decoded fit the profiles badly (sigma %.1f), so the "
            "proportions may be far off; compare them with those of use_cvae false.",
            fit.model.noise.dispersion,
        )
    if not chosen["converged"]:
        log.warning("The fit stopped at its limit of steps before all spots had settled.")
    return _tabulated(spots, problem, fit, options.threshold, chosen)


def _graph_among(spots: Spots, places: Array) -> Matrix | None:
    if (graph := neighbour_graph(spots)) is None:
        return None
    graph = graph[places][:, places]
    graph.sort_indices()  # so that sums over neighbours ignore the order of the slide's rows
    return graph if graph.nnz else None


def _tabulated(
    spots: Spots, problem: Problem, fit: Stages, threshold: float, chosen: dict[str, Any]
) -> Deconvolution:
    types, n_cells = problem.reference.types, problem.reference.n_cells

    def by_spot(values: Array) -> Array:
        whole = np.full((len(spots.names), *values.shape[1:]), np.nan, np.float32)
        whole[problem.places] = values
        return whole

    shares = proportions_of(fit.weights)
    is_large = shares >= threshold
    shares = proportions_of(shares * (is_large | ~is_large.any(axis=1, keepdims=True)))
    proportions = pd.DataFrame(by_spot(shares), spots.names, types)
    dominant = np.nan_to_num(by_spot(shares.argmax(axis=1)), nan=-1).astype(int)
    about_spots = {
        "counts": np.nan_to_num(by_spot(problem.counts.sum(axis=1))).astype(np.int64),
        "depth_effect": by_spot(fit.weights.sum(axis=1)),
        "misfit": by_spot(_misfit(fit)),
        "dominant_type": pd.Categorical.from_codes(dominant, types),
    }
    if spots.sections is not None:
        about_spots["section"] = pd.Categorical(spots.sections)
    profiles = pd.DataFrame(proportions_of(fit.model.profiles), types, problem.genes)
    about_types = {
        "reference_cells": np.where(np.isfinite(n_cells), n_cells, np.nan),
        "cell_size": 1.0,  # SDePER gives every cell the same RNA
        "mean_proportion": shares.mean(axis=0),
        "markers": [", ".join(genes) for genes in top_markers(profiles, 6)],
    }
    return Deconvolution(
        proportions=proportions,
        lower=None,
        upper=None,
        presence_probability=None,
        rna_shares=proportions,
        spots=pd.DataFrame(about_spots, spots.names),
        profiles=profiles,
        types=pd.DataFrame(about_types, types),
        tuning=fit.tuning,
        chosen=chosen,
        coordinates=spots.coordinates,
        sections=spots.sections,
        cvae=problem.cvae,
    )


def _misfit(fit: Stages) -> Array:
    """Each spot's squared Freeman-Tukey residuals, over those of the median spot."""

    def squares(rows: slice) -> Array:
        part = fit.model.on_spots(rows)
        seen = np.sqrt(part.counts) + np.sqrt(part.counts + 1)
        return np.asarray(((seen - np.sqrt(4 * part.mean(fit.weights[rows]) + 1)) ** 2).sum(axis=1))

    total = np.concatenate(map_blocks(squares, len(fit.weights), 2048))
    return np.asarray(total / np.median(total))

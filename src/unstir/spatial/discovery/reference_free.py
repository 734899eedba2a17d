"""Without a reference: the best-rank NMF finds the parts of the slide, and their number."""

import logging

import numpy as np
import pandas as pd

from unstir.engine.row_solver.rows import proportions_of
from unstir.errors import InputError
from unstir.models.genes import variable_genes
from unstir.models.nmf.estimator import BestRankNMF
from unstir.spatial.data.counts import Counts
from unstir.spatial.data.reference import TypeMeans
from unstir.spatial.data.settings import Settings
from unstir.spatial.fit.panel import Panel, enough, sample_spots, usable_genes

log = logging.getLogger(__name__)

_GENES = 600  # more slow the search for the rank, and add mostly noise
_MOST_PARTS = 20


def panel_from_slide(slide: Counts, settings: Settings) -> Panel:
    totals, usable = usable_genes([slide], settings)
    genes = enough(usable, [slide])
    sample = sample_spots(slide.on(genes), totals[genes], settings.seed)[1]
    if settings.genes is None:
        kept = variable_genes(sample, _GENES)
        genes, sample = genes[kept], sample[:, kept]
    if settings.parts and settings.parts > min(sample.shape):
        raise InputError(
            f"{slide.source} has too few spots or genes for {settings.parts} parts; ask for fewer."
        )
    model = BestRankNMF(
        n_components=settings.parts,
        max_components=_MOST_PARTS,
        family="negative_binomial",
        component_penalty="noise",
        random_state=settings.seed % 2**32,
    ).fit(sample)
    if (n_parts := model.n_components_) < 2:
        raise InputError(
            f"The spots of {slide.source} differ by no more than noise, so it has no "
            "parts to find; give a reference."
        )
    log.info("Found %d parts, from %d of %d genes.", n_parts, len(genes), len(totals))
    names = pd.Index([f"Part {k + 1:0{len(str(n_parts))}}" for k in range(n_parts)])
    parts = TypeMeans(names, np.full(n_parts, np.inf), proportions_of(model.components_ + 1e-9))
    return Panel(
        slide.on(genes),
        totals[genes],
        parts.without_zeros(),
        np.zeros((0, len(genes))),
        np.ones(n_parts),
        len(totals),
        has_reference=False,
    )

"""From one or more runs to a table of named compounds and their areas."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from unstir.engine.parallel.blocks import use_threads
from unstir.errors import InputError
from unstir.gcms.batch.fitting import fit_batch
from unstir.gcms.batch.members import deconvolve_all, injections_of
from unstir.gcms.batch.roles import Sources, samples_of
from unstir.gcms.batch.tabulation import tabulated
from unstir.gcms.compounds.deconvolution import Deconvolution
from unstir.gcms.identification.library import Library, read_library
from unstir.gcms.identification.matching import (
    INDEX_TOLERANCE,
    best_matches,
    search_library,
    warn_of_other_scale,
)
from unstir.gcms.identification.retention import Ladder, read_ladder
from unstir.gcms.result import Analysis
from unstir.io.samples import Samples, Sheet
from unstir.results import recorded, stage

log = logging.getLogger(__name__)


@recorded
def analyse(
    runs: Sources,
    *,
    samples: Sheet | None = None,
    library: Library | str | Path | Iterable[str | Path] | None = None,
    ladder: Ladder | str | Path | None = None,
    blanks: Sources = (),
    min_score: float | None = None,
    ri_tolerance: float = INDEX_TOLERANCE,
) -> Analysis:
    """Deconvolve each run, fit them all as one model, and name the compounds.

    Parameters
    ----------
    runs, blanks
        Files or `Run`s. Few files are open at a time, so that many runs fit in memory. Of
        several runs, one that cannot be read is left out with a warning; a blank never is.
    samples
        A sample sheet, as a file or a data frame. Its column `role` may mark blanks.
    library
        A `Library`, or one or more MSP or MGF files.
    ladder
        A `Ladder`, a run of alkanes or FAMEs, or a table of their times.
    min_score
        The lowest score, from 0 to 1, that gives a name; below it a compound has "no match".
        Without it, a name is given where it is likely right.
    ri_tolerance
        The difference of retention index that is still ordinary.

    Returns
    -------
    Analysis
        The compounds, with their spectra, names and areas in each run.
    """
    if not (0 <= (min_score or 0) <= 1 and ri_tolerance > 0):
        raise InputError("The least score must lie from 0 to 1, and the index tolerance above 0.")
    study = samples_of(runs, blanks, samples)
    if library is not None and not isinstance(library, Library):
        library = read_library(library)
    with use_threads(), stage("analyse"):
        if ladder is not None and not isinstance(ladder, Ladder):
            ladder = read_ladder(ladder)
        study, results = deconvolve_all(study)
        chosen = {
            "runs": {result.name: result.summary() for result in results},
            "runs_left_out": list(study.left_out),
            "ladder": vars(ladder) if ladder else None,
        }
        analysis = replace(_combined(study, results), library=library, ladder=ladder, chosen=chosen)
        if not len(analysis.compounds):
            log.warning("No compound stands out from the noise.")
        return _named(analysis, min_score, ri_tolerance)


def _combined(study: Samples, alone: list[Deconvolution]) -> Analysis:
    runs, minutes = alone, alone[0].compounds["rt_min"].to_numpy()
    if len(alone) > 1:
        runs, minutes = fit_batch(injections_of(study), alone)
    tables = tabulated(runs, minutes, study.sheet["role"] == "blank")
    return Analysis(**tables._asdict(), spectra=runs[0].spectra, runs=runs, samples=study)


def _named(analysis: Analysis, min_score: float | None, ri_tolerance: float) -> Analysis:
    compounds, ladder, hits = analysis.compounds, analysis.ladder, None
    indices = np.full(len(compounds), np.nan)
    if ladder is not None:
        indices = ladder.index_at(compounds["rt_min"].to_numpy())
        if n_outside := int(np.isnan(indices).sum()):
            log.info("%d compounds lie beyond the ladder and have no index.", n_outside)
    matches = pd.DataFrame({"match": "", "score": np.nan}, compounds.index)
    if analysis.library is not None:
        hits = search_library(
            analysis.spectra, analysis.library, indices, index_tolerance=ri_tolerance
        )
        warn_of_other_scale(hits, ri_tolerance)
        matches = best_matches(hits, compounds.index, min_score)
    table = compounds.assign(ri=indices).join(matches)
    first = ["rt_min", "ri", "area", "match", "score"]
    return replace(
        analysis, compounds=table[first + [c for c in table if c not in first]], candidates=hits
    )

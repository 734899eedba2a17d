"""From one or more runs to a table of named compounds and their areas."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.engine.parallel.blocks import use_threads
from unstir.errors import InputError
from unstir.gcms.batch.alignment import Alignment, align
from unstir.gcms.batch.gaps import fill_gaps
from unstir.gcms.batch.members import Injection, deconvolve_all, injections_of, map_runs
from unstir.gcms.batch.roles import Sources, samples_of
from unstir.gcms.compounds.deconvolution import Deconvolution, compound_names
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

BLANK_SHARE = 1 / 3  # of its largest area in a sample, from which a compound is flagged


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
    """Deconvolve each run, align them, fill the gaps, and name the compounds.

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


def _combined(study: Samples, results: list[Deconvolution]) -> Analysis:
    injections = injections_of(study)
    is_blank = np.array([injection.is_blank for injection in injections])
    masses = np.unique(np.concatenate([result.spectra.columns for result in results]))
    alignment = align(results, masses)
    members, names = alignment.members, compound_names(len(alignment.members))
    areas, spectra = _pooled(results, members, masses)
    spectra = spectra.set_axis(names)
    largest = np.argmax(areas * np.where(is_blank, 1e-12, 1), axis=1)
    offsets = np.cumsum([0, *(len(result.compounds) for result in results)])
    rows = offsets[largest] + members[np.arange(len(members)), largest]
    compounds = pd.concat([result.compounds for result in results]).iloc[rows].set_axis(names)
    samples = [result.name for result in results]
    if len(results) > 1:
        shift = alignment.minutes - compounds["rt_min"]
        for column in ("rt_min", "start_min", "end_min"):
            compounds[column] += shift
        compounds["largest_in"] = np.array(samples, object)[largest]
        compounds["n_detected"] = (members[:, ~is_blank] >= 0).sum(axis=1)
        work = list(zip(range(len(results)), injections, results, strict=True))
        fitted = np.column_stack(map_runs(_fill_gaps, (alignment, spectra), work, "Filling gaps"))
        areas = np.where(members >= 0, areas, fitted)
    if is_blank.any():
        in_blank, in_sample = (
            np.nan_to_num(areas[:, x]).max(axis=1) for x in (is_blank, ~is_blank)
        )
        compounds["blank_share"] = in_blank / np.maximum(in_sample, in_blank)
        compounds["in_blank"] = compounds["blank_share"] >= BLANK_SHARE
    by_run = pd.DataFrame(areas, names, samples), pd.DataFrame(members >= 0, names, samples)
    return Analysis(compounds, spectra, *by_run, None, results, members, None, None, study)


def _pooled(
    results: list[Deconvolution], members: Array, masses: Array
) -> tuple[Array, pd.DataFrame]:
    """The areas found, and mean spectra that lean to large peaks with little overlap."""
    areas, spectra = np.zeros(members.shape), np.zeros((len(members), len(masses)))
    for r, result in enumerate(results):
        found = members[:, r] >= 0
        table = result.compounds.iloc[members[found, r]]
        areas[found, r] = table["area"]
        own = result.spectra.reindex(index=table.index, columns=masses, fill_value=0).to_numpy()
        spectra[found] += own * (table["area"] * (1.05 - table["overlap"]) ** 2).to_numpy()[:, None]
    return areas, pd.DataFrame(spectra / spectra.sum(axis=1, keepdims=True), columns=masses)


def _fill_gaps(
    common: tuple[Alignment, pd.DataFrame], run: tuple[int, Injection, Deconvolution]
) -> Array:
    """The area of each compound that was not found in this run, and 0 for the others."""
    (alignment, spectra), (r, injection, result) = common, run
    rows, areas = alignment.members[:, r], np.zeros(len(spectra))
    if (rows >= 0).all():
        return areas
    intensities, known = injection.read().intensities, spectra[result.spectra.columns].to_numpy()
    # A neighbour that swallowed the missing compound has a cleaner spectrum in the other runs.
    others = np.zeros(result.spectra.shape)
    others[rows[rows >= 0]] = known[rows >= 0]
    minutes = alignment.warps[r].to_own(alignment.minutes[rows < 0])
    areas[rows < 0] = fill_gaps(intensities, result, minutes, known[rows < 0], others)
    return areas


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

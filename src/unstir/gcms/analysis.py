"""From one or more runs to a table of named compounds and their areas."""

import logging
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd

from unstir.engine.parallel.blocks import use_threads
from unstir.errors import InputError
from unstir.gcms.batch.fitting import fit_batch
from unstir.gcms.batch.members import deconvolve_all, injections_of
from unstir.gcms.batch.quantities import (
    Design,
    calibrated,
    design_of,
    quality,
    ratios_to,
    standard_row,
)
from unstir.gcms.batch.roles import Sources, samples_of
from unstir.gcms.batch.tabulation import tabulated
from unstir.gcms.batch.targets import read_targets
from unstir.gcms.identification.library import Library, read_library
from unstir.gcms.identification.matching import (
    INDEX_TOLERANCE,
    LIKE,
    best_matches,
    search_library,
    warn_of_other_scale,
)
from unstir.gcms.identification.retention import Ladder, read_ladder
from unstir.gcms.joint.targeting import Target
from unstir.gcms.result import Analysis
from unstir.io.samples import Sheet
from unstir.io.tables import TableOptions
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
    targets: str | Path | pd.DataFrame | None = None,
    internal_standard: str | None = None,
    min_score: float | None = None,
    ri_tolerance: float = INDEX_TOLERANCE,
    **table: Unpack[TableOptions],
) -> Analysis:
    """Deconvolve each run, fit them all as one model, and name the compounds.

    Parameters
    ----------
    runs, blanks
        Files or `Run`s. Few files are open at a time, so that many runs fit in memory. Of
        several runs, one that cannot be read is left out with a warning; a blank never is.
    samples
        A sample sheet, as a file or a data frame. Its columns `role` (sample, blank, qc or
        standard), `order` and `level` are understood.
    library
        A `Library`, or one or more MSP or MGF files.
    ladder
        A `Ladder`, a run of alkanes or FAMEs, or a table of their times.
    targets
        A table of compounds to measure in every run: `name`, `rt_min` or `ri`, and `spectrum`
        or `ions`.
    internal_standard
        The compound to divide by: a target, a library's name, or a row such as "C012".
    min_score
        The lowest score, from 0 to 1, that gives a name; below it a compound has "no match".
        Without it, a name is given where it is likely right.
    ri_tolerance
        The difference of retention index that is still ordinary.
    **table
        How to read runs that are tables: `header`, `row_names`, `skip_rows`, `ignore`, `decimal`.

    Returns
    -------
    Analysis
        The compounds, with their spectra, names and areas in each run.
    """
    if not (0 <= (min_score or 0) <= 1 and ri_tolerance > 0):
        raise InputError("The least score must lie from 0 to 1, and the index tolerance above 0.")
    study, decimal = samples_of(runs, blanks, samples), table.get("decimal")
    design = design_of(study, decimal)
    if library is not None and not isinstance(library, Library):
        library = read_library(library)
    with use_threads(), stage("analyse"):
        if ladder is not None and not isinstance(ladder, Ladder):
            ladder = read_ladder(ladder, decimal)
        wanted = [] if targets is None else read_targets(targets, ladder, decimal)
        _check_standard(internal_standard, wanted, library)
        study, alone = deconvolve_all(study, table)
        chosen = {
            "runs": {result.name: result.summary() for result in alone},
            "runs_left_out": list(study.left_out),
            "ladder": vars(ladder) if ladder else None,
        }
        batch = fit_batch(injections_of(study, table), alone, wanted)
        analysis = Analysis(
            **tabulated(batch, study.sheet["role"] == "blank")._asdict(),
            spectra=batch.runs[0].spectra,
            runs=batch.runs,
            samples=study,
            library=library,
            ladder=ladder,
            chosen=chosen,
        )
        if not analysis.detected.to_numpy().any():
            log.warning("No compound stands out from the noise.")
        analysis = _with_target_names(_named(analysis, min_score, ri_tolerance), batch.targets)
        return _quantified(analysis, Design(*(x[study.names] for x in design)), internal_standard)


def _check_standard(name: str | None, targets: list[Target], library: Library | None) -> None:
    """Before the work, as far as can be known."""
    known = [target.name for target in targets]
    known += [] if library is None else library.entries["name"].tolist()
    if name and not (re.fullmatch(r"[Cc]\d+", name) or name.casefold() in map(str.casefold, known)):
        raise InputError(
            f"The internal standard {name!r} is not among the --targets or in a --library."
        )


def _with_target_names(analysis: Analysis, rows: dict[str, str]) -> Analysis:
    """A target's name overrides the library's, and is no other compound's."""
    if not rows:
        return analysis
    table = analysis.compounds.copy()
    table["target"] = pd.Series(list(rows), list(rows.values())).reindex(table.index, fill_value="")
    if "entry" in table:
        table.loc[(table["target"] != "") & (table["target"] != table["match"]), "entry"] = -1
    others = table["match"].mask(table["match"].isin(rows), LIKE + table["match"])
    table["match"] = table["target"].where(table["target"] != "", others)
    return replace(analysis, compounds=table)


def _quantified(analysis: Analysis, design: Design, standard: str | None) -> Analysis:
    row = standard_row(analysis.compounds, standard) if standard else None
    ratios = ratios_to(row, analysis.areas, analysis.detected, design.roles) if row else None
    responses = analysis.areas if ratios is None else ratios
    calibration, concentrations = calibrated(responses, design)
    return replace(
        analysis,
        compounds=analysis.compounds.join(quality(responses, design)),
        ratios=ratios,
        calibration=calibration,
        concentrations=concentrations,
        chosen=analysis.chosen
        | {"internal_standard": row, "levels": design.levels.dropna().to_dict()},
    )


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

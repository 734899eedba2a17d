"""From one or more runs to a table of named compounds and their areas."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.engine.blocks import use_threads
from unstir.errors import InputError
from unstir.gcms.alignment import Alignment, align
from unstir.gcms.deconvolution import Deconvolution, compound_names, deconvolve
from unstir.gcms.library import Library, read_library
from unstir.gcms.matching import (
    INDEX_TOLERANCE,
    LEAST_SCORE,
    best_matches,
    search_library,
    warn_of_other_scale,
)
from unstir.gcms.reading import read_run, sample_name
from unstir.gcms.retention import Ladder, read_ladder
from unstir.gcms.run import Run

log = logging.getLogger(__name__)

Source: TypeAlias = Run | str | Path
BLANK_SHARE = 1 / 3  # of its largest area in a sample, from which a compound is flagged


@dataclass(frozen=True)
class Analysis:
    """The compounds of a set of runs.

    Attributes
    ----------
    compounds
        A row for each compound, measured in the run where it is largest.
    spectra
        A row for each compound and a column for each m/z. Rows sum to 1.
    areas, detected
        Compounds by runs. Where `detected` is false, the area is from fitting the known spectrum.
    candidates
        The best library entries for each compound; None without a library.
    runs
        Each run's own deconvolution; its `compounds` keep their own row names.
    members : (n_compounds, n_runs)
        Each compound's row in each run's deconvolution, or -1.
    """

    compounds: pd.DataFrame
    spectra: pd.DataFrame
    areas: pd.DataFrame
    detected: pd.DataFrame
    candidates: pd.DataFrame | None
    runs: list[Deconvolution]
    members: Array
    library: Library | None
    ladder: Ladder | None


def analyse(
    runs: Source | Sequence[Source],
    *,
    library: Library | str | Path | Iterable[str | Path] | None = None,
    ladder: Ladder | str | Path | None = None,
    blanks: Source | Sequence[Source] = (),
    min_score: float = LEAST_SCORE,
    ri_tolerance: float = INDEX_TOLERANCE,
) -> Analysis:
    """Deconvolve each run, align them, fill the gaps, and name the compounds.

    Parameters
    ----------
    runs, blanks
        Files or `Run`s. Files are read one at a time, so that many runs fit in memory.
    library
        A `Library`, or one or more MSP files.
    ladder
        A `Ladder`, a run of alkanes or FAMEs, or a table of their times.
    min_score
        Below this score, from 0 to 1, a compound has "no match".
    ri_tolerance
        The difference of retention index that is still ordinary.
    """
    if not (0 <= min_score <= 1 and ri_tolerance > 0):
        raise InputError("The least score must lie from 0 to 1, and the index tolerance above 0.")
    sources, is_blank = _sources(runs, blanks)
    if library is not None and not isinstance(library, Library):
        library = read_library(library)
    with use_threads():
        if ladder is not None and not isinstance(ladder, Ladder):
            ladder = read_ladder(ladder)
        results = []
        for source, name in zip(sources, _distinct_names(sources), strict=True):
            results.append(deconvolve(replace(_opened(source), name=name)))
            log.info("%s: %d compounds.", name, len(results[-1].compounds))
        analysis = _combined(sources, results, is_blank)
        return _named(replace(analysis, library=library, ladder=ladder), min_score, ri_tolerance)


def _sources(
    runs: Source | Sequence[Source], blanks: Source | Sequence[Source]
) -> tuple[list[Source], Array]:
    """A blank that a wildcard also gave as a run is only a blank."""

    def distinct(given: Source | Sequence[Source]) -> dict[object, Source]:
        listed = [given] if isinstance(given, Run | str | Path) else given
        return {id(x) if isinstance(x, Run) else Path(x).resolve(): x for x in listed}

    empty = distinct(blanks)
    samples = [source for key, source in distinct(runs).items() if key not in empty]
    if not samples:
        raise InputError("Give at least one run that is not a blank.")
    sources = [*samples, *empty.values()]
    for source in sources:
        if not isinstance(source, Run) and not Path(source).exists():
            raise InputError(f"{source} does not exist.")
    return sources, np.arange(len(sources)) >= len(samples)


def _opened(source: Source) -> Run:
    return source if isinstance(source, Run) else read_run(source)


def _distinct_names(sources: list[Source]) -> list[str]:
    """Files of one name are told apart by their folders, or else by a number."""
    names = [x.name if isinstance(x, Run) else sample_name(Path(x)) for x in sources]
    counts = Counter(names)
    for i, source in enumerate(sources):
        if counts[names[i]] > 1 and not isinstance(source, Run):
            names[i] = f"{Path(source).absolute().parent.name}/{names[i]}"
    counts = Counter(names)
    return [f"{name} ({i + 1})" if counts[name] > 1 else name for i, name in enumerate(names)]


def _combined(sources: list[Source], results: list[Deconvolution], is_blank: Array) -> Analysis:
    masses = np.unique(np.concatenate([result.spectra.columns for result in results]))
    alignment = align(results, masses)
    members, names = alignment.members, compound_names(len(alignment.members))
    areas, spectra = np.zeros(members.shape), np.zeros((len(members), len(masses)))
    for r, result in enumerate(results):
        found = members[:, r] >= 0
        table = result.compounds.iloc[members[found, r]]
        areas[found, r] = table["area"]
        own = result.spectra.reindex(index=table.index, columns=masses, fill_value=0).to_numpy()
        spectra[found] += own * (table["area"] * (1.05 - table["overlap"]) ** 2).to_numpy()[:, None]
    spectra = pd.DataFrame(spectra / spectra.sum(axis=1, keepdims=True), names, masses)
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
        for r, source in enumerate(sources):
            _fill_gaps(source, results[r], alignment, r, spectra, areas[:, r])
    if is_blank.any():
        in_blank, in_sample = (
            np.nan_to_num(areas[:, x]).max(axis=1) for x in (is_blank, ~is_blank)
        )
        compounds["blank_share"] = in_blank / np.maximum(in_sample, in_blank)
        compounds["in_blank"] = compounds["blank_share"] >= BLANK_SHARE
    tables = (pd.DataFrame(values, names, samples) for values in (areas, members >= 0))
    return Analysis(
        compounds, spectra, next(tables), next(tables), None, results, members, None, None
    )


def _fill_gaps(
    source: Source,
    result: Deconvolution,
    alignment: Alignment,
    r: int,
    spectra: pd.DataFrame,
    areas: Array,
) -> None:
    from unstir.gcms.gaps import fill_gap

    rows = alignment.members[:, r]
    if (rows >= 0).all():
        return
    intensities, known = _opened(source).intensities, spectra[result.spectra.columns].to_numpy()
    # A neighbour that swallowed the missing compound has a cleaner spectrum in the other runs.
    others = np.zeros(result.spectra.shape)
    others[rows[rows >= 0]] = known[rows >= 0]
    minutes = alignment.warps[r].to_own(alignment.minutes)
    for c in np.flatnonzero(rows < 0):
        areas[c] = fill_gap(intensities, result, minutes[c], known[c], others)


def _named(analysis: Analysis, min_score: float, ri_tolerance: float) -> Analysis:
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

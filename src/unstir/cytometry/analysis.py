"""From files of events to populations and their tables, in one call."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from unstir.cytometry.cohort.opening import Sources
from unstir.cytometry.cohort.pooling import Cohort
from unstir.cytometry.model.estimator import PopulationModel
from unstir.cytometry.result import Analysis, Assignment
from unstir.errors import InputError, listing
from unstir.io.samples import Sheet
from unstir.results import recorded, stage

log = logging.getLogger(__name__)


@recorded
def analyse(
    events: Sources,
    markers: Sequence[str] | None = None,
    *,
    model: PopulationModel | str | Path | None = None,
    samples: Sheet | None = None,
    cell_types: Any = None,
    populations: int | None = None,
    merge: str = "separation",
    cutoffs: Mapping[str, float | Sequence[float]] | None = None,
    transform: str = "auto",
    cofactor: float | None = None,
    compensation: Any = None,
    write_fcs: bool = False,
    seed: int = 0,
) -> Analysis:
    """Find the populations in cytometry samples, or give them those of an earlier model.

    Parameters
    ----------
    events
        FCS files, folders of them, or transformed events as tables, data frames or AnnData.
        A dict gives the samples' names.
    markers
        Channel or antibody names. By default, all but time, scatter and bookkeeping channels.
    model
        A fitted model, its model.json, or the folder that holds it. Nothing is then fitted.
    samples
        A sample sheet, as a file or a data frame, whose first column names the files.
    cell_types
        A table with a row per cell type, and hi, lo, dim or dc for each marker.
    populations
        Where to cut the merge tree; by default, where the groups become distinct.
    merge
        "separation" uses the tree; "phenotype" gives a population to each set of marker levels.
    cutoffs
        Your own cutoffs for some markers, on the transformed scale: {"CD4": [1.2, 3.0]}.
    transform, cofactor
        "auto", "logicle", "arcsinh" or "none". A cofactor alone asks for arcsinh.
    compensation
        "auto", "file", "none", or a spillover matrix. By default "auto", or as `model` did.
    write_fcs
        Whether the result's files include a copy of each sample with its populations.
    seed
        The same seed and files give the same result.

    Returns
    -------
    Analysis
        The model and the samples' counts. Its `write(folder)` saves what the command does.
    """
    if model is not None:
        _refuse_with_a_model(
            markers=markers,
            merge=merge != "separation",
            cutoffs=cutoffs,
            transform=transform != "auto",
            cofactor=cofactor,
        )
        with stage("reading"):
            fitted = model if isinstance(model, PopulationModel) else PopulationModel.load(model)
            fitted = fitted.recut(populations) if populations else fitted
            fitted = fitted if cell_types is None else fitted.with_cell_types(cell_types)
            cohort = fitted.open(events, compensation, samples=samples)
        return Assignment(fitted, cohort, write_fcs)
    with stage("reading"):
        cohort = Cohort(
            events,
            markers,
            samples=samples,
            transform=transform,
            cofactor=cofactor,
            compensation="auto" if compensation is None else compensation,
        )
    log.info("%s events; markers %s.", f"{cohort.n_events:,}", listing(cohort.markers, 8))
    if cohort.left_out:
        log.info("Left out: %s.", listing(cohort.left_out, 8))
    fitted = PopulationModel(
        populations,
        merge=merge,
        cutoffs=dict(cutoffs or {}),
        cell_types=cell_types,
        random_state=seed,
    )
    with stage("fitting"):
        fitted.fit(cohort)
    log.info("Found %d population%s.", fitted.n_populations_, "s" * (fitted.n_populations_ > 1))
    return Analysis(fitted, cohort, write_fcs)


def _refuse_with_a_model(**settings: object) -> None:
    if given := [name for name, value in settings.items() if value]:
        raise InputError(
            f"A fitted model has settled {listing(given)} already; give one or the other."
        )

"""From files of events to populations and their tables, in one call."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from unstir.cytometry.cohort.opening import Sources, control_spectra
from unstir.cytometry.cohort.pooling import Cohort
from unstir.cytometry.model.estimator import PopulationModel
from unstir.cytometry.result import Analysis, Assignment
from unstir.errors import InputError, listing
from unstir.io.samples import Sheet
from unstir.io.tables import TableOptions
from unstir.results import recorded, stage

log = logging.getLogger(__name__)


@recorded
def analyse(
    events: Sources,
    markers: Sequence[str] | None = None,
    *,
    model: PopulationModel | str | Path | None = None,
    panel: Any = None,
    samples: Sheet | None = None,
    batch: str | None = None,
    cleanup: bool = True,
    gates: Mapping[str, float | None] | None = None,
    cell_types: Any = None,
    names: Any = None,
    populations: int | None = None,
    merge: str = "separation",
    cutoffs: Mapping[str, float | Sequence[float]] | None = None,
    transform: str = "auto",
    cofactor: float | None = None,
    compensation: Any = None,
    controls: Sources = None,
    write_fcs: bool = False,
    write_h5ad: bool = False,
    seed: int = 0,
    **table: Unpack[TableOptions],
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
    panel
        In place of `markers`: a table of each `channel`, its `marker` and its `role`, which is
        type, state, viability or none.
    cleanup, gates
        Whether to gate out what is no single live cell, and your own limits for some gates:
        {"debris": 30_000, "dead": None}.
    samples
        A sample sheet, as a file or a data frame, whose first column names the files.
    batch
        The column of the sheet that tells batches or instruments apart, to align them.
    cell_types
        A table with a row per cell type, and hi, lo, dim or dc for each marker. A column
        `parent` nests them.
    names
        Cell types for some populations, by their numbers: a dict, or a table of both.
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
    controls
        In place of `compensation`: a folder of single-stain controls, each named after its marker,
        or a dict of them. Raw spectral files need them.
    write_fcs, write_h5ad
        Whether the result's files include a labelled copy of each sample, and all as AnnData.
    seed
        The same seed and files give the same result.
    **table
        `header`, `row_names`, `skip_rows`, `ignore` and `decimal`, for tables of events.

    Returns
    -------
    Analysis
        The model and the samples' counts. Its `write(folder)` saves what the command does.
    """
    if controls is not None:
        if compensation is not None and str(compensation) != "auto":
            raise InputError("Give either controls or a compensation, which they would replace.")
        with stage("controls"):
            compensation = control_spectra(controls)
    reading: dict[str, Any] = {
        "samples": samples,
        "batch": batch,
        "cleanup": cleanup,
        "gates": gates,
        **table,
    }
    writing = {"write_fcs": write_fcs, "write_h5ad": write_h5ad}
    if model is not None:
        _refuse_with_a_model(
            markers=markers,
            panel=panel is not None,
            merge=merge != "separation",
            cutoffs=cutoffs,
            transform=transform != "auto",
            cofactor=cofactor,
        )
        with stage("reading"):
            fitted = model if isinstance(model, PopulationModel) else PopulationModel.load(model)
            fitted = fitted.recut(populations) if populations else fitted
            fitted = fitted if cell_types is None else fitted.with_cell_types(cell_types)
            fitted = fitted if names is None else fitted.with_names(names)
            cohort = fitted.open(events, compensation, **reading)
        return Assignment(fitted, cohort, **writing)
    with stage("reading"):
        cohort = Cohort(
            events,
            markers,
            panel=panel,
            **reading,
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
    return Analysis(fitted if names is None else fitted.with_names(names), cohort, **writing)


def _refuse_with_a_model(**settings: object) -> None:
    if given := [name for name, value in settings.items() if value]:
        raise InputError(
            f"A fitted model has settled {listing(given)} already; give one or the other."
        )

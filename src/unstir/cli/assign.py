"""`unstir assign`."""

from pathlib import Path
from typing import Annotated

import typer

from unstir.cli.options import Output, Quiet, Scheduler, Threads
from unstir.cli.population_runs import (
    WRITES,
    CellTypes,
    Events,
    Populations,
    WriteFcs,
    input_files,
    write_results,
)


def assign(
    model: Annotated[
        Path, typer.Argument(help="The model.json of 'unstir cluster', or its folder.")
    ],
    events: Events,
    output: Output,
    *,
    cell_types: CellTypes = None,
    populations: Populations = None,
    compensation: Annotated[
        str | None, typer.Option(help="As for 'unstir cluster'. [default: as the model's files]")
    ] = None,
    write_fcs: WriteFcs = False,
    threads: Threads = None,
    scheduler: Scheduler = None,
    quiet: Quiet = False,
) -> None:
    """Label new cytometry samples with the populations of a saved model."""
    from unstir.cli.job import fail_if_left_out, running
    from unstir.cytometry import PopulationModel

    model = model / "model.json" if model.is_dir() else model
    with running(
        "assign",
        output,
        writes=WRITES,
        inputs={"model": model, **input_files(events, compensation, cell_types)},
        settings={"populations": populations, "compensation": compensation, "write_fcs": write_fcs},
        threads=threads,
        quiet=quiet,
        scheduler=scheduler,
    ) as run:
        with run.stage("reading"):
            fitted = PopulationModel.load(model)
            fitted = fitted.recut(populations) if populations else fitted
            fitted = fitted.with_cell_types(cell_types) if cell_types else fitted
            cohort = fitted.open(events, compensation)
        write_results(run, fitted, cohort, write_fcs)
    fail_if_left_out(list(cohort.unusable))

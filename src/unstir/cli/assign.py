"""`unstir assign`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from unstir.cli.options import Output, Quiet, Scheduler, Sheet, Threads
from unstir.cli.population_runs import (
    WRITES,
    CellTypes,
    Events,
    Populations,
    WriteFcs,
    input_files,
)


def assign(
    model: Annotated[
        Path, typer.Argument(help="The model.json of 'unstir cluster', or its folder.")
    ],
    events: Events,
    output: Output,
    *,
    samples: Sheet = None,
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
    from unstir.cli.job import running
    from unstir.cytometry import analyse
    from unstir.cytometry.model.storage import model_file

    tables: dict[str, Any] = {
        "model": model_file(model),
        "samples": samples,
        "cell_types": cell_types,
    }
    settings: dict[str, Any] = {
        "populations": populations, "compensation": compensation, "write_fcs": write_fcs,
    }  # fmt: skip
    with running(
        "assign",
        output,
        writes=WRITES,
        inputs=input_files(events, compensation, **tables),
        settings=settings,
        threads=threads,
        quiet=quiet,
        scheduler=scheduler,
    ) as job:
        job.publish(analyse(events, **(settings | tables)))

"""`unstir assign`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from unstir.cli.options import (
    Decimal,
    Header,
    Ignore,
    Output,
    Quiet,
    RowNames,
    Scheduler,
    Sheet,
    SkipRows,
    Threads,
)
from unstir.cli.population_runs import (
    WRITES,
    Batch,
    CellTypes,
    Cleanup,
    Controls,
    Events,
    Gates,
    Populations,
    WriteFcs,
    WriteH5ad,
    input_files,
    parse_gates,
)


def assign(
    model: Annotated[
        Path, typer.Argument(help="The model.json of 'unstir cluster', or its folder.")
    ],
    events: Events,
    output: Output,
    *,
    samples: Sheet = None,
    batch: Batch = None,
    cleanup: Cleanup = True,
    gate: Gates = None,
    cell_types: CellTypes = None,
    names: Annotated[
        Path | None, typer.Option(help="A table of populations' numbers and your names for them.")
    ] = None,
    populations: Populations = None,
    compensation: Annotated[
        str | None, typer.Option(help="As for 'unstir cluster'. [default: as the model's files]")
    ] = None,
    controls: Controls = None,
    header: Header = None,
    row_names: RowNames = None,
    skip_rows: SkipRows = None,
    ignore: Ignore = None,
    decimal: Decimal = None,
    write_fcs: WriteFcs = False,
    write_h5ad: WriteH5ad = False,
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
        "names": names,
    }
    settings: dict[str, Any] = {
        "populations": populations, "compensation": compensation, "write_fcs": write_fcs,
        "cleanup": cleanup, "gates": parse_gates(gate), "write_h5ad": write_h5ad,
        "header": header, "row_names": row_names, "skip_rows": skip_rows, "ignore": ignore,
        "decimal": decimal, "batch": batch,
    }  # fmt: skip
    with running(
        "assign",
        output,
        writes=WRITES,
        inputs=input_files(events, compensation, controls, **tables),
        settings=settings,
        threads=threads,
        quiet=quiet,
        scheduler=scheduler,
    ) as job:
        job.publish(analyse(events, controls=controls, **(settings | tables)))

"""`unstir cluster`."""

import csv
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from unstir.cli.options import (
    Decimal,
    Header,
    Ignore,
    Output,
    Quiet,
    RowNames,
    Scheduler,
    Seed,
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
from unstir.errors import InputError

if TYPE_CHECKING:
    from unstir.io.output import OutputFolder

_DEMO_SAMPLES = ["donor1.fcs", "donor2.fcs", "donor3.fcs"]


def cluster(
    events: Events,
    output: Output,
    *,
    markers: Annotated[
        str | None,
        typer.Option(
            help="Channel or antibody names, with commas between. [default: all but time, "
            "scatter and bookkeeping channels]"
        ),
    ] = None,
    panel: Annotated[
        Path | None,
        typer.Option(help="A table of channel, marker and role: type, state, viability or none."),
    ] = None,
    samples: Sheet = None,
    batch: Batch = None,
    cleanup: Cleanup = True,
    gate: Gates = None,
    cell_types: CellTypes = None,
    populations: Populations = None,
    merge: Annotated[str, typer.Option(help="Merge by separation or by phenotype.")] = "separation",
    cutoff: Annotated[
        list[str] | None,
        typer.Option(help="A marker's own cutoffs, such as CD4=2.1 or CD4=1.2,3. May be repeated."),
    ] = None,
    transform: Annotated[str, typer.Option(help="auto, logicle, arcsinh or none.")] = "auto",
    cofactor: Annotated[
        float | None, typer.Option(help="Of arcsinh. [default: 5 for mass cytometry, else 150]")
    ] = None,
    compensation: Annotated[
        str,
        typer.Option(
            help="auto: each file's own matrix, unless applied already. Or file, none, or the "
            "path of a spillover table."
        ),
    ] = "auto",
    controls: Controls = None,
    header: Header = None,
    row_names: RowNames = None,
    skip_rows: SkipRows = None,
    ignore: Ignore = None,
    decimal: Decimal = None,
    write_fcs: WriteFcs = False,
    write_h5ad: WriteH5ad = False,
    seed: Seed = 0,
    threads: Threads = None,
    scheduler: Scheduler = None,
    quiet: Quiet = False,
) -> None:
    """Find the cell populations in flow or mass cytometry samples."""
    from unstir.cli.job import running
    from unstir.cytometry import analyse

    names = [name.strip() for name in next(csv.reader([markers or ""])) if name.strip()] or None
    cutoffs = dict(map(_parse_cutoff, cutoff or []))
    tables: dict[str, Any] = {"panel": panel, "samples": samples, "cell_types": cell_types}
    settings: dict[str, Any] = {
        "markers": names, "populations": populations, "merge": merge, "cutoffs": cutoffs,
        "transform": transform, "cofactor": cofactor, "compensation": compensation,
        "write_fcs": write_fcs, "seed": seed,
        "cleanup": cleanup, "gates": parse_gates(gate), "write_h5ad": write_h5ad,
        "header": header, "row_names": row_names, "skip_rows": skip_rows, "ignore": ignore,
        "decimal": decimal, "batch": batch,
    }  # fmt: skip
    with running(
        "cluster",
        output,
        writes=[*WRITES, "model.json"],
        inputs=input_files(events, compensation, controls, **tables),
        settings=settings,
        threads=threads,
        quiet=quiet,
        scheduler=scheduler,
    ) as job:
        job.publish(analyse(events, controls=controls, **(settings | tables)))


def write_demo(folder: "OutputFolder", seed: int) -> None:
    import pandas as pd

    from unstir.cytometry import simulate_sample, simulated_cell_types
    from unstir.io.output import write_table

    truths = []
    for i, name in enumerate(_DEMO_SAMPLES):
        sample = simulate_sample(seed=len(_DEMO_SAMPLES) * seed + i)
        sample.write_fcs(folder.file(name))
        truths.append(pd.DataFrame({"sample": Path(name).stem, "cell_type": sample.types}))
    write_table(pd.concat(truths), folder.file("truth.csv"), index=False)
    write_table(simulated_cell_types(), folder.file("cell_types.csv"))


def run_demo(inputs: Path, output: Path) -> None:
    cluster([inputs / name for name in _DEMO_SAMPLES], output, cell_types=inputs / "cell_types.csv")


def _parse_cutoff(text: str) -> tuple[str, list[float]]:
    name, sign, values = text.rpartition("=")
    try:
        numbers = [float(value) for value in values.split(",") if value.strip()]
    except ValueError:
        sign = ""
    if not sign:
        raise InputError(f"Write a cutoff as MARKER=VALUE, such as CD4=2.1, not {text!r}.")
    return name.strip(), numbers

"""`unstir gcms`."""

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
    Sheet,
    SkipRows,
    Threads,
)

if TYPE_CHECKING:
    from unstir.io.output import OutputFolder

_DEMO_SAMPLES = ("sample_1", "sample_2", "sample_3")


def gcms(
    runs: Annotated[
        list[Path],
        typer.Argument(help="ANDI netCDF, mzML, Agilent .D, JCAMP-DX, or a table of scans by m/z."),
    ],
    output: Output = Path("unstir-gcms"),
    samples: Sheet = None,
    library: Annotated[
        list[Path] | None, typer.Option(help="An MSP or MGF library to search; repeat for more.")
    ] = None,
    ladder: Annotated[
        Path | None,
        typer.Option(help="For retention indices: a run of alkanes or FAMEs, or a table of times."),
    ] = None,
    blank: Annotated[
        list[Path] | None, typer.Option(help="A blank run, to flag what it holds; repeat for more.")
    ] = None,
    targets: Annotated[
        Path | None,
        typer.Option(help="A table of compounds to measure: name, rt_min or ri, spectrum or ions."),
    ] = None,
    internal_standard: Annotated[
        str | None, typer.Option(help="The compound to divide by: a target, or a library's name.")
    ] = None,
    min_score: Annotated[
        float | None,
        typer.Option(
            min=0, max=1, help="Name by this lowest score, not by how likely a name is right."
        ),
    ] = None,
    ri_tolerance: Annotated[
        float, typer.Option(help="The difference of retention index that is still ordinary.")
    ] = 20.0,
    header: Header = None,
    row_names: RowNames = None,
    skip_rows: SkipRows = None,
    ignore: Ignore = None,
    decimal: Decimal = None,
    threads: Threads = None,
    scheduler: Scheduler = None,
    quiet: Quiet = False,
) -> None:
    """Find the compounds in GC-MS runs: their times, areas, spectra and names."""
    from unstir.cli.job import running
    from unstir.gcms import analyse

    tables = ["compounds.csv", "spectra.csv", "areas.csv", "detected.csv", "peaks.csv"]
    inputs = {"runs": runs, "library": library, "ladder": ladder, "blanks": blank}
    settings: dict[str, Any] = {
        "internal_standard": internal_standard,
        "min_score": min_score,
        "ri_tolerance": ri_tolerance,
        "header": header,
        "row_names": row_names,
        "skip_rows": skip_rows,
        "ignore": ignore,
        "decimal": decimal,
    }
    tables += ["candidates.csv"] * bool(library) + ["ratios.csv"] * bool(internal_standard)
    with running(
        "gcms",
        output,
        writes=[*tables, "spectra.msp", "by_sample.csv"],
        inputs=inputs | {"samples": samples, "targets": targets},
        settings=settings | {"threads": threads},
        threads=threads,
        quiet=quiet,
        scheduler=scheduler,
    ) as job:
        result = analyse(
            runs,
            samples=samples,
            library=library or None,
            ladder=ladder,
            blanks=blank or (),
            targets=targets,
            **settings,
        )
        job.publish(result)


def write_demo(folder: "OutputFolder", seed: int) -> None:
    """Three drifting samples, a blank, an alkane ladder, and a library that lacks some entries."""
    import numpy as np
    import pandas as pd

    from unstir.gcms.identification.library import write_msp
    from unstir.gcms.simulation import SECONDS_PER_SCAN, Simulation, alkane_spectra, simulate
    from unstir.io.output import write_table

    def save(simulation: Simulation, name: str) -> None:
        run = simulation.run
        table = pd.DataFrame(run.intensities, pd.Index(run.minutes, name="rt_min"), run.masses)
        write_table(table, folder.file(f"{name}.csv"))

    rng, base = np.random.default_rng(seed), simulate(30, seed=seed)
    truth, scans = base.compounds, np.arange(len(base.run.minutes))
    apexes = np.interp(truth["rt_min"], base.run.minutes, scans)
    for i, name in enumerate([*_DEMO_SAMPLES, "blank"]):
        areas = truth["area"].to_numpy() / SECONDS_PER_SCAN * rng.lognormal(0, 0.5, len(truth))
        areas *= np.arange(len(truth)) % 10 == 3 if name == "blank" else 1
        truth[name] = areas * SECONDS_PER_SCAN
        drifted = apexes * (1 + 0.002 * i) - i
        save(
            simulate(base.spectra, apexes=drifted, areas=areas, seed=seed + i),
            name,
        )
    carbons, rungs = range(10, 19), np.linspace(25, scans[-1] - 35, 9)
    ladder = simulate(alkane_spectra(carbons), apexes=rungs, areas=np.full(9, 5e6), seed=seed)
    save(ladder, "alkanes")
    truth["ri"] = np.interp(apexes, rungs, 100 * np.array(carbons))
    listed = np.arange(len(truth)) % 6 != 5
    write_msp(truth[listed], base.spectra[listed], folder.file("library.msp"))
    write_table(truth.drop(columns="area"), folder.file("true_areas.csv"))


def run_demo(inputs: Path, output: Path) -> None:
    gcms(
        [inputs / f"{name}.csv" for name in _DEMO_SAMPLES],
        output,
        library=[inputs / "library.msp"],
        ladder=inputs / "alkanes.csv",
        blank=[inputs / "blank.csv"],
    )

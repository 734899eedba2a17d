"""`unstir factor`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
    SkipRows,
    Threads,
)

if TYPE_CHECKING:
    from unstir.io.output import OutputFolder

_CRITERIA = "a number, aic, bic, gic, ebic or mbic"


def factor(
    matrix: Annotated[
        Path,
        typer.Argument(help="A row for each mixture: CSV, TSV, Excel, parquet, npy, mtx or h5ad."),
    ],
    output: Output = Path("unstir-factor"),
    rank: Annotated[
        int | None, typer.Option(min=1, help="Number of components. [default: chosen]")
    ] = None,
    max_rank: Annotated[int | None, typer.Option(min=1, help="Highest rank to consider.")] = None,
    minor: Annotated[
        bool,
        typer.Option("--minor", help="Add the minor components that lie below the main parts."),
    ] = False,
    purest: Annotated[
        bool | None,
        typer.Option(
            help="Move parts that vary to the mean of their purest rows. "
            "[default: unless --uncertainty]",
            show_default=False,
        ),
    ] = None,
    family: Annotated[
        str,
        typer.Option(
            help="Noise: auto, gaussian, poisson, quasipoisson, negative_binomial, "
            "poisson_lognormal, gamma, inverse_gaussian or binomial."
        ),
    ] = "auto",
    link: Annotated[str, typer.Option(help="identity, log, sqrt, inverse or logit.")] = "identity",
    fixed: Annotated[
        Path | None, typer.Option(help="Known components, laid out like components.csv.")
    ] = None,
    uncertainty: Annotated[
        Path | None, typer.Option(help="Each entry's standard deviation, laid out like the matrix.")
    ] = None,
    match: Annotated[
        Path | None, typer.Option(help="A catalogue of spectra or signatures that names the parts.")
    ] = None,
    sum_to_one: Annotated[
        bool, typer.Option("--sum-to-one", help="Each row's weights sum to one.")
    ] = False,
    one_peak: Annotated[
        bool,
        typer.Option("--one-peak", help="Each component's weights rise and fall once in a run."),
    ] = False,
    runs: Annotated[
        str | None,
        typer.Option(
            help="For --one-peak: the runs' lengths, as 51,51, or a column that names them."
        ),
    ] = None,
    genes: Annotated[
        int | None,
        typer.Option(
            min=0, help="Variable genes to fit; 0 for all. [default: 2000 in h5ad counts]"
        ),
    ] = None,
    penalty_w: Annotated[str, typer.Option(help=f"Price of a non-zero weight: {_CRITERIA}.")] = "0",
    penalty_h: Annotated[
        str, typer.Option(help=f"Price of a non-zero entry of a component: {_CRITERIA}.")
    ] = "0",
    stability: Annotated[
        int, typer.Option(min=0, metavar="N", help="Measure stability on N resamples of the rows.")
    ] = 0,
    transpose: Annotated[
        bool, typer.Option("--transpose", help="The mixtures are the file's columns.")
    ] = False,
    header: Header = None,
    row_names: RowNames = None,
    skip_rows: SkipRows = None,
    ignore: Ignore = None,
    decimal: Decimal = None,
    layer: Annotated[str | None, typer.Option(help="Layer of an h5ad file to use for X.")] = None,
    seed: Seed = 0,
    threads: Threads = None,
    scheduler: Scheduler = None,
    quiet: Quiet = False,
) -> None:
    """Find the parts of a nonnegative matrix, and how many there are."""
    settings = {
        name: value
        for name, value in locals().items()
        if name not in ("matrix", "fixed", "uncertainty", "match", "output", "quiet")
    }

    from unstir.cli.job import running
    from unstir.factor import factorise
    from unstir.factor.result import FILES

    with running(
        "factor",
        output,
        writes=FILES,
        inputs={"matrix": matrix, "fixed": fixed, "uncertainty": uncertainty, "match": match},
        settings=settings,
        threads=threads,
        quiet=quiet,
        scheduler=scheduler,
    ) as job:
        result = factorise(
            matrix,
            fixed=fixed,
            uncertainty=uncertainty,
            match=match,
            runs=runs,
            genes=genes,
            layer=layer,
            transpose=transpose,
            header=header,
            row_names=row_names,
            skip_rows=skip_rows,
            ignore=ignore,
            decimal=decimal,
            resamples=stability,
            n_components=rank,
            max_components=max_rank,
            minor=minor,
            purest=purest,
            sum_to_one=sum_to_one,
            one_peak=one_peak,
            family=family,
            link=link,
            penalty_w=_price(penalty_w),
            penalty_h=_price(penalty_h),
            random_state=seed,
        )
        job.publish(result)


def _price(text: str) -> str | float:
    try:
        return float(text)
    except ValueError:
        return text


def write_demo(folder: "OutputFolder", seed: int) -> None:
    from unstir.factor import simulate
    from unstir.io.output import write_table

    for name, table in zip(
        ("matrix", "true_weights", "true_components"), simulate(seed=seed), strict=True
    ):
        write_table(table, folder.file(f"{name}.csv"))


def run_demo(inputs: Path, output: Path) -> None:
    factor(inputs / "matrix.csv", output, stability=10)

"""`unstir factor`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from unstir.cli.options import Output, Quiet, Scheduler, Seed, Threads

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
    row_names: Annotated[
        bool | None,
        typer.Option(
            help="Whether the first column holds names. [default: detected]", show_default=False
        ),
    ] = None,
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
        if name not in ("matrix", "fixed", "output", "quiet")
    }

    from unstir.cli.job import running
    from unstir.factor import factorise
    from unstir.factor.result import FILES

    with running(
        "factor",
        output,
        writes=FILES,
        inputs={"matrix": matrix, "fixed": fixed},
        settings=settings,
        threads=threads,
        quiet=quiet,
        scheduler=scheduler,
    ) as job:
        result = factorise(
            matrix,
            fixed=fixed,
            layer=layer,
            transpose=transpose,
            row_names=row_names,
            resamples=stability,
            n_components=rank,
            max_components=max_rank,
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

"""`unstir impute`."""

from pathlib import Path
from typing import Annotated

import typer

from unstir.cli.options import Coords, Genes, Output, Proportions, Quiet, Threads


def impute(
    proportions: Proportions,
    output: Output,
    coords: Coords = None,
    slide: Annotated[
        Path | None, typer.Option(help="Raw counts, to impute expression too.")
    ] = None,
    genes: Genes = None,
    factor: Annotated[float, typer.Option(help="How many times finer than the spots.")] = 3,
    spacing: Annotated[
        float | None, typer.Option(help="The grid's spacing in the units of x, instead.")
    ] = None,
    fill_holes: Annotated[int, typer.Option(min=0, help="Fill holes of this many spots.")] = 1,
    threads: Threads = None,
    quiet: Quiet = False,
) -> None:
    """Map proportions and gene expression on a finer grid."""
    from unstir.cli.job import running
    from unstir.io.output import write_table
    from unstir.spatial.downstream import imputation
    from unstir.spatial.output.map_reports import imputation_page

    with running(
        "impute",
        output,
        writes=["points.csv", "proportions.csv"],
        inputs={"proportions": proportions, "coords": coords, "slide": slide},
        settings={"genes": genes, "factor": factor, "spacing": spacing, "fill_holes": fill_holes},
        threads=threads,
        quiet=quiet,
    ) as run:
        with run.stage("fit"):
            result = imputation.impute(
                proportions,
                slide,
                coordinates=coords,
                genes=genes,
                factor=factor,
                spacing=spacing,
                fill_holes=fill_holes,
            )
        run.chosen |= {"spacing": result.spacing, "bandwidths": result.bandwidths.to_dict()}
        with run.stage("write"):
            for name in ("points", "proportions", "expression"):
                if (table := getattr(result, name)) is not None:
                    write_table(table.rename_axis("point"), run.folder.file(f"{name}.csv"))
        with run.stage("report"):
            page = imputation_page(result, proportions.resolve().name)
        run.finish(page)

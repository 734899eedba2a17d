"""`unstir impute`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from unstir.cli.options import (
    Coords,
    CountedSlides,
    Decimal,
    Genes,
    Header,
    Ignore,
    Key,
    Output,
    Proportions,
    Quiet,
    RowNames,
    SkipRows,
    Threads,
)


def impute(
    proportions: Proportions,
    output: Output,
    coords: Coords = None,
    slide: CountedSlides = None,
    genes: Genes = None,
    factor: Annotated[float, typer.Option(help="How many times finer than the spots.")] = 3,
    spacing: Annotated[
        float | None, typer.Option(help="The grid's spacing in the units of x, instead.")
    ] = None,
    points: Annotated[
        Path | None, typer.Option(help="A table of x and y to predict at, in place of a grid.")
    ] = None,
    fill_holes: Annotated[int, typer.Option(min=0, help="Fill holes of this many spots.")] = 1,
    key: Key = None,
    header: Header = None,
    row_names: RowNames = None,
    skip_rows: SkipRows = None,
    ignore: Ignore = None,
    decimal: Decimal = None,
    threads: Threads = None,
    quiet: Quiet = False,
) -> None:
    """Map proportions and gene expression on a finer grid."""
    from unstir.cli.job import running
    from unstir.spatial.downstream import imputation

    slides = slide[0] if slide and len(slide) == 1 else slide or None
    settings: dict[str, Any] = {
        "genes": genes,
        "factor": factor,
        "spacing": spacing,
        "fill_holes": fill_holes,
        "key": key,
    }
    table: dict[str, Any] = {
        "header": header,
        "row_names": row_names,
        "skip_rows": skip_rows,
        "ignore": ignore,
        "decimal": decimal,
    }
    with running(
        "impute",
        output,
        writes=["points.csv", "proportions.csv"],
        inputs={"proportions": proportions, "coords": coords, "slide": slides, "points": points},
        settings=settings | table,
        threads=threads,
        quiet=quiet,
    ) as job:
        job.publish(
            imputation.impute(
                proportions, slides, coordinates=coords, points=points, **settings, **table
            )
        )

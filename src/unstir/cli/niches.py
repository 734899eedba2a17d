"""`unstir niches`."""

from typing import Annotated, Any

import typer

from unstir.cli.options import (
    Coords,
    Decimal,
    Header,
    Ignore,
    Key,
    Output,
    Proportions,
    Quiet,
    RowNames,
    Seed,
    SkipRows,
    Threads,
)


def niches(
    proportions: Proportions,
    output: Output,
    coords: Coords = None,
    number: Annotated[int | None, typer.Option(help="Number of niches. [default: chosen]")] = None,
    reach: Annotated[
        float | None,
        typer.Option(help="A neighbourhood's radius, in the units of x. [default: 1 or 2 steps]"),
    ] = None,
    seed: Seed = 0,
    key: Key = None,
    header: Header = None,
    row_names: RowNames = None,
    skip_rows: SkipRows = None,
    ignore: Ignore = None,
    decimal: Decimal = None,
    threads: Threads = None,
    quiet: Quiet = False,
) -> None:
    """Group spots by the cell types around them."""
    from unstir.cli.job import running
    from unstir.spatial.downstream.niches import find_niches

    table: dict[str, Any] = {
        "header": header,
        "row_names": row_names,
        "skip_rows": skip_rows,
        "ignore": ignore,
        "decimal": decimal,
    }
    with running(
        "niches",
        output,
        writes=["niches.csv", "make_up.csv", "together.csv"],
        inputs={"proportions": proportions, "coords": coords},
        settings={"number": number, "reach": reach, "seed": seed, "key": key, **table},
        threads=threads,
        quiet=quiet,
    ) as job:
        job.publish(
            find_niches(
                proportions,
                coordinates=coords,
                n_niches=number,
                reach=reach,
                seed=seed,
                key=key,
                **table,
            )
        )

"""`unstir niches`."""

from typing import Annotated

import typer

from unstir.cli.options import Coords, Key, Output, Proportions, Quiet, Seed, Threads


def niches(
    proportions: Proportions,
    output: Output,
    coords: Coords = None,
    number: Annotated[int | None, typer.Option(help="Number of niches. [default: chosen]")] = None,
    seed: Seed = 0,
    key: Key = None,
    threads: Threads = None,
    quiet: Quiet = False,
) -> None:
    """Group spots by the cell types around them."""
    from unstir.cli.job import running
    from unstir.spatial.downstream.niches import find_niches

    with running(
        "niches",
        output,
        writes=["niches.csv", "make_up.csv", "together.csv"],
        inputs={"proportions": proportions, "coords": coords},
        settings={"number": number, "seed": seed, "key": key},
        threads=threads,
        quiet=quiet,
    ) as job:
        job.publish(
            find_niches(proportions, coordinates=coords, n_niches=number, seed=seed, key=key)
        )

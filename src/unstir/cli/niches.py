"""`unstir niches`."""

from typing import Annotated

import typer

from unstir.cli.options import Coords, Output, Proportions, Quiet, Seed, Threads


def niches(
    proportions: Proportions,
    output: Output,
    coords: Coords = None,
    number: Annotated[int | None, typer.Option(help="Number of niches. [default: chosen]")] = None,
    seed: Seed = 0,
    threads: Threads = None,
    quiet: Quiet = False,
) -> None:
    """Group spots by the cell types around them."""
    from unstir.cli.job import running
    from unstir.io.output import write_table
    from unstir.spatial.downstream.niches import find_niches
    from unstir.spatial.output.map_reports import niches_page

    files = {"niches.csv": "labels", "make_up.csv": "make_up", "together.csv": "together"}
    with running(
        "niches",
        output,
        writes=files,
        inputs={"proportions": proportions, "coords": coords},
        settings={"number": number, "seed": seed},
        threads=threads,
        quiet=quiet,
    ) as run:
        with run.stage("fit"):
            result = find_niches(proportions, coordinates=coords, n_niches=number, seed=seed)
        run.chosen["niches"] = len(result.make_up)
        for name, table in files.items():
            write_table(getattr(result, table), run.folder.file(name))
        with run.stage("report"):
            page = niches_page(result, proportions.resolve().name)
        run.finish(page)

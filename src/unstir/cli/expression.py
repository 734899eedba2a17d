"""`unstir expression`."""

from pathlib import Path
from typing import Annotated

import typer

from unstir.cli.options import Output, Proportions, Quiet, Threads


def expression(
    proportions: Proportions,
    output: Output,
    slide: Annotated[Path, typer.Option(help="Raw counts.")],
    genes: Annotated[str, typer.Option(help="A file of genes, or A,B,C.")],
    threads: Threads = None,
    quiet: Quiet = False,
) -> None:
    """Share out each spot's counts of some genes among its cell types."""
    from unstir.cli.job import running
    from unstir.io.output import write_table
    from unstir.spatial.downstream.expression import expression_by_type
    from unstir.spatial.output.map_reports import expression_page

    with running(
        "expression",
        output,
        writes=["expression_by_type.csv"],
        inputs={"proportions": proportions, "slide": slide},
        settings={"genes": genes},
        threads=threads,
        quiet=quiet,
    ) as run:
        with run.stage("fit"):
            split = expression_by_type(proportions, slide, genes)
        with run.stage("write"):
            flat = split.set_axis([f"{gene} in {name}" for gene, name in split.columns], axis=1)
            write_table(flat, run.folder.file("expression_by_type.csv"))
        run.finish(expression_page(split, slide.name))

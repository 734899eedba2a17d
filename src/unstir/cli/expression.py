"""`unstir expression`."""

from typing import Annotated

import typer

from unstir.cli.options import CountedSlides, Key, Output, Proportions, Quiet, Threads


def expression(
    proportions: Proportions,
    output: Output,
    genes: Annotated[str, typer.Option(help="A file of genes, or A,B,C.")],
    slide: CountedSlides = None,
    key: Key = None,
    threads: Threads = None,
    quiet: Quiet = False,
) -> None:
    """Share out each spot's counts of some genes among its cell types."""
    from unstir.cli.job import running
    from unstir.spatial.downstream.expression import split_expression

    slides = slide[0] if slide and len(slide) == 1 else slide or None
    with running(
        "expression",
        output,
        writes=["expression_by_type.csv"],
        inputs={"proportions": proportions, "slide": slides},
        settings={"genes": genes, "key": key},
        threads=threads,
        quiet=quiet,
    ) as job:
        job.publish(split_expression(proportions, slides, genes, key))

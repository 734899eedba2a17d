"""`unstir expression`."""

from typing import Annotated, Any

import typer

from unstir.cli.options import (
    CountedSlides,
    Decimal,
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


def expression(
    proportions: Proportions,
    output: Output,
    genes: Annotated[str, typer.Option(help="A file of genes, or A,B,C.")],
    slide: CountedSlides = None,
    key: Key = None,
    header: Header = None,
    row_names: RowNames = None,
    skip_rows: SkipRows = None,
    ignore: Ignore = None,
    decimal: Decimal = None,
    threads: Threads = None,
    quiet: Quiet = False,
) -> None:
    """Share out each spot's counts of some genes among its cell types."""
    from unstir.cli.job import running
    from unstir.spatial.downstream.expression import split_expression

    slides = slide[0] if slide and len(slide) == 1 else slide or None
    table: dict[str, Any] = {
        "header": header,
        "row_names": row_names,
        "skip_rows": skip_rows,
        "ignore": ignore,
        "decimal": decimal,
    }
    with running(
        "expression",
        output,
        writes=["expression_by_type.csv"],
        inputs={"proportions": proportions, "slide": slides},
        settings={"genes": genes, "key": key, **table},
        threads=threads,
        quiet=quiet,
    ) as job:
        job.publish(split_expression(proportions, slides, genes, key, **table))

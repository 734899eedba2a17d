"""`unstir compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from unstir.cli.options import (
    CountedSlides,
    Decimal,
    Header,
    Ignore,
    Output,
    Quiet,
    RowNames,
    Sheet,
    SkipRows,
    Threads,
)
from unstir.errors import InputError


def compare(
    results: Annotated[
        Path, typer.Argument(help="Another command's output folder, or a table of samples x parts.")
    ],
    output: Output,
    *,
    by: Annotated[str, typer.Option(help="The sheet's column of groups, or of numbers.")],
    samples: Sheet = None,
    baseline: Annotated[
        str | None, typer.Option(help="The group to compare with. Without one, --by is a trend.")
    ] = None,
    paired: Annotated[
        str | None, typer.Option(help="The column of blocks, such as patients.")
    ] = None,
    adjust: Annotated[
        list[str] | None, typer.Option(help="A column to allow for; repeat for more.")
    ] = None,
    expression: Annotated[
        bool, typer.Option("--expression", help="Also test each gene within each cell type.")
    ] = False,
    slide: CountedSlides = None,
    sample_column: Annotated[
        str | None, typer.Option(help="Merge the rows or files that agree in this column.")
    ] = None,
    unit: Annotated[
        str | None,
        typer.Option(help="count, share, amount, or signal (to normalise). [default: as fits]"),
    ] = None,
    header: Header = None,
    row_names: RowNames = None,
    skip_rows: SkipRows = None,
    ignore: Ignore = None,
    decimal: Decimal = None,
    threads: Threads = None,
    quiet: Quiet = False,
) -> None:
    """Find which parts, markers or genes differ between groups of samples."""
    places = ("results", "samples", "slide", "output", "expression", "threads", "quiet")
    options: dict[str, Any] = {
        name: x for name, x in locals().items() if name not in (*places, "places")
    }
    options["adjust"] = adjust or []

    from unstir import compare as comparing
    from unstir.cli.job import running

    if slide and not expression:
        raise InputError("--slide gives the counts for --expression; add that, or leave it out.")
    with running(
        "compare",
        output,
        writes=["differences.csv", "by_sample.csv"],
        inputs={"results": results, "samples": samples, "slides": slide},
        settings={**options, "expression": expression},
        threads=threads,
        quiet=quiet,
    ) as job:
        source = _rates(results, slide) if expression else results
        job.publish(comparing.compare(source, samples, **options))


def _rates(results: Path, slides: list[Path] | None) -> Any:
    from unstir.results import read_record
    from unstir.spatial import rates_by_type

    if read_record(results)["command"] != "deconvolve":
        raise InputError(
            f"--expression needs the folder of 'unstir deconvolve', which {results} is not."
        )
    return rates_by_type(results, slides or None)

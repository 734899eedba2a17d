"""Options that commands share."""

from pathlib import Path
from typing import Annotated

import typer

Output = Annotated[Path, typer.Option("--output", "-o", help="Folder for the results.")]
Seed = Annotated[int, typer.Option(min=0, help="Seed of every random choice.")]
Threads = Annotated[
    int | None, typer.Option(min=1, help="Threads to use; the result is the same. [default: all]")
]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Show only warnings and errors.")]

Proportions = Annotated[
    Path, typer.Argument(help="The folder of a deconvolution, or any table of spots x types.")
]
Key = Annotated[
    str | None, typer.Option(help="Which run of an AnnData with several. [default: the latest]")
]
CountedSlides = Annotated[
    list[Path] | None,
    typer.Option(help="Raw counts; repeat it for several slides. [default: those deconvolved]"),
]
Coords = Annotated[Path | None, typer.Option(help="A table of spot, x and y, if not yet known.")]
Genes = Annotated[str | None, typer.Option(help="A file of genes, or A,B,C. [default: all]")]
Scheduler = Annotated[
    str | None, typer.Option(help="The address of a Dask scheduler, to work on its cluster.")
]
Sheet = Annotated[
    Path | None,
    typer.Option(help="A sample sheet: a row for each sample, whose first column names its file."),
]

# The answers to the table reader's questions.
Header = Annotated[
    bool | None,
    typer.Option(
        "--header/--no-header",
        help="Whether a table's first row names its columns.",
        show_default=False,
    ),
]
RowNames = Annotated[
    bool | None,
    typer.Option(
        "--row-names/--no-row-names",
        help="Whether a table's first column names its rows.",
        show_default=False,
    ),
]
SkipRows = Annotated[
    int | None, typer.Option(min=0, metavar="N", help="Lines above a table's header or first row.")
]
Ignore = Annotated[
    list[str] | None, typer.Option(metavar="A,B", help="Headings of columns that are no data.")
]
Decimal = Annotated[
    str | None, typer.Option(metavar="MARK", help="The decimal mark of tables: . or ,")
]

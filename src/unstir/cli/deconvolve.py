"""`unstir deconvolve`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from unstir.cli.options import (
    Decimal,
    Header,
    Ignore,
    Output,
    Quiet,
    RowNames,
    Scheduler,
    Seed,
    Sheet,
    SkipRows,
    Threads,
)

if TYPE_CHECKING:
    from unstir.io.output import OutputFolder

Slides = Annotated[
    list[Path],
    typer.Argument(help="Raw counts: .h5ad, .zarr, .rds, 10x folders or .h5, or tables."),
]


def deconvolve(
    slides: Slides,
    output: Output,
    reference: Annotated[
        Path | None,
        typer.Option(
            help="Single-cell counts, or without --labels, one profile for each type. "
            "With none, the slide's own parts are found."
        ),
    ] = None,
    labels: Annotated[
        str | None, typer.Option(help="Each cell's type: a file, or a column of the reference.")
    ] = None,
    label_column: Annotated[
        str | None, typer.Option(help="The column to take from a file of labels with several.")
    ] = None,
    reference_batch: Annotated[
        str | None,
        typer.Option(help="Each cell's donor or protocol: column, file or none. [default: found]"),
    ] = None,
    type_groups: Annotated[
        str | None, typer.Option(help="Broader labels: a column, or a file of type and group.")
    ] = None,
    layer: Annotated[str | None, typer.Option(help="The slide's layer with raw counts.")] = None,
    coords: Annotated[Path | None, typer.Option(help="A table of spot, x and y.")] = None,
    adjacency: Annotated[
        Path | None, typer.Option(help="A spots x spots table of weights.")
    ] = None,
    sections: Annotated[
        str | None, typer.Option(help="Each spot's slide, if several were joined: file or column.")
    ] = None,
    cell_counts: Annotated[
        str | None, typer.Option(help="The number of cells in each spot: file or column.")
    ] = None,
    genes: Annotated[str | None, typer.Option(help="Genes to use: a file, or A,B,C.")] = None,
    method: Annotated[
        str, typer.Option(help="The estimator: unstir, or sdeper for SDePER's published one.")
    ] = "unstir",
    sdeper: Annotated[
        list[str] | None,
        typer.Option(metavar="FLAG=VALUE", help="A flag of SDePER's, such as lambda_r=0.72."),
    ] = None,
    platform: Annotated[
        str, typer.Option(help="Platform correction: auto, cvae or none.")
    ] = "auto",
    selection: Annotated[
        float | None, typer.Option(help="Strength of type selection, 0 to 1. [default: chosen]")
    ] = None,
    smoothing: Annotated[
        float | None, typer.Option(help="Strength of smoothing, 0 or more. [default: chosen]")
    ] = None,
    max_types: Annotated[int | None, typer.Option(help="The most types in one spot.")] = None,
    discover: Annotated[bool, typer.Option(help="Add types that the reference lacks.")] = False,
    parts: Annotated[
        int | None, typer.Option(help="Without a reference, how many to find. [default: chosen]")
    ] = None,
    samples: Sheet = None,
    seed: Seed = 0,
    header: Header = None,
    row_names: RowNames = None,
    skip_rows: SkipRows = None,
    ignore: Ignore = None,
    decimal: Decimal = None,
    threads: Threads = None,
    scheduler: Scheduler = None,
    quiet: Quiet = False,
) -> None:
    """Estimate the cell-type proportions in each spot of a slide."""
    from unstir.cli.job import running
    from unstir.spatial import api
    from unstir.spatial.output.writing import FILES

    slide = slides[0] if len(slides) == 1 else slides
    files = {"slide": slide, "reference": reference, "adjacency": adjacency, "samples": samples}
    # Each of these is a file, or else a column or a list.
    named = {"labels": labels, "sections": sections, "cell_counts": cell_counts, "genes": genes}
    named |= {"reference_batch": reference_batch, "type_groups": type_groups}
    settings = {
        "label_column": label_column,
        "layer": layer,
        "method": method,
        "sdeper": {flag: value for flag, _, value in (x.partition("=") for x in sdeper or ())},
        "platform": platform,
        "selection": selection,
        "smoothing": smoothing,
        "max_types": max_types,
        "discover": discover,
        "parts": parts,
        "seed": seed,
    }
    arguments: dict[str, Any] = {**files, **named, **settings}
    table: dict[str, Any] = {
        "header": header,
        "row_names": row_names,
        "skip_rows": skip_rows,
        "ignore": ignore,
        "decimal": decimal,
    }
    with running(
        "deconvolve",
        output,
        writes=FILES,
        inputs={**files, "coords": coords, **{k: Path(text) for k, text in named.items() if text}},
        settings={**settings, "genes": genes, **table},
        threads=threads,
        quiet=quiet,
        scheduler=scheduler,
    ) as job:
        job.publish(api.deconvolve(coordinates=coords, **arguments, **table))


def write_demo(folder: "OutputFolder", seed: int) -> None:
    from unstir.io.anndata_files import write_h5ad
    from unstir.io.output import write_table
    from unstir.spatial.simulate import simulate

    slide, reference = simulate(seed=seed)
    write_table(slide.obsm["truth"], folder.file("truth.csv"))
    write_h5ad(slide, folder.file("slide.h5ad"))
    write_h5ad(reference, folder.file("reference.h5ad"))


def run_demo(inputs: Path, output: Path) -> None:
    deconvolve([inputs / "slide.h5ad"], output, inputs / "reference.h5ad", "cell_type")

"""`unstir deconvolve`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from unstir.cli.options import Output, Quiet, Scheduler, Seed, Threads

if TYPE_CHECKING:
    from unstir.io.output import OutputFolder

Slides = Annotated[
    list[Path],
    typer.Argument(help="Raw counts: .h5ad, .zarr, Space Ranger folders or .h5, or tables."),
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
    seed: Seed = 0,
    threads: Threads = None,
    scheduler: Scheduler = None,
    quiet: Quiet = False,
) -> None:
    """Estimate the cell-type proportions in each spot of a slide."""
    from dataclasses import asdict

    from unstir.cli.job import fail_if_left_out, running
    from unstir.spatial.api import fit_inputs, read_inputs
    from unstir.spatial.data.settings import Settings
    from unstir.spatial.output.report import deconvolution_page
    from unstir.spatial.output.writing import FILES, write_result
    from unstir.spatial.reading.side_tables import gene_list

    settings = Settings(gene_list(genes), platform, selection, smoothing, max_types, seed, discover)
    slide = slides[0] if len(slides) == 1 else slides
    inputs = {"slide": slide, "reference": reference, "coords": coords, "adjacency": adjacency}
    named = {"labels": labels, "sections": sections, "cell_counts": cell_counts, "genes": genes}
    with running(
        "deconvolve",
        output,
        writes=FILES,
        inputs=inputs | {name: Path(text) for name, text in named.items() if text},
        settings={"label_column": label_column, "layer": layer, **asdict(settings)},
        threads=threads,
        quiet=quiet,
        scheduler=scheduler,
    ) as run:
        with run.stage("read"):
            layout = coords, adjacency, sections
            data = read_inputs(slide, reference, labels, label_column, layer, layout, cell_counts)
        with run.stage("fit"):
            result = fit_inputs(data, settings)
        run.chosen |= result.chosen
        with run.stage("write"):
            write_result(result, run.folder)
        with run.stage("report"):
            page = deconvolution_page(
                result, f"{len(slides)} slides" if slides[1:] else slides[0].name
            )
        run.finish(page)
    fail_if_left_out(data.left_out)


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

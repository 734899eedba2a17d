"""`unstir demo`."""

from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from unstir.cli.options import Seed
from unstir.errors import InputError

# Each module has `write_demo(folder, seed)` and `run_demo(inputs, output)`.
DEMOS = {
    "spatial": "unstir.cli.deconvolve",
    "factor": "unstir.cli.factor",
    "gcms": "unstir.cli.gcms",
    "cytometry": "unstir.cli.cluster",
}


def demo(
    workflow: Annotated[str, typer.Argument(help=f"One of: {', '.join(DEMOS)}.")] = "spatial",
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help="Folder for the results. [default: unstir-demo, unstir-demo-gcms and so on]",
        ),
    ] = None,
    seed: Seed = 0,
) -> None:
    """Simulate data with a known answer and analyse it; then a small study, and compare it."""
    from unstir.cli.demo_studies import run_study
    from unstir.io.output import OutputFolder

    if workflow not in DEMOS:
        raise InputError(f"There is no demo {workflow!r}; choose from {', '.join(DEMOS)}.")
    output = output or Path("unstir-demo" + f"-{workflow}" * (workflow != "spatial"))
    module = import_module(DEMOS[workflow])
    with OutputFolder(output / "simulated", f"demo {workflow}") as folder:
        module.write_demo(folder, seed)
        folder.publish({"seed": seed})
    module.run_demo(folder.path, output)
    run_study(workflow, output, seed)

"""The `unstir` command. Each command's module imports its workflow only when it runs."""

import atexit
import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from unstir import __version__
from unstir.cli.assign import assign
from unstir.cli.cluster import cluster
from unstir.cli.compare import compare
from unstir.cli.deconvolve import deconvolve
from unstir.cli.demo import demo
from unstir.cli.expression import expression
from unstir.cli.factor import factor
from unstir.cli.gcms import gcms
from unstir.cli.impute import impute
from unstir.cli.niches import niches
from unstir.errors import InputError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
COMMANDS: list[Callable[..., None]] = [
    demo,
    deconvolve,
    impute,
    niches,
    expression,
    factor,
    gcms,
    cluster,
    assign,
    compare,
]
for command in COMMANDS:
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"unstir {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Find out what your measurements are made of."""


def main(arguments: list[str] | None = None) -> None:
    # Imports make many objects and little garbage; looking for it would slow every short run.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    with exit_on_error():
        app(arguments, prog_name="unstir")


@contextmanager
def exit_on_error() -> Iterator[None]:
    """End with one sentence instead of a traceback."""
    try:
        yield
    except (InputError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(1)
    except MemoryError:
        typer.echo("Error: This input needs more memory than the computer has free.", err=True)
        sys.exit(1)

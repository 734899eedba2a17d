"""What `cluster` and `assign` share: options, and the list of inputs."""

from pathlib import Path
from typing import Annotated

import typer

from unstir.errors import InputError

WRITES = ["events.csv", "populations.csv", "counts.csv", "percentages.csv"]

Events = Annotated[
    list[Path],
    typer.Argument(help="FCS files, folders of them, or tables of transformed events."),
]
Populations = Annotated[
    int | None, typer.Option(min=1, help="Cut the merge tree at this many populations.")
]
CellTypes = Annotated[
    Path | None, typer.Option(help="Table with a row per cell type, and hi, lo or dc per marker.")
]
WriteFcs = Annotated[
    bool, typer.Option("--write-fcs", help="Also write FCS files with a Population channel.")
]
WriteH5ad = Annotated[
    bool, typer.Option("--write-h5ad", help="Also write all events and their labels as AnnData.")
]
Controls = Annotated[
    Path | None,
    typer.Option(help="A folder of single-stain controls, to unmix or compensate the files by."),
]
Batch = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="The sheet's column of batches or instruments to align."),
]
Cleanup = Annotated[
    bool, typer.Option(help="Gate out debris, doublets, dead cells, beads and unstable flow.")
]
Gates = Annotated[
    list[str] | None,
    typer.Option(
        help="Move a gate or turn it off, such as debris=30000 or dead=off. May be repeated."
    ),
]


def parse_gates(texts: list[str] | None) -> dict[str, float | None]:
    gates = {}
    for text in texts or []:
        name, _, limit = (part.strip().lower() for part in text.partition("="))
        try:
            gates[name] = None if limit == "off" else float(limit)
        except ValueError:
            raise InputError(f"Write a gate as debris=30000 or dead=off, not {text!r}.") from None
    return gates


def input_files(
    events: list[Path], compensation: str | None, controls: Path | None, **tables: Path | None
) -> dict[str, object]:
    """The run's inputs. A folder's files count too, so that none of them is ever replaced."""
    from unstir.cytometry.cohort.opening import event_files
    from unstir.cytometry.preprocessing.compensation import spillover_path

    files = list(dict.fromkeys([*events, *event_files(events)]))
    tubes = controls and event_files([controls])
    return {"events": files, "spillover": spillover_path(compensation), "controls": tubes, **tables}

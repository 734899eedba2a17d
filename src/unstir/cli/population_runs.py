"""What `cluster` and `assign` share: options, and the list of inputs."""

from pathlib import Path
from typing import Annotated

import typer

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


def input_files(
    events: list[Path], compensation: str | None, **tables: Path | None
) -> dict[str, object]:
    """The run's inputs. A folder's files count too, so that none of them is ever replaced."""
    from unstir.cytometry.cohort.opening import event_files
    from unstir.cytometry.preprocessing.compensation import spillover_path

    files = list(dict.fromkeys([*events, *event_files(events)]))
    return {"events": files, "spillover": spillover_path(compensation), **tables}

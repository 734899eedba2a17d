"""What `cluster` and `assign` share: options, and writing the results."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from unstir.cli.job import Job
    from unstir.cytometry import Cohort, PopulationModel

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
    events: list[Path], compensation: str | None, cell_types: Path | None
) -> dict[str, object]:
    """The run's inputs. A folder's files count too, so that none of them is ever replaced."""
    from unstir.cytometry.cohort.opening import event_files
    from unstir.cytometry.preprocessing.compensation import spillover_path

    files = list(dict.fromkeys([*events, *event_files(events)]))
    return {"events": files, "spillover": spillover_path(compensation), "cell_types": cell_types}


def write_results(run: "Job", model: "PopulationModel", cohort: "Cohort", write_fcs: bool) -> None:
    from unstir.cytometry.labelling import label_cohort
    from unstir.cytometry.report import build_page, population_table
    from unstir.io.output import write_table

    with run.stage("labelling"):
        place = run.folder.file if write_fcs else None
        abundance = label_cohort(model, cohort, run.folder.file("events.csv"), place_fcs=place)
    with run.stage("writing"):
        write_table(population_table(model, abundance), run.folder.file("populations.csv"))
        write_table(abundance.counts, run.folder.file("counts.csv"))
        write_table(abundance.percentages, run.folder.file("percentages.csv"))
    run.chosen |= {
        "populations": model.n_populations_,
        "transforms": {marker.name: str(marker.transform) for marker in model.panel_},
        "cutoffs": model.cutoffs_,
        "left_out": cohort.left_out,
        "samples_left_out": cohort.unusable,
        "compensation": {name: sample.compensation for name, sample in cohort.samples.items()},
        "log_likelihoods": model.learned_.history,
        "converged": model.learned_.converged,
    }
    with run.stage("report"):
        page = build_page(model, cohort, abundance)
    run.finish(page)

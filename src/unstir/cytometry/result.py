"""What `analyse` returns."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import pandas as pd

from unstir.cytometry.abundance import Abundance, population_table
from unstir.cytometry.annotated import annotated
from unstir.cytometry.cohort.pooling import Cohort
from unstir.cytometry.labelling import fcs_names, label_blocks
from unstir.cytometry.model.estimator import PopulationModel
from unstir.io.output import write_table
from unstir.results import BySample, Result, Writer, recording, stage

if TYPE_CHECKING:
    from anndata import AnnData

    from unstir.report.page import Page


class Analysis(Result):
    """The populations of a study's samples.

    Events stay in their files. They are labelled when counts or warnings are first asked for, and
    whenever events.csv is written, so that `write` alone reads them only once.

    Attributes
    ----------
    model, cohort
        The fitted `PopulationModel`, and the samples as it reads them.
    """

    command = "cluster"
    abundance_file = "counts.csv"

    def __init__(
        self,
        model: PopulationModel,
        cohort: Cohort,
        *,
        write_fcs: bool = False,
        write_h5ad: bool = False,
    ) -> None:
        self.model, self.cohort, self.samples = model, cohort, cohort.study
        self._copies = list(fcs_names(cohort).values()) if write_fcs else []
        self._writes_h5ad, self._abundance = write_h5ad, cast(Abundance | None, None)
        batches = cohort.recipe.batches
        self.chosen: dict[str, Any] = {
            "populations": model.n_populations_,
            "transforms": {
                marker.name: str(marker.transform) for marker in cohort.panel + cohort.states
            },
            "cutoffs": model.cutoffs_,
            "gates": {
                name: {
                    f"{gate.status}: {gate.title}": gate.limit
                    for gate in cohort.gates[file].gates
                    if gate.status != "saturated"
                }
                for name, file in cohort.samples.items()
            },
            "batch_shifts": {} if batches is None else batches.shifts,
            "left_out": cohort.left_out,
            "samples_left_out": cohort.unusable,
            "compensation": {name: file.compensation for name, file in cohort.samples.items()},
            "log_likelihoods": model.learned_.history,
            "converged": model.learned_.converged,
        }

    @property
    def abundance(self) -> Abundance:
        """Each sample's counts, percentages, medians and quality."""
        return self._abundance or self._label()

    @property
    def populations(self) -> pd.DataFrame:
        """The table of populations.csv."""
        return population_table(self.model, self.abundance)

    @property
    def warnings(self) -> list[str]:
        """What the user should know before trusting the result."""
        if not self._abundance:
            self._label()
        return self.record.warnings

    def files(self) -> dict[str, Writer]:
        tables = {
            "populations.csv": lambda: self.populations,
            "counts.csv": lambda: self.abundance.counts,
            "percentages.csv": lambda: self.abundance.percentages,
        }
        if self.model.cell_types_.all_names:
            tables["counts_by_type.csv"] = lambda: self.abundance.cell_types
        return {
            "events.csv": self._write_events,
            **dict.fromkeys(self._copies, self._write_copy),
            **{name: partial(_write_made, make) for name, make in tables.items()},
            **({"events.h5ad": self._write_h5ad} if self._writes_h5ad else {}),
            **({"model.json": self.model.save} if self.command == "cluster" else {}),
        }

    def by_sample(self) -> BySample:
        """Counts of kept events, and the medians of the state markers, or without any of all."""
        medians = self.abundance.medians
        features = medians.iloc[:, len(self.cohort.panel) :] if self.cohort.states else medians
        names = self.model.populations_.filter(["name", "cell_type", "phenotype"]).fillna("")
        labels = {str(k): next(filter(None, row), "") for k, *row in names.itertuples()}
        return BySample(self.abundance.counts, "count", features=features, labels=labels)

    def to_anndata(self, most: int | None = None) -> "AnnData":
        """The events with their labels, in memory.

        Parameters
        ----------
        most
            Take only this many, at random and equally from all samples.

        Returns
        -------
        AnnData
            `X` holds the type and state markers as analysed, and `var` their channel, role and
            transform. `obs` is named "sample:row", and has the columns of events.csv and the sheet.
        """
        return annotated(self.model, self.cohort, most)

    def report(self) -> "Page":
        from unstir.cytometry.report import build_page

        return build_page(self.model, self.cohort, self.abundance)

    def _write_h5ad(self, path: Path) -> None:
        self.to_anndata().write_h5ad(path)

    def _write_events(self, path: Path) -> None:
        self._label(path, path.parent if self._copies else None)

    def _write_copy(self, path: Path) -> None:
        if not path.exists():  # it is written along with events.csv
            self._label(None, path.parent)

    def _label(self, table: Path | None = None, copies: Path | None = None) -> Abundance:
        with stage("labelling"):
            abundance = label_blocks(
                self.model, self.cohort, table, copies.joinpath if copies else None
            )
        if not self._abundance:
            with recording(self.record):
                abundance.warn()
        self._abundance = abundance
        return abundance


class Assignment(Analysis):
    """Samples that were given the populations of an earlier model."""

    command = "assign"


def _write_made(make: Any, path: Path) -> None:
    table = make()
    is_nested = table.index.nlevels > 1
    write_table(table.reset_index() if is_nested else table, path, index=not is_nested)

"""The compounds of a batch, and the files that hold them."""

from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from unstir.gcms.compounds.deconvolution import Deconvolution
from unstir.gcms.identification.library import Library, write_msp
from unstir.gcms.identification.retention import Ladder
from unstir.io.samples import Samples
from unstir.results import BySample, Result, Writer, table_writer

if TYPE_CHECKING:
    from unstir.report.page import Page


@dataclass(frozen=True)
class Analysis(Result):
    """The compounds of a set of runs.

    Attributes
    ----------
    compounds
        A row for each compound, measured in the run where it is largest.
    spectra
        A row for each compound and a column for each m/z. Rows sum to 1.
    areas, detected
        Compounds by runs: intensity times seconds, and whether the run itself shows the compound.
    peaks
        A row for each compound in each run, with its time, quantifier area and qualifier ratios.
    candidates
        The best library entries for each compound; None without a library.
    ratios
        The areas over the internal standard's; None without one.
    calibration, concentrations
        The curves of the compounds that follow the standards' levels, and what they give for each
        run; None without standards.
    runs
        Each run's part of the fit, with the rows of `compounds`.
    samples
        The runs' names, files and sheet, which has each one's `role`.
    """

    command = "gcms"

    compounds: pd.DataFrame
    spectra: pd.DataFrame
    areas: pd.DataFrame
    detected: pd.DataFrame
    peaks: pd.DataFrame
    runs: list[Deconvolution]
    samples: Samples
    candidates: pd.DataFrame | None = None
    ratios: pd.DataFrame | None = None
    calibration: pd.DataFrame | None = None
    concentrations: pd.DataFrame | None = None
    library: Library | None = None
    ladder: Ladder | None = None
    chosen: dict[str, Any] = field(default_factory=dict)

    @property
    def left_out(self) -> list[str]:
        """The names of the runs that could not be read."""
        return list(self.samples.left_out)

    def files(self) -> dict[str, Writer]:
        tables = {
            "compounds.csv": self.compounds.drop(columns="entry", errors="ignore"),
            "spectra.csv": self.spectra.astype("float32"),
            "areas.csv": self.areas,
            "detected.csv": self.detected,
            "ratios.csv": self.ratios,
            "calibration.csv": self.calibration,
            "concentrations.csv": self.concentrations,
        }
        files = {name: table_writer(x) for name, x in tables.items() if x is not None}
        files["peaks.csv"] = table_writer(self.peaks, index=False)
        if self.candidates is not None:
            files["candidates.csv"] = table_writer(self.candidates, index=False)
        return files | {"spectra.msp": partial(write_msp, self.compounds, self.spectra)}

    def by_sample(self) -> BySample:
        names = self.compounds["match"].replace("no match", "")
        labels = (names + self.compounds["rt_min"].map(" at {:.2f} min".format)).str.strip()
        if self.ratios is None:
            return BySample(self.areas.T, "signal", labels=labels.to_dict())
        ratios = self.ratios.drop(self.chosen["internal_standard"])
        return BySample(ratios.T, "amount", labels=labels[ratios.index].to_dict())

    def report(self) -> "Page":
        from unstir.gcms.report import build_report

        return build_report(self)

"""The result of a deconvolution, and its place in an AnnData."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.io.samples import Samples
from unstir.results import BySample, Result, Writer
from unstir.spatial.cvae.diagnostics import CvaeDiagnostics
from unstir.spatial.data.spots import mean_shares, origins, samples_in, title_of
from unstir.spatial.output.into_anndata import rows_for, store_run
from unstir.spatial.output.writing import writers
from unstir.spatial.reading.stored_runs import StoredRun

if TYPE_CHECKING:
    from unstir.report.page import Page

# The fields that are tables of spots x types, or None.
TABLES = (
    "proportions",
    "lower",
    "upper",
    "presence_probability",
    "rna_shares",
    "marker_shares",
    "cell_counts",
)


@dataclass(frozen=True, repr=False, eq=False)
class Deconvolution(Result):
    """Tables by spot keep the slide's order, and are NaN for a spot with no usable counts.

    Attributes
    ----------
    proportions : spots x types
        Shares of the spot's cells, or with `method="sdeper"`, of its RNA; each row sums to 1.
    lower, upper : spots x types
        The ends of a 90% interval for each proportion.
    presence_probability : spots x types
        This and the interval are None with `method="sdeper"`, whose zeros are exact.
    rna_shares : spots x types
        Shares of the spot's RNA.
    spots : spots x (counts, depth_effect, misfit, dominant_type, call, second_type, and section)
    marker_shares : spots x types
        The share of the spot's counts that is in the type's markers, as observed.
    profiles : types x genes
        As corrected for the slide's platform; each row sums to 1.
    types : types x (reference_cells, cell_size, mean_proportion, markers, group, doubts)
    tuning
        The held-out loss of each strength that was tried.
    chosen
        What the fit settled on.
    coordinates : (n_spots, 2 or 3) or None
    sections : (n_spots,) or None
    cell_counts : spots x types, or None
        Expected numbers of cells, if each spot's total was given.
    cvae
        With `platform="cvae"`, what the network learnt.
    samples
        The slides, or the sections of one, with their files and sample sheet.
    """

    command: ClassVar[str] = "deconvolve"

    proportions: pd.DataFrame
    lower: pd.DataFrame | None
    upper: pd.DataFrame | None
    presence_probability: pd.DataFrame | None
    rna_shares: pd.DataFrame
    spots: pd.DataFrame
    profiles: pd.DataFrame
    types: pd.DataFrame
    tuning: dict[str, pd.DataFrame]
    chosen: dict[str, Any]
    coordinates: Array | None
    sections: Array | None
    cell_counts: pd.DataFrame | None = None
    cvae: CvaeDiagnostics | None = None
    samples: Samples = field(default_factory=samples_in)
    marker_shares: pd.DataFrame | None = None

    def __repr__(self) -> str:
        return "Deconvolution({:,} spots, {} types)".format(*self.proportions.shape)

    @property
    def is_sdeper(self) -> bool:
        return self.chosen.get("method") == "sdeper"

    @property
    def share_of(self) -> str:
        """What the proportions are shares of: "cells" or "RNA"."""
        return "RNA" if self.is_sdeper else "cells"

    @property
    def presence(self) -> pd.DataFrame:
        """1 where a type is more likely present than not, or is the spot's main one; else 0."""
        shares = self.proportions.to_numpy()
        is_main = shares == shares.max(axis=1, keepdims=True)
        chance = shares > 0 if self.presence_probability is None else self.presence_probability
        called = (is_main | (np.asarray(chance) >= 0.5)).astype(np.float32)
        called[np.isnan(shares)] = np.nan
        return pd.DataFrame(called, *self.proportions.axes, copy=False)

    @property
    def group_proportions(self) -> pd.DataFrame:
        """Spots x groups: the proportions of each `types["group"]`, added up."""
        groups = self.types.get("group", self.types.index).astype(str)
        members = pd.get_dummies(pd.Series(groups, self.types.index), dtype=np.float32)
        return self.proportions @ members

    def tables(self) -> dict[str, pd.DataFrame]:
        """All tables of spots x types, by name."""
        names = (*TABLES[:3], "presence", *TABLES[3:])
        return {name: table for name in names if (table := getattr(self, name)) is not None}

    def origins(self) -> pd.DataFrame:
        """Each spot's `sample`, and its `name` in that sample's source."""
        return origins(self.samples, self.proportions.index, self.sections)

    def by_sample(self) -> BySample:
        """Each slide's or section's mean shares of cells, and its number of spots with counts."""
        return mean_shares(self.proportions, self.origins()["sample"])

    def files(self) -> dict[str, Writer]:
        return writers(self)

    def report(self) -> "Page":
        from unstir.spatial.output.report import deconvolution_page

        return deconvolution_page(self, title_of(self.samples))

    def store(self, data: Any, key: str = "proportions", sample: str | None = None) -> None:
        """Put the results in an AnnData, under names that start with `key`.

        Its spots are matched by name; of several slides, to those of `sample`.
        """
        if (rows := rows_for(data, self.origins(), sample)) is not None:
            store_run(self, data, key, rows)

    @classmethod
    def load(cls, source: Any, key: str | None = None) -> "Deconvolution":
        """From its folder, or an AnnData that it filled; by default the latest run in that."""
        run = StoredRun.open(source, key)
        tables: dict[str, Any] = {name: run.table(name) for name in TABLES}
        return cls(
            **tables,
            **run.about(),
            coordinates=run.spots.coordinates,
            sections=run.spots.sections,
            samples=run.samples,
        )

"""The result of a deconvolution, and its place in an AnnData."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.spatial.cvae.diagnostics import CvaeDiagnostics


@dataclass(frozen=True, repr=False, eq=False)
class Deconvolution:
    """Tables by spot keep the slide's order, and are NaN for a spot with no usable counts.

    Attributes
    ----------
    proportions : spots x types
        Shares of the spot's cells; each row sums to 1.
    lower, upper : spots x types
        The ends of a 90% interval for each proportion.
    presence_probability : spots x types
    rna_shares : spots x types
        Shares of the spot's RNA.
    spots : spots x (counts, depth_effect, misfit, dominant_type, and section if several)
    profiles : types x genes
        As corrected for the slide's platform; each row sums to 1.
    types : types x (reference_cells, cell_size, mean_proportion, markers)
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
    """

    proportions: pd.DataFrame
    lower: pd.DataFrame
    upper: pd.DataFrame
    presence_probability: pd.DataFrame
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

    def __repr__(self) -> str:
        return "Deconvolution({:,} spots, {} types)".format(*self.proportions.shape)

    @property
    def presence(self) -> pd.DataFrame:
        """1 where a type is more likely present than not, or is the spot's main one; else 0."""
        shares = self.proportions.to_numpy()
        is_main = shares == shares.max(axis=1, keepdims=True)
        called = (is_main | (self.presence_probability.to_numpy() >= 0.5)).astype(np.float32)
        called[np.isnan(shares)] = np.nan
        return pd.DataFrame(called, *self.proportions.axes, copy=False)

    def tables(self) -> dict[str, pd.DataFrame]:
        """All tables of spots x types, by name."""
        names = "proportions lower upper presence presence_probability rna_shares cell_counts"
        return {name: table for name in names.split() if (table := getattr(self, name)) is not None}

    def store(self, data: Any, key: str = "proportions") -> None:
        """Put the results in an AnnData of the same spots, under names that start with `key`."""
        data.obsm.pop(f"{key}_cell_counts", None)
        for name, table in self.tables().items():
            slot = key if name == "proportions" else f"{key}_{name}"
            data.obsm[slot] = table.set_axis(data.obs_names)
        for name, column in self.spots.items():
            data.obs[f"{key}_{name}"] = column.array
        if self.coordinates is not None and "spatial" not in data.obsm:
            data.obsm["spatial"] = self.coordinates
        data.uns[key] = {"params": {k: v for k, v in self.chosen.items() if v is not None}}

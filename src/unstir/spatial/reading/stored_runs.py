"""A deconvolution as it was left in its folder, or in the AnnData of its slide."""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from unstir.engine.arrays import dense
from unstir.errors import InputError, listing
from unstir.io.anndata_files import open_anndata
from unstir.io.on_disk import RowsOnDisk
from unstir.io.samples import Samples
from unstir.results import read_record
from unstir.spatial.data.spots import Spots, samples_in
from unstir.spatial.reading.cohort import slide_samples
from unstir.spatial.reading.formats.spatialdata import is_zarr, table_in
from unstir.spatial.reading.from_anndata import spots_of

log = logging.getLogger(__name__)

OWN_FILE = "deconvolution.h5ad"


def runs_in(data: Any) -> dict[str, int]:
    """The key of each run that an AnnData holds, and its turn; 0 if that is not known."""
    keys = [key for key in data.obsm if key == "proportions" or f"{key}_rna_shares" in data.obsm]
    notes = {key: data.uns.get(key) for key in keys}
    return {k: int(x.get("run", 0)) if isinstance(x, Mapping) else 0 for k, x in notes.items()}


@dataclass(frozen=True)
class StoredRun:
    """`key` is the prefix in a slide's AnnData, or None for our own file of spots x types."""

    data: Any
    key: str | None
    path: Path | None

    @classmethod
    def open(cls, source: Any, key: str | None = None) -> "StoredRun":
        source = table_in(
            Path(source).expanduser() if isinstance(source, str | os.PathLike) else source
        )
        path = source if isinstance(source, Path) else None
        if path and path.is_dir() and not is_zarr(path):
            path /= OWN_FILE
            if not path.exists():
                raise InputError(
                    f"{source} has no {OWN_FILE}; give the file of proportions itself."
                )
        data, name = (open_anndata(path), path) if path else (source, "The AnnData")
        if not hasattr(data, "obsm"):
            raise InputError("Give a deconvolution, its folder, or the AnnData that it filled.")
        runs = runs_in(data)
        if key is not None and key not in data.obsm:
            raise InputError(f"{name} has no obsm[{key!r}]; it has {listing(data.obsm) or 'none'}.")
        if key is None and runs:
            key = _latest(runs, name)
        if key is None and ("presence" not in data.layers or data.X is None):
            raise InputError(f"{name} has no obsm['proportions']; deconvolve it first.")
        return cls(data, key, path)

    @property
    def name(self) -> str:
        return str(self.path or "The AnnData")

    @cached_property
    def _notes(self) -> Mapping[str, Any]:
        notes = self.data.uns if self.key is None else self.data.uns.get(self.key)
        return notes if isinstance(notes, Mapping) else {}

    def table(self, name: str) -> pd.DataFrame | None:
        """One of spots x types, with the types' own names."""
        data, is_main = self.data, name == "proportions"
        if self.key is None:
            if (stored := data.X if is_main else data.layers.get(name)) is None:
                return None
            values = stored.whole() if isinstance(stored, RowsOnDisk) else stored[:]
            return pd.DataFrame(dense(values), data.obs.index, data.var.index)
        if (stored := data.obsm.get(self.key if is_main else f"{self.key}_{name}")) is None:
            return None
        table = pd.DataFrame(dense(stored) if sparse.issparse(stored) else stored)
        if (types := self._notes.get("types")) is not None:
            table = table.rename(columns=dict(zip(types["column"], types.index, strict=True)))
        return table.set_axis(data.obs.index)

    @cached_property
    def spots(self) -> Spots:
        data, prefix = self.data, "" if self.key is None else f"{self.key}_"
        if self.key is None:
            spots = Spots(data.obs.index.astype(str), data.obsm.get("spatial"))
        else:
            spots = spots_of(data, self.name)
            points = data.obsm.get(f"{prefix}spatial", spots.coordinates)
            spots = Spots(spots.names, points, spots.sections, None, spots.annotations)
        if (column := data.obs.get(f"{prefix}section")) is None:
            return spots
        sections = column.to_numpy(str)
        # Slides that were fitted apart and then joined know only the joining column.
        return spots if column.isna().any() else replace(spots, sections=sections)

    @cached_property
    def samples(self) -> Samples:
        if self.key is not None:  # it holds the counts itself
            return slide_samples(self.path or self.data, self.spots.sections)
        with suppress(InputError, KeyError):
            if self.path and self.path.name in (record := read_record(self.path.parent))["outputs"]:
                return Samples.from_record(record["samples"])
        return samples_in(None, self.spots.sections)

    def about(self) -> dict[str, Any]:
        """The fields of a `Deconvolution` beside its tables of spots x types."""
        data, notes = self.data, self._notes
        if "genes" not in notes:
            raise InputError(f"{self.name} holds only a part of a result; deconvolve it again.")
        if self.key is None:
            spots, types, profiles = data.obs, data.var, data.varm["profiles"]
        else:
            columns = {f"{self.key}_{name}": name for name in notes["obs"]}
            spots = data.obs.filter(columns).rename(columns=columns)
            types, profiles = notes["types"].drop(columns="column"), notes["profiles"]
        curves = notes.get("tuning", {})
        return {
            "spots": spots,
            "types": types,
            "profiles": pd.DataFrame(np.asarray(profiles), types.index, notes["genes"]),
            "tuning": {name: pd.DataFrame(dict(curve)) for name, curve in curves.items()},
            "chosen": dict(notes["params"]),
        }


def _latest(runs: Mapping[str, int], name: object) -> str:
    latest = [key for key, turn in runs.items() if turn == max(runs.values())]
    if latest[1:]:
        raise InputError(f"{name} holds the runs {listing(latest)}; choose one with --key (key=).")
    if others := [key for key in runs if key != latest[0]]:
        log.warning(
            "Using the latest run, %r; choose %s with --key (key=).", latest[0], listing(others)
        )
    return latest[0]

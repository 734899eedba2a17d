"""Put results in the user's AnnData, so that it can still be saved and feeds the next step."""

from __future__ import annotations

import logging
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from unstir.engine.arrays import Array, Matrix
from unstir.errors import InputError, listing
from unstir.spatial.data.counts import Counts
from unstir.spatial.data.spots import Spots
from unstir.spatial.reading.formats.spatialdata import table_in
from unstir.spatial.reading.stored_runs import runs_in

if TYPE_CHECKING:
    from unstir.spatial.result import Deconvolution

log = logging.getLogger(__name__)


def as_anndata(counts: Counts, spots: Spots) -> Any:
    """The columns that are genes, in the file's order."""
    from anndata import AnnData

    def checked(rows: slice, block: Matrix) -> Matrix:
        counts.sums(rows, block, np.zeros(block.shape[0], int), 1)
        return sparse.csr_array(block, dtype=np.float32)

    columns = np.flatnonzero(counts.gene_of < counts.n_genes)
    matrix = sparse.vstack(counts.map(checked), format="csr")[:, columns]
    first, *others = (names[columns].astype(object) for names in counts.gene_names)
    namings = {f"gene_ids{i or ''}": names for i, names in enumerate(others)}
    obs = spots.annotations.rename(columns=str).drop(columns="", errors="ignore")
    obs = obs.set_axis(spots.names) if obs.shape[1] else pd.DataFrame(index=spots.names)
    if spots.sections is not None:
        obs["section"] = pd.Categorical(spots.sections)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about repeated names
        data = AnnData(matrix, obs.rename_axis(None), pd.DataFrame(namings, first.rename(None)))
    if spots.coordinates is not None:
        data.obsm["spatial"] = spots.coordinates
    if spots.adjacency is not None:
        data.obsp["spatial_connectivities"] = spots.adjacency
    return data


def fillable(source: Any) -> Any:
    """The AnnData that the user gave, alone or in a SpatialData; None for anything else."""
    data = None if isinstance(source, Path) else table_in(source)
    return data if hasattr(data, "obs_names") else None


def can_hold_results(data: Any) -> bool:
    if is_view_of_file := data.is_view and data.isbacked:
        log.warning(
            "The slide is a view of a file, which cannot hold results; use the returned result, "
            "or its store(slide.to_memory())."
        )
    return not is_view_of_file


def rows_for(data: Any, origins: pd.DataFrame, sample: str | None) -> Array | None:
    """The result's row for each spot of `data`, or None if that cannot be written to."""
    if not can_hold_results(data):
        return None
    rows, names = np.arange(len(origins)), origins.index
    if sample is not None:
        rows = np.flatnonzero(origins["sample"] == sample)
        names = pd.Index(origins["name"].iloc[rows])
    if names.equals(wanted := data.obs_names.astype(str)):
        return rows
    if names.has_duplicates or not wanted.isin(names).all():
        raise InputError(
            f"The AnnData's spots, {listing(wanted, 2)}, do not match the result's, "
            f"{listing(names, 2)}; of several slides, name one with sample=."
        )
    return np.asarray(rows[names.get_indexer(wanted)])


def store_run(result: Deconvolution, data: Any, key: str, rows: Array) -> None:
    earlier = runs_in(data)
    _forget(data, key)
    columns = storable(result.proportions.columns)
    tables = {
        key if name == "proportions" else f"{key}_{name}": table
        for name, table in result.tables().items()
    }
    for slot, table in tables.items():
        data.obsm[slot] = pd.DataFrame(table.to_numpy()[rows], data.obs_names, columns, copy=False)
    for name, column in result.spots.items():
        data.obs[f"{key}_{name}"] = column.array[rows]
    if result.coordinates is not None:
        points = result.coordinates[rows]
        if "spatial" not in data.obsm:
            data.obsm["spatial"] = points
        elif not pd.DataFrame(data.obsm["spatial"]).equals(pd.DataFrame(points)):
            tables[f"{key}_spatial"] = data.obsm[f"{key}_spatial"] = points
    data.uns[key] = {
        "params": {name: value for name, value in result.chosen.items() if value is not None},
        "run": max(earlier.values(), default=0) + 1,
        "obsm": list(tables),
        "obs": list(result.spots.columns),
        "types": result.types.assign(column=columns),
        "genes": result.profiles.columns.to_numpy(object),
        "profiles": result.profiles.to_numpy(),
        "tuning": {name: curve.to_dict("list") for name, curve in result.tuning.items()},
    }


def _forget(data: Any, key: str) -> None:
    """An earlier run under this key may have had other tables, and niches or maps made of it."""
    about = data.uns.get(key)
    about = about if isinstance(about, dict) else {}
    for slot in {*about.get("obsm", ()), f"{key}_cell_counts"} & {*data.obsm} - {key}:
        del data.obsm[slot]
    stale = [
        f"{key}_{name}" for name in (*about.get("obs", ()), "section", "niche", "niche_probability")
    ]
    for later_step in ("niche", "imputed"):
        data.uns.pop(f"{key}_{later_step}", None)
    if data.obs.columns.isin(stale).any():
        data.obs = data.obs.drop(columns=stale, errors="ignore")


def storable(names: pd.Index) -> pd.Index:
    """HDF5 and zarr take the "/" of a column such as "L2/3" for a folder, so it becomes "_"."""
    taken, safe = set(names), []
    for name in names:
        if (column := name.replace("/", "_")) != name:
            while column in taken:
                column += "_"
            taken.add(column)
        safe.append(column)
    if len(changed := names[names != pd.Index(safe)]):
        log.warning("An AnnData's columns cannot hold '/', so %s got '_' there.", listing(changed))
    return pd.Index(safe)

"""The files of a deconvolution."""

from __future__ import annotations

import warnings
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from unstir.io.anndata_files import write_h5ad
from unstir.io.output import write_table
from unstir.results import Writer, table_writer

if TYPE_CHECKING:
    from unstir.spatial.result import Deconvolution

FILES = ("proportions.csv", "presence.csv", "spots.csv", "profiles.csv", "deconvolution.h5ad")
_AS_CSV = ("proportions", "presence", "cell_counts")
_DECIMALS = 7  # all that single precision holds of a share
_MOST_VALUES_AS_CSV = 2_000_000  # past this, the lesser tables are in the h5ad only


def writers(result: Deconvolution) -> dict[str, Writer]:
    by_type = result.tables()
    files: dict[str, Writer] = {
        f"{name}.csv": table_writer(table) if name == "presence" else partial(_write_shares, table)
        for name, table in by_type.items()
        if name in _AS_CSV or table.size <= _MOST_VALUES_AS_CSV
    }
    if "group" in result.types and result.types["group"].duplicated().any():
        files["group_proportions.csv"] = partial(_write_shares, result.group_proportions)
    others = {"spots": result.spots, "profiles": result.profiles, "types": result.types}
    files |= {f"{name}.csv": table_writer(table) for name, table in others.items()}
    files["deconvolution.h5ad"] = lambda path: write_h5ad(_as_anndata(result, by_type), path)
    return files


def _write_shares(table: pd.DataFrame, path: Path) -> None:
    write_table(table.round(_DECIMALS), path)


def _as_anndata(result: Deconvolution, by_type: dict[str, pd.DataFrame]) -> Any:
    """Spots x types, so that scanpy and squidpy plot a type as they would a gene."""
    from anndata import AnnData

    layers = {name: table.to_numpy(np.float32) for name, table in by_type.items()}
    spots = result.spots.rename_axis(None)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about repeated spot names, which joined slides have
        data = AnnData(layers.pop("proportions"), spots, result.types.copy(), layers=layers)
        data.varm["profiles"] = result.profiles.to_numpy()
        data.uns["genes"] = result.profiles.columns.to_numpy(object)
        data.uns["params"] = result.chosen
        if result.coordinates is not None:
            data.obsm["spatial"] = result.coordinates
    return data

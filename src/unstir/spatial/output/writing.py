"""The files of a deconvolution."""

from __future__ import annotations

import warnings
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from unstir.engine.parallel.blocks import map_items
from unstir.io.anndata_files import write_h5ad
from unstir.io.output import OutputFolder, write_table

if TYPE_CHECKING:
    from unstir.spatial.result import Deconvolution

FILES = ("proportions.csv", "presence.csv", "spots.csv", "profiles.csv", "deconvolution.h5ad")
_AS_CSV = ("proportions", "presence", "cell_counts")
_MOST_VALUES_AS_CSV = 2_000_000  # past this, the lesser tables are in the h5ad only


def write_result(result: Deconvolution, folder: OutputFolder) -> None:
    by_type = result.tables()
    tables = {
        name: table
        for name, table in by_type.items()
        if name in _AS_CSV or table.size <= _MOST_VALUES_AS_CSV
    }
    tables |= {"spots": result.spots, "profiles": result.profiles, "types": result.types}

    def write(name: str) -> None:
        is_shares = name in by_type and name != "presence"
        write_table(
            tables[name].round(7) if is_shares else tables[name], folder.file(f"{name}.csv")
        )

    whole = partial(write_h5ad, _as_anndata(result, by_type), folder.file("deconvolution.h5ad"))
    map_items(lambda job: job(), [whole, *(partial(write, name) for name in tables)])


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

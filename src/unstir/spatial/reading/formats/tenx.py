"""Folders and HDF5 files written by Space Ranger, Cell Ranger or Xenium."""

import json
import logging
import re
from collections.abc import Iterable
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from unstir.engine.arrays import Array
from unstir.errors import InputError
from unstir.io.anndata_files import Annotated
from unstir.io.files import file_kind, read_bytes, reading, visible_files
from unstir.io.matrix_market import Features, read_10x
from unstir.io.on_disk import RowsOnDisk, open_store
from unstir.io.tables import read_cells

log = logging.getLogger(__name__)

_XENIUM = "cell_feature_matrix"
_MATRICES = (
    "filtered_feature_bc_matrix",
    "filtered_feature_cell_matrix",
    _XENIUM,
    "filtered_gene_bc_matrices_h5",
    "raw_feature_bc_matrix",
    "raw_feature_cell_matrix",
    "raw_gene_bc_matrices_h5",
)
USUAL_BIN = "square_008um"


def find_matrix(folder: Path) -> Path:
    """The HDF5 file or Matrix Market folder to read; of Visium HD, by choice the 8 um bins."""
    for inner in ("outs", "binned_outputs", "segmented_outputs"):
        folder = folder / inner if (folder / inner).is_dir() else folder
    if bins := sorted(folder.glob("square_*um")):
        folder = folder / USUAL_BIN if folder / USUAL_BIN in bins else bins[-1]
        log.info("Reading the bins in %s.", folder)
    for name in _MATRICES:
        if found := visible_files(folder, f"*{name}.h5") or sorted(folder.glob(name)):
            if len(found) > 1:
                raise InputError(f"{folder} holds {len(found)} slides; name the .h5 file of one.")
            return found[0]
    if any(folder.glob("*matrix.mtx*")):
        return folder
    if len(genomes := sorted(folder.glob("filtered_gene_bc_matrices/*/matrix.mtx*"))) == 1:
        return genomes[0]
    raise InputError(
        f"{folder} holds no filtered_feature_bc_matrix.h5, {_XENIUM}.h5 or matrix.mtx."
    )


def read_matrix(path: Path) -> Annotated:
    if file_kind(path) == ".h5":
        with reading(path, "a 10x HDF5 matrix"):
            matrix, features, barcodes = _read_hdf5(path)
    else:
        by_gene, features, barcodes = read_10x(path)
        matrix = sparse.csr_array(by_gene.T, dtype=np.float32)
    ids, symbols, kinds = features
    # Antibodies and control probes, which may bear a gene's name, get none.
    is_gene = (kinds == "Gene Expression") | ("Gene Expression" not in kinds)
    genes = pd.DataFrame({"gene_ids": ids.where(is_gene, "")}, symbols.where(is_gene, ""))
    return Annotated(matrix, _libraries(path, barcodes), genes)


def _read_hdf5(path: Path) -> tuple[Any, Features, pd.Index]:
    def text(dataset: Any) -> pd.Index:
        return pd.Index(dataset.asstr("utf-8", "replace")[:])

    def part(group: Any, *names: str) -> tuple[RowsOnDisk, list[pd.Index], pd.Index]:
        features, barcodes = [text(group[name]) for name in names], text(group["barcodes"])
        # Genes x barcodes in CSC is barcodes x genes in CSR.
        return RowsOnDisk(path, group, (len(barcodes), len(features[0]))), features, barcodes

    if "matrix" in (root := open_store(path)):
        names = (f"features/{name}" for name in ("id", "name", "feature_type"))
        matrix, columns, barcodes = part(root["matrix"], *names)
        return matrix, Features(*columns), barcodes
    # Before version 3, Cell Ranger wrote a group for each genome.
    genomes = [group for group in root.values() if hasattr(group, "keys") and "genes" in group]
    if not genomes:
        raise InputError(f"{path} holds no 10x matrix; if it is an AnnData, call it .h5ad.")
    matrices, namings, rows = zip(*(part(g, "genes", "gene_names") for g in genomes), strict=True)
    ids, symbols = (pd.Index(np.concatenate(names)) for names in zip(*namings, strict=True))
    features = Features(ids, symbols, pd.Index([""] * len(ids)))
    if len(genomes) == 1:
        return matrices[0], features, rows[0]
    barcodes = pd.Index(pd.unique(np.concatenate(rows)))
    identity = sparse.eye_array(len(barcodes), format="csc")
    placed = [
        identity[:, barcodes.get_indexer(own)] @ matrix.whole()
        for matrix, own in zip(matrices, rows, strict=True)
    ]
    return sparse.hstack(placed, format="csr"), features, barcodes


def _libraries(matrix: Path, barcodes: pd.Index) -> pd.DataFrame:
    """`aggr` ends each barcode with the number of its library's row in aggregation.csv."""
    obs = pd.DataFrame(index=barcodes)
    if sheet := _beside(matrix, ["aggregation.csv"]):
        names = read_cells(sheet).filter(["library_id", "sample_id"])
        if names.shape[1]:
            by_number = {str(i + 1): name for i, name in enumerate(names.iloc[:, 0])}
            numbers = pd.Series(barcodes.str.replace(r".*-", "", regex=True), barcodes)
            obs["library_id"] = numbers.map(by_number).fillna(numbers)
    return obs


def find_positions(matrix: Path, barcodes: pd.Index) -> Path | Array | None:
    """A table of the spots' positions, or the positions themselves."""
    if _XENIUM in matrix.name + matrix.parent.name:
        table = _beside(matrix, ["cells.parquet", "cells.csv"])
        return table and _in_order(_centroids(table), barcodes, table)
    if len(barcodes) and barcodes[0].startswith("cellid_"):
        outlines = _beside(matrix, ["cell_segmentations.geojson"])
        return outlines and _in_order(_outline_centres(outlines), barcodes, outlines)
    return _beside(matrix, ["tissue_positions"])


def _beside(matrix: Path, stems: Iterable[str]) -> Path | None:
    """Beside the matrix, or in a folder "spatial". Where samples share a folder, by its prefix."""
    inner = matrix if matrix.is_dir() else matrix.parent
    folders = [inner / "spatial", inner]
    if file_kind(matrix) != ".h5":  # Matrix Market files have a folder of their own
        folders += [inner.parent / "spatial", inner.parent]
    prefix = re.split(rf"filtered_|raw_|{_XENIUM}|matrix\.mtx", matrix.name)[0]
    for stem in stems:
        for folder in folders:
            found = visible_files(folder, f"*{stem}*")
            own = [file for file in found if file.name.startswith(prefix + stem)]
            samples = {file.name.partition(stem)[0] for file in found}
            if own or (len(samples) == 1 and not (prefix and any(samples))):
                return (own or found)[0]
    return None


def _centroids(path: Path) -> pd.DataFrame:
    columns = ["cell_id", "x_centroid", "y_centroid"]
    with reading(path, "Xenium's table of cells"):
        if file_kind(path) == ".parquet":
            table = pd.read_parquet(BytesIO(read_bytes(path)), columns=columns)
        else:
            table = pd.read_csv(BytesIO(read_bytes(path)), usecols=columns, dtype={"cell_id": str})
        ids = [i.decode() if isinstance(i, bytes) else str(i) for i in table["cell_id"]]
        return table[columns[1:]].set_axis(ids).astype(float)


def _outline_centres(path: Path) -> pd.DataFrame:
    from shapely.geometry import shape

    with reading(path, "GeoJSON outlines of cells"):
        cells = [cell for cell in json.loads(read_bytes(path))["features"] if cell["geometry"]]
        names = [f"cellid_{int(cell['properties']['cell_id']):09}-1" for cell in cells]
        return pd.DataFrame(centres([shape(cell["geometry"]) for cell in cells]), names)


def centres(shapes: Any) -> Array:
    """Of shapely's geometries; NaN for an empty one."""
    import shapely

    return np.asarray(shapely.bounds(shapely.centroid(shapes))[:, :2])


def _in_order(points: pd.DataFrame, barcodes: pd.Index, path: Path) -> Array:
    n_unplaced = int((~barcodes.isin(points.index)).sum())
    if points.index.has_duplicates or n_unplaced == len(barcodes):
        raise InputError(f"{path} does not name the matrix's cells, each once; give --coords.")
    if n_unplaced:
        log.warning("%s gives no position for %d cells; they are not mapped.", path, n_unplaced)
    return np.asarray(points.reindex(barcodes), float)

"""Folders and HDF5 files written by Space Ranger or Cell Ranger."""

import logging
import re
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from unstir.errors import InputError
from unstir.io.files import file_kind, reading, visible_files
from unstir.io.matrix_market import Features, read_10x
from unstir.io.on_disk import RowsOnDisk, open_store
from unstir.spatial.data.counts import Counts

log = logging.getLogger(__name__)

_MATRICES = ("filtered_feature_bc_matrix", "filtered_feature_cell_matrix", "raw_feature_bc_matrix")
_USUAL_BIN = "square_008um"


def find_matrix(folder: Path) -> Path:
    """The HDF5 file or Matrix Market folder to read; of Visium HD, by choice the 8 um bins."""
    for inner in ("outs", "binned_outputs"):
        folder = folder / inner if (folder / inner).is_dir() else folder
    if bins := sorted(folder.glob("square_*um")):
        folder = folder / _USUAL_BIN if folder / _USUAL_BIN in bins else bins[-1]
        log.info("Reading the bins in %s.", folder)
    for name in _MATRICES:
        if found := visible_files(folder, f"*{name}.h5") or sorted(folder.glob(name)):
            if len(found) > 1:
                raise InputError(f"{folder} holds {len(found)} slides; name the .h5 file of one.")
            return found[0]
    if any(folder.glob("*matrix.mtx*")):
        return folder
    raise InputError(f"{folder} holds neither filtered_feature_bc_matrix.h5 nor matrix.mtx.")


def find_positions(matrix: Path) -> Path | None:
    """Beside the matrix, or in a folder "spatial". Where samples share a folder, by its prefix."""
    inner = matrix if matrix.is_dir() else matrix.parent
    folders = [inner / "spatial", inner]
    if file_kind(matrix) != ".h5":  # Matrix Market files have a folder of their own
        folders += [inner.parent / "spatial", inner.parent]
    prefix = re.split(r"filtered_|raw_|matrix\.mtx", matrix.name)[0]
    for folder in folders:
        found = visible_files(folder, "*tissue_positions*")
        own = [file for file in found if file.name.startswith(f"{prefix}tissue_positions")]
        samples = {file.name.partition("tissue_positions")[0] for file in found}
        if own or (len(samples) == 1 and not (prefix and any(samples))):
            return (own or found)[0]
    return None


def read_matrix(path: Path) -> Counts:
    return _read_hdf5(path) if file_kind(path) == ".h5" else _read_market(path)


def _read_hdf5(path: Path) -> Counts:
    with reading(path, "a 10x HDF5 matrix"):
        group = open_store(path)["matrix"]
        features = group["features"]
        barcodes, symbols, ids, kinds = (
            pd.Index(dataset[:].astype(str))
            for dataset in (
                group["barcodes"],
                features["name"],
                features["id"],
                features["feature_type"],
            )
        )
        # Genes x barcodes in CSC is barcodes x genes in CSR.
        matrix = RowsOnDisk(path, group, (len(barcodes), len(ids)))
    return Counts.of(str(path), matrix, barcodes, _gene_names(Features(ids, symbols, kinds)))


def _read_market(path: Path) -> Counts:
    matrix, features, barcodes = read_10x(path)
    values = sparse.csr_array(matrix.T, dtype=np.float32)
    return Counts.of(str(path), values, barcodes, _gene_names(features))


def _gene_names(features: Features) -> tuple[pd.Index, ...]:
    """Features such as antibodies, which may bear a gene's name, get none."""
    ids, symbols, kinds = features
    is_gene = (kinds == "Gene Expression") | ("Gene Expression" not in kinds)
    return symbols.where(is_gene, ""), ids.where(is_gene, "")

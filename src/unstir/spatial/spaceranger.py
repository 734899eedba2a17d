"""Folders and HDF5 files written by Space Ranger or Cell Ranger."""

import csv
import io
import logging
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import scipy.io
from scipy import sparse

from unstir.errors import InputError
from unstir.io.files import read_bytes, read_text, reading
from unstir.io.on_disk import RowsOnDisk
from unstir.spatial.counts import Counts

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
        if found := sorted(folder.glob(f"*{name}.h5")) or sorted(folder.glob(name)):
            if len(found) > 1:
                raise InputError(f"{folder} holds {len(found)} slides; name the .h5 file of one.")
            return found[0]
    if any(folder.glob("*matrix.mtx*")):
        return folder
    raise InputError(f"{folder} holds neither filtered_feature_bc_matrix.h5 nor matrix.mtx.")


def find_positions(matrix: Path) -> Path | None:
    folders = [matrix / "spatial", matrix, matrix.parent / "spatial"]
    prefix = matrix.name.partition("filtered_")[0] if "filtered_" in matrix.name else ""
    found = [file for folder in folders for file in sorted(folder.glob("*tissue_positions*"))]
    found += sorted(
        f for f in matrix.parent.glob("*") if f.name.startswith(f"{prefix}tissue_positions")
    )
    return found[0] if found else None


def read_matrix(path: Path) -> Counts:
    return _read_market(path) if path.is_dir() else _read_hdf5(path)


def _read_hdf5(path: Path) -> Counts:
    with reading(path, "a 10x HDF5 matrix"):
        group = h5py.File(path)["matrix"]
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
    return Counts(str(path), matrix, barcodes, _gene_names(symbols, ids, kinds))


def _read_market(folder: Path) -> Counts:
    def find(*patterns: str) -> Path:
        found = [file for pattern in patterns for file in sorted(folder.glob(pattern))]
        if len(found) != 1:
            raise InputError(f"{folder} must hold one file like {patterns[0]}, not {len(found)}.")
        return found[0]

    lines = read_text(find("*features.tsv*", "*genes.tsv*")).splitlines()
    features = pd.DataFrame([row for row in csv.reader(lines, delimiter="\t") if row])
    barcodes = pd.Index(read_text(find("*barcodes.tsv*")).split()).str.strip('"')
    with reading(path := find("*matrix.mtx*"), "Matrix Market"):
        matrix = scipy.io.mmread(io.BytesIO(read_bytes(path)), spmatrix=False)
    if matrix.shape != (len(features), len(barcodes)):
        raise InputError(
            f"{path} is {matrix.shape[0]} x {matrix.shape[1]}, but there are {len(features)} "
            f"features and {len(barcodes)} barcodes."
        )
    ids = pd.Index(features[0])
    symbols, kinds = pd.Index(features.get(1, ids)), pd.Index(features.get(2, [""] * len(ids)))
    values = sparse.csr_array(matrix.T, dtype=np.float32)
    return Counts(str(folder), values, barcodes, _gene_names(symbols, ids, kinds))


def _gene_names(symbols: pd.Index, ids: pd.Index, kinds: pd.Index) -> tuple[pd.Index, ...]:
    """Features such as antibodies, which may bear a gene's name, get none."""
    is_gene = (kinds == "Gene Expression") | ("Gene Expression" not in kinds)
    return symbols.where(is_gene, ""), ids.where(is_gene, "")

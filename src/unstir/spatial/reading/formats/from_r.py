"""Seurat objects, SingleCellExperiments and their kin, and plain matrices, as R saves them."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from unstir.engine.arrays import Matrix
from unstir.errors import InputError, listing
from unstir.io.anndata_files import Annotated
from unstir.io.files import reading
from unstir.io.r_objects import RObject, read_r
from unstir.spatial.reading.from_anndata import points_of

log = logging.getLogger(__name__)

R_SUFFIXES = (".rds", ".rda", ".rdata", ".robj")
# These hold raw counts, where the active assay is often a corrected or integrated one.
_RAW_ASSAYS = ("Spatial.008um", "Spatial", "Xenium", "Vizgen", "Nanostring", "RNA", "originalexp")


def read_r_counts(path: Path, layer: str | None) -> Annotated | pd.DataFrame:
    """`layer` names an assay. A data frame is a table like any other."""
    objects = read_r(path)
    with reading(path, "counts from R"):
        usable = {name: x for name, x in objects.items() if _is_usable(x)}
        usable = {name: x for name, x in usable.items() if x["assays"]} or usable
        if len(usable) != 1:
            held = listing(
                f"{name} ({', '.join(x.classes) or 'plain'})" for name, x in objects.items()
            )
            raise InputError(
                f"{path} holds {held}; save one Seurat object, SingleCellExperiment, matrix or "
                "data frame, with its counts, by saveRDS."
            )
        (given,) = usable.values()
        if given["meta.data"]:
            return _seurat(given, layer)
        if given["colData"]:
            return _experiment(given)
        if given["cell_types"]:  # RCTD's reference
            genes, cells = given["counts"].dimnames()
            labels = pd.Series(given["cell_types"].values(), given["cell_types"]["names"].values())
            obs = labels.reindex(cells).to_frame("cell_type")
            return Annotated(_counts(given["counts"]), obs, pd.DataFrame(index=genes))
        if "data.frame" in given.classes:
            return given.frame()
        matrix, (genes, cells) = _counts(given), given.dimnames()
        if genes is None or cells is None:
            raise InputError(f"{path} has no row or column names; give the matrix both.")
        if not sparse.issparse(matrix):
            return pd.DataFrame(matrix.T, cells, genes)
        return Annotated(matrix, pd.DataFrame(index=cells), pd.DataFrame(index=genes))


def _is_usable(x: RObject) -> bool:
    is_object = x["assays"] and (x["meta.data"] or x["colData"])
    is_object = is_object or (x["counts"] and x["cell_types"])
    return bool(is_object or x["Dim"] or x["dim"] or "data.frame" in x.classes)


def _counts(stored: RObject) -> Matrix:
    """Cells by genes."""
    if (matrix := stored.matrix()) is None:
        raise InputError(
            f"{stored.path} keeps its counts as {listing(stored.classes) or 'nothing'}, perhaps in "
            "another file; in R, turn them into a matrix with as(x, 'dgCMatrix') and save again."
        )
    return matrix.T


def _seurat(given: RObject, layer: str | None) -> Annotated:
    assays, cells = given["assays"].members(), given["meta.data"].frame()
    if (identities := given["active.ident"].values()) is not None and "ident" not in cells:
        names = given["active.ident"]["names"].values()
        cells["ident"] = pd.Series(identities, cells.index if names is None else names)
    usual = (name for name in _RAW_ASSAYS if name in assays)
    if (name := layer or next(usual, given["active.assay"].values()[0])) not in assays:
        raise InputError(f"{given.path} has no assay {layer!r}; it has {listing(assays)}.")
    log.info("Using the assay %r of %s.", name, given.path)
    assay = assays[name]
    if assay["layers"]:
        matrix, genes, names = _joined_layers(assay)
    else:
        is_filled = all((assay["counts"]["Dim"] or assay["counts"]["dim"]).values())
        stored = assay["counts" if is_filled else "data"]
        matrix, (genes, names) = _counts(stored), stored.dimnames()
    cells, about_genes = (
        cells.reindex(names),
        (assay["meta.features"] or assay["meta.data"]).frame(),
    )
    if len(about_genes) != len(genes):
        about_genes = pd.DataFrame(index=genes)
    images = {name: _image_points(image) for name, image in given["images"].members().items()}
    placed = [points.assign(image=name) for name, points in images.items() if points is not None]
    obsm = {}
    if placed:
        points = pd.concat(placed)
        points = points[~points.index.duplicated()].reindex(names)  # a crop repeats its cells
        obsm["spatial"] = points[["x", "y"]].to_numpy()
        if points["image"].nunique() > 1:
            cells["library_id"] = points["image"].fillna("")
    data = Annotated(matrix, cells, about_genes.set_axis(genes), obsm=obsm)
    return replace(data, layers={layer: matrix}) if layer else data


def _joined_layers(assay: RObject) -> tuple[Matrix, pd.Index, pd.Index]:
    """Seurat 5 may split the counts by sample, and notes apart who is in which layer."""
    genes, cells = (
        pd.DataFrame(assay[axis].matrix(), *assay[axis].dimnames())
        for axis in ("features", "cells")
    )
    layers = assay["layers"].members()
    kind = "counts" if any(name.split(".")[0] == "counts" for name in layers) else "data"
    names = [kind] if kind in layers else [name for name in layers if name.startswith(f"{kind}.")]
    if not names:
        raise InputError(f"{assay.path} has no counts, only the layers {listing(layers)}.")
    parts = []
    for name in names:
        part, own = sparse.csr_array(_counts(layers[name])), np.flatnonzero(genes[name])
        arrays = part.data, own.astype(np.int32)[part.indices], part.indptr
        parts.append(sparse.csr_array(arrays, (part.shape[0], len(genes))))
    rows = np.concatenate([np.flatnonzero(cells[name]) for name in names])
    matrix = sparse.vstack(parts, format="csr")[np.argsort(rows)] if parts[1:] else parts[0]
    return matrix, genes.index, cells.index[np.sort(rows)]


def _image_points(image: RObject) -> pd.DataFrame | None:
    if image["coordinates"]:  # Slide-seq, and Visium before Seurat 5.1
        table = image["coordinates"].frame()
        return pd.DataFrame(points_of(table, str(image.path))[:, :2], table.index, ["x", "y"])
    for boundary in image["boundaries"].members().values():
        if boundary["coords"]:
            return pd.DataFrame(boundary["coords"].matrix(), boundary["cells"].values(), ["x", "y"])
    return None


def _experiment(given: RObject) -> Annotated:
    store = given["assays"]
    listed = (
        store["data"] or store[".xData"].members().get("data") or store
    )  # by Bioconductor's age
    assays = listed["listData"].members()
    matrices = {name: m.T for name, x in assays.items() if (m := x.matrix()) is not None}
    main = assays.get("counts", next(iter(assays.values())))
    cells, genes, ranges = (
        given["colData"].frame(),
        given["elementMetadata"].frame(),
        given["rowRanges"],
    )
    if (ranged := ranges["elementMetadata"].frame()).shape[1]:
        genes = ranged
    namings = (given["NAMES"], ranges["partitioning"]["NAMES"], ranges["ranges"]["NAMES"])
    if (names := next((x.values() for x in namings if x), main.dimnames()[0])) is not None:
        genes = genes.set_axis(names)
    inner = given["int_colData"]["listData"].members()
    obsm = {}
    if (stored := inner.get("spatialCoords")) and len(stored.values()):
        obsm["spatial"] = pd.DataFrame(stored.matrix(), cells.index, stored.dimnames()[1])
    return Annotated(_counts(main), cells, genes, layers=matrices, obsm=obsm)

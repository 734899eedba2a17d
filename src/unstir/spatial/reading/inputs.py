"""Turn whatever the user gives, files or objects, into a slide and a reference."""

import logging
import os
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.errors import InputError, listing
from unstir.io.anndata_files import open_anndata
from unstir.io.files import file_kind
from unstir.io.tables import numeric_columns
from unstir.spatial.data.counts import Counts
from unstir.spatial.data.genes import match_genes, own_genes
from unstir.spatial.data.reference import Reference
from unstir.spatial.data.spots import Spots
from unstir.spatial.reading.from_anndata import column_of, counts_of, points_of, spots_of
from unstir.spatial.reading.from_table import from_table, read_counts
from unstir.spatial.reading.side_tables import (
    join,
    labels_in,
    positions_in,
    read_adjacency,
)

log = logging.getLogger(__name__)

_R_OBJECTS = (".rds", ".rda", ".rdata", ".h5seurat")


def opened(source: Any, name: str) -> tuple[Any, str, Path | None]:
    """An AnnData or Counts, what to call it, and the file of positions that came with it."""
    if isinstance(source, pd.DataFrame):
        return from_table(source, name), name, None
    if hasattr(source, "obs"):
        return source, name, None
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"{name.capitalize()} must be an AnnData, a DataFrame or a path.")
    path = Path(source).expanduser()
    kind = file_kind(path)
    if kind in _R_OBJECTS:
        raise InputError(f"{path} is an R object; save it as .h5ad, or its counts as CSV.")
    if kind in (".h5ad", ".zarr"):
        return open_anndata(path), str(path), None
    if kind in (".h5", ".mtx") or path.is_dir():
        from unstir.spatial.reading.spaceranger import find_matrix, find_positions, read_matrix

        matrix = find_matrix(path) if path.is_dir() else path
        return read_matrix(matrix), str(path), find_positions(matrix)
    return from_table(read_counts(path), str(path)), str(path), None


def load_slide(
    source: Any, layer: str | None = None, *, with_positions: bool = True
) -> tuple[Counts, Spots]:
    """A plain table may still be the other way round; `matched` settles that."""
    data, name, positions = opened(source, "the slide")
    counts = data if isinstance(data, Counts) else counts_of(data, name, layer)
    spots = Spots(counts.rows) if isinstance(data, Counts) else spots_of(data, name)
    if not min(counts.matrix.shape):
        raise InputError(f"{name} has no spots or no genes.")
    return counts, with_layout(spots, positions if with_positions else None)


def matched(
    counts: Counts, spots: Spots, reference: Reference | None
) -> tuple[Counts, Spots, Reference | None]:
    """With spots as rows, and on the genes that both sides have."""
    was_table = counts.may_be_transposed
    if reference is None:
        counts = own_genes(counts)
    else:
        counts, cells = match_genes(counts, reference.counts)
        reference = replace(reference, counts=cells)
    if was_table and counts.rows.has_duplicates:
        repeated = listing(counts.rows[counts.rows.duplicated()].unique())
        raise InputError(
            f"{counts.source} names {repeated} more than once; each spot needs its own name."
        )
    return counts, replace(spots, names=counts.rows), reference


def inside_tissue(counts: Counts, spots: Spots) -> Counts:
    """Spots outside read as empty, as their ambient RNA would distort the whole model."""
    if "in_tissue" in spots.annotations:
        outside = spots.annotations["in_tissue"].isin([0, "0"]).to_numpy()
        if 0 < outside.sum() < len(outside):
            log.warning("Spots outside the tissue (in_tissue is 0), left empty: %d.", outside.sum())
            return replace(counts, ignored=outside)
    return counts


def side_table(given: Any, annotations: pd.DataFrame, owner: str) -> Any:
    """A path, or a pandas object. Text names a column of the annotations, or else a file."""
    if isinstance(given, str) and (given in annotations or not Path(given).expanduser().exists()):
        return column_of(annotations, given, owner).reset_index(drop=True)
    if isinstance(given, str | os.PathLike):
        return Path(given).expanduser()
    if isinstance(given, dict):
        return pd.Series(given)
    return given if isinstance(given, pd.Series | pd.DataFrame) else _listed(given)


def _listed(values: Any) -> pd.DataFrame:
    array = np.asarray(values, object)
    if array.ndim not in (1, 2):
        raise InputError(f"{values!r:.40} must be a file, a column, or one value for each row.")
    return pd.DataFrame(array).infer_objects()


def with_layout(
    spots: Spots, coordinates: Any, adjacency: Any = None, sections: Any = None
) -> Spots:
    """Add what the user says of the spots' places; it replaces what came with the slide."""
    names = spots.names
    if isinstance(coordinates, str | os.PathLike | pd.DataFrame):
        is_table = isinstance(coordinates, pd.DataFrame)
        table = coordinates if is_table else Path(coordinates).expanduser()
        points, named, columns = positions_in(join(table, [names], "positions"))
        annotations = spots.annotations if spots.annotations.shape[1] else columns
        spots = Spots(names, points, spots.sections if named is None else named, None, annotations)
    elif coordinates is not None:
        table = _listed(coordinates)
        if table.shape not in ((len(names), 2), (len(names), 3)):
            raise InputError(f"The coordinates are {table.shape}, for {len(names)} spots.")
        spots = replace(spots, coordinates=points_of(table, "The coordinates"), adjacency=None)
    if isinstance(adjacency, str | os.PathLike):
        adjacency = read_adjacency(Path(adjacency).expanduser(), names)
    elif isinstance(adjacency, pd.DataFrame):
        adjacency = read_adjacency(adjacency, names)
    if adjacency is not None:
        spots = replace(spots, adjacency=adjacency)
    if sections is not None:
        table = side_table(sections, spots.annotations, "the slide")
        spots = replace(spots, sections=labels_in(join(table, [names], "slide names"), None))
    return spots


def cells_per_spot(spots: Spots, given: Any) -> Array:
    if isinstance(given, Real):
        given = np.full(len(spots.names), given)
    joined = join(side_table(given, spots.annotations, "the slide"), [spots.names], "cell counts")
    if joined.table.shape[1] != 1:
        raise InputError(f"{joined.name} must have one column of cell counts beside the spots.")
    cells = numeric_columns(joined.table, Path(joined.name))
    if (cells < 0).any() or np.isinf(cells).any():
        raise InputError(f"{joined.name} has a negative or infinite cell count.")
    if unknown := int(np.isnan(cells).sum()):
        log.warning("%s gives no cell count for %d spots.", joined.name, unknown)
    return cells.astype(np.float32)

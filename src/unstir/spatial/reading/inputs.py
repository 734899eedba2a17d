"""Turn whatever the user gives, files or objects, into a slide and a reference."""

import logging
import os
from collections.abc import Callable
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
from unstir.io.tables import TableOptions, numeric_columns
from unstir.spatial.data.counts import Counts
from unstir.spatial.data.genes import match_genes, own_genes
from unstir.spatial.data.reference import Reference
from unstir.spatial.data.spots import Spots
from unstir.spatial.reading.formats.from_r import R_SUFFIXES, read_r_counts
from unstir.spatial.reading.formats.spatialdata import is_zarr, shape_centres, table_in
from unstir.spatial.reading.formats.tenx import find_matrix, find_positions, read_matrix
from unstir.spatial.reading.from_anndata import column_of, counts_of, points_of, spots_of, with_kind
from unstir.spatial.reading.from_table import from_table, read_counts
from unstir.spatial.reading.side_tables import (
    Joined,
    join,
    labels_in,
    positions_in,
    read_adjacency,
)

log = logging.getLogger(__name__)


def opened(
    source: Any, name: str, layer: str | None = None, table: TableOptions | None = None
) -> tuple[Any, str, Callable[[], Any]]:
    """An AnnData or Counts, what to call it, and how to get positions that came beside it."""
    if isinstance(source, str | os.PathLike):
        source = Path(source).expanduser()
    data = table_in(source)
    if isinstance(source, Path):
        source, name, kind = data, str(source), file_kind(data)
        if kind == ".h5seurat":
            raise InputError(f"{name} cannot be read; in R, load it and save it with saveRDS.")
        if kind in (".h5ad", ".zarr") or is_zarr(source):
            data = open_anndata(source)
        elif kind in (".h5", ".mtx") or source.is_dir():
            matrix = find_matrix(source) if source.is_dir() else source
            data = read_matrix(matrix)
            return data, name, lambda: find_positions(matrix, data.obs.index)
        elif kind in R_SUFFIXES:
            data = read_r_counts(source, layer)
        else:
            data = read_counts(source, **(table or {}))
    if isinstance(data, pd.DataFrame):
        return from_table(data, name), name, lambda: None
    if not hasattr(data, "obs"):
        raise InputError(f"{name.capitalize()} must be an AnnData, a DataFrame or a path.")
    return data, name, lambda: None if data is source else shape_centres(data, source)


def load_slide(
    source: Any,
    layer: str | None = None,
    table: TableOptions | None = None,
    *,
    with_positions: bool = True,
) -> tuple[Counts, Spots]:
    """A plain table may still be the other way round; `matched` settles that."""
    data, name, positions = opened(source, "the slide", layer, table)
    counts = data if isinstance(data, Counts) else counts_of(data, name, layer)
    spots = Spots(counts.rows) if isinstance(data, Counts) else spots_of(data, name)
    if not min(counts.matrix.shape):
        raise InputError(f"{name} has no spots or no genes.")
    if isinstance(beside := positions() if with_positions else None, np.ndarray):
        return counts, replace(spots, coordinates=beside)
    return counts, with_layout(spots, beside)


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
    return with_kind(counts), replace(spots, names=counts.rows), reference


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
    array = values if isinstance(values, np.ndarray) else np.asarray(values, object)
    if array.ndim not in (1, 2):
        raise InputError(f"{values!r:.40} must be a file, a column, or one value for each row.")
    return pd.DataFrame(array).infer_objects()


def with_layout(
    spots: Spots,
    coordinates: Any,
    adjacency: Any = None,
    sections: Any = None,
    decimal: str | None = None,
) -> Spots:
    """Add what the user says of the spots' places; it replaces what came with the slide."""
    names = spots.names
    if isinstance(coordinates, str | os.PathLike | pd.DataFrame):
        is_table = isinstance(coordinates, pd.DataFrame)
        table = coordinates if is_table else Path(coordinates).expanduser()
        spots = _placed_by(spots, join(table, [names], "positions", decimal))
    elif coordinates is not None:
        table = _listed(coordinates)
        if table.shape not in ((len(names), 2), (len(names), 3)):
            raise InputError(f"The coordinates are {table.shape}, for {len(names)} spots.")
        points = points_of(table, "The coordinates")
        spots = replace(spots, coordinates=points, adjacency=None, in_row_order="")
    if isinstance(adjacency, str | os.PathLike):
        adjacency = read_adjacency(Path(adjacency).expanduser(), names, decimal)
    elif isinstance(adjacency, pd.DataFrame):
        adjacency = read_adjacency(adjacency, names)
    if adjacency is not None:
        spots = replace(spots, adjacency=adjacency)
    if sections is not None:
        table = side_table(sections, spots.annotations, "the slide")
        spots = replace(spots, sections=labels_in(join(table, [names], "slide names"), None))
    return spots


def _placed_by(spots: Spots, joined: Joined) -> Spots:
    points, named, columns = positions_in(joined)
    if not joined.is_by_name:
        log.warning("%s names no spots, so its rows were taken in their order.", joined.name)
    parts = [spots.annotations, columns] if spots.annotations.shape[1] else [columns]
    annotations = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
    return Spots(
        spots.names,
        points,
        spots.sections if named is None else named,
        None,
        annotations.loc[:, ~annotations.columns.duplicated()],
        None if joined.is_by_name else joined.name,
    )


def cells_per_spot(spots: Spots, given: Any, decimal: str | None = None) -> Array:
    if isinstance(given, Real):
        given = np.full(len(spots.names), given)
    table = side_table(given, spots.annotations, "the slide")
    joined = join(table, [spots.names], "cell counts", decimal)
    if joined.table.shape[1] != 1:
        raise InputError(f"{joined.name} must have one column of cell counts beside the spots.")
    cells = numeric_columns(joined.table, Path(joined.name))
    if (cells < 0).any() or np.isinf(cells).any():
        raise InputError(f"{joined.name} has a negative or infinite cell count.")
    if unknown := int(np.isnan(cells).sum()):
        log.warning("%s gives no cell count for %d spots.", joined.name, unknown)
    return cells.astype(np.float32)

"""Which spots are neighbours, as a sparse symmetric matrix."""

import logging

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial import KDTree

from unstir.engine.arrays import Array, Matrix
from unstir.engine.parallel.blocks import map_blocks
from unstir.errors import InputError
from unstir.spatial.data.lattice import axis_scales
from unstir.spatial.data.spots import Spots

log = logging.getLogger(__name__)

_MOST_NEIGHBOURS = 8  # as on a square grid
# In units of the usual distance to a spot's fourth neighbour. This takes in the diagonals of a
# square grid (1.41) but not the second ring of a hexagonal one (1.73).
_REACH = 1.5


def neighbour_graph(spots: Spots) -> Matrix | None:
    """The given graph or one from coordinates, never between sections."""
    n = len(spots.names)
    sections = np.zeros(n, int) if spots.sections is None else pd.factorize(spots.sections)[0]
    if spots.adjacency is not None:
        graph = checked_adjacency(spots.adjacency, n)
    elif spots.coordinates is not None:
        graph = _from_coordinates(spots.coordinates * axis_scales(spots.coordinates), sections)
    else:
        return None
    graph = graph.maximum(graph.T).tocsr()
    graph.setdiag(0)
    return _within_groups(graph, sections)


def among(graph: Matrix | None, usable: Array) -> Matrix | None:
    """Without the edges of the other spots."""
    if graph is None or usable.all():
        return graph
    return _within_groups(graph, np.where(usable, -1, np.arange(len(usable))))


def _within_groups(graph: Matrix, groups: Array) -> Matrix | None:
    graph.data *= np.repeat(groups, np.diff(graph.indptr)) == groups[graph.indices]
    graph.eliminate_zeros()
    return graph if graph.nnz else None


def checked_adjacency(adjacency: Matrix, n: int) -> Matrix:
    graph = sparse.csr_array(adjacency, dtype=np.float32)
    if graph.shape != (n, n):
        raise InputError(f"The adjacency is {graph.shape[0]} x {graph.shape[1]}, for {n} spots.")
    if not (np.isfinite(graph.data) & (graph.data >= 0)).all():
        raise InputError("The adjacency has negative or missing weights.")
    return graph


def _from_coordinates(coordinates: Array, sections: Array) -> Matrix:
    n, placed = len(coordinates), np.isfinite(coordinates).all(axis=1)
    neighbours = np.repeat(np.arange(n, dtype=np.int32)[:, None], _MOST_NEIGHBOURS + 1, axis=1)
    for section in range(sections.max() + 1):
        rows = np.flatnonzero(placed & (sections == section))
        if len(rows) > 1:
            neighbours[rows] = rows[_nearest(coordinates[rows])]
    starts = np.arange(n + 1) * neighbours.shape[1]
    graph = sparse.csr_array(
        (np.ones(neighbours.size, np.float32), neighbours.ravel(), starts), (n, n)
    )
    graph.sum_duplicates()
    return graph


def _nearest(points: Array) -> Array:
    """Each point's neighbours, filled up with the point itself."""
    tree = KDTree(points, balanced_tree=False)
    found = map_blocks(
        lambda rows: tree.query(points[rows], _MOST_NEIGHBOURS + 1), len(points), 4096
    )
    distances, nearest = map(np.concatenate, zip(*found, strict=True))
    reach = _REACH * np.median(distances[:, min(4, len(points) - 1)])
    if np.mean(distances[:, 1] == 0) > 0.1:
        log.warning(
            "Many spots share a position, as if several slides were joined, so none count as "
            "neighbours; name the column that tells the slides apart to smooth within each."
        )
        reach = -1
    return np.where(distances <= reach, nearest, np.arange(len(points))[:, None])

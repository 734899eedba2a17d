"""The tissue that a set of spots covers, with its holes and separate pieces."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import Delaunay, KDTree, QhullError

from unstir.engine.arrays import Array


class Tissue:
    """The small triangles between spots, and a disc around each spot. Any layout will do.

    Attributes
    ----------
    pitch
        The usual distance between neighbouring spots.
    pieces : (n_spots,)
        The piece of each spot, counted from 0.
    """

    def __init__(self, points: Array, largest_filled_hole: int = 1) -> None:
        self.tree = KDTree(points, balanced_tree=False)
        probes = points[:: len(points) // 5000 + 1]
        distances = self.tree.query(probes, min(3, len(points)))[0].reshape(len(probes), -1)
        self.pitch = float(np.median(distances[:, -1]))
        try:
            self._mesh = Delaunay(points)
        except QhullError:  # the spots lie on a line
            self._mesh, self.pieces = None, np.zeros(len(points), int)
            return
        self._solid = _solid_triangles(self._mesh, largest_filled_hole)
        corners = self._mesh.simplices[self._solid]
        self.pieces = _components(corners.ravel(), np.roll(corners, 1, axis=1).ravel(), len(points))
        self._mesh.find_simplex(points[:1])  # builds its tables before threads share it

    def covers(self, places: Array) -> Array:
        inside = self.tree.query(places, distance_upper_bound=self.pitch * 0.501)[0] < np.inf
        if self._mesh is not None:
            triangle = self._mesh.find_simplex(places[~inside], tol=1e-9)
            inside[~inside] = (triangle >= 0) & self._solid[triangle]
        return np.asarray(inside)


def _solid_triangles(mesh: Delaunay, largest_filled_hole: int) -> Array:
    a, b, c = mesh.points[mesh.simplices].transpose(1, 0, 2) @ [1, 1j]
    area = np.abs(((b - a).conj() * (c - a)).imag) / 2
    radius = np.abs((a - b) * (b - c) * (c - a)) / (4 * area + 1e-300)
    # On a grid, one missing spot leaves circles 1.41 times the usual or more. Irregular layouts
    # leave larger ones by chance.
    low, usual, high = np.quantile(radius, [0.25, 0.5, 0.75])
    solid = radius <= 1.35 * usual + 3 * min(high - low, 2 * (usual - low))

    outside = len(solid)
    own, other = np.repeat(np.arange(outside), 3), mesh.neighbors.ravel() % (outside + 1)
    is_open = np.append(~solid, True)
    joined = is_open[own] & is_open[other]
    gap = _components(own[joined], other[joined], outside + 1)
    # By Pick's theorem, each missing spot adds the area of two triangles.
    missing = np.bincount(gap[:-1], area / np.median(area) - 1) / 2
    return np.asarray(
        solid | ((gap[:-1] != gap[-1]) & (missing[gap[:-1]] < largest_filled_hole + 0.5))
    )


def _components(ends: Array, other_ends: Array, n: int) -> Array:
    graph = sparse.coo_array((np.ones(len(ends), bool), (ends, other_ends)), (n, n))
    return np.asarray(connected_components(graph, directed=False)[1])

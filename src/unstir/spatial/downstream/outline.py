"""The tissue that a set of spots covers, with its holes and separate pieces."""

from itertools import pairwise, product

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import Delaunay, KDTree, QhullError

from unstir.engine.arrays import Array
from unstir.engine.parallel.blocks import map_items

_TILE_SPOTS = 10_000
_MOST_STEPS = 200  # only guards against cycling among triangles without area


class Tissue:
    """The small triangles between spots, and a disc around each spot. Any layout will do.

    Many spots are triangulated in tiles, each with a margin that holds any small triangle or hole
    that reaches into it.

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
        distances = self.tree.query(probes, min(5, len(points)))[0].reshape(len(probes), -1)
        self.pitch = float(np.median(distances[:, :3][:, -1]))
        self._reach = self.pitch  # no tissue is farther from a spot
        low, usual, high = np.quantile(distances[:, -1], [0.25, 0.5, 0.75])
        expected = 1.1 * usual + 4 * (high - low)  # the radius of the largest small triangle
        while True:
            self._cuts, self._tiles = _tiled(points, 1.5 * (largest_filled_hole + 3) * expected)
            tiles = list(self._tiles.values())
            if not tiles:  # the spots lie on a line
                self.pieces = np.zeros(len(points), int)
                return
            largest = _largest_small(np.concatenate([tile.radius[tile.is_own] for tile in tiles]))
            if largest <= expected or not any(map(len, self._cuts)):
                break
            expected = 1.2 * largest
        area = float(np.median(np.concatenate([tile.area[tile.is_own] for tile in tiles])))
        links = map_items(lambda tile: tile.fill(largest, area, largest_filled_hole), tiles)
        ends, other_ends = np.hstack(links)
        self.pieces = _components(ends, other_ends, len(points))
        self._reach = max(self._reach, *(tile.radius[tile.solid].max(initial=0) for tile in tiles))

    def covers(self, places: Array) -> Array:
        distances, nearest = self.tree.query(places, distance_upper_bound=1.01 * self._reach)
        inside = distances < 0.501 * self.pitch
        rest = np.flatnonzero(~inside & (distances < np.inf))
        column, row = (np.searchsorted(cuts, places[rest, i]) for i, cuts in enumerate(self._cuts))
        numbers = column * (len(self._cuts[1]) + 1) + row
        for number in self._tiles.keys() & np.unique(numbers).tolist():
            here = rest[numbers == number]
            inside[here] = self._tiles[number].covers(places[here], nearest[here])
        return np.asarray(inside)


class _Tile:
    """The triangles among some `spots`. Its own are those whose centre lies within the `box`."""

    def __init__(self, points: Array, spots: Array, box: Array) -> None:
        own = points[spots]
        self._origin = own.min(axis=0)  # Qhull's tolerance grows with the coordinates
        self._spots, self._mesh = spots, Delaunay(own - self._origin)
        self._corners = self._mesh.points @ [1, 1j]
        # Not `vertex_to_simplex`, which has no room for the point that Qhull adds at infinity.
        self._triangle_at = np.zeros(len(spots) + 1, int)
        self._triangle_at[self._mesh.simplices.T] = np.arange(len(self._mesh.simplices))
        repeated, triangle, _ = self._mesh.coplanar.T  # these spots are no corners
        self._triangle_at[repeated] = triangle
        a, b, c = self._corners[self._mesh.simplices.T]
        self.area = np.abs(((b - a).conj() * (c - a)).imag) / 2
        self.radius = np.abs((a - b) * (b - c) * (c - a)) / (4 * self.area + 1e-300)
        self.is_own = _within(own[self._mesh.simplices].mean(axis=1), box)
        self._is_own_spot = _within(own, box)

    def fill(self, largest_radius: float, usual_area: float, largest_filled_hole: int) -> Array:
        """Find the solid triangles, and return pairs of spots that they join, as two rows."""
        solid, mesh = self.radius <= largest_radius, self._mesh
        outside = len(solid)
        own, other = np.repeat(np.arange(outside), 3), mesh.neighbors.ravel() % (outside + 1)
        is_open = np.append(~solid, True)
        joined = is_open[own] & is_open[other]
        gap = _components(own[joined], other[joined], outside + 1)
        # By Pick's theorem, each missing spot adds the area of two triangles.
        missing = np.bincount(gap[:-1], self.area / usual_area - 1) / 2
        is_filled = (gap[:-1] != gap[-1]) & (missing[gap[:-1]] < largest_filled_hole + 0.5)
        self.solid = solid | is_filled
        corners = mesh.simplices[self.solid & self._is_own_spot[mesh.simplices].any(axis=1)]
        return np.asarray(self._spots[np.array([corners[:, :2].ravel(), corners[:, 1:].ravel()])])

    def covers(self, places: Array, nearest: Array) -> Array:
        """Walk from the `nearest` spots. `find_simplex` would first build tables, on one thread."""
        mesh, targets = self._mesh, (places - self._origin) @ [1, 1j]
        starts = np.searchsorted(self._spots, nearest).clip(max=len(self._spots) - 1)
        triangle, walking = self._triangle_at[starts], np.arange(len(places))
        for _ in range(_MOST_STEPS):
            rays = self._corners[mesh.simplices[triangle[walking]]] - targets[walking, None]
            # Corners run anticlockwise, so an area is negative if the place is beyond that side.
            areas = (rays[:, [1, 2, 0]].conj() * rays[:, [2, 0, 1]]).imag
            is_beyond = areas.min(axis=1) < -1e-9 * np.abs(areas).sum(axis=1)
            walking, side = walking[is_beyond], areas.argmin(axis=1)[is_beyond]
            triangle[walking] = mesh.neighbors[triangle[walking], side]
            if not len(walking := walking[triangle[walking] >= 0]):
                break
        return np.asarray((triangle >= 0) & self.solid[triangle])


def _tiled(points: Array, margin: float) -> tuple[list[Array], dict[int, _Tile]]:
    """Where each axis is cut, and the tiles that have triangles, numbered column by column."""
    most = int(np.sqrt(len(points) / _TILE_SPOTS))
    counts = (int(min(most, np.ptp(axis) / (6 * margin + 1e-300))) for axis in points.T)
    cuts = [
        np.quantile(axis, np.arange(1, n) / n) for axis, n in zip(points.T, counts, strict=True)
    ]
    across, down = (np.array(list(pairwise([-np.inf, *axis, np.inf]))) for axis in cuts)
    wider = np.array([-margin, margin])
    columns = [np.flatnonzero(_within(points[:, :1], span[None] + wider)) for span in across]

    def tile_at(place: tuple[int, int]) -> _Tile | None:
        spots, box = columns[place[0]], np.array([across[place[0]], down[place[1]]])
        spots = spots[_within(points[spots], box + wider)]
        try:
            return _Tile(points, spots, box) if len(spots) else None
        except QhullError:
            return None

    tiles = map_items(tile_at, list(product(range(len(across)), range(len(down)))))
    return cuts, {number: tile for number, tile in enumerate(tiles) if tile}


def _within(places: Array, box: Array) -> Array:
    """`box` has a row for each axis, with its two ends."""
    return np.asarray(((places > box[:, 0]) & (places <= box[:, 1])).all(axis=1))


def _largest_small(radii: Array) -> float:
    # On a grid, one missing spot leaves circles 1.41 times the usual or more. Irregular layouts
    # leave larger ones by chance.
    low, usual, high = np.quantile(radii, [0.25, 0.5, 0.75])
    return float(1.35 * usual + 3 * min(high - low, 2 * (usual - low)))


def _components(ends: Array, other_ends: Array, n: int) -> Array:
    graph = sparse.coo_array((np.ones(len(ends), bool), (ends, other_ends)), (n, n))
    return np.asarray(connected_components(graph, directed=False)[1])

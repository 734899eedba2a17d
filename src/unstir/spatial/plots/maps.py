"""Draw one value for each spot at its position."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from scipy.spatial import KDTree

from unstir.engine.arrays import Array
from unstir.spatial.data.lattice import axis_scales

_MOST_DISCS = 12_000  # more are drawn as an image
_PIXELS = 320


class SpotMap:
    """Spots laid out for drawing. Sections go side by side, and y runs downward as in images."""

    def __init__(
        self, coordinates: Array, sections: Array | None = None, is_grid: bool = False
    ) -> None:
        self._disc = 1.45 if is_grid else 1.08  # gaps between fine points would pale their colours
        self._placed = np.isfinite(coordinates).all(axis=1)
        points = (coordinates * axis_scales(coordinates))[self._placed, :2]
        if sections is not None:
            points = _side_by_side(points, pd.factorize(sections[self._placed])[0])
        self._points = points
        distinct = np.unique(points @ [1, 1j])
        distinct = np.column_stack([distinct.real, distinct.imag])
        probes = distinct[:: len(distinct) // 2000 + 1]
        gaps = KDTree(distinct, balanced_tree=False).query(probes, 3)[0][:, -1]
        self._spacing = (
            float(np.median(gaps)) if len(distinct) > 2 else float(np.ptp(points)) or 1.0
        )
        self._low, self._high = (
            points.min(axis=0) - self._spacing,
            points.max(axis=0) + self._spacing,
        )

    @property
    def aspect(self) -> float:
        """Height over width, within what a page can hold."""
        width, height = self._high - self._low
        return float(np.clip(height / width, 0.3, 1.6))

    def draw(self, ax: Axes, values: Array, *, average: bool = True, **style: Any) -> Any:
        """Returns what a colour bar needs. Categories must not be averaged within a pixel."""
        values = np.asarray(values, float)[self._placed]
        if len(values) > _MOST_DISCS:
            image, extent = self._rasterised(values, average)
            drawn: Any = ax.imshow(image, extent=extent, interpolation="nearest", **style)
        else:
            size, low, high = (
                self._spacing * self._disc,
                style.pop("vmin", None),
                style.pop("vmax", None),
            )
            drawn = EllipseCollection(
                size,
                size,
                0,
                units="xy",
                offsets=self._points,
                offset_transform=ax.transData,
                linewidths=0,
                **style,
            )
            drawn.set_array(values)
            drawn.set_clim(low, high)
            ax.add_collection(drawn, autolim=False)
        ax.set(xlim=(self._low[0], self._high[0]), ylim=(self._high[1], self._low[1]), aspect=1)
        ax.set_axis_off()
        return drawn

    def _rasterised(
        self, values: Array, average: bool
    ) -> tuple[Array, tuple[float, float, float, float]]:
        pixel = max(self._spacing * 1.05, float((self._high - self._low).max()) / _PIXELS)
        columns, rows = ((self._high - self._low) / pixel + 1.25).astype(int)
        known = np.isfinite(values)
        column, row = ((self._points[known] - self._low) / pixel + 0.25).astype(int).T
        cell, image = row * columns + column, np.full(rows * columns, np.nan)
        if average:
            count = np.bincount(cell, minlength=image.size)
            np.divide(
                np.bincount(cell, values[known], image.size), count, out=image, where=count > 0
            )
        else:
            image[cell] = values[known]
        left, top = self._low
        return image.reshape(rows, columns), (left, left + columns * pixel, top + rows * pixel, top)


def _side_by_side(points: Array, section: Array) -> Array:
    points = points - pd.DataFrame(points).groupby(section).transform("min").to_numpy()
    row, column = np.divmod(section, np.ceil(np.sqrt(section.max() + 1)))
    return np.asarray(points + 1.08 * points.max(axis=0) * np.column_stack([column, row]))

"""Many small panels on one pair of axes, which draws far faster than axes for each."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from unstir.cytometry.plots.short_names import short_names
from unstir.engine.arrays import Array
from unstir.report.style import axes_or_new

_WIDTH = 12.0
_TITLE_ROW = 112  # characters that fit across the figure
_MARGINS = np.array([0.05, 0.13]), np.array([0.9, 0.7])  # a panel's corner and extent in its tile


def tile_columns(n: int) -> int:
    return 4 if n <= 12 else 5 if n <= 25 else 7


def tiles_size(n: int, aspect: float) -> tuple[float, float]:
    """Inches for `n` tiles that are `aspect` times as high as wide."""
    columns = tile_columns(n)
    side = _WIDTH / columns
    return side * min(n, columns), side * aspect * -(-n // columns)


class Tiles:
    """A grid of titled panels. Within a panel, both coordinates run from 0 to 1."""

    def __init__(self, ax: Axes | None, titles: list[str], aspect: float) -> None:
        self.ax = axes_or_new(ax, tiles_size(len(titles), aspect))
        self.columns = min(tile_columns(len(titles)), len(titles))
        self.ax.set(xlim=(0, self.columns), ylim=(len(titles) // -self.columns, 0))
        self.ax.set_axis_off()
        for i, title in enumerate(short_names(titles, _TITLE_ROW // tile_columns(len(titles)))):
            self.text(i, 0.5, 1.04, title, size=10, ha="center", va="bottom")

    def place(self, i: int, x: Array | float, y: Array | float) -> Array:
        """Points of panel `i` on the axes, shape (..., 2)."""
        row, column = divmod(i, self.columns)
        points = np.stack(np.broadcast_arrays(x, y), axis=-1)
        return np.asarray(points * _MARGINS[1] + _MARGINS[0] + [column, -row - 1])

    def text(self, i: int, x: float, y: float, text: str, **style: Any) -> None:
        x, y = self.place(i, x, y)
        self.ax.text(x, y, text, in_layout=False, **style)

"""What all plots share: axes, colours, and users' names as plain text."""

from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

# The palettes of Okabe and Ito and of Paul Tol, both made for colour-blind readers.
_DISTINCT = (
    "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442",
    "#332288", "#999933", "#882255", "#44aa99", "#000000", "#ffaabb", "#117733",
    "#aa4499", "#bbcc33", "#99ddff", "#663333", "#ee8866", "#777777",
)  # fmt: skip
MOST_COLOURS = len(_DISTINCT)
ACCENT, CONTRAST, MUTED = _DISTINCT[0], _DISTINCT[5], "#cccccc"


def colours(n: int) -> list[str]:
    """One colour for each of `n` categories. Past twenty they cannot all be told apart."""
    extra = mpl.colormaps["turbo"](np.arange(max(n - len(_DISTINCT), 0)) * 0.618 % 1)
    return [*_DISTINCT[:n], *map(to_hex, extra)]


def plain(name: object, longest: int = 32) -> str:
    """A user's name for a label: shortened, never read as mathematics or hidden from a legend."""
    text = " ".join(str(name).split())
    if len(text) > longest:
        text = f"{text[: longest // 2]}…{text[-(longest // 2 - 1) :]}"
    return " " * text.startswith("_") + text.replace("$", r"\$")


def axes_or_new(ax: Axes | None, size: tuple[float, float] = (5, 4)) -> Axes:
    """The axes that a plot function draws on; new ones belong to pyplot, so notebooks show them."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def panels(
    n: int = 1, columns: int = 1, size: tuple[float, float] = (5, 4), **options: Any
) -> tuple[Figure, list[Axes]]:
    """A figure for a report, with `n` axes of `size` inches each. It needs no display."""
    columns = min(columns, n)
    rows = -(-n // columns)
    figure = Figure((size[0] * columns, size[1] * rows), **{"layout": "constrained", **options})
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(n)]

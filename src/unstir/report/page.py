"""One self-contained HTML page of text, tables and figures."""

import base64
import io
import warnings
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
import pandas as pd

from unstir import __version__
from unstir.engine.arrays import Array
from unstir.engine.parallel.blocks import meanwhile

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Page:
    """Add blocks in reading order, then `write`. All text is escaped."""

    def __init__(self, title: str, summary: str = "") -> None:
        self.title, self.summary = title, summary
        self._blocks: list[dict[str, Any]] = []

    def section(self, heading: str, text: str = "") -> None:
        self._blocks.append({"kind": "section", "heading": heading, "text": text})

    def text(self, text: str) -> None:
        self._blocks.append({"kind": "text", "text": text})

    def facts(self, facts: Mapping[str, object]) -> None:
        pairs = [(name, _formatted(value)) for name, value in facts.items()]
        self._blocks.append({"kind": "facts", "facts": pairs})

    def table(self, frame: pd.DataFrame, *, index: bool = True) -> None:
        """A long table scrolls within the page."""
        header = [frame.index.name or ""] * index + list(frame.columns)
        rows = [list(map(_formatted, row)) for row in frame.itertuples(index=index, name=None)]
        numeric = [False] * index + [pd.api.types.is_numeric_dtype(t) for t in frame.dtypes]
        self._blocks.append({"kind": "table", "header": header, "rows": rows, "numeric": numeric})

    def figure(self, figure: "Figure", description: str, dpi: int = 110) -> None:
        """The `description` is for screen readers."""
        from matplotlib.backends.backend_agg import FigureCanvasAgg

        figure.set_dpi(dpi)
        canvas: Any = FigureCanvasAgg(figure)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            canvas.draw()  # `savefig` would go through the figure twice
        pixels = np.asarray(canvas.buffer_rgba())
        self._blocks.append(
            {
                "kind": "figure",
                "description": description,
                "data": meanwhile(lambda: _encoded(pixels)),
                "width": round(88 * figure.get_figwidth()),
            }
        )

    def write(self, path: Path, warnings: Sequence[str] = ()) -> None:
        source = files("unstir.report").joinpath("page.html").read_text(encoding="utf-8")
        html = jinja2.Template(source, autoescape=True, trim_blocks=True).render(
            page=self, blocks=self._blocks, warnings=warnings, version=__version__
        )
        path.write_text(html, encoding="utf-8", errors="replace")


def _encoded(pixels: Array) -> str:
    from matplotlib.image import imsave

    image, options = io.BytesIO(), {"compress_level": 3}
    imsave(image, pixels, format="png", origin="upper", pil_kwargs=options)
    return base64.b64encode(image.getvalue()).decode()


def _formatted(value: object) -> str:
    if value is None or value is pd.NA or value != value:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if pd.api.types.is_float(value):
        return f"{value:,.0f}" if 1e3 <= abs(float(str(value))) < 1e12 else f"{value:.4g}"
    return f"{value:,}" if pd.api.types.is_integer(value) else str(value)

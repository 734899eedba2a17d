"""Plots of a `Comparison`. Each draws on `ax`, or on new axes, and returns them."""

from __future__ import annotations

from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from unstir.compare.sentences import label
from unstir.compare.testing import LEVEL
from unstir.engine.arrays import Array
from unstir.errors import InputError, listing
from unstir.report.style import ACCENT, CONTRAST, MUTED, axes_or_new, colours, plain

if TYPE_CHECKING:
    from unstir.compare.analysis import Comparison
    from unstir.compare.measures import Measure

_MOST_NAMED = 16  # samples on a map; among more, only those far out
_FAR_OUT = 3  # times the median distance from the middle
_MARKERS = "os^DvP<X>*"


def points(result: Comparison, part: object, feature: str = "", ax: Axes | None = None) -> Axes:
    """Every sample's value of a part, or of a marker or gene within it. Blocks are joined."""
    ax, design = axes_or_new(ax, (3.2, 3)), result.design
    table = result.differences
    rows = table[(table["part"] == str(part)) & (table["feature"] == feature)]
    if rows.empty:
        raise InputError(f"{f'{feature} in ' * bool(feature)}{part} was not compared.")
    measure = result.measures[rows["measure"].iloc[0]]
    y = measure.shown[(measure.keys == [str(part), feature]).all(axis=1)][0]
    if design.is_trend:
        x, colour = design.by.to_numpy(), np.full(len(y), ACCENT)
        ax.set_xlabel(plain(design.by.name))
    else:
        groups, names = design.by.cat.codes.to_numpy(), design.by.cat.categories
        order = np.arange(len(y)) if design.paired is None else design.blocks
        x, colour = groups + 0.36 * (order * 0.618 % 1 - 0.5), np.array(colours(len(names)))[groups]
        means = pd.Series(y).groupby(groups).mean()
        ax.hlines(means, means.index - 0.3, means.index + 0.3, "black", linewidth=1)
        slant: Any = {"rotation": 30, "ha": "right"} if sum(map(len, names)) > 26 else {}
        ax.set_xticks(range(len(names)), [plain(name, 16) for name in names], **slant)
        ax.set_xlim(-0.6, len(names) - 0.4)
    if design.paired is not None:
        path = pd.DataFrame({"x": x, "y": y}).groupby([design.blocks, x]).mean()
        for _, block in path.groupby(level=0):
            ax.plot(block["x"], block["y"], color=MUTED, linewidth=1, zorder=1)
    ax.scatter(x, y, 22, colour, zorder=2, clip_on=False)
    if measure.is_logged:
        ax.set_ylim(bottom=0)
    surest = next(rows.itertuples())
    ax.set_title(f"{fill(plain(label(surest), 56), 30)}\nq = {surest.q:.2g}", fontsize=10)
    ax.set_ylabel(measure.unit)
    return ax


def effects(
    result: Comparison,
    measure: str = "abundance",
    contrast: str | None = None,
    most: int = 25,
    ax: Axes | None = None,
) -> Axes:
    """The surest effects, with their 95% intervals."""
    rows = _rows(result, measure, contrast).head(most).sort_values("effect")
    ax, y = axes_or_new(ax, (5, 1 + 0.2 * len(rows))), np.arange(len(rows))
    ax.axvline(0, color=MUTED, linewidth=1, zorder=0)
    ax.hlines(y, rows["lower"], rows["upper"], list(_colours(rows)))
    ax.scatter(rows["effect"], y, 18, _colours(rows))
    names = [plain(label(r), 44) + " (follows)" * (r.role == "follows") for r in rows.itertuples()]
    ax.set_yticks(y, names, fontsize=8)
    ax.set(xlabel=_axis_name(result, rows), ylim=(-0.7, len(rows) - 0.3))
    return ax


def volcano(
    result: Comparison,
    measure: str = "abundance",
    contrast: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each effect against its p-value. Findings are in colour."""
    ax, rows = axes_or_new(ax), _rows(result, measure, contrast)[::-1]
    height = -np.log10(np.maximum(rows["p"], 1e-300))
    ax.axvline(0, color=MUTED, linewidth=1, zorder=0)
    ax.scatter(rows["effect"], height, 18 if len(rows) < 300 else 5, _colours(rows), linewidths=0)
    ax.set(xlabel=_axis_name(result, rows), ylabel="-log10 p", ylim=(0, None))
    return ax


def sample_map(result: Comparison, shapes: str | None = None, ax: Axes | None = None) -> Axes:
    """The first two principal components of all that was measured.

    Colours are the groups. `shapes` names a column of the sheet, by default the first adjustment.
    """
    ax, design = axes_or_new(ax, (6, 4.5)), result.design
    places, shares = _principal_components(list(result.measures.values()))
    factors = [name for name, x in design.adjustments.items() if x.dtype == "category"]
    shapes = shapes or next(iter(factors), None)
    kinds, names = pd.factorize(result.samples.column(shapes) if shapes else np.zeros(len(places)))
    if design.is_trend:
        shading: Any = {"cmap": "viridis", "vmin": design.by.min(), "vmax": design.by.max()}
        colour = design.by.to_numpy()
    else:
        shading, palette = {}, colours(len(design.by.cat.categories))
        colour = np.array(palette)[design.by.cat.codes]
        for name, shade in zip(design.by.cat.categories, palette, strict=True):
            ax.scatter([], [], color=shade, label=plain(name))
    for kind, name in enumerate(names):
        marker = _MARKERS[kind % len(_MARKERS)]
        (x, y), own = places[kinds == kind].T, colour[kinds == kind]
        drawn = ax.scatter(x, y, 36, own, marker=marker, **shading)
        if shapes and kind < len(_MARKERS):
            ax.scatter([], [], color="grey", marker=marker, label=plain(f"{shapes} {name}"))
    if design.is_trend:
        ax.figure.colorbar(drawn, ax=ax, label=plain(design.by.name))
    if shapes or not design.is_trend:
        above: Any = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": 3}
        beside: Any = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
        ax.legend(frameon=False, **above if design.is_trend else beside)
    distance = np.hypot(*(places - np.median(places, axis=0)).T)
    is_named = (len(places) <= _MOST_NAMED) | (distance > _FAR_OUT * np.median(distance))
    for i in np.flatnonzero(is_named)[np.argsort(-distance[is_named])][:_MOST_NAMED]:
        name = plain(design.by.index[i], 22)
        ax.annotate(name, places[i], (4, 4), textcoords="offset points", fontsize=7)
    ax.margins(0.15)
    ax.set(xlabel=f"component 1 ({shares[0]:.0%})", ylabel=f"component 2 ({shares[1]:.0%})")
    return ax


def _principal_components(measures: list[Measure]) -> tuple[Array, Array]:
    """Each measure weighs the same, whatever its scale and its number of features."""
    gram: Array = np.zeros((measures[0].values.shape[1],) * 2)
    for measure in measures:
        frame = pd.DataFrame(measure.values)
        centred = frame.sub(frame.mean(axis=1), axis=0).fillna(0).to_numpy()
        gram += centred.T @ centred / ((centred**2).sum() or 1)
    sizes, axes = (x[..., ::-1][..., :2] for x in np.linalg.eigh(gram))
    sizes = np.maximum(sizes, 0)
    return axes * np.sqrt(sizes), sizes / np.trace(gram)


def _rows(result: Comparison, measure: str, contrast: str | None) -> pd.DataFrame:
    table, contrasts = result.differences.dropna(subset="p"), result.design.contrasts
    rows = table[(table["measure"] == measure) & (table["contrast"] == (contrast or contrasts[0]))]
    if rows.empty:
        raise InputError(
            f"Choose a measure from {listing(table['measure'].unique())}, and a contrast from "
            f"{listing(contrasts)}."
        )
    return rows


def _colours(rows: pd.DataFrame) -> Array:
    return np.where(rows["q"] < LEVEL, np.where(rows["effect"] > 0, CONTRAST, ACCENT), "#999999")


def _axis_name(result: Comparison, rows: pd.DataFrame) -> str:
    scale = result.measures[rows["measure"].iloc[0]].scale
    return f"difference of {scale}, {plain(rows['contrast'].iloc[0], 40)}"

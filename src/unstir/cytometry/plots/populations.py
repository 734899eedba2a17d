"""Plots of a fitted model. Each draws on the axes given, or on new ones, and returns them."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.patches import Patch

from unstir.cytometry.cohort.pooling import Cohort
from unstir.cytometry.model.estimator import PopulationModel
from unstir.cytometry.plots.embedding import embed
from unstir.cytometry.plots.layouts import dendrogram, label_offsets, population_places
from unstir.cytometry.plots.short_names import short_names
from unstir.cytometry.plots.tiles import Tiles
from unstir.engine.arrays import Array
from unstir.errors import InputError, listing
from unstir.report.style import ACCENT, CONTRAST, MUTED, axes_or_new, colours, plain

DENSITY_ASPECT, MAP_ASPECT = 0.68, 0.85
PLOTTED_EVENTS = 100_000
_MOST_OVERLAID = _MOST_COLOURS = 20
_GREYS = ["#bbbbbb", "#dddddd"]
_MOST_NAMED_SAMPLES = 100
_MOST_DOTS, _EMBEDDED_EVENTS = 8000, 2500
_COLOUR_MAP = "viridis"


def marker_densities(model: PopulationModel, events: Any = None, ax: Axes | None = None) -> Axes:
    """Each marker's fitted density (grey), mixture (dashed) and cutoffs, with `events` overlaid.

    Events from a `Cohort` get a line for each of its first twenty samples.
    """
    learned = model.learned_
    tiles = Tiles(ax, model.markers_, DENSITY_ASPECT)
    samples = {} if events is None else _scaled_samples(model, events)
    areas, components, cutoffs, overlays = [], [], [], []
    for j, marker in enumerate(learned.markers):
        grid, step = marker.grid, marker.grid[1] - marker.grid[0]
        x = np.linspace(0, 1, len(grid))
        lines = [marker.smoothed(values[:, j]) / max(len(values), 1) for values in samples.values()]
        top = max(curve.max() for curve in [marker.shares, *lines])
        # Square roots keep rare populations visible.
        areas.append(tiles.place(j, np.r_[0, x, 1], np.r_[0, (marker.shares / top) ** 0.5, 0]))
        heights = np.minimum(marker.component_densities() * step / top, 1) ** 0.5
        components += list(tiles.place(j, x, np.where(heights > 0.01, heights, np.nan)))
        overlays += [tiles.place(j, x, (line / top) ** 0.5) for line in lines]
        places = np.clip((marker.cutoffs - grid[0]) / np.ptp(grid), 0, 1)
        cutoffs += [tiles.place(j, place, np.array([0, 1])) for place in places]
        ends = grid[[0, -1]] * learned.scaling.unit[j] + learned.scaling.centre[j]
        _label_axis(tiles, j, np.r_[places, 0, 1], ends)
    palette = colours(len(samples))
    tiles.ax.add_collection(PolyCollection(areas, facecolors="#dddddd"))
    tiles.ax.add_collection(LineCollection(components, colors="#444444", lw=0.7, linestyles="--"))
    tiles.ax.add_collection(LineCollection(overlays, colors=palette or ACCENT, lw=0.9))
    tiles.ax.add_collection(LineCollection(cutoffs, colors=CONTRAST, lw=1.5))
    if len(samples) > 1:
        names = short_names(samples, 22)
        _legend(tiles.ax, names, palette, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=5)
    return tiles.ax


def heat_map(model: PopulationModel, ax: Axes | None = None) -> Axes:
    """Mean expression, from each marker's lowest values to its highest, beside the merge tree."""
    k, d = model.means_.shape
    ax = axes_or_new(ax, heat_map_size(model))
    order, branches = dendrogram(model)
    image = ax.imshow(
        _relative(model, model.means_)[order], _COLOUR_MAP, vmin=0, vmax=1, aspect="auto"
    )
    width = max(d / 5, 0.5) * bool(branches)
    ax.add_collection(
        LineCollection([b * [-width, 1] - [0.5, 0] for b in branches], colors="#444444", lw=1)
    )
    ax.set(xlim=(-0.5 - 1.03 * width, d - 0.5), ylim=(k - 0.5, -0.5))
    ax.set_xticks(range(d), short_names(model.markers_, 20), rotation=90, size=9)
    ax.set_yticks(range(k), np.array(population_names(model))[order], size=9)
    ax.yaxis.tick_right()
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    bar = ax.figure.colorbar(image, ax=ax, shrink=min(1, 8 / k), aspect=12, ticks=[0, 1], pad=0.02)
    bar.set_ticklabels(["low", "high"])
    return ax


def heat_map_size(model: PopulationModel) -> tuple[float, float]:
    return min(4 + 0.4 * len(model.markers_), 12), 1.4 + 0.21 * max(model.n_populations_, 5)


def population_map(model: PopulationModel, ax: Axes | None = None) -> Axes:
    """Similar populations lie close together. Larger dots are more abundant; colours are types."""
    ax = axes_or_new(ax, (7, 5))
    places, table = population_places(model), model.populations_
    codes, names = pd.factorize(table.get("cell_type", table.index))
    palette = _palette(len(names))
    ax.scatter(
        places[:, 0],
        places[:, 1],
        500 * _dot_sizes(model),
        np.array(palette)[codes],
        alpha=0.75,
        lw=0,
    )
    for number, offset in enumerate(label_offsets(places)):
        line: Any = {"arrowstyle": "-", "lw": 0.4, "shrinkA": 0, "shrinkB": 0}
        spot = places[number] + offset
        ax.annotate(
            str(number), places[number], spot, ha="center", va="center", size=9, arrowprops=line
        )
    if "cell_type" in table:
        named = [plain(name) for name in names[:_MOST_COLOURS]]
        _legend(ax, named, palette, loc="center left", bbox_to_anchor=(1, 0.5))
    ax.set(xlim=(-0.12, 1.12), ylim=(-0.12, 1.12), aspect="equal")
    ax.set_axis_off()
    return ax


def marker_maps(model: PopulationModel, ax: Axes | None = None) -> Axes:
    """The population map once for each marker, from dark for low to yellow for high."""
    tiles, (x, y) = Tiles(ax, model.markers_, MAP_ASPECT), 0.07 + 0.86 * population_places(model).T
    d = len(model.markers_)
    places = np.concatenate([tiles.place(j, x, y) for j in range(d)])
    sizes = np.tile(_dot_sizes(model) * 2500 / max(tiles.columns, 4) ** 2, d)
    shades = _relative(model, model.means_).T.ravel()
    tiles.ax.scatter(
        places[:, 0], places[:, 1], sizes, shades, cmap=_COLOUR_MAP, vmin=0, vmax=1, lw=0
    )
    frames = [tiles.place(j, np.array([0, 1, 1, 0]), np.array([0, 0, 1, 1])) for j in range(d)]
    tiles.ax.add_collection(PolyCollection(frames, facecolors="none", edgecolors=MUTED, lw=0.6))
    return tiles.ax


def profiles(
    model: PopulationModel, populations: list[int] | None = None, ax: Axes | None = None
) -> Axes:
    """A column of bars for each population: each marker's mean and SD, orange above its cutoff."""
    chosen = list(range(model.n_populations_)) if populations is None else populations
    k, d = len(chosen), len(model.markers_)
    ax = axes_or_new(ax, profiles_size(model, k))
    means, sds = model.means_.loc[chosen], model.sds_.loc[chosen]
    left, y = np.broadcast_arrays(np.arange(k)[:, None], np.arange(d))
    ends, low, high = (left + 0.9 * _relative(model, v) for v in (means, means - sds, means + sds))
    corners = [(left, y - 0.4), (ends, y - 0.4), (ends, y + 0.4), (left, y + 0.4)]
    last = [
        cutoffs[-1] if len(cutoffs) else np.inf for cutoffs in list(model.cutoffs_.values())[:d]
    ]
    shades = np.where(means.to_numpy() > last, "#e69f00", "#9ecae1").ravel().tolist()
    ax.add_collection(PolyCollection(_paths(corners), facecolors=shades))
    ax.add_collection(LineCollection(_paths([(low, y), (high, y)]), colors="#333333", lw=0.8))
    ax.vlines(range(k), -0.5, d - 0.5, MUTED, lw=0.6)
    ax.set(xlim=(0, k), ylim=(d - 0.5, -0.5))
    names = np.array(population_names(model, 20))[chosen]
    tilt: dict[str, Any] = {"rotation": 30, "ha": "left"} if model.cell_types_.all_names else {}
    ax.set_xticks(np.arange(k) + 0.3, names, size=9, **tilt)
    ax.set_yticks(range(d), short_names(model.markers_, 20), size=9)
    ax.xaxis.tick_top()
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    return ax


def profiles_size(model: PopulationModel, n_populations: int) -> tuple[float, float]:
    height = 0.6 + 0.7 * bool(model.cell_types_.all_names) + 0.19 * len(model.markers_)
    return min(2 + 0.9 * n_populations, 12), height


def scatter(model: PopulationModel, events: Any, x: str, y: str, ax: Axes | None = None) -> Axes:
    """Events on two markers, coloured by population, with the cutoffs."""
    if unknown := {x, y} - set(model.markers_):
        raise InputError(
            f"{listing(unknown)} is not among the markers {listing(model.markers_, 60)}."
        )
    ax = axes_or_new(ax, (4, 4))
    values = model.marker_values(events)
    values = values[:: len(values) // _MOST_DOTS + 1]
    labels = model.classifier().labels(values).population
    columns = [model.markers_.index(name) for name in (x, y)]
    for number, colour in enumerate(_palette(model.n_populations_)):  # the rare ones on top
        ax.plot(
            *values[labels == number][:, columns].T,
            ".",
            color=colour,
            ms=2.5,
            mew=0,
            zorder=2 - (colour in _GREYS),
        )
    low, high = model.learned_.scaling.limits[:, columns]
    margin = 0.08 * np.maximum(high - low, model.learned_.scaling.unit[columns] / 10)
    (left, bottom), (right, top) = low - margin, high + margin
    ax.vlines(model.cutoffs_[x], bottom, top, "#444444", "--", lw=0.7)
    ax.hlines(model.cutoffs_[y], left, right, "#444444", "--", lw=0.7)
    names = np.array(short_names(model.markers_, 24))[columns]
    ax.set(xlim=(left, right), ylim=(bottom, top), xlabel=names[0], ylabel=names[1])
    ax.locator_params(nbins=4)
    return ax


def event_map(model: PopulationModel, events: Any, ax: Axes | None = None) -> Axes:
    """An embedding of some events, coloured by population; for several samples, also by sample."""
    events = model.suited(events).cells(PLOTTED_EVENTS) if isinstance(events, Cohort) else events
    ax, values = axes_or_new(ax, (11, 5)), model.marker_values(events)
    rows = np.arange(0, len(values), len(values) // _EMBEDDED_EVENTS + 1)
    labels = model.classifier().labels(values[rows]).population
    rows, labels = rows[labels >= 0], labels[labels >= 0]
    ax.set_aspect("equal")
    ax.set_axis_off()
    if not len(rows):
        return ax
    places = embed(model.learned_.scaling.apply(values[rows]))
    ax.scatter(
        places[:, 0], places[:, 1], 5, np.array(_palette(model.n_populations_))[labels], lw=0
    )
    for number in np.unique(labels):
        x, y = np.median(places[labels == number], axis=0)
        ax.text(x, y, str(number), ha="center", va="center", size=9, weight="bold")
    if getattr(getattr(events, "index", None), "name", None) == "sample":
        codes, names = pd.factorize(events.index[rows])
        if len(names) > 1:
            order = np.random.default_rng(0).permutation(len(rows))  # no sample on top
            x, y = places[order].T
            ax.scatter(
                x + 1.1 * np.ptp(x), y, 5, np.array(_palette(len(names)))[codes[order]], lw=0
            )
            shown = short_names(names[:_MOST_COLOURS], 20)
            _legend(ax, shown, _palette(len(names)), loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def abundance(model: PopulationModel, counts: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Each sample's percentages. `counts` has a row per sample and a column per population."""
    ax = axes_or_new(ax, abundance_size(model, len(counts)))
    values = counts.reindex(columns=range(model.n_populations_), fill_value=0).to_numpy(float)
    shares = 100 * values / np.maximum(values.sum(axis=1, keepdims=True), 1e-300)
    right, y = np.broadcast_arrays(shares.cumsum(axis=1), np.arange(len(shares))[:, None])
    left, palette = right - shares, _palette(model.n_populations_)
    corners = [(left, y - 0.4), (right, y - 0.4), (right, y + 0.4), (left, y + 0.4)]
    ax.add_collection(PolyCollection(_paths(corners), facecolors=palette))
    ax.set(xlim=(0, 100), ylim=(len(shares) - 0.5, -0.5), xlabel="% of the sample")
    step = -(-len(shares) // _MOST_NAMED_SAMPLES)
    ax.set_yticks(range(0, len(shares), step), short_names(counts.index, 32)[::step], size=9)
    names, columns = population_names(model, 26), _legend_columns(model)
    if names[_MOST_COLOURS + 1 :]:
        names[_MOST_COLOURS:] = [f"{_MOST_COLOURS} to {len(names) - 1}, in order"]
    _legend(ax, names, palette, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=columns)
    return ax


def abundance_size(model: PopulationModel, n_samples: int) -> tuple[float, float]:
    legend_rows = -(-min(model.n_populations_, _MOST_COLOURS + 1) // _legend_columns(model))
    return 11, 1 + 0.2 * legend_rows + max(0.15 * min(n_samples, _MOST_NAMED_SAMPLES), 0.4)


def population_names(model: PopulationModel, longest: int = 32) -> list[str]:
    table = model.populations_
    types = table.get("cell_type", [""] * len(table))
    return [plain(f"{number} {name}", longest) for number, name in enumerate(types)]


def _legend_columns(model: PopulationModel) -> int:
    return 4 if model.cell_types_.all_names else 11


def _palette(n: int) -> list[str]:
    """No more colours than colour-blind readers can tell apart; then greys in turn."""
    return [*colours(min(n, _MOST_COLOURS)), *(_GREYS * n)][:n]


def _legend(ax: Axes, labels: list[str], palette: list[str], **options: Any) -> None:
    handles = [Patch(color=colour) for colour in palette[: len(labels)]]
    ax.legend(handles, labels, frameon=False, fontsize=9, handlelength=1, **options)


def _label_axis(tiles: Tiles, i: int, places: Array, ends: Array) -> None:
    """Write the values at these places of a tile, but not over those before them."""
    written: list[float] = []
    for place in places:
        if all(abs(place - other) > 0.04 * max(tiles.columns, 4) for other in written):
            side = {0: "left", 1: "right"}.get(place, "center")
            label = _number(ends[0] + place * (ends[1] - ends[0]))
            tiles.text(i, place, -0.03, label, size=8, ha=side, va="top")
            written.append(place)


def _number(value: float) -> str:
    return f"{value:.0f}" if 100 <= abs(value) < 1e6 else f"{value:.2g}"


def _paths(corners: list[tuple[Array, Array]]) -> list[Array]:
    """A path for each element of the arrays, through its corners."""
    return list(np.array(corners).reshape(len(corners), 2, -1).transpose(2, 0, 1))


def _relative(model: PopulationModel, values: pd.DataFrame) -> Array:
    """From 0 to 1 over each marker's range. A marker that is all noise stays near 0."""
    scaling = model.learned_.scaling
    low, high = scaling.limits
    return np.asarray(
        np.clip((values.to_numpy() - low) / np.maximum(high - low, 0.7 * scaling.unit), 0, 1)
    )


def _dot_sizes(model: PopulationModel) -> Array:
    shares = model.populations_["share"].to_numpy()
    return np.asarray(0.05 + (shares / shares.max()) ** 0.5)


def _scaled_samples(model: PopulationModel, events: Any) -> dict[str, Array]:
    events = model.suited(events).cells(PLOTTED_EVENTS) if isinstance(events, Cohort) else events
    scaled = model.learned_.scaling.apply(model.marker_values(events))
    if getattr(getattr(events, "index", None), "name", None) != "sample":
        return {"": scaled}
    codes, names = pd.factorize(events.index)
    return {str(name): scaled[codes == i] for i, name in enumerate(names[:_MOST_OVERLAID])}

"""Plots of a deconvolution and of library matches. Each draws on `ax` and returns it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.text import Text

from unstir.engine.arrays import Array
from unstir.errors import InputError
from unstir.gcms.compounds.deconvolution import Deconvolution
from unstir.report.style import ACCENT, CONTRAST, MUTED, axes_or_new, colours, plain

if TYPE_CHECKING:
    from unstir.gcms.result import Analysis

_PALETTE = [colour for colour in colours(11) if colour != "#f0e442"]
_CLEARING = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 0.3}  # over the trace


def plot_chromatogram(
    analysis: Analysis,
    start: float = -np.inf,
    end: float = np.inf,
    *,
    run: int = 0,
    root: bool = False,
    n_labels: int = 12,
    ax: Axes | None = None,
) -> Axes:
    """The total ion trace from `start` to `end` minutes, over the compounds and the background.

    `run` counts from 0. A square-`root` scale shows small peaks beside tall ones.
    """
    ax, result = axes_or_new(ax, (10, 3.5)), analysis.runs[run]
    scans = slice(*np.searchsorted(result.minutes, [start, end]))
    minutes, total = result.minutes[scans], result.total_ion[scans].clip(0)
    if len(minutes) < 2:
        raise InputError(f"{result.name} has no scans from {start:g} to {end:g} minutes.")
    profiles, background = result.profiles[:, scans], result.background[scans]
    shown = np.flatnonzero((np.diff(profiles.indptr) > 0) & analysis.detected.iloc[:, run])
    outlines = []
    for k in shown:
        stored = slice(*profiles.indptr[k : k + 2])
        x = minutes[profiles.indices[stored]]
        outlines.append(np.column_stack([[x[0], *x, x[-1]], [0, *profiles.data[stored], 0]]))
    tints = [_PALETTE[k % len(_PALETTE)] for k in shown]
    ax.fill_between(minutes, background, color=MUTED, alpha=0.6, linewidth=0)
    faces = [f"{tint}55" for tint in tints]
    ax.add_collection(PolyCollection(outlines, facecolors=faces, edgecolors=tints, linewidths=0.7))
    ax.plot(minutes, total, color="black", linewidth=0.7)
    top = 1.15 * total.max() or 1.0
    if root:
        ax.set_yscale("function", functions=(lambda y: np.sqrt(np.abs(y)), np.square))
        ax.set_yticks([float(f"{top * share:.1g}") for share in (0, 0.04, 0.2, 0.6)])
        top *= 1.15
    ax.set(xlim=(minutes[0], minutes[-1]), ylim=(0, top), xlabel="minutes")
    ax.yaxis.set_major_formatter(lambda value, _: _short(value))
    tops = np.array([outline[outline[:, 1].argmax()] for outline in outlines]).reshape(-1, 2)
    _label_peaks(ax, tops, [*result.compounds.index[shown]], n_labels)
    return ax


def _label_peaks(ax: Axes, tops: Array, names: list[str], most: int) -> None:
    """The tallest ones, as far as their labels clear each other and the axes' sides."""
    places = ax.transAxes.inverted().transform(ax.transData.transform(tops))
    width, height = np.array([0.35, 0.13]) * ax.figure.dpi / ax.bbox.size
    inside = np.flatnonzero(np.abs(places[:, 0] - 0.5) < 0.5 - width / 2)
    for i in inside[_spaced(places[inside], (width, height), most)]:
        _label(ax, tops[i, 0], tops[i, 1], names[i]).set_bbox(_CLEARING)


def plot_spectra(
    analysis: Analysis, compounds: Sequence[str], columns: int = 3, ax: Axes | None = None
) -> Axes:
    """A sheet of spectra, each mirrored against its library match if it has one.

    They share one axes, which draws hundreds quickly.
    """
    columns = min(columns, len(compounds))
    n_rows = -(-len(compounds) // columns)
    ax = axes_or_new(ax, (4 * columns, 1.7 * n_rows))
    sticks: dict[str, list[Array]] = {ACCENT: [], CONTRAST: [], "black": []}
    for i, compound in enumerate(compounds):
        left, top = i % columns + 0.04, -(i // columns)
        title, sides = _mirrored(analysis, compound)
        ax.text(left, top - 0.05, title, va="top", fontsize=9)
        lightest = analysis.spectra.columns[0]
        span = max(mz[heights > 0.005].max() for mz, heights in sides) + 5 - lightest
        axis, reach = (top - 0.57, 0.33) if len(sides) == 2 else (top - 0.85, 0.58)
        sticks["black"].append(np.array([[left, axis], [left + 0.9, axis], [np.nan, np.nan]]))
        for (mz, heights), colour, sign in zip(sides, sticks, (1, -1), strict=False):
            shown = heights > 0.005
            x, y = left + 0.9 * (mz[shown] - lightest) / span, sign * reach * heights[shown]
            ends = np.column_stack([0 * y, y, y * np.nan]).ravel()
            sticks[colour].append(np.column_stack([np.repeat(x, 3), axis + ends]))
            if sign > 0:  # heavy ions say more, so they are labelled at lower heights
                for j in _spaced(np.column_stack([x, y * mz[shown]]), (0.08, np.inf), 4):
                    _label(ax, x[j], axis + y[j], str(mz[shown][j]))
    for colour, lines in sticks.items():
        points = np.concatenate([np.zeros((0, 2)), *lines])
        ax.plot(*points.T, color=colour, linewidth=0.4 if colour == "black" else 0.9)
    ax.set(xlim=(0, columns), ylim=(-n_rows, 0))
    ax.set_axis_off()
    return ax


def plot_overlays(
    analysis: Analysis, compounds: Sequence[str], columns: int = 4, ax: Axes | None = None
) -> Axes:
    """A sheet with each compound's quantifier ion in all runs, on their common clock.

    Blanks are grey, and runs that do not show the compound are dotted.
    """
    columns = min(columns, len(compounds))
    n_rows = -(-len(compounds) // columns)
    ax = axes_or_new(ax, (3 * columns, 1.5 * n_rows))
    rows, roles = analysis.compounds.index.get_indexer(compounds), analysis.samples.sheet["role"]
    tints = [MUTED if x == "blank" else _PALETTE[r % len(_PALETTE)] for r, x in enumerate(roles)]
    lines, styles = [], np.where(analysis.detected.to_numpy()[rows].ravel(), "-", ":")
    for i, k in enumerate(rows.tolist()):
        row, left, top = analysis.compounds.iloc[k], i % columns + 0.04, -(i // columns)
        reach = np.nan_to_num(row["end_min"] - row["start_min"]) + 1e-9
        traces = [_trace(run, k, row["rt_min"], reach) for run in analysis.runs]
        low, high = (
            np.concatenate([[[0, 0]], *traces]).min(0),
            np.concatenate([[[0, 0]], *traces]).max(0),
        )
        scale = [0.9, 0.72] / (high - low + 1e-300)
        lines += [[left, top - 0.97] + (trace - low) * scale for trace in traces]
        name = f": {plain(row['match'], 20)}" if row["match"] not in ("", "no match") else ""
        title = f"{compounds[i]}, {row['rt_min']:.2f} min{name}\nm/z {row['quant_mz']}"
        ax.text(
            left, top - 0.05, f"{title}\n{_short(float(f'{high[1]:.2g}'))}", va="top", fontsize=8
        )
    ax.add_collection(LineCollection(lines, colors=tints, linestyles=[*styles], linewidths=0.8))
    ax.set(xlim=(0, columns), ylim=(-n_rows, 0))
    ax.set_axis_off()
    return ax


def _trace(run: Deconvolution, k: int, middle: float, reach: float) -> Array:
    """Points of minutes from the `middle`, and readings."""
    stored = slice(*run.traces.indptr[k : k + 2])
    after = run.common_minutes[run.traces.indices[stored]] - middle
    return np.asarray(np.column_stack([after, run.traces.data[stored]])[np.abs(after) < reach])


def plot_calibration(analysis: Analysis, compound: str, ax: Axes | None = None) -> Axes:
    """A compound's standards and its line, with the other runs at the levels that it gives."""
    if analysis.calibration is None or compound not in analysis.calibration.index:
        raise InputError(f"{compound} has no calibration curve.")
    ax, curve = axes_or_new(ax, (4, 3)), analysis.calibration.loc[compound]
    responses = (analysis.areas if analysis.ratios is None else analysis.ratios).loc[compound]
    levels = pd.Series(analysis.chosen["levels"])
    others = responses.drop(levels.index)
    ends = np.array([0, curve["highest_level"]])
    ax.plot(ends, curve["intercept"] + curve["slope"] * ends, color=MUTED, linewidth=0.8)
    ax.plot(levels, responses[levels.index], "o", color=ACCENT, markersize=4)
    ax.plot((others - curve["intercept"]) / curve["slope"], others, "x", color=CONTRAST)
    name = f"{compound} {plain(analysis.compounds.at[compound, 'match'], 24)}"
    ax.text(0.03, 0.95, name, transform=ax.transAxes, va="top", fontsize=9)
    ax.set_xlabel("level")
    ax.yaxis.set_major_formatter(lambda value, _: _short(value))
    return ax


def _mirrored(analysis: Analysis, compound: str) -> tuple[str, list[tuple[Array, Array]]]:
    """A title, then masses and heights up to 1: the compound's, and its match's if it has one."""
    row, masses = analysis.compounds.loc[compound], analysis.spectra.columns.to_numpy()
    sides = [(masses, analysis.spectra.loc[compound].to_numpy())]
    title = f"{compound}, {row['rt_min']:.2f} min"
    if analysis.library is not None and row["entry"] >= 0:
        scanned = np.arange(masses[0], masses[-1] + 1)
        sides.append((scanned, analysis.library.spectra[[row["entry"]]].toarray()[0, scanned]))
        title += f": {plain(row['match'], 28)} ({row['score']:.2f})"
    return title, [(mz, heights / heights.max()) for mz, heights in sides]


def plot_residual(result: Deconvolution, ax: Axes | None = None) -> Axes:
    """What the fit leaves of the total ion trace, on the scale of that trace."""
    ax = axes_or_new(ax, (10, 2.5))
    ax.plot(result.minutes, result.total_ion, color=MUTED, linewidth=0.6)
    ax.plot(result.minutes, result.residual, color=CONTRAST, linewidth=0.6)
    ax.set(xlim=result.minutes[[0, -1]], xlabel="minutes", ylabel="residual")
    ax.yaxis.set_major_formatter(lambda value, _: _short(value))
    return ax


def plot_misfit(result: Deconvolution, ax: Axes | None = None) -> Axes:
    """Each scan's residuals in units of the noise; a good fit stays near or under 1."""
    ax = axes_or_new(ax, (10, 2.5))
    ax.plot(result.minutes, result.misfit, color=ACCENT, linewidth=0.6)
    ax.axhline(1, color="black", linewidth=0.6, linestyle=":")
    ax.set(xlim=result.minutes[[0, -1]], ylim=(0, None), xlabel="minutes", ylabel="misfit")
    return ax


def _spaced(places: Array, gaps: tuple[float, float], most: int) -> list[int]:
    """The highest points whose labels would not cover each other."""
    chosen: list[int] = []
    points = places.tolist()
    for i in np.argsort(-places[:, 1])[: 8 * most].tolist():
        x, y = points[i]
        is_clear = (
            abs(x - points[j][0]) > gaps[0] or abs(y - points[j][1]) > gaps[1] for j in chosen
        )
        if len(chosen) < most and all(is_clear):
            chosen.append(i)
    return chosen


def _label(ax: Axes, x: float, y: float, text: str) -> Text:
    return ax.text(x, y, text, ha="center", va="bottom", fontsize=7)


def _short(value: float) -> str:
    for unit, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= unit:
            return f"{value / unit:g}{suffix}"
    return f"{value:g}"

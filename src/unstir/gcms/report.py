"""The report of a GC-MS analysis."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from unstir.gcms import plots
from unstir.report.page import Page
from unstir.report.style import panels

if TYPE_CHECKING:
    from unstir.gcms.result import Analysis

_MOST_STRIPS, _MOST_ZOOMS, _MOST_AREA_COLUMNS = 5, 6, 24
_MOST_NAMED, _MOST_UNNAMED, _SHEET = 240, 24, 60
_MOST_OVERLAID, _MOST_CURVES = 240, 12
_COMPOUNDS_PER_STRIP = 80
_LONGEST_NAME = 44
_COLUMNS = {
    "rt_min": "minutes",
    "ri": "index",
    "match": "match",
    "score": "score",
    "probability": "probability",
    "area": "area",
    "signal_to_noise": "S/N",
    "quant_mz": "ion",
    "overlap": "overlap",
    "qc_cv": "QC CV",
    "qc_drift": "QC drift",
    "runner_up": "runner-up",
}


def build_report(analysis: Analysis) -> Page:
    compounds, runs = analysis.compounds, analysis.runs
    subject = runs[0].name if len(runs) == 1 else f"{len(runs)} runs"
    summary = f"{len(compounds):,} compound{'s' * (len(compounds) != 1)}"
    if analysis.library is not None:
        n_named = compounds["match"].isin(analysis.library.entries["name"]).sum()
        summary += f", of which {n_named:,} match one of {len(analysis.library):,} library entries"
    page = Page(f"Compounds of {subject}", f"{summary}.")
    run = int(np.argmax([result.compounds["area"].sum() for result in runs]))
    _chromatogram(page, analysis, run)
    if len(compounds):
        _compounds(page, analysis)
        _coelutions(page, analysis, run)
        _spectra(page, analysis)
    if len(compounds) and len(runs) > 1:
        _overlays(page, analysis)
        _areas(page, analysis)
    if analysis.calibration is not None and len(analysis.calibration):
        _calibration(page, analysis, analysis.calibration)
    _fit(page, analysis, run)
    return page


def _grid(n: int, columns: int, height: float) -> tuple[Figure, list[Axes]]:
    """Margins are fixed and ticks few, as a layout engine would take longer than the fit."""
    figure, axes = panels(n, columns, (12 / columns, height), layout=None)
    (wide, tall), above = figure.get_size_inches(), 0.1
    between = (0.25 + above) / (height - 0.35 - above)
    figure.subplots_adjust(
        0.75 / wide, 0.45 / tall, 1 - 0.2 / wide, 1 - above / tall, 0.18, between
    )
    for ax in axes:
        ax.tick_params(labelsize=8)
        ax.xaxis.set_major_locator(MaxNLocator(10 if columns == 1 else 4))
        ax.yaxis.set_major_locator(MaxNLocator(3))
    return figure, axes


def _show(page: Page, figure: Figure, columns: int, description: str) -> None:
    for ax in figure.axes[:-columns]:
        ax.set_xlabel("")
    page.figure(figure, description, dpi=100)


def _chromatogram(page: Page, analysis: Analysis, run: int) -> None:
    result = analysis.runs[run]
    page.section(
        "Chromatogram",
        f"The total ion trace of {result.name} (black) over its compounds (colours) and the "
        "background (grey). The scale is a square root, to show small peaks beside tall ones.",
    )
    n_strips = min(len(result.compounds) // _COMPOUNDS_PER_STRIP + 1, _MOST_STRIPS)
    inner = np.arange(1, n_strips) * len(result.compounds) // n_strips
    edges = [-np.inf, *result.compounds["rt_min"].iloc[inner], np.inf]
    figure, axes = _grid(n_strips, 1, 3.2 if n_strips == 1 else 2.1)
    for i, ax in enumerate(axes):
        plots.plot_chromatogram(analysis, *edges[i : i + 2], run=run, root=True, n_labels=18, ax=ax)
    _show(page, figure, 1, "The total ion trace with the compounds under it")


def _compounds(page: Page, analysis: Analysis) -> None:
    compounds = analysis.compounds
    page.section(
        "Compounds",
        "Largest first; compounds.csv has them in order of elution, with more columns. The ion is "
        "the best one to quantify by. Overlap is the share of the signal under a peak that belongs "
        "to other compounds: near 1, the area and the spectrum are less certain.",
    )
    table = compounds.reindex(columns=list(_COLUMNS)).dropna(axis=1, how="all")
    table = table.round(
        {
            "ri": 0,
            "score": 2,
            "probability": 2,
            "signal_to_noise": 0,
            "overlap": 2,
            "qc_cv": 2,
            "qc_drift": 2,
        }
    )
    table["rt_min"] = table["rt_min"].map("{:.3f}".format)
    for column in table.filter(["match", "runner_up"]):
        table[column] = table[column].map(_shortened)
    flags = compounds.filter(["saturated", "cut", "in_blank"])
    table["notes"] = [", ".join(flags.columns[row]).replace("_", " ") for row in flags.to_numpy()]
    table = table.loc[:, (table != "").any()]
    page.table(table.sort_values("area", ascending=False).rename(columns=_COLUMNS))


def _shortened(name: str) -> str:
    """So that a table's numbers stay in view. Derivatives and replicates differ at the end."""
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[1 - half :]}"


def _coelutions(page: Page, analysis: Analysis, run: int) -> None:
    table = analysis.runs[run].compounds
    shared = table[table["overlap"] > 0.2].sort_values("height", ascending=False)
    spans: list[tuple[float, float]] = []
    step = np.diff(analysis.runs[run].minutes).max()
    for peak in shared.itertuples():
        is_shown = any(start < peak.end_min and peak.start_min < end for start, end in spans)
        if len(spans) < _MOST_ZOOMS and not is_shown:
            reach = 0.9 * (peak.end_min - peak.start_min) + step
            spans.append((peak.rt_min - reach, peak.rt_min + reach))
    if not spans:
        return
    page.section("Co-elutions", "The tallest groups of overlapping peaks, pulled apart.")
    figure, axes = _grid(len(spans), 3, 2.4)
    for span, ax in zip(sorted(spans), axes, strict=True):
        plots.plot_chromatogram(analysis, *span, run=run, n_labels=4, ax=ax)
    _show(page, figure, 3, "Groups of overlapping peaks")


def _spectra(page: Page, analysis: Analysis) -> None:
    ranked = analysis.compounds.assign(named=analysis.compounds.get("entry", -1) >= 0)
    ranked = ranked.sort_values("area", ascending=False)
    named, unnamed = ranked.index[ranked["named"]], ranked.index[~ranked["named"]]
    names = sorted([*named[:_MOST_NAMED], *unnamed[:_MOST_UNNAMED]])
    page.section(
        "Spectra",
        "Each compound's spectrum (blue), mirrored against its match (orange) if it has one."
        + f" Of those with a name, the {_MOST_NAMED} largest are drawn."
        * (len(named) > _MOST_NAMED)
        + f" Of those without, the {_MOST_UNNAMED} largest are drawn."
        * (len(unnamed) > _MOST_UNNAMED)
        + " spectra.msp holds them all.",
    )
    for first in range(0, len(names), _SHEET):
        sheet = names[first : first + _SHEET]
        size = (4 * min(len(sheet), 3), 1.6 * -(-len(sheet) // 3))
        figure, (ax,) = panels(size=size, layout=None)
        figure.subplots_adjust(0, 0, 1, 1)
        plots.plot_spectra(analysis, sheet, ax=ax)
        page.figure(figure, f"Spectra from {sheet[0]} to {sheet[-1]}", dpi=100)


def _overlays(page: Page, analysis: Analysis) -> None:
    ranked = analysis.compounds.assign(named=~analysis.compounds["match"].isin(["", "no match"]))
    ranked = ranked.sort_values([*ranked.filter(["target"]), "named", "area"], ascending=False)
    names = sorted(ranked.index[:_MOST_OVERLAID])
    page.section(
        "Each compound in all runs",
        "The readings of its quantifier ion, after alignment, with the highest as a number. Blanks "
        "are grey, and runs that do not show the compound are dotted."
        + f" The {_MOST_OVERLAID} largest are drawn, those with a name first."
        * (len(ranked) > _MOST_OVERLAID),
    )
    for first in range(0, len(names), _SHEET):
        sheet = names[first : first + _SHEET]
        figure, (ax,) = panels(
            size=(2.4 * min(len(sheet), 5), 1.3 * -(-len(sheet) // 5)), layout=None
        )
        figure.subplots_adjust(0, 0, 1, 1)
        plots.plot_overlays(analysis, sheet, 5, ax=ax)
        page.figure(figure, f"All runs' traces from {sheet[0]} to {sheet[-1]}", dpi=100)


def _calibration(page: Page, analysis: Analysis, curves: pd.DataFrame) -> None:
    page.section(
        "Calibration",
        "Standards (dots) and the other runs (crosses), for the compounds that follow the levels. "
        "The limits of detection and quantification are in the levels' unit. "
        "concentrations.csv has each run's values; beyond the levels they are extrapolated.",
    )
    names = sorted(analysis.compounds.loc[curves.index, "area"].nlargest(_MOST_CURVES).index)
    figure, axes = _grid(len(names), 3, 2.2)
    for name, ax in zip(names, axes, strict=True):
        plots.plot_calibration(analysis, name, ax)
    _show(page, figure, 3, "Calibration curves")
    table = analysis.compounds.loc[curves.index, ["match"]].map(_shortened).join(curves)
    page.table(table.rename(columns=lambda name: name.replace("_", " ")))


def _areas(page: Page, analysis: Analysis) -> None:
    areas, detected = (x.iloc[:, :_MOST_AREA_COLUMNS] for x in (analysis.areas, analysis.detected))
    page.section(
        "Areas",
        "Intensity times seconds. An area is in brackets where its run does not show the compound "
        "at a signal to noise of 3, and empty where the run's end cuts the peak."
        + f" The first {_MOST_AREA_COLUMNS} runs are shown."
        * (len(analysis.runs) > _MOST_AREA_COLUMNS),
    )
    cells = areas.map("{:,.0f}".format, na_action="ignore").fillna("")
    cells = cells.where(detected | areas.isna(), "(" + cells + ")")
    names = analysis.compounds[["match"] if analysis.library is not None else []]
    page.table(pd.concat([names.map(_shortened), cells], axis=1))


def _fit(page: Page, analysis: Analysis, run: int) -> None:
    result = analysis.runs[run]
    page.section(
        "Fit",
        f"Above: what the fit leaves over (orange) of the total ion trace of {result.name} (grey). "
        "Below: each scan's residuals against the noise. Well above 1, something is not explained.",
    )
    figure, (above, below) = _grid(2, 1, 1.9)
    plots.plot_residual(result, above)
    plots.plot_misfit(result, below)
    _show(page, figure, 1, "The residual along the run")
    page.text(
        "Learnt from each run: the usual peak's width at half height, at its start and end, and "
        "its asymmetry at a tenth of the height; the delay across a scan; the intensity of one "
        "count; how far peaks stray from their fitted shape; and the lowest and highest readings."
    )
    names = pd.Index([result.name for result in analysis.runs], name="run")
    table = pd.DataFrame([result.summary() for result in analysis.runs], names)
    page.table(table.rename(columns=lambda name: name.replace("_", " ")))
    if (ladder := analysis.ladder) is not None:
        page.text(f"The retention index ladder ({ladder.kind}):")
        page.table(pd.DataFrame({"index": ladder.indices, "minutes": ladder.minutes}), index=False)

"""The report of a comparison: the findings first, then the evidence, then the methods."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from unstir.compare import plots
from unstir.compare.sentences import NOUNS
from unstir.compare.testing import LEVEL
from unstir.report.page import Page
from unstir.report.style import panels

if TYPE_CHECKING:
    from unstir.compare.analysis import Comparison

_MOST_PANELS = 8  # of points, for each measure
_MOST_EFFECTS = 25
_MOST_CONTRASTS = 6  # with plots of their own
_MOST_ROWS = 200
_HEADINGS = {"abundance": "Abundance", "marker": "Markers", "gene": "Genes"}


def comparison_page(result: Comparison) -> Page:
    design = result.design
    page = Page(
        f"What differs by {design.by.name}",
        f"{len(design.by)} samples. A finding has q below {LEVEL}: of many findings, about "
        f"{LEVEL:.0%} are expected to be false.",
    )
    page.section("Findings")
    for sentence in result.summary:
        page.text(sentence)
    tested = result.differences.dropna(subset="p")
    for measure in NOUNS:
        if len(rows := tested[tested["measure"] == measure]):
            _add_measure(page, result, measure, rows)
    page.section(
        "Samples",
        "Samples that are alike lie together. One far from all others may have failed. Clusters "
        "that are not the groups point to a batch, which --adjust allows for.",
    )
    figure, (ax,) = panels(size=(7.5, 4.5))
    plots.sample_map(result, ax=ax)
    page.figure(figure, "A map of the samples")
    page.section("Methods", result.methods)
    return page


def _add_measure(page: Page, result: Comparison, measure: str, rows: pd.DataFrame) -> None:
    joined = ", and grey lines join a block" * (result.design.paired is not None)
    page.section(_HEADINGS[measure], f"The surest differences. Each point is a sample{joined}.")
    surest = rows.drop_duplicates(["part", "feature"]).head(_MOST_PANELS)
    figure, axes = panels(len(surest), 4, (3, 2.7))
    for row, ax in zip(surest.itertuples(), axes, strict=True):
        plots.points(result, row.part, row.feature, ax)
    page.figure(figure, f"Each sample's value, for the {NOUNS[measure]} that differ most surely")
    page.text(
        "Effects with their 95% intervals, and all of them by p-value. Findings are coloured."
    )
    for contrast in rows["contrast"].unique()[:_MOST_CONTRASTS]:
        n_shown = min((rows["contrast"] == contrast).sum(), _MOST_EFFECTS)
        figure, (left, right) = panels(2, 2, (6, max(1 + 0.17 * n_shown, 2.8)))
        plots.effects(result, measure, contrast, _MOST_EFFECTS, left)
        plots.volcano(result, measure, contrast, right)
        page.figure(figure, f"Effects and a volcano plot, {contrast}")
    if len(rows) > _MOST_ROWS:
        page.text(f"The first {_MOST_ROWS} of {len(rows):,} rows; differences.csv has all.")
    idle = ["measure", *["contrast"] * (len(result.design.contrasts) == 1)]
    shown = rows.drop(columns=idle).head(_MOST_ROWS)
    shown.insert(1, "label", shown.pop("label"))
    page.table(shown.loc[:, (shown.notna() & (shown != "")).any()], index=False)

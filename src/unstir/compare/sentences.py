"""A comparison in words: its findings, what to distrust, and a paragraph of methods."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from unstir import __version__
from unstir.compare.study import BLANK_FOLD
from unstir.compare.testing import LEVEL, POWER

if TYPE_CHECKING:
    from unstir.compare.analysis import Comparison

NOUNS = {"abundance": "parts", "marker": "markers within parts", "gene": "genes within types"}
_NAMED = 5  # findings of each measure and contrast
_BLIND_FOLD = 2  # a study that would miss such a change is called too small
_BLIND_MARKER = 0.5  # the like, on the scale of transformed markers


def label(row: Any) -> str:
    part = f"{row.part} ({row.label})" if row.label else row.part
    part = f"part {part}" if row.part.isdigit() else part
    return f"{row.feature} in {part}" if row.feature else str(part)


def summary(result: Comparison) -> list[str]:
    said = []
    for (measure, contrast), rows in _by_question(result):
        found = rows[rows["q"] < LEVEL]
        opening = f"P{contrast[1:]}" if result.design.is_trend else f"In {contrast}"
        if found.empty:
            said.append(
                f"{opening}, none of {len(rows):,} {NOUNS[measure]} differs surely. That does not "
                f"show them to be alike: {_reach(result, measure, rows)}."
            )
            continue
        verb = "differs" if len(found) == 1 else "differ"
        said.append(f"{opening}, {len(found):,} of {len(rows):,} {NOUNS[measure]} {verb}.")
        leading = found[found["role"] != "follows"]
        findings = (_finding(result, row) for row in leading.head(_NAMED).itertuples())
        said += [text.replace("part", "Part", text.startswith("part ")) for text in findings]
        if len(following := found[found["role"] == "follows"]):
            drivers = _joined([label(row) for row in found[found["role"] == "drives"].itertuples()])
            said.append(
                f"Shares sum to one, and the change in {drivers} is enough to explain that in "
                f"{_joined([label(row) for row in following.itertuples()])}."
            )
    return said


def cautions(result: Comparison) -> list[str]:
    answered = dict(_by_question(result))
    said = [
        f"None of the {NOUNS[measure]} could be tested ({contrast}): too little was measured."
        for measure in result.measures
        for contrast in result.design.contrasts
        if (measure, contrast) not in answered
    ]
    for (measure, contrast), rows in _by_question(result):
        limit = _BLIND_MARKER if measure == "marker" else np.log2(_BLIND_FOLD)
        if not (rows["q"] < LEVEL).any() and rows["detectable"].median() * _span(result) > limit:
            said.append(
                f"There are too few samples to find much among the {NOUNS[measure]} ({contrast}): "
                f"{_reach(result, measure, rows)}. Finding nothing does not mean no difference."
            )
    return said


def _by_question(result: Comparison) -> list[tuple[tuple[str, str], pd.DataFrame]]:
    groups = dict(iter(result.differences.dropna(subset="p").groupby(["measure", "contrast"])))
    order = [(measure, contrast) for measure in NOUNS for contrast in result.design.contrasts]
    return [(key, groups[key]) for key in order if key in groups]


def _span(result: Comparison) -> float:
    return float(np.ptp(result.design.by)) if result.design.is_trend else 1.0


def _reach(result: Comparison, measure: str, rows: pd.DataFrame) -> str:
    least = rows["detectable"].median() * _span(result)
    size = f"by {least:.2g}" if measure == "marker" else f"{_fold(least)}-fold"
    over = f" over the range of {result.design.by.name}" * result.design.is_trend
    return (
        f"with these {len(result.design.by)} samples, a typical one would have to change {size}"
        f"{over} to be found {POWER:.0%} of the time"
    )


def _fold(log_ratio: float) -> str:
    fold = 2.0 ** min(log_ratio, 100)
    return f"{fold:,.0f}" if 100 <= fold < 1e6 else f"{fold:.3g}"


def _finding(result: Comparison, row: Any) -> str:
    measure, sign = result.measures[row.measure], np.sign(row.effect)
    near, far = sorted([sign * row.lower, sign * row.upper])
    if result.design.is_trend:
        size = f"{'rises' if sign > 0 else 'falls'} by {abs(row.effect):.2g} {measure.scale} a unit"
        return f"{label(row)} {size} (95% interval {near:.2g} to {far:.2g}; q = {row.q:.2g})."
    direction = "higher" if sign > 0 else "lower"
    means = f"{row.mean:.3g} against {row.baseline_mean:.3g}"
    size = f"is {abs(row.effect):.2g} {direction} (95% interval {near:.2g} to {far:.2g}"
    if measure.is_logged:
        interval = f"(95% interval {_fold(near)} to {_fold(far)}"
        size = f"is {_fold(abs(row.effect))}-fold {direction} {interval}"
    if measure.scale == "log2 odds":
        means = f"{row.mean:.3g}% against {row.baseline_mean:.3g}%"
        size = size.replace(direction, f"{direction} in odds")
    absent = " One group lacks it, so the fold rests on the detection limit."
    return f"{label(row)} {size}; q = {row.q:.2g}): {means}." + absent * _is_absent(result, row)


def _is_absent(result: Comparison, row: Any) -> bool:
    measure = result.measures[row.measure]
    if measure.is_floored is None:
        return False
    floored = pd.Series(measure.is_floored[measure.keys["part"] == row.part][0])
    shares = floored.groupby(result.design.by.cat.codes.to_numpy()).mean()
    return bool(shares[[0, result.design.contrasts.index(row.contrast) + 1]].max() > 0.5)


def _joined(names: list[str]) -> str:
    if len(names) > _NAMED:
        names = [*names[: _NAMED - 1], f"{len(names) - _NAMED + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def methods(result: Comparison) -> str:
    design, abundance = result.design, result.measures["abundance"]
    if design.is_trend:
        question = f"A linear trend in {design.by.name} was tested in {len(design.by)} samples"
    else:
        sizes = [f"{name} (n = {n})" for name, n in design.by.value_counts(sort=False).items()]
        verb = "were" if sizes[2:] else "was"
        question = f"By {design.by.name}, {' and '.join(sizes[1:])} {verb} compared with {sizes[0]}"
    terms = [] if design.paired is None else [f"a level for each {design.paired.name}"]
    terms += [
        f"{name} as {'a factor' if values.dtype == 'category' else 'a number'}"
        for name, values in design.adjustments.items()
    ]
    left_out, merged = result.chosen["left_out_before"], result.record.settings.get("sample_column")
    said = [
        f"{question}, using unstir {__version__} with the sample as the replicate.",
        f"Left out as unusable: {', '.join(left_out)}." * bool(left_out),
        f"Measurements of one {merged} were merged first." * bool(merged),
        _scale_of_abundance(result, abundance.scale, abundance.unit),
        "Each marker's median within each population was taken where a sample had at least 3 "
        "events of it, if half of the samples had." * ("marker" in result.measures),
        "Each gene's rate in each cell type was estimated for each slide by Poisson regression on "
        "the spots' shares of RNA, normalised by the median ratio within the type, and logged."
        * ("gene" in result.measures),
        f"A linear model was fitted to each feature{', with ' * bool(terms)}{', '.join(terms)}.",
        "Values were weighted by the counts that they rest on."
        * any(measure.counted is not None for measure in result.measures.values()),
        "Variances were moderated by empirical Bayes (Smyth 2004), and p-values were adjusted "
        "within each measure and contrast (Benjamini and Hochberg 1995). Differences with "
        f"q < {LEVEL} are reported, with unadjusted {1 - LEVEL:.0%} intervals.",
    ]
    return " ".join(filter(None, said))


def _scale_of_abundance(result: Comparison, scale: str, unit: str) -> str:
    if scale == "log2 odds":
        return "Each part's share of its sample was transformed to log2 odds."
    n_background = len(result.chosen["parts_of_the_blanks"])
    blanks = (
        f"{n_background} parts under {BLANK_FOLD} times their mean in the blanks were left out. "
    )
    return (
        blanks * bool(n_background)
        + "Amounts were "
        + "normalised by probabilistic quotients and " * (unit == "normalised amount")
        + "transformed to log2, with a detection limit in place of zeros."
    )

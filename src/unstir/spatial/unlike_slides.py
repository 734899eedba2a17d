"""Slides that cannot share a model, such as tumours of different patients, each get their own.

One model would have to explain what sets the patients apart by their mixtures of types.
"""

import logging
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.errors import InputError
from unstir.spatial.data.counts import Counts
from unstir.spatial.data.reference import Reference
from unstir.spatial.data.settings import Settings
from unstir.spatial.data.spots import Spots
from unstir.spatial.fit.panel import Panel, choose_panel
from unstir.spatial.fit.platform import spread_between
from unstir.spatial.pipeline import run_pipeline
from unstir.spatial.reading.cohort import slide_alone
from unstir.spatial.result import TABLES, Deconvolution

log = logging.getLogger(__name__)

_UNLIKE = 0.4  # an SD of log gains; quarters of a slide had up to 0.2, and patients' tumours 0.6
_FEWEST_SPOTS = 100  # to learn a model from
_TYPICAL = ("platform_spread", "sigma", "selection", "smoothing")


def fit_slides(
    counts: Counts, spots: Spots, reference: Reference, settings: Settings, origins: pd.DataFrame
) -> Deconvolution:
    """`origins` holds each spot's `sample`, and its `name` there."""
    panel = choose_panel(counts, reference, settings)
    together = cache(lambda: run_pipeline(spots, panel, settings))
    # Discovered types and the autoencoder are learnt once, for all slides.
    can_part = settings.platform == "auto" and not settings.discover
    if not (slides := _unlike(panel, origins["sample"]) if can_part else {}):
        return together()
    log.info("The slides differ by more than their mixtures of types, so each is fitted alone.")
    alone = {}
    for slide, rows in slides.items():
        log.info("Fitting %s.", slide)
        names = pd.Index(origins["name"].to_numpy()[rows])
        try:
            own = choose_panel(*slide_alone(counts, rows, names, reference), settings)
            alone[slide] = rows, run_pipeline(spots.only(rows, names), own, settings)
        except InputError as error:
            log.warning("The slide %s keeps the model of all slides. Alone: %s", slide, error)
    parts = list(alone.values())
    if len(rest := np.flatnonzero(~origins["sample"].isin(list(alone)))):
        parts.append((rest, _only(together(), rest)))
    result = _joined(parts, spots)
    return replace(result, chosen=result.chosen | {"fitted_alone": list(alone)})


def _unlike(panel: Panel, sample_of: pd.Series) -> dict[str, Array]:
    """The rows of each slide that is large enough to stand alone; none if the slides are alike."""
    names, codes = sample_of.cat.categories, sample_of.cat.codes.to_numpy(int)
    inside = codes if panel.slide.ignored is None else codes[~panel.slide.ignored]
    is_large = np.bincount(inside, minlength=len(names)) >= _FEWEST_SPOTS
    if is_large.sum() < 2:
        return {}
    totals = panel.slide.totals(codes, len(names))
    is_large &= totals.any(axis=1)
    if is_large.sum() < 2 or spread_between(totals[is_large], panel.reference) < _UNLIKE:
        return {}
    return {names[code]: np.flatnonzero(codes == code) for code in np.flatnonzero(is_large)}


def _only(result: Deconvolution, rows: Array) -> Deconvolution:
    tables = {name: getattr(result, name) for name in (*TABLES, "spots")}
    return replace(result, **{name: x.iloc[rows] for name, x in tables.items() if x is not None})


def _joined(parts: list[tuple[Array, Deconvolution]], spots: Spots) -> Deconvolution:
    """The spots' tables in their order, with the average of the slides' models."""
    results = [result for _, result in parts]
    order = np.argsort(np.concatenate([rows for rows, _ in parts]))
    largest = max(results, key=lambda result: len(result.spots))
    tables: dict[str, Any] = {
        name: pd.concat([getattr(x, name) for x in results]).iloc[order].set_axis(spots.names)
        for name in (*TABLES, "spots")
        if getattr(largest, name) is not None
    }
    tables["spots"] = tables["spots"].assign(section=pd.Categorical(spots.sections))
    each = [x.profiles.loc[:, ~x.profiles.columns.duplicated()] for x in results]
    profiles = pd.concat(each).groupby(level=0, sort=False).mean()
    doubts = pd.concat([x.types["doubts"].str.split("; ").explode() for x in results])
    types = largest.types.assign(
        cell_size=np.mean([x.types["cell_size"] for x in results], axis=0),
        mean_proportion=tables["proportions"].mean().astype(float),
        doubts=doubts.groupby(level=0).agg(lambda own: "; ".join(own[own != ""].unique())),
    )
    settled = pd.DataFrame([x.chosen for x in results])
    chosen = {
        **largest.chosen,
        **{name: float(settled[name].median()) for name in _TYPICAL},
        "shared_genes": int(max(settled["shared_genes"].max(), profiles.shape[1])),
        "genes_used": profiles.shape[1],
        "spots_without_counts": int(tables["proportions"].iloc[:, 0].isna().sum()),
        "edges": int(settled["edges"].sum()),
        "converged": bool(settled["converged"].all()),
    }
    return replace(
        largest,
        **tables,
        profiles=profiles.div(profiles.sum(axis=1), axis=0),
        types=types,
        tuning={},
        chosen=chosen,
        coordinates=spots.coordinates,
        sections=spots.sections,
    )

"""From counts and profiles to each spot's weights: SDePER's two stages, with their tuning."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array, Matrix
from unstir.spatial.sdeper.options import Options
from unstir.spatial.sdeper.regression import Regression, with_noise
from unstir.spatial.sdeper.tuning import Refit, held_out_losses, patches

_TUNING_SPOTS = 1000  # one sigma and two strengths need no more
_SETTLED = 2e-4  # the largest step of any share when smoothing ends
_SETTLED_IN_TUNING = 2e-3


class Stages(NamedTuple):
    """The `weights`, (n_spots, n_types), the `model` with its noise, and what was chosen."""

    weights: Array
    model: Regression
    tuning: dict[str, pd.DataFrame]
    chosen: dict[str, Any]


def fit_stages(
    whole: Regression,
    guess: Array | None,
    graph: Matrix | None,
    options: Options,
    seed: int,
) -> Stages:
    """The spots are in random order. `guess` holds shares to start from."""
    first = slice(_TUNING_SPOTS)
    start = whole.scaled(np.ones((1, len(whole.profiles))) if guess is None else guess)
    sample, start[first] = with_noise(whole.on_spots(first), start[first])
    model, tuning = replace(whole, noise=sample.noise), {}

    def choose(
        name: str, candidates: list[float], part: Regression, start: Array, refit: Refit
    ) -> float:
        if len(candidates) == 1:
            return candidates[0]
        curve = tuning[name] = held_out_losses(part, start, refit, candidates, seed)
        return float(curve["strength"][curve["loss"].idxmin()])

    def select(part: Regression, _: Array, strength: float) -> Array:
        return part.selected(estimate[first], strength).weights

    estimate = model.unpenalised(start, seed)
    selection = choose("selection", options.candidates("lambda_r"), sample, estimate[first], select)
    fit = model.selected(estimate, selection)
    weights, converged, smoothing = fit.weights, bool(fit.converged.all()), 0.0
    if graph is not None:
        spots = patches(graph, _TUNING_SPOTS)
        support, among = weights[spots] > 0, graph[spots][:, spots]

        def smooth(part: Regression, last: Array, strength: float) -> Array:
            return part.smoothed(last, support, among, strength, _SETTLED_IN_TUNING)[0]

        problem = model.on_spots(spots), weights[spots], smooth
        smoothing = choose("smoothing", options.candidates("lambda_g"), *problem)
        if smoothing:
            weights, converged = model.smoothed(weights, weights > 0, graph, smoothing, _SETTLED)
    chosen = {
        "sigma": model.noise.dispersion,
        "selection": selection,
        "smoothing": smoothing,
        "edges": 0 if graph is None else graph.nnz // 2,
        "converged": converged,
    }
    return Stages(weights, model, tuning, chosen)

"""Choose the peaks of a stretch by moves that lower one objective: add, split, insert, remove."""

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.jit import lean_kernel
from unstir.engine.vector import at_least
from unstir.gcms.peaks.fitting import Fit, Stretch, charges, fit_heights, fit_shapes, start_fit
from unstir.gcms.peaks.likelihood import Readings, Working, weigh
from unstir.gcms.peaks.proposals import (
    NEIGHBOURHOOD,
    Moves,
    additions,
    distance,
    insertions,
    removals,
    splits,
    worthy_curves,
)
from unstir.gcms.peaks.scan_sums import add_scaled
from unstir.gcms.peaks.selections import columns_of
from unstir.gcms.peaks.shapes import PeakShape, draw, no_curves

_DENSEST = 0.8  # peaks for each width; more cannot be told apart, and only pave a solvent front
_MOST_ROUNDS, _STEPS = 12, 8  # of moves; and of the shapes, after a round
# In widths. At a half, peaks would fall on the nodes of the table of shapes and exactly a
# neighbourhood apart, and rounding would steer the search.
_GRID_STEP = 0.501
_CHOICE_PRICE = 0.3


def find_peaks(stretch: Stretch) -> Fit:
    usual, widths = stretch.shape.usual, stretch.shape.widths
    apexes = np.arange(0, len(usual) - 0.99, _GRID_STEP * widths.min())
    grid = np.column_stack([apexes, usual[apexes.astype(np.int64)]])
    curves = draw(stretch.table, grid, no_curves(len(usual)))
    tried = np.zeros((4, _MOST_ROUNDS * len(grid), 2))
    fit, most_peaks = start_fit(stretch), _DENSEST * (1 / widths).sum() + 5
    for _ in range(_MOST_ROUNDS):
        if len(fit.shapes) > most_peaks:
            return fit_shapes(stretch, fit, 3, np.inf)
        added = additions(stretch, fit, grid, curves, tried[0])
        if len(added):
            fit = _refitted(stretch, *_with_added(fit, added), fit.working)
        before = fit
        fit = _after_trials(stretch, fit, splits(stretch, fit, tried[1]))
        if fit is before and not len(added):
            fit = fit_shapes(stretch, fit, _STEPS, np.inf)
            fit = _after_trials(stretch, fit, insertions(stretch, fit, tried[2]))
            if len(fit.shapes) == len(before.shapes):
                fit = _after_removals(stretch, fit, tried[3])
                if len(fit.shapes) == len(before.shapes):
                    return fit
    return _after_removals(stretch, fit_shapes(stretch, fit, _STEPS, np.inf), tried[3])


def _with_added(fit: Fit, added: Array) -> tuple[Array, Array]:
    """Shapes and heights, with new peaks of no height first."""
    heights = fit.regressions.heights
    nothing = np.zeros((len(added), heights.shape[1]))
    return np.concatenate([added, fit.shapes]), np.concatenate([nothing, heights])


def _refitted(stretch: Stretch, shapes: Array, heights: Array, working: Working) -> Fit:
    fit = fit_heights(stretch, shapes, heights, working)
    return _pruned(stretch, fit_shapes(stretch, fit, _STEPS, np.inf))


def _pruned(stretch: Stretch, fit: Fit) -> Fit:
    while len(kept := worthy_curves(stretch, fit)) < len(heights := fit.regressions.heights):
        shapes = fit.shapes[kept[kept < len(fit.shapes)]]
        fit = fit_heights(stretch, shapes, heights[kept], fit.working)
    return fit


def _after_removals(stretch: Stretch, fit: Fit, tried: Array) -> Fit:
    return _pruned(stretch, _after_trials(stretch, fit, removals(stretch, fit, tried)))


def _after_trials(stretch: Stretch, fit: Fit, moves: Moves) -> Fit:
    """Make each move that pays once its neighbours adapt."""
    if not len(moves.peaks):
        return fit
    (shapes, heights), mean = _with_added(fit, moves.shapes), fit.working.mean.copy()
    n_new, has_changed = len(moves.shapes), False
    is_used, share = np.arange(len(heights)) >= n_new, n_new // len(moves.peaks)
    for i, k in enumerate((n_new + moves.peaks).tolist()):
        is_near = is_used[: len(shapes)] & (distance(shapes, k, slice(None)) < NEIGHBOURHOOD)
        before, new = is_near.nonzero()[0], slice(i * share, (i + 1) * share)
        is_near[k], is_near[new] = False, True
        if _try(stretch, shapes, heights, before, is_near.nonzero()[0], mean):
            is_used[k], is_used[new], has_changed = False, True, True
    if not has_changed:
        return fit
    shapes, heights = shapes[is_used[: len(shapes)]], heights[is_used]
    return _refitted(stretch, shapes, heights, fit.working)


def _try(
    stretch: Stretch, shapes: Array, heights: Array, before: Array, after: Array, mean: Array
) -> bool:
    """Whether the peaks `after` do better than those `before`, on their own scans and ions.

    If so, their `shapes` and `heights`, and the `mean`, are brought up to date.
    """
    bounds = draw(stretch.table, shapes[before], no_curves(len(mean))).bounds
    first, end = int(bounds[:, 0].min()), int(bounds[:, 1].max())
    ions = np.flatnonzero(heights[before].any(axis=0))
    if first >= end or not len(ions):
        return False
    moved, own = shapes - np.array([first, 0, 0]), heights.take(ions, axis=1)
    local = _part(stretch, first, end, ions, mean)
    values, _, bounds = draw(local.table, moved[before], local.given)
    _take_away(values, own[before], local.readings.held)
    working, deviance = weigh(local.readings, values, bounds, own[before])
    # Given one more curve to choose from, each ion fits a little more of its own noise.
    choice = _CHOICE_PRICE * len(ions) * (len(after) - len(before))
    goal = deviance + charges(local, moved[before], own[before]) - choice
    trial = fit_shapes(local, fit_heights(local, moved[after], own[after], working), 10, goal)
    if not trial.objective < goal:
        return False
    mean[first:end, ions] = trial.working.mean
    shapes[after] = trial.shapes + np.array([first, 0, 0])
    heights[after[:, None], ions] = trial.regressions.heights
    return True


def _part(stretch: Stretch, first: int, end: int, ions: Array, mean: Array) -> Stretch:
    """Some scans and ions of the stretch, with all of their `mean` held."""
    counts, trust, _, floor, dispersion, hidden, ceiling = stretch.readings
    counts, trust = columns_of(counts[first:end], ions), columns_of(trust[first:end], ions)
    held = columns_of(mean[first:end], ions)
    return Stretch(
        Readings(counts, trust, held, floor, dispersion, hidden, ceiling),
        PeakShape(stretch.shape.usual[first:end], stretch.shape.spread),
        stretch.table,
        no_curves(end - first),
        stretch.peak_price,
        stretch.ion_price,
    )


@lean_kernel
def _take_away(values: Array, heights: Array, held: Array) -> None:
    for t in range(len(held)):
        row = held[t]
        for k in range(len(values)):
            add_scaled(row, -values[k, t], heights[k])
        for m in range(len(row)):
            row[m] = at_least(row[m], 0.0)

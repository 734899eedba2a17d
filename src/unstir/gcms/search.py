"""Choose the peaks of a stretch by moves that lower one objective: add, split, insert, remove."""

from itertools import pairwise

import numpy as np

from unstir.engine.arrays import Array
from unstir.gcms.fitting import (
    ION_PRICE,
    Fit,
    Stretch,
    charges,
    fit_heights,
    fit_shapes,
    start_fit,
)
from unstir.gcms.kernels import Working, weigh
from unstir.gcms.shapes import APEX, LOG_WIDTH, profiles_of

_DENSEST = 0.8  # peaks for each width; more cannot be told apart, and only pave a solvent front
_MOST_ROUNDS = 12
_NEIGHBOURHOOD = 3.0  # widths within which peaks are refitted around a move
_CHOICE_PRICE = 0.3
_CLOSE = 1.5  # widths within which a neighbour might take over a peak's signal


def find_peaks(stretch: Stretch) -> Fit:
    fit, tried = start_fit(stretch), _Tried()
    candidates = stretch.shape.at(_grid(stretch))
    curves = profiles_of(candidates, len(stretch.readings.counts)).values
    most_peaks = _DENSEST * (1 / stretch.shape.widths).sum() + 5
    for _ in range(_MOST_ROUNDS):
        if len(fit.shapes) > most_peaks:
            return fit_shapes(fit, 3)
        added = _additions(fit, candidates, curves, tried)
        if len(added):
            fit = _pruned(fit_shapes(_changed(fit, [], added), 4))
        before = fit
        fit = _after_splits(fit, tried)
        if fit is before and not len(added):
            fit = _after_insertions(fit_shapes(fit, 8), tried)
            if len(fit.shapes) == len(before.shapes):
                fit = _after_removals(fit, tried)
                if len(fit.shapes) == len(before.shapes):
                    return fit
    return _after_removals(fit_shapes(fit, 8), tried)


class _Tried:
    """Remembers where a move was tried, so that it is tried again only if it promises much more."""

    def __init__(self) -> None:
        self._moves: dict[str, list[tuple[float, float]]] = {}

    def is_new(self, kind: str, apex: float, reach: float, promise: float) -> bool:
        moves = self._moves.setdefault(kind, [])
        if any(abs(apex - at) < reach and 0.5 < promise / then < 2 for at, then in moves):
            return False
        moves.append((apex, promise))
        return True


def _grid(stretch: Stretch) -> Array:
    n_scans = len(stretch.readings.counts)
    return np.arange(0, n_scans - 0.99, stretch.shape.widths.min() / 2)


def _additions(fit: Fit, candidates: Array, curves: Array, tried: _Tried) -> Array:
    """Usual shapes where the residual holds a peak: maxima, far apart, of the score statistic."""
    weight = fit.working.weight
    pull = np.maximum(curves @ (weight * fit.residuals), 0)
    gains = np.maximum(pull**2 / (curves**2 @ weight + 1e-300) - ION_PRICE, 0).sum(axis=1)
    around = np.concatenate([[0], gains, [0]])
    tops = np.flatnonzero(gains >= np.maximum(around[2:], around[:-2]))
    chosen: list[int] = []
    for top in sorted(tops[gains[tops] > fit.stretch.peak_price], key=lambda top: -gains[top]):
        apex, width = candidates[top, APEX], np.exp(candidates[top, LOG_WIDTH])
        is_clear = all(abs(apex - candidates[other, APEX]) > 3 * width for other in chosen)
        if is_clear and tried.is_new("add", apex, 0.6 * width, gains[top]):
            chosen.append(top)
    return candidates[chosen]


def _changed(fit: Fit, removed: list[int] | Array, added: Array) -> Fit:
    shapes = np.concatenate([added, np.delete(fit.shapes, removed, axis=0)])
    heights = np.zeros((len(added), fit.heights.shape[1]))
    heights = np.concatenate([heights, np.delete(fit.heights, removed, axis=0)])
    return fit_heights(fit.stretch, shapes, heights, fit.working)


def _pruned(fit: Fit) -> Fit:
    """Without the peaks that do not earn their price; of close ones, the weakest goes first."""
    while len(weak := np.flatnonzero((worth := fit.worth) < fit.stretch.peak_price)):
        close = _distances(fit.shapes[weak]) < _CLOSE
        waits = (close & (worth[weak] < worth[weak, None])).any(axis=1)
        fit = _changed(fit, weak[~waits], np.zeros((0, 3)))
    return fit


def _distances(shapes: Array) -> Array:
    """Between all apexes, in mean widths."""
    apexes, widths = shapes[:, APEX], np.exp(shapes[:, LOG_WIDTH])
    return np.asarray(2 * np.abs(apexes[:, None] - apexes) / (widths[:, None] + widths))


def _after_splits(fit: Fit, tried: _Tried) -> Fit:
    """Try two peaks for each one whose ions disagree about the apex."""
    gains = fit.system.split_gain
    moves: list[tuple[int, Array]] = []
    for k in np.argsort(-gains)[: np.count_nonzero(gains > 0.25 * fit.stretch.peak_price)]:
        apex, width = fit.shapes[k, APEX], np.exp(fit.shapes[k, LOG_WIDTH])
        is_clear = all(abs(apex - fit.shapes[j, APEX]) > _NEIGHBOURHOOD * width for j, _ in moves)
        if is_clear and tried.is_new("split", apex, 0.3 * width, gains[k]):
            halves = fit.stretch.shape.at(apex + width * np.array([-0.25, 0.25]))
            halves[:, 1:] = (halves[:, 1:] + fit.shapes[k, 1:]) / 2
            moves.append((k, halves))
    return _after_trials(fit, moves, 3)


def _after_insertions(fit: Fit, tried: _Tried) -> Fit:
    """Try a third peak between two close ones that share many ions: they may be dividing it."""
    order, distances, moves = np.argsort(fit.shapes[:, APEX]), _distances(fit.shapes), []
    for i, j in pairwise(order):
        saving = ION_PRICE * np.count_nonzero(fit.heights[i] * fit.heights[j])
        first, gap = fit.shapes[i, APEX], fit.shapes[j, APEX] - fit.shapes[i, APEX]
        is_likely = distances[i, j] < _CLOSE and saving > 0.5 * fit.stretch.peak_price
        if is_likely and tried.is_new("insert", first + gap / 2, gap / 2, saving):
            moves.append((i, fit.stretch.shape.at(first + gap * np.array([-0.1, 0.5]))))
    return _after_trials(fit, moves, 3)


def _after_removals(fit: Fit, tried: _Tried) -> Fit:
    """Try doing without each peak that has a close neighbour."""
    worth, distances = fit.worth, _distances(fit.shapes)
    is_doubtful = ((distances < _CLOSE) & (worth > worth[:, None])).any(axis=1)
    is_doubtful &= worth < 200 * fit.stretch.peak_price
    moves = [
        (int(k), np.zeros((0, 3)))
        for k in sorted(np.flatnonzero(is_doubtful), key=lambda k: worth[k])
        if tried.is_new("remove", fit.shapes[k, APEX], 0.3, worth[k] + 1)
    ]
    return _pruned(_after_trials(fit, moves, 6))


def _after_trials(fit: Fit, moves: list[tuple[int, Array]], n_steps: int) -> Fit:
    """Replace each peak by the shapes given for it, if that pays once its neighbours adapt."""
    stretch, n_peaks = fit.stretch, len(fit.shapes)
    shapes, heights, mean = fit.shapes, fit.heights[:n_peaks], fit.working.mean.copy()
    labels, has_changed = np.arange(n_peaks), False
    for label, added in moves:
        k = int(np.flatnonzero(labels == label)[0])
        near = _distances(shapes)[k] < _NEIGHBOURHOOD
        better = _trial(stretch, shapes[near], heights[near], int(near[:k].sum()), added, mean)
        if better is not None:
            kept = labels[near & (labels != label)]
            labels = np.concatenate([labels[~near], np.full(len(added), -1), kept])
            shapes = np.concatenate([shapes[~near], better[0]])
            heights, has_changed = np.concatenate([heights[~near], better[1]]), True
    if not has_changed:
        return fit
    heights = np.concatenate([heights, fit.heights[n_peaks:]])
    return _pruned(fit_shapes(fit_heights(stretch, shapes, heights, fit.working), n_steps))


def _trial(
    stretch: Stretch, shapes: Array, heights: Array, k: int, added: Array, mean: Array
) -> tuple[Array, Array] | None:
    """Refit a few peaks on their own scans and ions. On success `mean` is brought up to date."""
    values, _, bounds = profiles_of(shapes, len(mean))
    scans, ions = slice(bounds[:, 0].min(), bounds[:, 1].max()), heights.any(axis=0)
    if scans.start >= scans.stop or not ions.any():
        return None
    own, origin = heights.compress(ions, axis=1), np.array([scans.start, 0, 0])
    values = np.ascontiguousarray(values[:, scans])
    readings = stretch.readings._replace(
        counts=stretch.readings.counts[scans].compress(ions, axis=1),
        trust=stretch.readings.trust[scans].compress(ions, axis=1),
        held=np.maximum(mean[scans].compress(ions, axis=1) - values.T @ own, 0),
    )
    local = Stretch(readings, stretch.shape.within(scans), None, stretch.peak_price)
    working = Working(*np.empty((3, *readings.counts.shape)))
    goal = weigh(readings, values, bounds - scans.start, own, working)
    goal += charges(local, shapes - origin, own)
    others = np.arange(len(shapes)) != k
    start = np.concatenate([np.zeros((len(added), own.shape[1])), own[others]])
    moved = np.concatenate([added, shapes[others]]) - origin
    # Given one more curve to choose from, each ion fits a little more of its own noise.
    goal -= _CHOICE_PRICE * own.shape[1] * (len(added) - 1)
    trial = fit_shapes(fit_heights(local, moved, start, working), 10, goal)
    if trial.objective >= goal:
        return None
    mean[scans, ions] = trial.working.mean
    all_ions = np.zeros((len(moved), heights.shape[1]))
    all_ions[:, ions] = trial.heights
    return trial.shapes + origin, all_ions

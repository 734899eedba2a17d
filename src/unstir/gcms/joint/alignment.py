"""Recognise the same compound in several runs, whose retention times drift."""

from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.gcms.compounds.deconvolution import Deconvolution
from unstir.gcms.peaks.shapes import HALF_HEIGHT_WIDTH

_ANCHOR_SIMILARITY, _LEAST_SIMILARITY = 0.85, 0.7  # cosines
_MOST_ANCHORS, _MOST_RIVALS = 300, 5  # a run's largest compounds, and the matches tried for each
_USUAL_SHIFT = 0.1  # minutes; a chain of anchors pays for the log of a longer one
_USUAL_STRETCH = 0.05  # likewise, the change of shift from one anchor to the next, over the time
_MOST_STRETCH = 0.2  # of a line of medians
_N_NEAREST = 9  # anchors that give such a line
_REACH = 2.5  # peak widths by which an aligned apex may still be off
_BLOCK = 64  # compounds that are compared at once


class Warp(NamedTuple):
    """A run's times, and the common times that they stand for."""

    own: Array
    common: Array

    def to_common(self, minutes: Array) -> Array:
        return np.asarray(minutes + np.interp(minutes, self.own, self.common - self.own))

    def to_own(self, minutes: Array) -> Array:
        return np.asarray(minutes + np.interp(minutes, self.common, self.own - self.common))


class Alignment(NamedTuple):
    """For each run, its warp and its compounds' groups; and each group's time and spectrum."""

    warps: list[Warp]
    groups: list[Array]
    minutes: Array
    spectra: Array
    clock: int  # the run whose times are the common ones


def align(results: list[Deconvolution], masses: Array) -> Alignment:
    """Runs join one by one, the richest first; its clock is the common one."""
    minutes, sizes, summed = np.zeros(0), np.zeros(0), np.zeros((0, len(masses)))
    known, warps, groups = summed.copy(), {}, {}
    richness = [(len(result.compounds), result.compounds["area"].sum()) for result in results]
    order = sorted(range(len(results)), key=richness.__getitem__, reverse=True)
    for r in order:
        table, widths = results[r].compounds, widths_of(results[r])
        times, areas = table["rt_min"].to_numpy(), clear_areas(results[r])
        spectra = results[r].spectra.reindex(columns=masses, fill_value=0).to_numpy()
        own, ours = directions(spectra, masses), np.argsort(-areas)[:_MOST_ANCHORS]
        theirs = np.argsort(-summed.sum(axis=1) * sizes)[: 3 * _MOST_ANCHORS]
        warps[r] = _warp(times[ours], widths[ours], minutes[theirs], own[ours] @ known[theirs].T)
        times = warps[r].to_common(times)
        rows = groups[r] = partners(own, times, widths, known, minutes)
        n_new = int((rows < 0).sum())
        rows[rows < 0] = len(minutes) + np.arange(n_new)
        minutes, sizes = np.pad(minutes, (0, n_new)), np.pad(sizes, (0, n_new))
        summed, known = (np.pad(x, ((0, n_new), (0, 0))) for x in (summed, known))
        sizes[rows] += 1
        minutes[rows] += (times - minutes[rows]) / sizes[rows]
        summed[rows] += spectra * areas[:, None]
        known[rows] = directions(summed[rows], masses)
    in_order = ([found[r] for r in range(len(results))] for found in (warps, groups))
    spectra = summed / summed.sum(axis=1, keepdims=True)
    return Alignment(*in_order, minutes, spectra, order[0])  # type: ignore[call-arg, arg-type]


def clear_areas(result: Deconvolution) -> Array:
    """How much each compound says of its spectrum and shape: large peaks with little overlap."""
    table = result.compounds
    return np.asarray(
        table["area"] * (1.05 - table["overlap"]) ** 2 * np.where(table["cut"], 0.01, 1)
    )


def directions(spectra: Array, masses: Array) -> Array:
    """Unit vectors, in which small and heavy ions count for more."""
    weighted = spectra**0.7 * np.sqrt(masses)
    return np.asarray(weighted / (np.linalg.norm(weighted, axis=1, keepdims=True) + 1e-300))


def widths_of(result: Deconvolution) -> Array:
    """Each compound's width in minutes, from where its profile passes half of its height."""
    profiles, widths = result.profiles, np.zeros(len(result.compounds))
    for k in range(len(widths)):
        stored = slice(*profiles.indptr[k : k + 2])
        minutes, curve = result.minutes[profiles.indices[stored]], profiles.data[stored]
        top = int(curve.argmax())
        front = np.interp(curve[top] / 2, curve[: top + 1], minutes[: top + 1])
        back = np.interp(curve[top] / 2, curve[top:][::-1], minutes[top:][::-1])
        widths[k] = back - front
    return np.maximum(widths, np.median(np.diff(result.minutes))) / HALF_HEIGHT_WIDTH  # type: ignore[no-any-return]


def partners(own: Array, times: Array, widths: Array, known: Array, known_times: Array) -> Array:
    """Each own direction's known one, or -1. The most alike and closest pairs are made first."""
    pairs: list[tuple[float, int, int]] = []
    for first in range(0, len(own), _BLOCK):
        block = slice(first, first + _BLOCK)
        offsets = (times[block, None] - known_times) / (_REACH * widths[block, None])
        near = np.flatnonzero((np.abs(offsets) < 1).any(axis=0))
        similarity, offsets = own[block] @ known[near].T, offsets[:, near]
        i, j = np.nonzero((similarity > _LEAST_SIMILARITY) & (np.abs(offsets) < 1))
        faults = 0.2 * offsets[i, j] ** 2 - similarity[i, j]
        pairs += zip(faults.tolist(), (first + i).tolist(), near[j].tolist(), strict=True)
    found, taken = np.full(len(own), -1), set()
    for _, row, column in sorted(pairs):
        if found[row] < 0 and column not in taken:
            found[row] = column
            taken.add(column)
    return found


def _warp(times: Array, widths: Array, common: Array, similarity: Array) -> Warp:
    """Lines of medians through the shifts of anchors, which follow a drift to the run's ends."""
    rows, columns = _anchors(times, widths, common, similarity)
    if not len(rows):
        return Warp(np.zeros(1), np.zeros(1))
    own, shifts = times[rows], common[columns] - times[rows]
    smooth = np.zeros(len(own))
    for i in range(len(own)):
        near = np.argsort(np.abs(own - own[i]))[:_N_NEAREST]
        apart, rises = own[near, None] - own[near], shifts[near, None] - shifts[near]
        slope = np.median(rises[apart > 0] / apart[apart > 0]) if (apart > 0).any() else 0
        slope = np.clip(slope, -_MOST_STRETCH, _MOST_STRETCH)
        smooth[i] = np.median(shifts[near] - slope * (own[near] - own[i]))
    # Between close anchors a change of shift would squeeze the peaks themselves.
    for i in range(1, len(own)):
        most = _MOST_STRETCH * (own[i] - own[i - 1])
        smooth[i] = np.clip(smooth[i], smooth[i - 1] - most, smooth[i - 1] + most)
    return Warp(own, own + smooth)


def _anchors(times: Array, widths: Array, common: Array, similarity: Array) -> tuple[Array, Array]:
    """The chain of like pairs, in the same order on both clocks, whose shift changes least."""
    rivals = np.argsort(-similarity, axis=1)[:, :_MOST_RIVALS]
    rows, columns = np.repeat(np.arange(len(times)), rivals.shape[1]), rivals.ravel()
    order = np.argsort(times[rows], kind="stable")
    order = order[similarity[rows, columns][order] > _ANCHOR_SIMILARITY]
    rows, columns = rows[order], columns[order]
    own, theirs = times[rows], common[columns]
    # The log of how much more alike a pair is than two unrelated spectra, at a cosine of 0.7.
    gains = np.log((1 - _LEAST_SIMILARITY) / (1.001 - similarity[rows, columns]))
    merits = gains - np.log1p(((theirs - own) / _USUAL_SHIFT) ** 2)
    previous = np.full(len(rows), -1)
    for i in range(1, len(rows)):
        passed, passed_there = own[i] - own[:i], theirs[i] - theirs[:i]
        jumps = (passed_there - passed) / (widths[rows[i]] + _USUAL_STRETCH * passed)
        offers = merits[:i] + gains[i] - 2 * np.log1p(jumps**2)
        offers[(passed <= 0) | (passed_there <= 0)] = -np.inf
        if offers.max() > merits[i]:
            merits[i], previous[i] = offers.max(), offers.argmax()
    chain = [int(merits.argmax())] if merits.max(initial=0) > 0 else []
    while chain and previous[chain[-1]] >= 0:
        chain.append(previous[chain[-1]])
    return rows[chain[::-1]], columns[chain[::-1]]

"""Recognise the same compound in several runs, whose retention times drift."""

from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.gcms.compounds.deconvolution import Deconvolution

_ANCHOR_SIMILARITY, _LEAST_SIMILARITY = 0.9, 0.7
_MOST_DRIFT = 0.5  # minutes, plus 2% of the time
_REACH = 2.5  # peak widths by which an aligned apex may still be off


class Warp(NamedTuple):
    """A run's times, and the common times that they stand for."""

    own: Array
    common: Array

    def to_common(self, minutes: Array) -> Array:
        return np.asarray(minutes + np.interp(minutes, self.own, self.common - self.own))

    def to_own(self, minutes: Array) -> Array:
        return np.asarray(minutes + np.interp(minutes, self.common, self.own - self.common))


class Alignment(NamedTuple):
    """`members[c, r]` is compound c's row in run r, or -1. Compounds are in order of elution."""

    members: Array
    minutes: Array
    warps: list[Warp]


def align(results: list[Deconvolution], masses: Array) -> Alignment:
    """Runs join one by one, the richest first; its clock is the common one."""
    members, minutes = np.zeros((0, len(results)), np.int64), np.zeros(0)
    summed = np.zeros((0, len(masses)))
    warps = [Warp(np.zeros(1), np.zeros(1))] * len(results)
    richness = [(len(result.compounds), result.compounds["area"].sum()) for result in results]
    for r in sorted(range(len(results)), key=richness.__getitem__, reverse=True):
        table = results[r].compounds
        times, areas = table["rt_min"].to_numpy(), table["area"].to_numpy()
        spectra = results[r].spectra.reindex(columns=masses, fill_value=0).to_numpy()
        similarity = _directions(spectra, masses) @ _directions(summed, masses).T
        reach = _REACH * _widths(results[r])
        warps[r] = _warp(times, minutes, similarity)
        times = warps[r].to_common(times)
        partners = _partners(similarity, (times[:, None] - minutes) / reach[:, None])
        n_new = int((partners < 0).sum())
        partners[partners < 0] = len(members) + np.arange(n_new)
        members = np.pad(members, ((0, n_new), (0, 0)), constant_values=-1)
        minutes, summed = np.pad(minutes, (0, n_new)), np.pad(summed, ((0, n_new), (0, 0)))
        members[partners, r] = np.arange(len(times))
        minutes[partners] += (times - minutes[partners]) / (members[partners] >= 0).sum(axis=1)
        summed[partners] += spectra * areas[:, None]
    order = np.argsort(minutes, kind="stable")
    return Alignment(members[order], minutes[order], warps)


def _directions(spectra: Array, masses: Array) -> Array:
    weighted = spectra**0.7 * np.sqrt(masses)
    return np.asarray(weighted / np.linalg.norm(weighted, axis=1, keepdims=True))


def _widths(result: Deconvolution) -> Array:
    """Each compound's width in minutes: the usual one, or its own if that is greater."""
    table, step = result.compounds, np.median(np.diff(result.minutes))
    usual = np.interp(table["rt_min"], result.minutes, result.calibration.shape.widths)
    return np.asarray(np.maximum(usual, table["area"] / table["height"] / 2.507) * step)


def _warp(times: Array, common: Array, similarity: Array) -> Warp:
    """A running median of the shifts of anchors: pairs that are each other's best match."""
    is_near = np.abs(times[:, None] - common) < _MOST_DRIFT + 0.02 * common
    similarity = similarity * is_near
    is_best = similarity >= similarity.max(axis=1, keepdims=True, initial=_ANCHOR_SIMILARITY)
    rows, columns = np.nonzero(is_best & (similarity >= similarity.max(axis=0, initial=0)))
    if not len(rows):
        return Warp(np.zeros(1), np.zeros(1))
    own, shifts = times[rows], common[columns] - times[rows]
    if len(rows) < 3 and (similarity[rows] > _ANCHOR_SIMILARITY).sum() > len(rows):  # isomers
        return Warp(np.zeros(1), np.zeros(1))
    smooth = np.zeros(len(own))
    for i in range(len(own)):  # a line of medians, which follows a drift to the ends of the run
        near = np.argsort(np.abs(own - own[i]))[:9]
        apart, rises = own[near, None] - own[near], shifts[near, None] - shifts[near]
        slope = np.median(rises[apart > 0] / apart[apart > 0]) if (apart > 0).sum() > 2 else 0
        smooth[i] = np.median(shifts[near] - np.clip(slope, -0.1, 0.1) * (own[near] - own[i]))
    return Warp(own, np.maximum.accumulate(own + smooth))


def _partners(similarity: Array, offsets: Array) -> Array:
    """Each row's column, or -1: pairs are made one to one, the most alike and closest first."""
    rows, columns = np.nonzero((similarity > _LEAST_SIMILARITY) & (np.abs(offsets) < 1))
    merit = similarity[rows, columns] - 0.2 * offsets[rows, columns] ** 2
    partners, taken = np.full(len(similarity), -1), set()
    for pair in np.argsort(-merit, kind="stable"):
        if partners[rows[pair]] < 0 and columns[pair] not in taken:
            partners[rows[pair]] = columns[pair]
            taken.add(columns[pair])
    return partners

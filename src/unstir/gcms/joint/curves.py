"""Curves along a whole run, stored by scan, and the regression of their spectra.

Curves are in order of their starts, so those that one overlaps follow it without a gap. Curves k
and j >= k are pair number `pairs[k] + j - k`.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from unstir.engine.arrays import Array, Matrix
from unstir.engine.jit import inline, lean_kernel
from unstir.engine.vector import at_least, at_most
from unstir.gcms.peaks.scan_sums import add_scaled

_single: Any = np.float32  # a double among them would halve the loops' speed

UNRECORDED = -1.0  # in place of a count
# In deviance. Noise alone lifts half of all ions above zero, and they would add to small peaks.
_ION_PRICE = 3.0
_OUTLIER = 3.0  # standard deviations, past which a residual pulls no harder (Huber's loss)
_LEAST_CURVATURE = 0.05  # of a reading under the threshold, against that of one above


class Curves(NamedTuple):
    """Scan t holds the entries from `starts[t]` to `starts[t + 1]`, in order of their `rows`."""

    starts: Array
    rows: Array
    values: Array
    pairs: Array

    def matrix(self) -> Matrix:
        size = len(self.pairs) - 1, len(self.starts) - 1
        return sparse.csc_array((self.values, self.rows, self.starts), size)


class Detector(NamedTuple):
    """`Noise`, in counts."""

    floors: Array  # by ion
    error: float
    threshold: float
    ceiling: float


class Residuals(NamedTuple):
    """By scan and ion: the least-squares problem that matches the likelihood at the present fit."""

    weight: Array
    miss: Array


def pairs_of(begins: Array, ends: Array) -> Array:
    n_partners = np.searchsorted(begins, ends) - np.arange(len(begins))
    return np.concatenate([[0], np.cumsum(n_partners)]).astype(np.int64)


def empty_curves(times: Array, begins: Array, ends: Array) -> Curves:
    """Zeros on the scans whose `times` lie between each curve's begin and end."""
    firsts = np.searchsorted(times, begins)
    lengths = np.searchsorted(times, ends) - firsts
    rows = np.repeat(np.arange(len(begins)), lengths)
    scans = np.arange(len(rows)) + np.repeat(firsts - np.cumsum(lengths) + lengths, lengths)
    order = np.argsort(scans, kind="stable")
    starts = np.searchsorted(scans[order], np.arange(len(times) + 1))
    return Curves(starts, rows[order], np.zeros(len(rows)), pairs_of(begins, ends))


def scans_of(curves: Curves) -> Array:
    """Each entry's scan."""
    return np.repeat(np.arange(len(curves.starts) - 1), np.diff(curves.starts))


@lean_kernel
def add_signal(curves: Curves, spectra: Array, signal: Array) -> None:
    for t in range(len(signal)):
        for e in range(curves.starts[t], curves.starts[t + 1]):
            if curves.values[e]:
                add_scaled(signal[t], _single(curves.values[e]), spectra[curves.rows[e]])


@lean_kernel
def weigh(counts: Array, detector: Detector, out: Residuals) -> None:
    """`out.miss` comes as the fitted mean."""
    floors, error = detector.floors, _single(detector.error)
    threshold, ceiling = _single(detector.threshold), _single(detector.ceiling)
    zero, one, outlier = _single(0), _single(1), _single(_OUTLIER)
    for t in range(len(counts)):
        row, weight, miss = counts[t], out.weight[t], out.miss[t]
        for m in range(len(row)):
            count, mean = row[m], miss[m]
            variance = floors[m] + mean + (error * at_least(mean, count)) ** 2
            shortfall, curvature = _under_threshold(mean, threshold)
            is_hidden = (count == zero) & (threshold > zero)
            residual = -shortfall if is_hidden else count - mean
            trust = at_most(outlier * np.sqrt(variance) / (abs(residual) + _single(1e-9)), one)
            is_void = (count < zero) | ((count >= ceiling) & (mean > count))
            curvature = curvature if is_hidden else one
            weight[m] = zero if is_void else trust * curvature / variance
            miss[m] = residual / curvature


@inline
def _under_threshold(mean: float, threshold: float) -> tuple[float, float]:
    """By how much a count that is known to be under the threshold is expected to miss its mean.

    Also that amount's slope in the mean. A parabola and its tangent stand in for Mills's ratio.
    """
    deviation = np.sqrt(mean + _single(0.5))
    depth = at_least((mean - threshold) / deviation + _single(2.4), _single(0))
    slope = at_most(_single(0.27) * depth, _single(1))
    ratio = slope * (depth - slope / _single(0.54))
    return at_most(ratio * deviation, mean), at_least(slope, _single(_LEAST_CURVATURE))


def spectra_system(curves: Curves, residuals: Residuals) -> tuple[Array, Array]:
    """Every ion's normal equations for a change of the spectra: by pair, and by curve."""
    n_ions = residuals.miss.shape[1]
    gram = np.zeros((curves.pairs[-1], n_ions), np.float32)
    pull = np.zeros((len(curves.pairs) - 1, n_ions), np.float32)
    _fill_system(curves, residuals, np.zeros(n_ions, np.float32), gram, pull)
    return gram, pull


@lean_kernel
def _fill_system(
    curves: Curves, residuals: Residuals, weighted: Array, gram: Array, pull: Array
) -> None:
    starts, rows, values, pairs = curves
    for t in range(len(starts) - 1):
        weight, miss = residuals.weight[t], residuals.miss[t]
        for m in range(len(weighted)):
            weighted[m] = weight[m] * miss[m]
        for e in range(starts[t], starts[t + 1]):
            if values[e]:
                add_scaled(pull[rows[e]], _single(values[e]), weighted)
                for f in range(e, starts[t + 1]):
                    if values[f]:
                        pair = pairs[rows[e]] + rows[f] - rows[e]
                        add_scaled(gram[pair], _single(values[e] * values[f]), weight)


@lean_kernel
def descend(
    pairs: Array, gram: Array, pull: Array, is_free: Array, n_sweeps: int, spectra: Array
) -> None:
    """Nonnegative least squares in place, one curve after another, for all ions at once.

    The last row of `spectra` is scratch space.
    """
    n, change, reach = len(pull), spectra[-1], 0
    for k in range(n):
        reach = max(reach, pairs[k + 1] - pairs[k])
    for _ in range(n_sweeps):
        for k in range(n):
            if not is_free[k]:
                continue
            own, spectrum, wish = gram[pairs[k]], spectra[k], pull[k]
            for m in range(len(change)):
                wanted = spectrum[m] + wish[m] / (own[m] + _single(1e-20))
                is_worthy = wanted * abs(wanted) * own[m] > _single(_ION_PRICE)
                change[m] = (wanted if is_worthy else _single(0)) - spectrum[m]
                spectrum[m] += change[m]
            for j in range(max(k - reach, 0), k + pairs[k + 1] - pairs[k]):
                low, high = min(j, k), max(j, k)
                if pairs[low] + high - low < pairs[low + 1]:
                    shared, theirs = gram[pairs[low] + high - low], pull[j]
                    for m in range(len(change)):
                        theirs[m] -= shared[m] * change[m]


def improved_spectra(
    spectra: Array, pairs: Array, system: tuple[Array, Array], is_free: Array, n_sweeps: int
) -> Array:
    """The system's pull is used up."""
    improved = np.pad(spectra, ((0, 1), (0, 0)))
    descend(pairs, *system, is_free, n_sweeps, improved)
    return improved[:-1]

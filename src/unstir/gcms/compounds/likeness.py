"""Compiled comparisons of fitted peaks: of their curves, and of their spectra."""

from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.jit import kernel, routine
from unstir.engine.vector import at_least
from unstir.gcms.compounds.mixing import improve_shares
from unstir.gcms.compounds.pieces import Piece
from unstir.gcms.peaks.fitting import ION_PRICE
from unstir.gcms.peaks.scan_sums import add_scaled, dot, total
from unstir.gcms.peaks.selections import descending, highest

_TOLERANCE = 0.15  # by which an ion's share may change across one compound's peak
_LEAST_OWN_SHARE = 0.02
_TOUCHING = 2e-6  # the least squared cosine between curves that touch


class Hosts(NamedTuple):
    """A piece's neighbours, and last the baseline, which might explain its spectrum."""

    spectra: Array
    errors: Array  # of the spectra, over the sines
    sines: Array  # the more alike two curves, the less it means how an ion was divided
    joins: Array  # whether a host and the piece together would be one peak
    areas: Array  # under the curves


@kernel
def summed(host: Piece, piece: Piece, scale: float) -> tuple[int, Array]:
    """The first scan and the values of the host's curve plus `scale` times the piece's."""
    first = min(host.first, piece.first)
    curve = np.zeros(max(host.first + len(host.curve), piece.first + len(piece.curve)) - first)
    add_scaled(curve[host.first - first :][: len(host.curve)], 1.0, host.curve)
    add_scaled(curve[piece.first - first :][: len(piece.curve)], scale, piece.curve)
    return first, curve


@kernel
def closeness(host: Piece, piece: Piece) -> tuple[float, bool, float]:
    """The sine between two curves that overlap, whether they make one peak, and the host's area."""
    is_one = _squared_cosine(host, piece) > _TOUCHING and _make_one_peak(host, piece)
    return _sine(host, piece), is_one, total(host.curve)


@routine
def _sine(one: Piece, other: Piece) -> float:
    """Between the curves of all runs, laid end to end."""
    a, b = one.amounts, other.amounts
    alike = _squared_cosine(one, other) * dot(a, b) ** 2 / (dot(a, a) * dot(b, b))
    return float(np.sqrt(max(1 - alike, 1e-6)))


@routine
def _squared_cosine(one: Piece, other: Piece) -> float:
    first = max(one.first, other.first)
    a, b = one.curve[first - one.first :], other.curve[first - other.first :]
    squares = dot(one.curve, one.curve) * dot(other.curve, other.curve)
    return dot(a[: len(b)], b) ** 2 / squares


@kernel
def _make_one_peak(host: Piece, piece: Piece) -> bool:
    first, curve = summed(host, piece, total(piece.spectrum) / total(host.spectrum))
    ends = host.first + highest(host.curve), piece.first + highest(piece.curve)
    between, tallest = curve[min(ends) - first : max(ends) - first + 1], curve[highest(curve)]
    top = highest(between)
    return not (_has_valley(between[:top], tallest) or _has_valley(between[:top:-1], tallest))


@routine
def _has_valley(rising: Array, tallest: float) -> bool:
    top, has_valley = 0.0, False
    for value in rising:
        top = max(top, value)
        # On a far taller peak's foot, a shallow dip is more likely the fit's than the column's.
        has_valley |= value < (0.9 if top > 0.05 * tallest else 0.6) * top
    return has_valley


@kernel
def contained_share(host: Piece, piece: Piece) -> float:
    """How much of a taller host's spectrum the piece clearly holds, on the host's own peak.

    It is 0 if the host has one ion that the piece clearly lacks, as a homologue would.
    """
    ours, theirs = piece.spectrum, host.spectrum
    is_taller = total(theirs) * total(host.curve) > total(ours) * total(piece.curve)
    if not (is_taller and ours[highest(theirs)]):
        return 0.0
    sine, ratios, doubts, n = _sine(host, piece), np.zeros(len(ours)), np.zeros(len(ours)), 0
    for m in range(len(ours)):
        if theirs[m] > 4 * host.errors[m]:
            ratios[n] = ours[m] / theirs[m]
            doubts[n] = (piece.errors[m] + ratios[n] * host.errors[m]) / theirs[m] / sine
            n += 1
    share, has_own = _common_floor(ratios[:n], doubts[:n]) if n >= 5 else 0.0, False
    for m in range(len(ours)):
        has_own |= ours[m] > share * theirs[m]
    return share if share and has_own and _make_one_peak(host, piece) else 0.0


@routine
def _common_floor(ratios: Array, doubts: Array) -> float:
    """The mean of the ratios that agree with the lowest, if they are most and clearly above 0."""
    lowest = np.inf
    for i in range(len(ratios)):
        lowest = min(lowest, ratios[i] + 3 * doubts[i])
    weight, weighted, n_bare = 0.0, 0.0, 0
    for i in range(len(ratios)):
        if ratios[i] - 2 * doubts[i] < lowest:
            weight, weighted = weight + doubts[i] ** -2, weighted + ratios[i] / doubts[i] ** 2
            n_bare += 1
    return weighted / weight if weighted**2 > 25 * weight and 2 * n_bare > len(ratios) else 0.0


@kernel
def explained_parts(piece: Piece, hosts: Hosts, error: float) -> Array:
    """The part of the piece that is each host's; all zero if it brings a spectrum of its own."""
    n, signal = len(hosts.sines), total(piece.spectrum)
    parts, doubts, least_sine = np.zeros(n), np.zeros(len(piece.spectrum)), 1.0
    for j in descending(hosts.sines, -np.inf)[::-1]:
        least_sine = min(least_sine, hosts.sines[j])
        if hosts.sines[j] < 0.7 and hosts.joins[j] and _is_twin(piece, hosts, j):
            parts[j] = 1.0
            return parts
        if hosts.sines[j] < 0.999:  # each ion of a host may have a small foot of its own
            add_scaled(doubts, error * hosts.areas[j] / total(piece.curve), hosts.spectra[j])
    for m in range(len(doubts)):
        doubts[m] = np.sqrt(doubts[m] ** 2 + (piece.errors[m] / least_sine) ** 2)
    surprise, own = _regress(piece.spectrum, doubts, hosts, parts)
    is_new = surprise > piece.price / 2 and own > _LEAST_OWN_SHARE * signal
    for j in range(n):
        parts[j] *= 0.0 if is_new else total(hosts.spectra[j]) / signal
    return parts


@routine
def _is_twin(piece: Piece, hosts: Hosts, j: int) -> bool:
    """A regression would miss a twin that took the ions which its host lacks."""
    share, surprise = total(piece.spectrum) / total(hosts.spectra[j]), 0.0
    for m in range(len(piece.spectrum)):
        doubt = piece.errors[m] / hosts.sines[j] + share * hosts.errors[j, m]
        fitted = share * hosts.spectra[j, m]
        square = (piece.spectrum[m] - fitted) ** 2 / (doubt**2 + (_TOLERANCE * fitted) ** 2)
        surprise += at_least(square - ION_PRICE, 0.0)
    return surprise < piece.price / 2


@kernel
def _regress(spectrum: Array, error: Array, hosts: Hosts, shares: Array) -> tuple[float, float]:
    """Robustly, into `shares`. Returns what the hosts miss: as a deviance, and as intensity."""
    surprise = own = 0.0
    for step in range(6):
        miss, weight = spectrum.copy(), error.copy()
        for j in range(len(shares)):
            add_scaled(miss, -shares[j], hosts.spectra[j])
            add_scaled(weight, shares[j], hosts.errors[j])
        surprise, own = _reweigh(spectrum, miss, step > 0, weight)
        improve_shares(hosts.spectra, weight, miss, shares)
    return surprise, own


@routine
def _reweigh(spectrum: Array, miss: Array, is_fitted: bool, doubts: Array) -> tuple[float, float]:
    """Turn `doubts` into the weights of a Student's t, in place."""
    surprise = own = 0.0
    for m in range(len(spectrum)):
        variance = doubts[m] ** 2 + (_TOLERANCE * (spectrum[m] - is_fitted * miss[m])) ** 2
        square = miss[m] ** 2 / variance
        surprise += at_least(square - ION_PRICE, 0.0)
        own += abs(miss[m]) * (square > 9)
        doubts[m] = 1 / (variance * (1 + is_fitted * square / 4))
    return surprise, own

"""Put fitted peaks together into compounds.

A formula never fits a tall peak exactly, so the search patches its flanks with further peaks. A
patch brings no spectrum of its own. It is given back to the neighbours whose spectra explain it,
unless a valley parts it from them, as one parts two isomers.
"""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from unstir.engine.arrays import Array
from unstir.gcms.compounds.likeness import (
    Hosts,
    closeness,
    contained_share,
    explained_parts,
    summed,
)
from unstir.gcms.compounds.pieces import Piece

_SLIGHT = 1.0  # of the baseline of its own ions; a lower piece may be no more than a ripple in it
# Up to this many times the baseline, a piece of this likeness to it is a step or a surge in it.
_HIGHEST_STEP, _LIKE_BASELINE = 6.0, 0.93
_TOUCHING = 1 - 1e-9  # the sine between two curves
_DISTORTING = 0.02  # the error of shape from which a run's spectra may be distorted too
# The cosine between the roots of two spectra, above which one may be such a distortion; and the
# same where their curves are within _CLOSE, a sine, so that ions were divided nearly by chance.
_ALIKE, _ALIKE_IF_CLOSE, _CLOSE = 0.9, 0.75, 0.3
# An ion is a piece's own, or foreign to its host, from so many times the host's: in spectra of
# the same scale, and in the scan at the piece's top.
_OWN, _FOREIGN = (3.0, 0.7), (10.0, 3.0)
_TOP = 0.5  # of its height, above which a peak has its top
_LEAST_OWN, _LEAST_FOREIGN = 0.05, 0.005  # of its signal in such ions, to be a compound


def gather(pieces: list[Piece], error: float) -> tuple[list[Piece], list[Piece]]:
    """The compounds, and the pieces that only follow the baseline's swells.

    Small pieces go first, and a piece is looked at again when a neighbour has changed.
    """
    pieces = list(pieces)
    order = np.argsort([_area(piece) for piece in pieces]).tolist()
    firsts, ends = np.array([p.first for p in pieces]), np.array([p.end for p in pieces])
    alive, is_due, swells = np.ones(len(pieces), bool), [True] * len(pieces), []

    def neighbours(k: int) -> list[int]:
        near = (alive & (firsts < pieces[k].end) & (ends > pieces[k].first)).nonzero()[0]
        return [j for j in near.tolist() if j != k]

    for k in 2 * order:
        if not (alive[k] and is_due[k]):
            continue
        piece, near, is_due[k] = pieces[k], neighbours(k), False
        hosts = [pieces[j] for j in near]
        parts, joins = _parts(piece, hosts, error)
        if parts[-1] > 0.5:
            alive[k] = False
            swells.append(piece)
        elif parts @ joins >= 0.5:
            alive[k] = False
            for j, host in zip(near, _handed_over(piece, hosts, parts[:-1], joins), strict=True):
                pieces[j], firsts[j], ends[j], is_due[j] = host, host.first, host.end, True
    for k in order:
        for j in neighbours(k) if alive[k] else ():
            pieces[j], pieces[k] = _purged(pieces[j], pieces[k])
    kept = [pieces[k] for k in np.flatnonzero(alive)]
    peaks = [piece._replace(curve=_unimodal(piece.curve)) for piece in kept if not _is_swell(piece)]
    return peaks, swells + [piece for piece in kept if _is_swell(piece)]


def _area(piece: Piece) -> float:
    return float(piece.spectrum.sum() * piece.curve.sum() * piece.amounts.sum())


def _distorted_host(piece: Piece, hosts: list[Piece], sines: Array) -> int:
    """The closest larger host of which the piece is a distortion, or -1.

    An overloaded peak is a row of such pieces, so a valley counts only if they all leave it.
    """
    order = [j for j in np.argsort(sines[:-1]).tolist() if sines[j] < _TOUCHING]
    alike = [j for j in order if _is_distortion(piece, hosts[j], sines[j])]
    for j in (j for j in alike if _area(hosts[j]) > _area(piece)):
        whole = hosts[j]
        for other in (hosts[i] for i in alike if i != j):
            first, curve = summed(whole, other, other.spectrum.sum() / whole.spectrum.sum())
            whole = whole._replace(first=first, curve=curve)
        if closeness(whole, piece)[1]:
            return int(j)
    return -1


def _is_distortion(piece: Piece, host: Piece, sine: float) -> bool:
    """A spectrum changes across a peak that overloads the source, or that is scanned slowly.

    Off its top it gains no ion that it wholly lacks, though, as the next homologue does. Under
    the top that tells nothing, as the fit may have given a faint ion wholly to the piece.
    """
    ours, theirs, place = piece.spectrum, host.spectrum, piece.top - host.first
    under = host.curve[place] if 0 <= place < len(host.curve) else 0.0
    scales = np.array(
        [ours @ theirs / (theirs @ theirs), under * host.amounts[piece.amounts.argmax()]]
    )
    # Overload also moves an ion to the next mass.
    own, foreign = (
        ours[ours > (scales * times).max() * (known + host.errors)].sum() / ours.sum()
        for times, known in ((_OWN, theirs), (_FOREIGN, ndimage.maximum_filter1d(theirs, 3)))
    )
    is_next = under < _TOP and foreign >= _LEAST_FOREIGN
    is_alike = _likeness(ours, theirs) > (_ALIKE_IF_CLOSE if sine < _CLOSE else _ALIKE)
    return bool(not is_next and (is_alike or own < _LEAST_OWN))


def _likeness(one: Array, other: Array) -> float:
    """The cosine between the roots of two spectra."""
    return float(np.sqrt(one * other).sum() / np.sqrt(one.sum() * other.sum() + 1e-300))


def _parts(piece: Piece, hosts: list[Piece], error: float) -> tuple[Array, Array]:
    """The parts of the piece that are each host's and the baseline's, and which hosts it joins."""
    spectrum, n = piece.spectrum, len(hosts) + 1
    is_low = spectrum.sum() < _HIGHEST_STEP * piece.background.sum()
    if is_low and _likeness(spectrum, piece.background) > _LIKE_BASELINE:
        return np.eye(n)[-1], np.zeros(n)
    sines, joins, areas = np.array(
        [*(closeness(x, piece) for x in hosts), (1, 0, 0)], float
    ).T.copy()
    is_slight = piece.is_broad or spectrum @ spectrum < _SLIGHT * (spectrum @ piece.background)
    if error > _DISTORTING and (j := _distorted_host(piece, hosts, sines)) >= 0:
        return np.eye(n)[j], np.eye(n)[j]
    if not (is_slight or joins.any()):
        return np.zeros(n), joins
    spectra = np.array([*(host.spectrum for host in hosts), piece.background * is_slight])
    errors = np.array([*(host.errors for host in hosts), piece.errors * is_slight]) / sines[:, None]
    offered = Hosts(spectra, errors, sines, joins, areas)
    return explained_parts(piece, offered, error), joins


def _handed_over(piece: Piece, hosts: list[Piece], parts: Array, joins: Array) -> Iterator[Piece]:
    """The hosts, with the piece added to curves and spectra. An ion goes to those that have it."""
    spectra = np.array([host.spectrum for host in hosts])
    claims = parts[:, None] * (spectra / spectra.sum(axis=1, keepdims=True) + 1e-6)
    gifts = piece.spectrum * claims / claims.sum(axis=0)
    for host, gift, part, is_joined in zip(hosts, gifts, parts, joins, strict=False):
        if is_joined and part > 0.05:
            areas = host.spectrum * host.curve.sum() + gift * piece.curve.sum()
            first, curve = summed(host, piece, gift.sum() / host.spectrum.sum())
            yield host._replace(first=first, curve=curve, spectrum=areas / curve.sum())
        else:
            yield host


def _purged(host: Piece, piece: Piece) -> tuple[Piece, Piece]:
    """A small compound may also be patching a tall one; give back the whole of that spectrum."""
    if not (share := contained_share(host, piece)):
        return host, piece
    first, curve = summed(host, piece, share)
    spectrum = np.maximum(piece.spectrum - share * host.spectrum, 0)
    return host._replace(first=first, curve=curve), piece._replace(spectrum=spectrum)


def _is_swell(piece: Piece) -> bool:
    """Broad and lower than the baseline of its own ions, or a flank whose top was not recorded."""
    spectrum = piece.spectrum
    is_low = piece.is_broad and spectrum @ spectrum < spectrum @ piece.background
    return bool(is_low or piece.is_cut_off)


def _unimodal(curve: Array) -> Array:
    """The curve with its dips filled, at height 1."""
    filled = np.minimum(np.maximum.accumulate(curve), np.maximum.accumulate(curve[::-1])[::-1])
    return np.asarray(filled / filled.max())

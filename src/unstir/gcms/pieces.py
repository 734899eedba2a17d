"""Put fitted peaks together into compounds.

A formula never fits a tall peak exactly, so the search patches its flanks with further peaks. A
patch brings no spectrum of its own. It is given back to the neighbours whose spectra explain it,
unless a valley parts it from them, as one parts two isomers.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.jit import lean_kernel
from unstir.engine.quadratic import Factor, minimise_quadratic, new_factor
from unstir.gcms.fitting import ION_PRICE, Fit
from unstir.gcms.shapes import APEX, LOG_WIDTH, PeakShape, profiles_of
from unstir.gcms.windows import Calibration, Window

_TOLERANCE = 0.15  # by which an ion's share may change across one compound's peak
_LEAST_OWN_SHARE = 0.02
_APART = 1 - 1e-6  # the sine between curves that do not touch
_BROAD = 3.0  # usual widths


@dataclass
class Piece:
    """A curve that starts at scan `first`, with its spectrum and that spectrum's errors."""

    first: int
    curve: Array
    spectrum: Array
    errors: Array
    apex: float
    is_broad: bool
    background: Array  # the spectrum of the baseline under it
    price: float

    @property
    def end(self) -> int:
        return self.first + len(self.curve)

    def plus(self, other: "Piece", scale: float) -> tuple[int, Array]:
        first = min(self.first, other.first)
        curve = np.zeros(max(self.end, other.end) - first)
        curve[self.first - first : self.end - first] = self.curve
        curve[other.first - first : other.end - first] += scale * other.curve
        return first, curve


def pieces_of(
    fit: Fit, ions: Array, n_ions: int, window: Window, known: Calibration
) -> list[Piece]:
    shape, error = known.shape, known.noise.error
    n_peaks, start = len(fit.shapes), window.scans.start
    values = fit.profiles.values
    alone = 1 / (values[:n_peaks] ** 2 @ fit.working.weight + 1e-300)
    level = (
        values[:n_peaks]
        @ fit.working.mean
        / (values[:n_peaks] ** 2).sum(axis=1)[:, None].clip(1e-9)
    )
    spectra, errors, under = np.zeros((3, n_peaks, n_ions))
    spectra[:, ions] = fit.heights[:n_peaks]
    errors[:] = np.sqrt(alone.min(axis=1, initial=np.inf))[:, None]
    errors[:, ions] = np.sqrt(alone + (error / 2 * level) ** 2)
    tops = values[:n_peaks].argmax(axis=1)
    under[:, ions] = values[n_peaks:, tops].T @ fit.heights[n_peaks:]
    shapes = fit.shapes + np.array([start, 0, 0])
    is_broad = shapes[:, LOG_WIDTH] - shape.at(shapes[:, APEX])[:, LOG_WIDTH] > np.log(_BROAD)
    whole = profiles_of(shapes, len(shape.usual))
    return [
        Piece(
            first=first,
            curve=whole.values[k, first:end].copy(),
            spectrum=spectra[k],
            errors=errors[k],
            apex=shapes[k, APEX],
            is_broad=is_broad[k],
            background=under[k],
            price=fit.stretch.peak_price,
        )
        for k, (first, end) in enumerate(whole.bounds.tolist())
        if spectra[k].any()
    ]


def without_repeats(
    found: list[list[Piece]], windows: list[Window], shape: PeakShape
) -> list[Piece]:
    """Neighbouring windows both see the peaks near their border; they hand over between peaks."""
    borders = [-np.inf]
    for (left, right), window in zip(pairwise(found), windows[1:], strict=True):
        cut = window.core.start
        options = cut + shape.widths[cut] * np.linspace(-2, 2, 17)
        apexes = np.array([piece.apex for piece in left + right])
        clearance = np.abs(options[:, None] - apexes).min(axis=1, initial=np.inf)
        borders.append(options[clearance.argmax()])
    return [
        piece
        for pieces, (low, high) in zip(found, pairwise([*borders, np.inf]), strict=True)
        for piece in pieces
        if low <= piece.apex < high
    ]


def gather(pieces: list[Piece], error: float) -> tuple[list[Piece], list[Piece]]:
    """The compounds, and the pieces that only follow the baseline's swells.

    Small pieces go first, and a piece is looked at again when a neighbour has changed.
    """
    alive, is_due, swells = np.ones(len(pieces), bool), np.ones(len(pieces), bool), []
    spans = np.array([(piece.first, piece.end) for piece in pieces])
    order = np.argsort([piece.spectrum.sum() * piece.curve.sum() for piece in pieces])
    for k in np.tile(order, 2).tolist():
        if not (alive[k] and is_due[k]):
            continue
        piece, alive[k], is_due[k] = pieces[k], False, False
        near = np.flatnonzero(alive & (spans[:, 0] < piece.end) & (spans[:, 1] > piece.first))
        parts, joins = _parts(piece, [pieces[j] for j in near], error)
        if parts[-1] > 0.5:
            swells.append(piece)
        elif parts[:-1][joins].sum() < 0.5:
            alive[k] = True
        else:
            _hand_over(piece, [pieces[j] for j in near], parts[:-1], joins)
            spans[near], is_due[near] = [(pieces[j].first, pieces[j].end) for j in near], True
    for k in order[alive[order]].tolist():
        piece = pieces[k]
        near = np.flatnonzero(alive & (spans[:, 0] < piece.end) & (spans[:, 1] > piece.first))
        for j in near[near != k]:
            _purge(piece, pieces[j])
    kept = [pieces[k] for k in np.flatnonzero(alive)]
    swells += [piece for piece in kept if _is_swell(piece)]
    return [piece for piece in kept if not _is_swell(piece)], swells


def _hand_over(piece: Piece, hosts: list[Piece], parts: Array, joins: Array) -> None:
    """Add the piece to its hosts' curves and spectra. Each ion goes to those that have it."""
    spectra = np.array([host.spectrum / host.spectrum.sum() for host in hosts])
    claims = parts[:, None] * (spectra + 1e-6)
    for j in np.flatnonzero(joins & (parts > 0.05)):
        host, gift = hosts[j], piece.spectrum * claims[j] / claims.sum(axis=0)
        areas = host.spectrum * host.curve.sum() + gift * piece.curve.sum()
        host.first, host.curve = host.plus(piece, gift.sum() / host.spectrum.sum())
        host.spectrum = areas / host.curve.sum()


def _purge(piece: Piece, host: Piece) -> None:
    """A small compound may also be patching a tall one; give back the whole of that spectrum."""
    is_taller = host.spectrum.sum() * host.curve.sum() > piece.spectrum.sum() * piece.curve.sum()
    if is_taller and piece.spectrum[host.spectrum.argmax()]:
        spectra, errors = (piece.spectrum, host.spectrum), (piece.errors, host.errors)
        share = _contained_share(spectra, errors, _sine(host, piece))
        if share and _could_host(host, piece):
            host.first, host.curve = host.plus(piece, share)
            piece.spectrum = np.maximum(piece.spectrum - share * host.spectrum, 0)


def _contained_share(spectra: Sequence[Array], errors: Sequence[Array], sine: float) -> float:
    """How much of the second spectrum the first clearly holds; `sine` is between their curves.

    It is 0 if the second has one ion that the first clearly lacks, as a homologue would.
    """
    ions = np.flatnonzero(spectra[1] > 4 * errors[1])
    if len(ions) < 5:
        return 0.0
    ratios = spectra[0][ions] / spectra[1][ions]
    doubts = (errors[0][ions] + ratios * errors[1][ions]) / spectra[1][ions] / sine
    is_bare = ratios - 2 * doubts < np.min(ratios + 3 * doubts)
    weights = is_bare / doubts**2
    share = float(weights @ ratios / weights.sum())
    is_clear = share**2 * weights.sum() > 25 and is_bare.mean() > 0.5
    return share if is_clear and (spectra[0] > share * spectra[1]).any() else 0.0


def _is_swell(piece: Piece) -> bool:
    """Broad, and lower than the baseline of its own ions."""
    spectrum = piece.spectrum
    return bool(piece.is_broad and spectrum @ spectrum < spectrum @ piece.background)


def _could_host(host: Piece, piece: Piece) -> bool:
    """Whether their sum would be a single peak."""
    first, curve = host.plus(piece, piece.spectrum.sum() / host.spectrum.sum())
    ends = host.first + int(host.curve.argmax()), piece.first + int(piece.curve.argmax())
    between = curve[min(ends) - first : max(ends) - first + 1]
    lower_top = np.minimum(
        np.maximum.accumulate(between), np.maximum.accumulate(between[::-1])[::-1]
    )
    # On a far taller peak's foot, a shallow dip is more likely the fit's than the column's.
    deepest = np.where(lower_top > 0.05 * curve.max(), 0.9, 0.6)
    return bool((between >= deepest * lower_top).all())


def _sine(one: Piece, other: Piece) -> float:
    """Of the angle between two curves that overlap."""
    first, end = max(one.first, other.first), min(one.end, other.end)
    a, b = (piece.curve[first - piece.first : end - piece.first] for piece in (one, other))
    return float(
        max(1 - (a @ b) ** 2 / (one.curve @ one.curve * (other.curve @ other.curve)), 1e-6) ** 0.5
    )


def _parts(piece: Piece, hosts: list[Piece], error: float) -> tuple[Array, Array]:
    """The parts of the piece that are each host's and the baseline's, and which hosts it touches.

    All parts are zero if the piece brings a spectrum of its own.
    """
    spectrum, n = piece.spectrum, len(hosts) + 1
    # The more alike two curves are, the less it means how an ion was divided between them.
    sines = np.array([*(_sine(host, piece) for host in hosts), 1.0])
    joins = np.array(
        [s < _APART and _could_host(h, piece) for h, s in zip(hosts, sines, strict=False)], bool
    )
    is_slight = piece.is_broad or spectrum @ spectrum < 0.3 * spectrum @ piece.background
    if not (joins.any() or is_slight):
        return np.zeros(n), joins
    spectra = np.array([*(host.spectrum for host in hosts), piece.background * is_slight])
    errors = np.array([*(host.errors for host in hosts), piece.errors * is_slight]) / sines[:, None]
    for j in np.argsort(sines)[: np.count_nonzero(sines < 0.7)]:
        # A regression would miss a twin that took the ions which its host lacks.
        share = spectrum.sum() / spectra[j].sum()
        doubts = np.hypot(
            piece.errors / sines[j] + share * errors[j], _TOLERANCE * share * spectra[j]
        )
        squares = ((spectrum - share * spectra[j]) / doubts) ** 2
        if joins[j] and np.maximum(squares - ION_PRICE, 0).sum() < piece.price / 2:
            return np.eye(n)[j], joins
    # Each ion of a host may have a foot of its own, with a small share of its area.
    areas = np.array([*(host.curve.sum() for host in hosts), 0]) * (sines < 0.999)
    doubts = np.hypot(piece.errors / sines.min(), error * areas @ spectra / piece.curve.sum())
    shares, scratch = np.zeros(n), np.zeros((n + 1, n))
    surprise, own = _explain(
        spectrum, doubts, spectra, errors, np.arange(n), new_factor(n), scratch, shares
    )
    is_new = surprise > piece.price / 2 and own > _LEAST_OWN_SHARE * spectrum.sum()
    return shares * spectra.sum(axis=1) / spectrum.sum() * (not is_new), joins


@lean_kernel
def _explain(
    spectrum: Array,
    error: Array,
    spectra: Array,
    errors: Array,
    parts: Array,
    factor: Factor,
    scratch: Array,
    shares: Array,
) -> tuple[float, float]:
    """Robust regression on `spectra`. Returns what it misses: as a deviance, and as intensity."""
    hessian, gradient = scratch[:-1], scratch[-1]
    surprise = own = 0.0
    for step in range(6):
        scratch[:] = 0
        surprise = own = 0.0
        for m in range(len(spectrum)):
            fitted, doubt = 0.0, error[m]
            for j in parts:
                fitted += shares[j] * spectra[j, m]
                doubt += shares[j] * errors[j, m]
            miss = spectrum[m] - fitted
            variance = doubt**2 + (_TOLERANCE * (fitted if step else spectrum[m])) ** 2
            square = miss * miss / variance
            surprise += max(square - ION_PRICE, 0.0)
            own += abs(miss) * (square > 9)
            weight = 1 / (variance * (1 + (step > 0) * square / 4))
            for i in parts:
                if spectra[i, m] > 0:
                    gradient[i] -= weight * miss * spectra[i, m]
                    for j in parts:
                        hessian[i, j] += weight * spectra[i, m] * spectra[j, m]
        for i in parts:
            hessian[i, i] += 1e-30
        minimise_quadratic(hessian, gradient, parts, 1e-9, factor, shares)
    return surprise, own

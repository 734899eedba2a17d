"""The last fit of each window, with the compounds' profiles held, and what is measured from it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.gcms.fitting import Fit, fit_heights, start_fit
from unstir.gcms.freeform import freed
from unstir.gcms.pieces import Piece
from unstir.gcms.shapes import Profiles
from unstir.gcms.windows import LEAST_ERROR, UNSEEN, Calibration, Window, stretch_of

# Nearly free: an ion that two close peaks share is better divided than given whole to either.
_LAST_ION_PRICE = 0.02
_LEAST_SIGNAL = 3.0  # the square of an ion's height over its noise
_EDGE = 0.01  # of the height, where a peak is said to begin and end


class Compound(NamedTuple):
    """Times are in scans; the profile is the total ion signal, and the spectrum sums to 1."""

    first: int
    profile: Array
    spectrum: Array
    apex: float
    start: float
    end: float
    quantifier: int  # a column
    signal_to_noise: float
    overlap: float
    is_saturated: bool


class WindowResult(NamedTuple):
    """The background is the product of its two factors. All traces cover the window's core."""

    compounds: list[Compound]
    background_curves: Array
    background_spectra: Array
    misfit: Array


def unimodal(curve: Array) -> Array:
    """The curve with its dips filled, at height 1."""
    filled = np.minimum(np.maximum.accumulate(curve), np.maximum.accumulate(curve[::-1])[::-1])
    return np.asarray(filled / filled.max())


def quantify(
    intensities: Array, window: Window, known: Calibration, peaks: list[Piece], swells: list[Piece]
) -> WindowResult:
    stretch, ions = stretch_of(intensities, window, known)
    scans, gain = window.scans, known.noise.gain
    peaks, swells = (
        [piece for piece in pieces if piece.first < scans.stop and piece.end > scans.start]
        for pieces in (peaks, swells)
    )
    assert stretch.baseline is not None
    curves = _laid_out(peaks + swells, scans, stretch.baseline)
    heights = np.zeros((len(curves.values), len(ions)))
    working, no_shapes = start_fit(stretch).working, np.zeros((0, 3))
    fit = fit_heights(replace(stretch, baseline=curves), no_shapes, heights, working)
    fit = fit_heights(fit.stretch, no_shapes, fit.heights, fit.working)
    if known.noise.error > LEAST_ERROR:
        fit = freed(fit, len(peaks))
    stretch, curves = replace(fit.stretch, ion_price=_LAST_ION_PRICE), fit.profiles
    for _ in range(2):
        fit = fit_heights(stretch, no_shapes, fit.heights, fit.working)
    heights, working = fit.heights, fit.working
    # Noise alone lifts half of all ions above zero; they would add to every small peak's area.
    is_noise = heights**2 * (curves.values**2 @ working.weight) < _LEAST_SIGNAL
    heights[: len(peaks)][is_noise[: len(peaks)]] = 0
    spectra = np.zeros((len(heights), intensities.shape[1]))
    spectra[:, ions] = heights * gain
    signals = curves.values[: len(peaks)] * heights[: len(peaks)].sum(axis=1)[:, None]
    compounds = [
        _measured(_with_curve(piece, curves.values[k], scans), spectra[k], fit, k, ions, signals)
        for k, piece in enumerate(peaks)
        if window.core.start <= piece.first + piece.curve.argmax() < window.core.stop
        and heights[k].any()
    ]
    core = slice(window.core.start - scans.start, window.core.stop - scans.start)
    is_used = fit.working.mean[core] > 0
    squares = (fit.residuals[core] ** 2 * working.weight[core] * is_used).sum(axis=1)
    misfit = np.sqrt(squares / np.maximum(is_used.sum(axis=1), 1))
    is_seen = (stretch.readings.trust[core] > UNSEEN).any(axis=1)
    return WindowResult(
        compounds, curves.values[len(peaks) :, core] * is_seen, spectra[len(peaks) :], misfit
    )


def _laid_out(pieces: list[Piece], scans: slice, baseline: Profiles) -> Profiles:
    values = np.zeros((len(pieces), scans.stop - scans.start))
    bounds = np.zeros((len(pieces), 2), np.int64)
    for k, piece in enumerate(pieces):
        first, end = max(piece.first, scans.start), min(piece.end, scans.stop)
        bounds[k] = first - scans.start, end - scans.start
        values[k, slice(*bounds[k])] = piece.curve[first - piece.first : end - piece.first]
    return baseline._replace(
        values=np.concatenate([values, baseline.values]),
        bounds=np.concatenate([bounds, baseline.bounds]),
    )


def _with_curve(piece: Piece, curve: Array, scans: slice) -> Piece:
    """The piece with this curve within the window, and its own beyond."""
    first = min(piece.first, scans.start)
    whole = np.zeros(max(piece.end, scans.stop) - first)
    whole[piece.first - first : piece.end - first] = piece.curve
    whole[scans.start - first : scans.stop - first] = curve
    start, last = np.flatnonzero(whole)[[0, -1]]
    return replace(piece, first=first + start, curve=whole[start : last + 1])


def _measured(
    piece: Piece, spectrum: Array, fit: Fit, k: int, ions: Array, signals: Array
) -> Compound:
    readings, curve, heights = fit.stretch.readings, fit.profiles.values[k], fit.heights[k]
    share = heights * (curve @ curve) / (curve @ fit.working.mean + 1e-300)
    is_clipped = (readings.counts[curve > 0.5 * curve.max()] >= readings.ceiling).any(axis=0)
    # The quantifier is tall, and above all shared with nothing else.
    best = int(np.argmax(heights * share**4 * np.where(is_clipped, 1e-6, 1)))
    top = curve.argmax()
    level = max(fit.working.mean[top, best] - heights[best] * curve[top], 0) + readings.floor
    noise = np.sqrt(level + readings.dispersion * level**2)
    above = np.flatnonzero(piece.curve >= _EDGE * piece.curve.max())
    return Compound(
        first=piece.first,
        profile=piece.curve * spectrum.sum(),
        spectrum=spectrum / spectrum.sum(),
        apex=piece.first + _apex(piece.curve),
        start=piece.first + above[0] - 0.5,
        end=piece.first + above[-1] + 0.5,
        quantifier=int(ions[best]),
        signal_to_noise=float(heights[best] * curve[top] / noise),
        overlap=max(float(1 - curve @ signals[k] / (curve @ signals.sum(axis=0))), 0.0),
        is_saturated=bool((is_clipped & (share > 0.5)).any()),
    )


def _apex(curve: Array) -> float:
    """Between scans, from a parabola through the logarithms of the top three."""
    top = int(curve.argmax())
    if not 0 < top < len(curve) - 1:
        return top
    before, at, after = np.log(curve[top - 1 : top + 2] + 1e-6)
    return float(top + (before - after) / (2 * (before - 2 * at + after) - 1e-12))

"""The last fit of each window, with the compounds' profiles held, and what is measured from it."""

from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.jit import kernel
from unstir.gcms.calibration.noise import LEAST_ERROR
from unstir.gcms.calibration.windows import Calibration, Window, stretch_of
from unstir.gcms.compounds.freeform import freed, strengths_of
from unstir.gcms.compounds.measures import best_ions
from unstir.gcms.compounds.pieces import Piece
from unstir.gcms.peaks.fitting import Fit, Stretch, fit_heights, start_fit
from unstir.gcms.peaks.likelihood import UNSEEN, Readings, Working
from unstir.gcms.peaks.scan_sums import curve_sums
from unstir.gcms.peaks.shapes import Profiles

# Nearly free: an ion that two close peaks share is better divided than given whole to either.
_LAST_ION_PRICE = 0.02
_LEAST_SIGNAL = 3.0  # the square of an ion's height over its noise


class Compound(NamedTuple):
    """Times are in scans; the profile is the total ion signal, and the spectrum sums to 1."""

    first: int
    profile: Array
    spectrum: Array
    apex: float
    ions: Array  # the columns of its quantifier and qualifiers


class WindowResult(NamedTuple):
    """The background is the product of its two factors. All traces cover the window's core."""

    compounds: list[Compound]
    first: int  # the first scan of the core
    background_curves: Array
    background_spectra: Array
    misfit: Array


def quantify(
    intensities: Array, known: Calibration, window: Window, peaks: list[Piece], swells: list[Piece]
) -> WindowResult:
    """`peaks` and `swells` are the compounds and the parts of the background in the window."""
    stretch, ions = stretch_of(intensities, window, known)
    scans, n_peaks = window.scans, len(peaks)
    curves = _laid_out(peaks + swells, scans, stretch.given)
    fit = _last_fit(stretch, curves, n_peaks, known.noise.error > LEAST_ERROR)
    values, heights = fit.profiles.values, fit.regressions.heights
    # Noise alone lifts half of all ions above zero; they would add to every small peak's area.
    heights[:n_peaks][strengths_of(fit)[0][:n_peaks] < _LEAST_SIGNAL] = 0
    spectra = np.zeros((len(heights), intensities.shape[1]))
    spectra[:, ions] = heights * known.noise.gain
    columns = np.append(ions, -1)[_quantifiers(stretch.readings, fit, n_peaks)]
    compounds = [
        Compound(*_outline(_with_curve(piece, values[k], scans), spectra[k]), columns[k])
        for k, piece in enumerate(peaks)
        if window.core.start <= piece.top < window.core.stop and heights[k].any()
    ]
    core = slice(window.core.start - scans.start, window.core.stop - scans.start)
    misfit, is_seen = _misfit(stretch.readings, fit.working)
    background = (values[n_peaks:] * is_seen)[:, core]
    return WindowResult(
        compounds, window.core.start, background, spectra[n_peaks:].copy(), misfit[core]
    )


def _last_fit(stretch: Stretch, curves: Profiles, n_peaks: int, has_errors: bool) -> Fit:
    fit = start_fit(stretch)
    heights = np.zeros((len(curves.values), fit.weight.shape[1]))
    fit = _scored_twice(stretch._replace(given=curves), heights, fit.working)
    if has_errors:
        fit = freed(stretch, fit, n_peaks)
    last = stretch._replace(given=fit.profiles, ion_price=_LAST_ION_PRICE)
    return _scored_twice(last, fit.regressions.heights, fit.working)


def _scored_twice(stretch: Stretch, heights: Array, working: Working) -> Fit:
    fit = fit_heights(stretch, np.zeros((0, 3)), heights, working)
    return fit_heights(stretch, fit.shapes, fit.regressions.heights, fit.working)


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
    before, after = (
        piece.curve[: max(scans.start - piece.first, 0)],
        piece.curve[scans.stop - piece.first :],
    )
    whole = np.concatenate([before, curve, after])
    start, last = np.flatnonzero(whole)[[0, -1]]
    return piece._replace(first=scans.start - len(before) + start, curve=whole[start : last + 1])


def _outline(piece: Piece, spectrum: Array) -> tuple[int, Array, Array, float]:
    """The first fields of a `Compound`."""
    total = spectrum.sum()
    return piece.first, piece.curve * total, spectrum / total, piece.first + _apex(piece.curve)


def _quantifiers(readings: Readings, fit: Fit, n_peaks: int) -> Array:
    """The ions to quantify each peak by."""
    values, heights = fit.profiles.values[:n_peaks], fit.regressions.heights[:n_peaks]
    squares = (values**2).sum(axis=1, keepdims=True) + 1e-300
    everything = curve_sums(values, fit.profiles.bounds, fit.working.mean) / squares
    is_top = values > 0.5 * values.max(axis=1, keepdims=True)
    is_clipped = np.zeros(heights.shape, bool)
    if np.isfinite(readings.ceiling):
        is_clipped = is_top @ (readings.counts >= readings.ceiling)
    return best_ions(heights, everything, is_clipped)


@kernel
def _misfit(readings: Readings, working: Working) -> tuple[Array, Array]:
    """Each scan's root mean square residual over the noise, and whether it was recorded."""
    mean, weight, target = working
    misfit, is_seen = np.zeros(len(mean)), np.zeros(len(mean), np.bool_)
    for t in range(len(mean)):
        squares, n_used, n_seen = 0.0, 0, 0
        for m in range(mean.shape[1]):
            squares += (target[t, m] - mean[t, m]) ** 2 * weight[t, m] * (mean[t, m] > 0)
            n_used, n_seen = n_used + (mean[t, m] > 0), n_seen + (readings.trust[t, m] > UNSEEN)
        misfit[t], is_seen[t] = np.sqrt(squares / max(n_used, 1)), n_seen > 0
    return misfit, is_seen


def _apex(curve: Array) -> float:
    """Between scans, from a parabola through the logarithms of the top three."""
    top = int(curve.argmax())
    if not 0 < top < len(curve) - 1:
        return top
    before, at, after = np.log(curve[top - 1 : top + 2] + 1e-6)
    return float(top + (before - after) / (2 * (before - 2 * at + after) - 1e-12))

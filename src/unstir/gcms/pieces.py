"""The fitted peaks of all windows, each once, on the run's own scans and masses."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.gcms.scan_sums import curve_information, curve_sums
from unstir.gcms.search import find_peaks
from unstir.gcms.shapes import PeakShape, usual_at, whole_curves
from unstir.gcms.windows import Calibration, Window, stretch_of

_BROAD = 3.0  # usual widths


class Piece(NamedTuple):
    """A curve that starts at scan `first`, with its spectrum and that spectrum's errors."""

    first: int
    curve: Array
    spectrum: Array
    errors: Array
    apex: float
    is_broad: bool
    is_cut_off: bool  # it topped before the first scan or after the last
    background: Array  # the spectrum of the baseline under it
    price: float

    @property
    def end(self) -> int:
        return self.first + len(self.curve)

    @property
    def top(self) -> int:
        return self.first + int(self.curve.argmax())


def find_pieces(intensities: Array, window: Window, known: Calibration) -> list[Piece]:
    stretch, ions = stretch_of(intensities, window, known)
    fit = find_peaks(stretch)
    (values, _, bounds), heights, n_peaks = fit.profiles, fit.regressions.heights, len(fit.shapes)
    peaks = values[:n_peaks]
    alone = 1 / (curve_information(peaks, bounds, fit.working.weight) + 1e-300)
    squares = np.maximum((peaks**2).sum(axis=1, keepdims=True), 1e-9)
    level = curve_sums(peaks, bounds, fit.working.mean) / squares
    spectra, errors, under = np.zeros((3, n_peaks, intensities.shape[1]))
    spectra[:, ions] = heights[:n_peaks]
    errors[:] = np.sqrt(alone.min(axis=1, initial=np.inf))[:, None]
    errors[:, ions] = np.sqrt(alone + (known.noise.error / 2 * level) ** 2)
    under[:, ions] = values[n_peaks:, peaks.argmax(axis=1)].T @ heights[n_peaks:]
    shapes, pieces = fit.shapes + np.array([window.scans.start, 0, 0]), []
    for k, (first, curve) in enumerate(whole_curves(shapes, len(intensities))):
        apex, log_width, _ = shapes[k]
        usual = np.exp(usual_at(known.shape, apex)[0])
        kind = np.exp(log_width) > _BROAD * usual, not -usual < apex < len(intensities) - 1 + usual
        piece = Piece(
            first, curve, spectra[k], errors[k], apex, *kind, under[k], stretch.peak_price
        )
        pieces += [piece] if spectra[k].any() else []
    return pieces


def without_repeats(
    found: list[list[Piece]], windows: list[Window], shape: PeakShape
) -> list[Piece]:
    """Neighbouring windows both see the peaks near their border; they hand over between peaks."""
    borders, widths, offsets = [-np.inf], shape.widths, np.linspace(-2, 2, 17)
    for (left, right), window in zip(pairwise(found), windows[1:], strict=True):
        cut = window.core.start
        options = cut + widths[cut] * offsets
        apexes = np.array([piece.apex for piece in left + right])
        clearance = np.abs(options[:, None] - apexes).min(axis=1, initial=np.inf)
        borders.append(options[clearance.argmax()])
    return [
        piece
        for pieces, (low, high) in zip(found, pairwise([*borders, np.inf]), strict=True)
        for piece in pieces
        if low <= piece.apex < high
    ]


def by_window(pieces: list[Piece], windows: list[Window]) -> list[list[Piece]]:
    """The pieces that reach into each window."""
    firsts, ends = np.array([p.first for p in pieces]), np.array([p.end for p in pieces])
    inside = (np.flatnonzero((firsts < w.scans.stop) & (ends > w.scans.start)) for w in windows)
    return [[pieces[k] for k in chosen] for chosen in inside]

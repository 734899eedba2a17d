"""The fitted peaks of all windows, each once, on the run's own scans and masses."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.jit import kernel
from unstir.gcms.calibration.windows import Calibration, Window, stretch_of
from unstir.gcms.peaks.fitting import Fit
from unstir.gcms.peaks.scan_sums import curve_information, curve_sums, dot
from unstir.gcms.peaks.search import find_peaks
from unstir.gcms.peaks.selections import highest
from unstir.gcms.peaks.shapes import PeakShape, usual_at, whole_curves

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
    amounts: Array  # its height in each run of a batch, against the greatest

    @property
    def end(self) -> int:
        return self.first + len(self.curve)

    @property
    def top(self) -> int:
        return self.first + int(self.curve.argmax())


def find_pieces(intensities: Array, window: Window, known: Calibration) -> list[Piece]:
    stretch, ions = stretch_of(intensities, window, known)
    fit = find_peaks(stretch)
    spectra, errors, under = _spectra_of(fit, ions, intensities.shape[1], known.noise.error)
    shapes, n_scans, pieces = (
        fit.shapes + np.array([window.scans.start, 0, 0]),
        len(intensities),
        [],
    )
    for k, (first, curve) in enumerate(whole_curves(shapes, n_scans)):
        apex, log_width, _ = shapes[k]
        usual = np.exp(usual_at(known.shape, apex)[0])
        piece = Piece(
            first=first,
            curve=curve,
            spectrum=spectra[k],
            errors=errors[k],
            apex=apex,
            is_broad=np.exp(log_width) > _BROAD * usual,
            is_cut_off=not -usual < apex < n_scans - 1 + usual,
            background=under[k],
            price=stretch.peak_price,
            amounts=np.ones(1),
        )
        pieces += [piece] if np.count_nonzero(piece.spectrum) else []
    return pieces


@kernel
def _spectra_of(fit: Fit, ions: Array, n_masses: int, error: float) -> tuple[Array, Array, Array]:
    """Over all masses: each peak's spectrum, its errors, and the baseline under its top."""
    (values, _, bounds), heights, n_peaks = fit.profiles, fit.regressions.heights, len(fit.shapes)
    information = curve_information(values[:n_peaks], bounds, fit.working.weight)
    sums = curve_sums(values[:n_peaks], bounds, fit.working.mean)
    size = n_peaks, n_masses
    spectra, errors, under = np.zeros(size), np.zeros(size), np.zeros(size)
    for k in range(n_peaks):
        top, doubt = highest(values[k]), error / 2 / max(dot(values[k], values[k]), 1e-9)
        errors[k] = (information[k, highest(information[k])] + 1e-300) ** -0.5
        for j, m in enumerate(ions):
            spectra[k, m] = heights[k, j]
            errors[k, m] = np.sqrt(1 / (information[k, j] + 1e-300) + (doubt * sums[k, j]) ** 2)
            for knot in range(n_peaks, len(values)):
                under[k, m] += values[knot, top] * heights[knot, j]
    return spectra, errors, under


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

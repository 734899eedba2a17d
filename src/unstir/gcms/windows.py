"""Cut a run into overlapping windows, fit them, and learn from them what the run is like."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.blocks import map_items
from unstir.engine.criteria import price
from unstir.gcms.fitting import ION_PRICE, Fit, Stretch
from unstir.gcms.kernels import Readings, fill_trust
from unstir.gcms.noise import MEDIAN_SQUARE, Noise
from unstir.gcms.search import find_peaks
from unstir.gcms.shapes import APEX, PeakShape, baseline_curves

_CORE, _MARGIN, _KNOT_SPACING = 40, 7, 18  # in peak widths
_HIDDEN = 0.5  # of the threshold: a zero is taken to hide this much at most
UNSEEN = 1e-12  # the trust in a scan that was not recorded
_N_PILOTS = 8
_ERROR_REACH = 0.8  # widths over which the error of a tall reading falls by a factor e
LEAST_ERROR, _MOST_ERROR = 0.008, 0.05


class Window(NamedTuple):
    """The scans that are fitted together, and the middle ones that no other window sees better."""

    scans: slice
    core: slice


def cut_windows(counts: Array, shape: PeakShape) -> list[Window]:
    """Cores meet where the signal is lowest."""
    widths, n_scans = np.maximum(shape.widths, 1.0), len(counts)
    running_total = np.concatenate([[0], np.cumsum(counts.sum(axis=1))])
    cuts = [0]
    while cuts[-1] + 1.4 * _CORE * (width := widths[cuts[-1]]) < n_scans:
        options = cuts[-1] + np.arange(int(0.6 * _CORE * width), int(1.1 * _CORE * width))
        reach = int(3 * width)
        nearby = running_total[options + reach] - running_total[options - reach]
        cuts.append(int(options[nearby.argmin()]))
    windows = []
    for first, end in zip(cuts, [*cuts[1:], n_scans], strict=True):
        margin = int(_MARGIN * widths[(first + end) // 2])
        scans = slice(max(first - margin, 0), min(end + margin, n_scans))
        windows.append(Window(scans, slice(first, end)))
    return windows


@dataclass(frozen=True)
class Calibration:
    """What is known of a run before its compounds are."""

    noise: Noise
    shape: PeakShape
    skew: float


def stretch_of(intensities: Array, window: Window, known: Calibration) -> tuple[Stretch, Array]:
    """The window in counts, and the columns that it keeps: those with enough signal to matter."""
    noise, shape = known.noise, known.shape.within(window.scans)
    counts = intensities[window.scans] / noise.gain
    ions = np.flatnonzero(np.einsum("tm,tm->m", counts, counts) > ION_PRICE * noise.floor)
    counts = counts.take(ions, axis=1)
    hidden, ceiling = _HIDDEN * noise.threshold / noise.gain, noise.ceiling / noise.gain
    readings = Readings(
        counts,
        np.zeros(counts.shape),
        np.zeros(counts.shape),
        noise.floor,
        (noise.error / 2) ** 2,
        hidden,
        ceiling,
    )
    fill_trust(readings, noise.error, np.exp(-1 / (_ERROR_REACH * shape.widths.mean())))
    totals = counts.sum(axis=1)
    if totals[totals > 0].min(initial=np.inf) > 20 + 6 * hidden:
        readings.trust[totals == 0] = UNSEEN  # no fading into silence: the detector was off
    baseline = baseline_curves(len(counts), _KNOT_SPACING * max(shape.widths.mean(), 1))
    # Three numbers describe a shape. By chance, noise also lifts some ions over their price.
    peak_price = 3 * price("bic", counts.size, 1) + 0.1 * len(ions)
    return Stretch(readings, shape, baseline, peak_price), ions


def refined(intensities: Array, windows: list[Window], known: Calibration) -> Calibration:
    """Fit the busiest window of each part of the run, and learn from its peaks and residuals."""
    activity = [np.sqrt(np.ptp(intensities[w.core], axis=0)).sum() for w in windows]
    parts = np.array_split(np.arange(len(windows)), min(_N_PILOTS, len(windows)))
    pilots = [windows[sorted(part, key=activity.__getitem__)[len(part) * 7 // 8]] for part in parts]
    fits = map_items(
        lambda w: find_peaks(stretch_of(intensities, w, known)[0]), pilots, "Learning peak shapes"
    )
    shapes = np.concatenate([_clear_shapes(f, w) for f, w in zip(fits, pilots, strict=True)])
    shape = PeakShape.learnt(shapes, len(intensities), (0.3, 0.3)) if len(shapes) else known.shape
    return replace(known, noise=_rescaled(known.noise, fits), shape=shape)


def _clear_shapes(fit: Fit, window: Window) -> Array:
    """The shapes that the data, not the prior, have settled."""
    worth, shapes = fit.worth, fit.shapes + np.array([window.scans.start, 0, 0])
    apexes, widths = shapes[:, APEX], np.exp(shapes[:, 1])
    is_near = np.abs(apexes[:, None] - apexes) < 2 * widths
    is_dwarfed = (is_near & (worth > 3 * worth[:, None])).any(axis=1)
    is_inside = (window.core.start <= apexes) & (apexes < window.core.stop)
    return np.asarray(shapes[is_inside & ~is_dwarfed & (worth > 15 * fit.stretch.peak_price)])


def _rescaled(noise: Noise, fits: list[Fit]) -> Noise:
    """Raise the gain if neighbouring scans share their noise, and measure the error of shape."""
    mean = np.concatenate([_smoothed(fit.working.mean) for fit in fits])
    squares = 3 * np.concatenate([_smoothed(fit.residuals) for fit in fits]) ** 2
    level = mean + noise.floor
    low = (mean > max(3, 2 * noise.threshold / noise.gain)) & (mean < 300 + noise.floor)
    excess = np.median(squares[low] / level[low]) / MEDIAN_SQUARE if low.sum() > 200 else 1.0
    excess = max(float(excess), 1.0)
    tall, error = mean > 300 * excess + noise.floor, noise.error
    if tall.sum() > 30:  # noise alone passes four times its variance in under 5% of readings
        beyond = np.quantile((squares[tall] - 4 * excess * level[tall]) / mean[tall] ** 2, 0.9)
        # Doubled, as the patches have absorbed much of the error.
        error = float(np.clip(2 * np.sqrt(max(beyond, 0)), LEAST_ERROR, _MOST_ERROR))
    floor = max(noise.floor / excess, Noise.floor)
    return replace(noise, gain=noise.gain * excess, floor=floor, error=error)


def _smoothed(values: Array) -> Array:
    return np.asarray((values[2:] + values[1:-1] + values[:-2]) / 3).ravel()

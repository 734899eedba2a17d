"""Fit a few windows first, and learn from them the run's peak shape and its errors."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.parallel.blocks import map_items
from unstir.gcms.calibration.noise import LEAST_ERROR, MEDIAN_SQUARE, MOST_ERROR, Noise
from unstir.gcms.calibration.windows import Calibration, Window, cut_windows, stretch_of
from unstir.gcms.peaks.fitting import Fit, worth_of
from unstir.gcms.peaks.likelihood import residuals_of
from unstir.gcms.peaks.search import find_peaks
from unstir.gcms.peaks.shapes import APEX, LOG_WIDTH, PeakShape

_N_PILOTS = 8
_FEWEST_SCANS = 1.3  # in a width; narrower peaks fit any shape, so residuals hide its errors
_LEAST_COUNTS = 3  # below which residuals say little of the noise


class _Lesson(NamedTuple):
    """A pilot's clear shapes; and for each three scans of an ion, its mean and squared residual."""

    shapes: Array
    means: Array
    squares: Array


def refined(intensities: Array, totals: Array, known: Calibration) -> Calibration:
    """From one of the busiest windows in each part of the run."""

    def learn_from_part(part: Array) -> _Lesson:
        activity = [_activity(intensities[windows[i].core]) for i in part]
        pilot = part[np.argsort(activity, kind="stable")[len(part) * 7 // 8]]
        return _lesson(intensities, windows[pilot], known)

    windows = cut_windows(totals, known.shape)
    parts = np.array_split(np.arange(len(windows)), min(_N_PILOTS, len(windows)))
    lessons = map_items(learn_from_part, parts, "Learning peak shapes")
    shapes, means, squares = (np.concatenate(field) for field in zip(*lessons, strict=True))
    shape = PeakShape.learnt(shapes, len(intensities), (0.3, 0.3)) if len(shapes) else known.shape
    noise = _rescaled(known.noise, means, squares)
    if np.median(shape.widths) < _FEWEST_SCANS:
        noise = replace(noise, error=MOST_ERROR)
    return replace(known, noise=noise, shape=shape)


def _activity(intensities: Array) -> float:
    return float(np.sqrt(np.ptp(intensities, axis=0)).sum())


def _lesson(intensities: Array, window: Window, known: Calibration) -> _Lesson:
    stretch, _ = stretch_of(intensities, window, known)
    fit = find_peaks(stretch)
    means = _smoothed(fit.working.mean)
    residuals = _smoothed(residuals_of(stretch.readings, fit.working))[means > _LEAST_COUNTS]
    shapes = _clear_shapes(fit, window, stretch.peak_price)
    return _Lesson(shapes, means[means > _LEAST_COUNTS], 3 * residuals**2)


def _clear_shapes(fit: Fit, window: Window, peak_price: float) -> Array:
    """The shapes that the data, not the prior, have settled."""
    worth, shapes = worth_of(fit), fit.shapes + np.array([window.scans.start, 0, 0])
    apexes, widths = shapes[:, APEX], np.exp(shapes[:, LOG_WIDTH])
    is_near = np.abs(apexes[:, None] - apexes) < 2 * widths
    is_dwarfed = (is_near & (worth > 3 * worth[:, None])).any(axis=1)
    is_inside = (window.core.start <= apexes) & (apexes < window.core.stop)
    return np.asarray(shapes[is_inside & ~is_dwarfed & (worth > 15 * peak_price)])


def _rescaled(noise: Noise, mean: Array, squares: Array) -> Noise:
    """Raise the gain if neighbouring scans share their noise, and measure the error of shape."""
    level = mean + noise.floor
    low = (mean > 2 * noise.threshold / noise.gain) & (mean < 300 + noise.floor)
    excess = np.median(squares[low] / level[low]) / MEDIAN_SQUARE if low.sum() > 200 else 1.0
    excess = max(float(excess), 1.0)
    tall, error = mean > 300 * excess + noise.floor, noise.error
    if tall.sum() > 30:  # noise alone passes four times its variance in under 5% of readings
        beyond = np.quantile((squares[tall] - 4 * excess * level[tall]) / mean[tall] ** 2, 0.9)
        # Doubled, as the patches have absorbed much of the error.
        error = float(np.clip(2 * np.sqrt(max(beyond, 0)), LEAST_ERROR, MOST_ERROR))
    floor = max(noise.floor / excess, Noise.floor)
    return replace(noise, gain=noise.gain * excess, floor=floor, error=error)


def _smoothed(values: Array) -> Array:
    return np.asarray((values[2:] + values[1:-1] + values[:-2]) / 3).ravel()

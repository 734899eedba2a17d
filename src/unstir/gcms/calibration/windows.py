"""Cut a run into overlapping windows, and set up the fit of each."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.jit import kernel
from unstir.engine.row_solver.criteria import price
from unstir.gcms.calibration.noise import Noise
from unstir.gcms.peaks.fitting import ION_PRICE, Stretch
from unstir.gcms.peaks.likelihood import Readings, fill_trust
from unstir.gcms.peaks.selections import columns_of, places
from unstir.gcms.peaks.shapes import PeakShape, baseline_curves, shape_table

_CORE, _MARGIN, KNOT_SPACING = 40, 7, 18  # in peak widths
_HIDDEN = 0.5  # of the threshold: a zero is taken to hide this much at most
_ERROR_REACH = 0.8  # widths over which the error of a tall reading falls by a factor e


class Window(NamedTuple):
    """The scans that are fitted together, and the middle ones that no other window sees better."""

    scans: slice
    core: slice


def cut_windows(totals: Array, shape: PeakShape) -> list[Window]:
    """Cores meet where the total ion signal is lowest."""
    widths, n_scans = np.maximum(shape.widths, 1.0), len(totals)
    running_total = np.concatenate([[0], np.cumsum(totals)])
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
    excess: Array  # of each ion's variance over that of `noise`


def stretch_of(intensities: Array, window: Window, known: Calibration) -> tuple[Stretch, Array]:
    """The window in counts, and the columns that it keeps: those with enough signal to matter."""
    noise, shape = known.noise, known.shape._replace(usual=known.shape.usual[window.scans])
    counts, ions = _counts_of(intensities[window.scans], noise.gain, ION_PRICE * noise.floor)
    hidden, ceiling = _HIDDEN * noise.threshold / noise.gain, noise.ceiling / noise.gain
    trust, held, dispersion = np.empty(counts.shape), np.zeros(counts.shape), (noise.error / 2) ** 2
    readings = Readings(counts, trust, held, noise.floor, dispersion, hidden, ceiling)
    width = shape.widths.mean()
    fill_trust(readings, noise.error, np.exp(-1 / (_ERROR_REACH * width)))
    noisy = np.flatnonzero(known.excess[ions])
    level = counts[:, noisy] + noise.floor
    trust[:, noisy] *= level / (level + known.excess[ions[noisy]] / noise.gain**2)
    baseline = baseline_curves(len(counts), KNOT_SPACING * max(width, 1))
    # Three numbers describe a shape. By chance, noise also lifts some ions over their price.
    peak_price = 3 * price("bic", counts.size, 1) + 0.1 * len(ions)
    return Stretch(readings, shape, shape_table(), baseline, peak_price, ION_PRICE), ions


@kernel
def _counts_of(intensities: Array, gain: float, least: float) -> tuple[Array, Array]:
    """The counts of the ions whose squares sum to over `least`, and those ions."""
    squares = np.zeros(intensities.shape[1])
    for t in range(len(intensities)):
        for m in range(len(squares)):
            squares[m] += (intensities[t, m] / gain) ** 2
    ions = places(squares > least)
    counts = columns_of(intensities, ions)
    for t in range(len(counts)):
        for m in range(len(ions)):
            counts[t, m] /= gain
    return counts, ions

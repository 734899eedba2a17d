"""A first look at the peaks of single ions, which overlap far less than compounds do."""

from statistics import median
from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.jit import kernel, lean_kernel
from unstir.engine.parallel.blocks import map_blocks
from unstir.gcms.calibration.noise import Noise
from unstir.gcms.peaks.shapes import HALF_HEIGHT_WIDTH, PeakShape

_IONS_PER_BLOCK = 16
_FIRST_SPREAD = (0.15, 0.15)
_DEFAULT_WIDTH = 2.5


class IonPeaks(NamedTuple):
    """Each peak's middle and width at half height (as a sigma), its height, and its column."""

    middle: Array
    width: Array
    height: Array
    ion: Array


def find_ion_peaks(intensities: Array, noise: Noise) -> IonPeaks:
    def peaks_of(ions: slice) -> Array:
        found = np.empty((len(intensities) * (ions.stop - ions.start) // 2, 4))
        n_found = _list_peaks(
            _traces(intensities, ions.start, ions.stop), noise.gain, noise.floor, found
        )
        found[:n_found, 3] += ions.start
        return found[:n_found].copy()

    found = np.concatenate(map_blocks(peaks_of, intensities.shape[1], _IONS_PER_BLOCK))
    middle, width, height, ion = found[np.argsort(found[:, 0])].T
    return IonPeaks(middle, width / HALF_HEIGHT_WIDTH, height, ion.astype(np.int64))


@kernel
def _traces(intensities: Array, first: int, end: int) -> Array:
    """These columns as rows."""
    traces = np.empty((end - first, len(intensities)))
    for t in range(len(intensities)):
        for i in range(end - first):
            traces[i, t] = intensities[t, first + i]
    return traces


@lean_kernel
def _list_peaks(traces: Array, gain: float, floor: float, found: Array) -> int:
    """Maxima far above the noise, from which the trace falls to half on both sides."""
    n_found, n_scans = 0, traces.shape[1]
    for ion in range(len(traces)):
        trace = traces[ion]
        for top in range(1, n_scans - 1):
            height = trace[top]
            if height * height < 64 * gain * (height + gain * floor):
                continue
            front, back = top - 1, top + 1
            while front > 0 and height / 2 < trace[front] < height:
                front -= 1
            while back < n_scans - 1 and height / 2 < trace[back] <= height:
                back += 1
            if max(trace[front], trace[back]) <= height / 2:
                left = front + (height / 2 - trace[front]) / (trace[front + 1] - trace[front])
                right = back - (height / 2 - trace[back]) / (trace[back - 1] - trace[back])
                reach = int(right - left) // 2 + 1
                beyond = max(trace[max(front - reach, 0)], trace[min(back + reach, n_scans - 1)])
                if beyond > height / 2:  # noise on a plateau
                    continue
                found[n_found, 0], found[n_found, 1] = (left + right) / 2, right - left
                found[n_found, 2], found[n_found, 3] = height, ion
                n_found += 1
    return n_found


def _gatherings(peaks: IonPeaks) -> list[Array]:
    """Sets of at least three ions that peak together, tallest ion first; likely compounds."""
    taken, groups = np.zeros(len(peaks.middle), bool), []
    reach = np.maximum(0.4 * peaks.width, 1.0)
    firsts, ends = (np.searchsorted(peaks.middle, peaks.middle + r) for r in (-reach, reach))
    for leader in np.argsort(-peaks.height, kind="stable").tolist():
        if not taken[leader]:
            group = firsts[leader] + np.flatnonzero(~taken[firsts[leader] : ends[leader]])
            taken[group] = True
            groups.append(group[np.argsort(-peaks.height[group], kind="stable")])
    return [group for group in groups if len(group) >= 3] or groups


def survey(intensities: Array, masses: Array, noise: Noise) -> tuple[PeakShape, float]:
    """A rough peak shape, and the skew: by how many scans each further m/z seems to peak later."""
    peaks = find_ion_peaks(intensities, noise)
    groups = _gatherings(peaks)
    shapes = [
        (peaks.middle[g[0]], np.log(median(peaks.width[g[:9]].tolist())), 0.0) for g in groups
    ]
    shapes = shapes or [(0.0, np.log(_DEFAULT_WIDTH), 0.0)]
    usual = PeakShape.learnt(np.array(shapes), len(intensities), _FIRST_SPREAD).usual
    return PeakShape(usual, np.array(_FIRST_SPREAD)), _skew(peaks, groups, masses)


def _skew(peaks: IonPeaks, groups: list[Array], masses: Array) -> float:
    """The slope of apex on mass that the compounds agree on; that of one, if its ions line up."""
    slopes, is_tight = [], []
    for group in sorted(groups, key=len, reverse=True)[:60]:
        mass, middle = masses[peaks.ion[group[:30]]], peaks.middle[group[:30]]
        apart, later = mass[:, None] - mass, middle[:, None] - middle
        if (far := apart >= 30).sum() >= 6:
            slopes.append(np.median(later[far] / apart[far]))
            strays = np.abs(later[far] / apart[far] - slopes[-1])
            is_tight.append(len(mass) >= 10 and np.median(strays) < 0.3 * abs(slopes[-1]))
    if not slopes:
        return 0.0
    skew, most = float(np.median(slopes)), 1.2 / np.ptp(masses)  # a sweep lasts one scan at most
    scatter, n = 1.86 * np.median(np.abs(np.array(slopes) - skew)), len(slopes)
    if n < 3 or abs(skew) <= 4 * scatter / np.sqrt(n - 2):
        # Faint compounds may disagree by their noise, while the richest ones are sure.
        sure = np.array(slopes)[is_tight]
        skew = float(np.median(sure)) if is_tight[0] and not np.ptp(np.sign(sure)) else 0.0
    return float(np.clip(skew, -most, most))


def remove_skew(intensities: Array, masses: Array, skew: float, noise: Noise) -> None:
    """Interpolate each ion, in place, to the moment at which a scan passes the typical mass.

    The polynomial is in log(reading + pedestal): exact for tall Gaussians, and linear for noise.
    """
    pedestal = noise.gain * (30 + 3 * noise.floor)
    shifts = skew * (masses - np.average(masses, weights=np.sqrt(intensities.sum(axis=0))))
    nodes = np.arange(-2, 3)
    taps = np.vander(shifts, 5) @ np.linalg.inv(np.vander(nodes, 5))

    def shift(ions: slice) -> None:
        traces = _traces(intensities, ions.start, ions.stop)
        logs = np.log1p(np.pad(traces / pedestal, ((0, 0), (2, 2)), "edge"))
        moved = np.array([np.correlate(*pair) for pair in zip(logs, taps[ions], strict=True)])
        moved = np.maximum(pedestal * np.expm1(moved), 0)
        intensities[:, ions] = np.where(traces < noise.ceiling, moved, traces).T

    map_blocks(shift, len(masses), _IONS_PER_BLOCK)

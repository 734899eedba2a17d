"""A first look at the peaks of single ions, which overlap far less than compounds do."""

from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.jit import lean_kernel
from unstir.gcms.noise import Noise
from unstir.gcms.shapes import HALF_HEIGHT_WIDTH, PeakShape

_MOST_PEAKS = 200_000
_FIRST_SPREAD = (0.15, 0.15)
_DEFAULT_WIDTH = 2.5


class IonPeaks(NamedTuple):
    """Each peak's middle and width at half height (as a sigma), its height, and its column."""

    middle: Array
    width: Array
    height: Array
    ion: Array


def find_ion_peaks(intensities: Array, noise: Noise) -> IonPeaks:
    found = np.zeros((_MOST_PEAKS, 4))
    n_found = _list_peaks(
        np.divide(intensities.T, noise.gain, order="C", dtype=np.float32), noise.floor, found
    )
    middle, width, height, ion = found[:n_found][np.argsort(found[:n_found, 0])].T
    return IonPeaks(middle, width / HALF_HEIGHT_WIDTH, height, ion.astype(np.int64))


@lean_kernel
def _list_peaks(traces: Array, floor: float, found: Array) -> int:
    """Maxima far above the noise, from which the trace falls to half on both sides."""
    n_found, n_scans = 0, traces.shape[1]
    for ion in range(len(traces)):
        trace = traces[ion]
        for top in range(1, n_scans - 1):
            height = trace[top]
            if height * height < 64 * (height + floor) or n_found == len(found):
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
    shapes = [(peaks.middle[g[0]], np.log(np.median(peaks.width[g[:9]])), 0.0) for g in groups]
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
    is_clear = all(is_tight) if n < 3 else abs(skew) > 4 * scatter / np.sqrt(n - 2)
    return float(np.clip(skew, -most, most)) if is_clear else 0.0


def remove_skew(intensities: Array, masses: Array, skew: float, noise: Noise) -> None:
    """Interpolate each ion, in place, to the moment at which a scan passes the typical mass.

    The polynomial is in log(reading + pedestal): exact for tall Gaussians, and linear for noise.
    """
    if not skew:
        return
    pedestal = noise.gain * (30 + 3 * noise.floor)
    shifts = skew * (masses - np.average(masses, weights=np.sqrt(intensities.sum(axis=0))))
    nodes = np.arange(-2, 3)
    taps = np.vander(shifts, 5) @ np.linalg.inv(np.vander(nodes, 5))
    for ion, trace in enumerate(intensities.T):
        logs = np.log1p(np.concatenate([trace[[0, 0]], trace, trace[[-1, -1]]]) / pedestal)
        moved = np.maximum(pedestal * np.expm1(np.correlate(logs, taps[ion])), 0)
        np.copyto(trace, moved, where=trace < noise.ceiling)

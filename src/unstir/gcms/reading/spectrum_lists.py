"""Gather a file's spectra, with what it says of each, into a run."""

import logging
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import correlate1d

from unstir.engine.arrays import Array
from unstir.errors import InputError
from unstir.gcms.reading.run import HIGHEST_MASS, Run, nominal_mass
from unstir.io.limits import check_size

log = logging.getLogger(__name__)

_CELLS_PER_MASS = 20  # a quadrupole's finest step
# A sigma of 0.1 mass units joins a profile's points, and keeps neighbouring masses apart.
_SMOOTHING = np.exp(-0.5 * (np.arange(-8, 9) / (0.1 * _CELLS_PER_MASS)) ** 2)
_FEWEST_POSITIVE = 0.2  # the share of the scans from which positive ones, as in libraries, are kept


class Spectrum(NamedTuple):
    """One scan as a file gives it."""

    minutes: float
    mz: Array
    intensities: Array
    level: int = 1
    is_negative: bool = False
    is_sim: bool = False
    is_profile: bool = False


def run_of_spectra(path: Path, spectra: Iterable[Spectrum]) -> Run:
    """The MS1 scans of one polarity, with selected ions apart from full scans."""
    scans, n_others, n_bytes, size = [], 0, 0, path.stat().st_size
    for scan in spectra:
        if scan.level != 1:
            n_others += 1
            continue
        if len(scan.mz) != len(scan.intensities):
            raise InputError(f"{path} has a spectrum whose masses and intensities do not pair up.")
        scans.append(_centroided(path, scan) if scan.is_profile and len(scan.mz) else scan)
        check_size(path, size, n_bytes := n_bytes + 16 * len(scans[-1].mz))
    if not scans:
        raise InputError(f"{path} holds no mass spectra{' but MS/MS' if n_others else ''}.")
    if n_others:
        log.warning("%s: %d spectra that are not MS1 were left out.", path, n_others)
    scans = _of_one_polarity(path, scans)
    full, selected = ([x for x in scans if x.is_sim == is_sim] for is_sim in (False, True))
    if any(len(x.mz) for x in full) and any(len(x.mz) for x in selected):
        return _binned(path, full).with_selected_ions(_binned(path, selected))
    return _binned(path, full if any(len(x.mz) for x in full) else selected or full)


def _of_one_polarity(path: Path, scans: list[Spectrum]) -> list[Spectrum]:
    counts = Counter(scan.is_negative for scan in scans)
    is_negative = counts[False] < _FEWEST_POSITIVE * len(scans)
    if n_left := counts[not is_negative]:
        sign = "positive" if is_negative else "negative"
        log.warning("%s has both polarities; its %d %s scans were left out.", path, n_left, sign)
    return [scan for scan in scans if scan.is_negative == is_negative]


def _binned(path: Path, scans: list[Spectrum]) -> Run:
    scans = sorted(scans, key=lambda scan: scan.minutes)  # some writers list function by function
    return Run.from_peaks(
        np.array([scan.minutes for scan in scans]),
        np.array([len(scan.mz) for scan in scans], np.int64),
        np.concatenate([scan.mz for scan in scans]),
        np.concatenate([scan.intensities for scan in scans]),
        str(path),
    )


def _centroided(path: Path, scan: Spectrum) -> Spectrum:
    """One reading for each nominal mass: the top of the smoothed profile there.

    Sums between fixed bounds would give a quadrupole peak's flank to the mass below. An isotope
    that is only a shoulder has no top, and is read at the base peak's mass defect.
    """
    if not (scan.mz.min() > 0 and scan.mz.max() < HIGHEST_MASS):
        raise InputError(f"{path} holds an m/z outside 0 to {HIGHEST_MASS}.")
    cells = np.rint(scan.mz * _CELLS_PER_MASS).astype(np.int64)
    trace = np.bincount(cells, scan.intensities, cells.max() + 2 * _CELLS_PER_MASS)
    trace = correlate1d(trace, _SMOOTHING, mode="constant")
    masses = nominal_mass(np.arange(len(trace)) / _CELLS_PER_MASS)
    tops = 1 + np.flatnonzero((trace[1:-1] > trace[:-2]) & (trace[1:-1] >= trace[2:]))
    read = np.r_[tops, np.arange(trace.argmax() % _CELLS_PER_MASS, len(trace), _CELLS_PER_MASS)]
    heights = np.zeros(masses[-1] + 1)
    np.maximum.at(heights, masses[read], trace[read])
    found = np.flatnonzero(heights[1:]) + 1
    return scan._replace(mz=found.astype(float), intensities=heights[found], is_profile=False)

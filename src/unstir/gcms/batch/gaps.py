"""Measure compounds in a run where they were not found, by fitting their known spectra."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from unstir.engine.arrays import Array, kernel_ready
from unstir.engine.jit import kernel
from unstir.gcms.compounds.deconvolution import Deconvolution
from unstir.gcms.compounds.mixing import negative_binomial_shares
from unstir.gcms.peaks.selections import places
from unstir.gcms.peaks.shapes import usual_at, whole_curves

_REACH = 4  # widths on each side of the apex that are fitted
_LEAST_ION = 0.005  # of the base peak


class _Found(NamedTuple):
    """A run's compounds, then its background: curves that are stored by scan, and spectra."""

    starts: Array  # of each scan's entries
    rows: Array
    values: Array
    spectra: Array
    n_compounds: int


def fill_gaps(
    intensities: Array, result: Deconvolution, minutes: Array, spectra: Array, others: Array
) -> Array:
    """The areas of usual peaks at `minutes`, or NaN where the run does not cover them.

    `others` are the spectra to assume for the run's own compounds.
    """
    noise, shape, n_scans = result.calibration.noise, result.calibration.shape, len(intensities)
    curves = sparse.vstack([result.profiles, result.background_curves], "csc")
    starts, rows = (kernel_ready(x, np.int64) for x in (curves.indptr, curves.indices))
    known = kernel_ready(np.concatenate([others, result.background_spectra]), float)
    found = _Found(starts, rows, curves.data / noise.gain, known, len(others))
    apexes = np.interp(minutes, result.minutes, np.arange(n_scans), np.nan, np.nan)
    spectra, areas = kernel_ready(spectra, float), np.full(len(minutes), np.nan)
    for c in np.flatnonzero(np.isfinite(apexes) & spectra.any(axis=1)):
        usual = usual_at(shape, apex := apexes[c])
        ((first, curve),) = whole_curves(np.array([[apex, *usual]]), n_scans)
        reach = _REACH * np.exp(usual[0]) + 1
        start, end = max(int(apex - reach), 0), min(int(apex + reach) + 1, n_scans)
        ions = places(spectra[c] > _LEAST_ION * spectra[c].max())
        parts = _parts(found, start, end, ions, first, curve, spectra[c])
        readings = np.maximum(intensities[start:end, ions].ravel(), 0)
        height = negative_binomial_shares(
            parts, readings / noise.gain, readings < noise.ceiling, noise.floor, noise.error**2
        )[0]
        areas[c] = height * noise.gain * curve.sum() * spectra[c].sum()
    return areas


@kernel
def _parts(
    found: _Found, start: int, end: int, ions: Array, first: int, curve: Array, spectrum: Array
) -> Array:
    """The peak, the background and each neighbour, as rows over these scans and ions."""
    part_of, n_parts = np.ones(len(found.spectra), np.int64), 2
    for row in found.rows[found.starts[start] : found.starts[end]]:
        if row < found.n_compounds and part_of[row] == 1:
            part_of[row], n_parts = n_parts, n_parts + 1
    parts = np.zeros((n_parts, (end - start) * len(ions)))
    for t in range(start, end):
        cell = (t - start) * len(ions)
        for j in range(len(ions) if 0 <= t - first < len(curve) else 0):
            parts[0, cell + j] = curve[t - first] * spectrum[ions[j]]
        for entry in range(found.starts[t], found.starts[t + 1]):
            row, value = found.rows[entry], found.values[entry]
            for j in range(len(ions)):
                parts[part_of[row], cell + j] += value * found.spectra[row, ions[j]]
    return parts

"""Measure a compound in a run where it was not found, by fitting its known spectrum."""

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.families import NegativeBinomial
from unstir.engine.rows import solve_rows
from unstir.gcms.deconvolution import Deconvolution
from unstir.gcms.shapes import APEX, profiles_of


def fill_gap(
    intensities: Array, result: Deconvolution, minute: float, spectrum: Array, others: Array
) -> float:
    """The area of a peak of the usual shape at `minute`, or NaN if the run does not cover it.

    The readings around it are one long row. Its parts are the peak, each neighbour with its
    spectrum from `others`, the background, and the noise floor, which is held.
    """
    if not (result.minutes[0] <= minute <= result.minutes[-1] and spectrum.any()):
        return np.nan
    noise, n_scans = result.calibration.noise, len(result.minutes)
    shape = result.calibration.shape.at(np.interp([minute], result.minutes, np.arange(n_scans)))
    curve = profiles_of(shape, n_scans).values[0]
    apex, reach = shape[0, APEX], 4 * np.exp(shape[0, 1]) + 1
    scans = slice(max(int(apex - reach), 0), min(int(apex + reach) + 1, n_scans))
    ions = np.flatnonzero(spectrum > 0.005 * spectrum.max())
    profiles = result.profiles[:, scans].toarray()
    near = np.flatnonzero(profiles.any(axis=1))
    background = result.background_curves[:, scans].T @ result.background_spectra[:, ions]
    parts = [
        np.outer(curve[scans], spectrum[ions]),
        *(np.outer(profiles[k], others[k, ions]) / noise.gain for k in near),
        background / noise.gain,
        np.full(background.shape, noise.floor),
    ]
    readings = np.maximum(intensities[scans, ions], 0).reshape(1, -1)
    fit = solve_rows(
        readings / noise.gain + noise.floor,
        np.reshape(parts, (len(parts), -1)),
        NegativeBinomial(noise.error**2),
        entry_weights=readings < noise.ceiling,
        start=np.ones((1, len(parts))),
        held=np.arange(len(parts)) == len(parts) - 1,
    )
    return float(fit.weights[0, 0] * noise.gain * curve.sum() * spectrum.sum())

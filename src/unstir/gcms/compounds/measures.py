"""What is measured of each fitted peak in a run, whether the run was fitted alone or in a batch."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import ndimage, sparse

from unstir.engine.arrays import Array, Matrix
from unstir.gcms.calibration.noise import Noise

N_IONS = 3  # the quantifier and two qualifiers
_EDGE = 0.01  # of the height, where a peak is said to begin and end
_CUT = 0.25  # of the height, at a run's first or last scan: a Gaussian has then lost 5% of its area
_PURITY = 4  # the power of an ion's unshared part in its merit


class Fitted(NamedTuple):
    """A run's compounds and its background, each as sparse curves by scan and spectra by ion."""

    profiles: Matrix
    spectra: Array
    background_curves: Matrix
    background_spectra: Array
    shapes: Matrix  # the profiles at height 1, also of compounds that are absent


def seconds_of(minutes: Array) -> Array:
    """The time that each scan stands for. A pause in the recording belongs to none."""
    steps = 60 * np.diff(minutes)
    steps = np.minimum(steps, ndimage.median_filter(steps, 5, mode="mirror"))
    return np.asarray((np.append(steps, steps[-1]) + np.append(steps[0], steps)) / 2)


def best_ions(own: Array, everything: Array, is_clipped: Array) -> Array:
    """Each row's best columns to quantify by: tall, and above all unshared. -1 for too few."""
    merits = own * (own / (everything + 1e-300)) ** _PURITY * np.where(is_clipped, 1e-6, 1.0)
    merits = np.pad(merits, ((0, 0), (0, N_IONS)))
    best = np.argsort(-merits, axis=1, kind="stable")[:, :N_IONS]
    return np.where(np.take_along_axis(merits, best, 1) > 0, best, -1)


def measures_of(
    fitted: Fitted, minutes: Array, masses: Array, readings: Array, noise: Noise, ions: Array
) -> pd.DataFrame:
    """`readings` are negative where nothing was recorded, and `ions` are from `best_ions`."""
    profiles, shapes, seconds = fitted.profiles, fitted.shapes, seconds_of(minutes)
    inside = sparse.coo_array(shapes >= _EDGE)
    first, last = np.full(len(ions), np.inf), np.full(len(ions), -np.inf)
    np.minimum.at(first, inside.row, inside.col - 0.5)
    np.maximum.at(last, inside.row, inside.col + 0.5)
    edges = np.interp([first, last], np.arange(len(minutes)), minutes)
    edges[:, first > last] = np.nan
    own, under = (shapes * profiles).sum(axis=1), shapes @ profiles.sum(axis=0)
    quantified, *qualified = (
        _ion_areas(fitted, inside, seconds, readings, noise, columns) for columns in ions.T
    )
    table = {
        "start_min": edges[0],
        "end_min": edges[1],
        "area": profiles @ seconds,
        "height": profiles.max(axis=1).toarray().ravel() if len(ions) else np.zeros(0),
        "signal_to_noise": _signal_to_noise(fitted, noise, ions[:, 0]),
        "quant_mz": masses[ions[:, 0]],
        "quant_area": quantified,
    }
    for i, areas in enumerate(qualified, 1):
        table[f"qualifier_{i}_mz"] = np.where(ions[:, i] < 0, np.nan, masses[ions[:, i]])
        table[f"qualifier_{i}_ratio"] = areas / np.where(quantified > 0, quantified, np.nan)
    table["overlap"] = np.maximum(under - own, 0) / (under + 1e-300)
    table["saturated"] = _is_saturated(fitted, readings, noise.ceiling)
    table["cut"] = (shapes[:, [0, len(minutes) - 1]].toarray() > _CUT).any(axis=1)
    return pd.DataFrame(table)


def traces_of(shapes: Matrix, readings: Array, ions: Array) -> Matrix:
    """The readings of each compound's quantifier, over the scans of its peak."""
    rows = np.repeat(np.arange(len(ions)), np.diff(shapes.indptr))
    values = readings[shapes.indices, ions[rows, 0]].clip(0).astype(np.float32)
    return sparse.csr_array((values, shapes.indices, shapes.indptr), shapes.shape)


def _ion_areas(
    fitted: Fitted, inside: Matrix, seconds: Array, readings: Array, noise: Noise, ions: Array
) -> Array:
    """Each compound's ion, summed as it was read, less the background and the neighbours."""
    values, n = readings[inside.col, ions[inside.row]], len(ions)
    is_read = values > 0 if noise.threshold else values >= 0
    times = seconds[inside.col] * is_read
    areas = np.bincount(inside.row, times * values, n).astype(float)
    windows = sparse.csr_array((times, (inside.row, inside.col)), inside.shape)
    for curves, spectra in (fitted[:2], fitted[2:4]):
        under = sparse.coo_array(windows @ curves.T)
        is_other = (under.row != under.col) | (curves is not fitted.profiles)
        areas -= np.bincount(
            under.row, under.data * is_other * spectra[under.col, ions[under.row]], n
        )
    is_recorded = np.bincount(inside.row, values >= 0, n) > 0
    return np.where(is_recorded & (ions >= 0), areas.clip(0), np.nan)


def _signal_to_noise(fitted: Fitted, noise: Noise, ions: Array) -> Array:
    """The quantifier's height, over the noise of everything else at the peak's top."""
    n = len(ions)
    tops, parts = fitted.shapes.argmax(axis=1) if n else np.zeros(0, int), []
    for curves, spectra in (fitted[:2], fitted[2:4]):
        under = sparse.coo_array(sparse.csc_array(curves)[:, tops])
        counts = under.data * spectra[under.row, ions[under.col]] / noise.gain
        parts += [np.bincount(under.col, counts * x, n) for x in (1, under.row == under.col)]
    compounds, signal, background, _ = parts
    level = np.maximum(compounds - signal, 0) + background + noise.floor
    return np.asarray(signal / np.sqrt(level + (noise.error / 2 * level) ** 2))


def _is_saturated(fitted: Fitted, readings: Array, ceiling: float) -> Array:
    """Whether a reading at the ceiling is mostly the compound's."""
    if not np.isfinite(ceiling):
        return np.zeros(len(fitted.spectra), bool)
    scans, ions = np.nonzero(readings >= ceiling * (1 - 1e-6))  # they may be single precision
    parts = sparse.coo_array(fitted.profiles[:, scans])
    is_most = parts.data * fitted.spectra[parts.row, ions[parts.col]] > ceiling / 2
    return np.bincount(parts.row, is_most, len(fitted.spectra)) > 0

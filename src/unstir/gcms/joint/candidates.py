"""The first catalogue of a batch, from what each run showed alone."""

from dataclasses import replace

import numpy as np
from scipy.interpolate import CubicSpline

from unstir.engine.arrays import Array
from unstir.gcms.compounds.deconvolution import Deconvolution
from unstir.gcms.compounds.pieces import Piece
from unstir.gcms.joint.alignment import Alignment, Warp, clear_areas
from unstir.gcms.joint.catalogue import Catalogue

PRICE = 50.0  # of a compound, in deviance: about what a run's search asks
_POINTS_PER_WIDTH = 6
_FAINTEST = 0.3  # of the noise: where a template ends
_LOWEST_END, _HIGHEST_END = 1e-4, 1e-2  # and the bounds of that, in heights


def first_catalogue(results: list[Deconvolution], alignment: Alignment, masses: Array) -> Catalogue:
    """A compound for each group of like peaks, with the shape of its clearest."""
    empty, n = _empty(results, alignment.clock, masses), len(alignment.minutes)
    heights, clearest = np.zeros((n, len(results))), np.zeros((n, 3))
    for r, (result, groups) in enumerate(zip(results, alignment.groups, strict=True)):
        heights[groups, r], merits = result.compounds["height"], clear_areas(result)
        for k in np.flatnonzero(merits > clearest[groups, 0]):
            clearest[groups[k]] = merits[k], r, k
    pieces = []
    for c, (r, k) in enumerate(clearest[:, 1:].astype(int).tolist()):
        result, apex = results[r], alignment.minutes[c] / empty.step
        first, curve = _template(result, k, alignment.warps[r], apex, empty.step)
        scan = np.searchsorted(result.minutes[:-1], result.compounds["rt_min"].iat[k])
        under, background = result.background_curves, np.zeros(len(masses))
        stored = slice(*under.indptr[scan : scan + 2])
        background[np.searchsorted(masses, result.spectra.columns)] = (
            under.data[stored] @ result.background_spectra[under.indices[stored]]
        )
        spectrum, amounts = alignment.spectra[c] * heights[c].max(), heights[c] / heights[c].max()
        pieces.append(new_piece(first, curve, spectrum, background, amounts))
    return empty.holding(pieces).gathered()


def new_piece(
    first: int, curve: Array, spectrum: Array, background: Array, amounts: Array
) -> Piece:
    apex = float(first + curve.argmax())
    return Piece(first, curve, spectrum, spectrum, apex, False, False, background, PRICE, amounts)


def _empty(results: list[Deconvolution], clock: int, masses: Array) -> Catalogue:
    minutes, known = results[clock].minutes, results[clock].calibration
    widths = known.shape.widths * results[clock].seconds / 60
    step = float(widths.min() / _POINTS_PER_WIDTH)
    noises = [result.calibration.noise for result in results]
    typical = {
        name: float(np.median([getattr(noise, name) for noise in noises]))
        for name in ("gain", "floor", "error")
    }
    noise = replace(known.noise, **typical, ceiling=min(noise.ceiling for noise in noises))
    scan = float(np.median(np.diff(minutes)) / step)
    return Catalogue([], masses, step, np.array([minutes, widths]) / step, scan, noise)


def _template(
    result: Deconvolution, k: int, warp: Warp, apex: float, step: float
) -> tuple[int, Array]:
    """A compound's profile on the grid, moved to `apex`: its first point, and its values."""
    stored, table = slice(*result.profiles.indptr[k : k + 2]), result.compounds
    scans, values = result.profiles.indices[stored], result.profiles.data[stored]
    minutes, beyond = result.minutes[scans], result.seconds[scans[[0, -1]]] / 60
    minutes = np.concatenate([[minutes[0] - beyond[0]], minutes, [minutes[-1] + beyond[1]]])
    times = apex + (warp.to_common(minutes) - warp.to_common(table["rt_min"].iat[k])) / step
    grid = np.arange(np.floor(times[0]), np.ceil(times[-1]) + 1)
    # A root is smooth enough for a spline, even with two scans across the peak.
    curve = CubicSpline(times, np.pad(np.cbrt(values), 1))(grid).clip(0) ** 3
    end = np.clip(_FAINTEST / (table["signal_to_noise"].iat[k] + 1e-9), _LOWEST_END, _HIGHEST_END)
    return trimmed(int(grid[0]), (curve / curve.max() - end).clip(0))


def trimmed(first: int, curve: Array) -> tuple[int, Array]:
    """At height 1, with one zero at either end."""
    low, high = np.flatnonzero(curve)[[0, -1]].tolist()
    return first + low - 1, np.pad(curve[low : high + 1], 1) / curve.max()

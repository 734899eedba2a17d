"""From a run to its compounds."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from unstir.engine.arrays import Array, Matrix
from unstir.engine.parallel.blocks import map_items, use_threads
from unstir.errors import InputError
from unstir.gcms.calibration.preparation import calibrated
from unstir.gcms.calibration.windows import Calibration, cut_windows
from unstir.gcms.compounds.measures import N_IONS, Fitted, measures_of, seconds_of, traces_of
from unstir.gcms.compounds.patches import gather
from unstir.gcms.compounds.pieces import by_window, find_pieces, without_repeats
from unstir.gcms.compounds.quantify import WindowResult, quantify
from unstir.gcms.peaks.shapes import HALF_HEIGHT_WIDTH
from unstir.gcms.reading.formats import read_run
from unstir.gcms.reading.run import Run

_FEWEST_SCANS = 10


@dataclass(frozen=True)
class Deconvolution:
    """The compounds of one run. Their signal is `profiles.T @ spectra`.

    Attributes
    ----------
    compounds
        A row for each compound, in order of elution.
    spectra
        A row for each compound and a column for each m/z. Rows sum to 1.
    profiles : sparse (n_compounds, n_scans)
        Each compound's total ion signal.
    minutes, total_ion : (n_scans,)
    background_curves, background_spectra : sparse (n, n_scans) and (n, n_masses)
        The factors of the baseline and the column's bleed.
    misfit : (n_scans,)
        The root mean square of the residuals, in units of the noise.
    calibration
        The noise, the peak shape and the skew that were learnt from the run.
    traces : sparse (n_compounds, n_scans)
        The readings of each compound's quantifier ion, across its peak.
    common_minutes : (n_scans,)
        The scans' times on the clock of the run's batch.
    """

    name: str
    compounds: pd.DataFrame
    spectra: pd.DataFrame
    profiles: Matrix
    minutes: Array
    total_ion: Array
    background_curves: Matrix
    background_spectra: Array
    misfit: Array
    calibration: Calibration
    traces: Matrix
    common_minutes: Array

    @property
    def seconds(self) -> Array:
        """The time that each scan stands for."""
        return seconds_of(self.minutes)

    @property
    def background(self) -> Array:
        """The total ion signal that belongs to no compound."""
        return np.asarray(self.background_curves.T @ self.background_spectra.sum(axis=1))

    @property
    def residual(self) -> Array:
        """The total ion signal that the fit leaves over."""
        return np.asarray(self.total_ion - self.background - self.profiles.sum(axis=0))

    def summary(self) -> dict[str, float | int | None]:
        """What was learnt from the run, in the units of its file."""
        noise, shape = self.calibration.noise, self.calibration.shape
        seconds = HALF_HEIGHT_WIDTH * shape.widths * self.seconds
        return {
            "scans": len(self.minutes),
            "compounds": len(self.compounds),
            "first_width_seconds": round(seconds[0], 2),
            "last_width_seconds": round(seconds[-1], 2),
            "asymmetry": round(np.exp(np.median(shape.usual[:, 1])), 2),
            "skew_scans": round(self.calibration.skew * np.ptp(self.spectra.columns), 2),
            "gain": noise.gain,
            "shape_error": round(noise.error, 3),
            "threshold": noise.threshold,
            "ceiling": noise.ceiling if np.isfinite(noise.ceiling) else None,
        }


def deconvolve(run: Run | str | Path) -> Deconvolution:
    """Find the compounds of one run. Nothing needs to be set.

    Parameters
    ----------
    run
        A `Run`, or the file that holds one.

    Returns
    -------
    Deconvolution
        The compounds with their spectra and profiles, and the background.
    """
    run = run if isinstance(run, Run) else read_run(run)
    if len(run.minutes) < _FEWEST_SCANS:
        raise InputError(
            f"{run.name} has {len(run.minutes)} scans; at least {_FEWEST_SCANS} are needed."
        )
    with use_threads():
        intensities, totals, known = calibrated(run)
        windows = cut_windows(totals, known.shape)
        label = f"Finding the compounds of {run.name}"
        found = map_items(lambda window: find_pieces(intensities, window, known), windows, label)
        gathered = gather(without_repeats(found, windows, known.shape), known.noise.error)
        work = list(zip(windows, *(by_window(pieces, windows) for pieces in gathered), strict=True))
        results = map_items(lambda item: quantify(intensities, known, *item), work)
    return _assembled(run, intensities, known, results)


def _assembled(
    run: Run, intensities: Array, known: Calibration, results: list[WindowResult]
) -> Deconvolution:
    found = sorted((c for result in results for c in result.compounds), key=lambda c: c.apex)
    names, n_scans = compound_names(len(found)), len(run.minutes)
    background = [(one.first, curve) for one in results for curve in one.background_curves]
    fitted = Fitted(
        _as_rows([(c.first, c.profile) for c in found], n_scans),
        np.array([c.spectrum for c in found]).reshape(-1, len(run.masses)),
        _as_rows(background, n_scans).tocsc(),
        np.concatenate([result.background_spectra for result in results]),
        _as_rows([(c.first, c.profile / c.profile.max()) for c in found], n_scans),
    )
    ions = np.array([c.ions for c in found], np.int64).reshape(-1, N_IONS)
    table = measures_of(fitted, run.minutes, run.masses, intensities, known.noise, ions)
    table.insert(0, "rt_min", np.interp([c.apex for c in found], np.arange(n_scans), run.minutes))
    return Deconvolution(
        run.name,
        table.set_axis(names),
        pd.DataFrame(fitted.spectra, names, run.masses, copy=False),
        fitted.profiles,
        run.minutes,
        run.total_ion,
        fitted.background_curves,
        fitted.background_spectra,
        np.concatenate([result.misfit for result in results]),
        known,
        traces_of(fitted.shapes, intensities, ions),
        run.minutes,
    )


def _as_rows(curves: list[tuple[int, Array]], n_scans: int) -> Matrix:
    """A sparse row for each curve, which comes with its first scan."""
    values = np.concatenate([[], *(curve for _, curve in curves)])
    bounds = np.cumsum([0, *(len(curve) for _, curve in curves)])
    shifts = np.array([first for first, _ in curves], np.int64) - bounds[:-1]
    scans = np.arange(len(values)) + np.repeat(shifts, np.diff(bounds))
    rows = sparse.csr_array((values, scans, bounds), (len(curves), n_scans))
    rows.eliminate_zeros()
    return rows


def compound_names(n: int) -> pd.Index:
    return pd.Index([f"C{k + 1:0{len(str(n))}}" for k in range(n)], dtype=object, name="compound")

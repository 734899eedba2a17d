"""From a run to its compounds."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from unstir.engine.arrays import Array, Matrix
from unstir.engine.parallel.blocks import map_blocks, map_items, use_threads
from unstir.errors import InputError
from unstir.gcms.calibration.noise import Noise, Scans, remove_spikes
from unstir.gcms.calibration.pilots import refined
from unstir.gcms.calibration.survey import remove_skew, survey
from unstir.gcms.calibration.windows import Calibration, cut_windows
from unstir.gcms.compounds.patches import gather
from unstir.gcms.compounds.pieces import by_window, find_pieces, without_repeats
from unstir.gcms.compounds.quantify import Compound, WindowResult, quantify
from unstir.gcms.peaks.shapes import HALF_HEIGHT_WIDTH
from unstir.gcms.reading.formats import read_run
from unstir.gcms.reading.run import SCANS_PER_BLOCK, Run

log = logging.getLogger(__name__)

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
        seconds = HALF_HEIGHT_WIDTH * shape.widths * 60 * np.median(np.diff(self.minutes))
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
        intensities, totals, known = _calibrated(run)
        windows = cut_windows(totals, known.shape)
        label = f"Finding the compounds of {run.name}"
        found = map_items(lambda window: find_pieces(intensities, window, known), windows, label)
        gathered = gather(without_repeats(found, windows, known.shape), known.noise.error)
        work = list(zip(windows, *(by_window(pieces, windows) for pieces in gathered), strict=True))
        results = map_items(lambda item: quantify(intensities, known, *item), work)
    return _assembled(run, known, results)


def _calibrated(run: Run) -> tuple[Array, Array, Calibration]:
    """A copy of the intensities without spikes and skew, its total ion trace, and what it shows."""
    intensities = _nonnegative(run)
    scans = Scans.of(intensities)
    noise = Noise.estimated(intensities, scans)
    if n_spikes := remove_spikes(intensities, scans, noise):
        log.warning("%s: %d spikes of one ion in one scan were left out.", run.name, n_spikes)
        scans = Scans.of(intensities)
        noise = Noise.estimated(intensities, scans)
    shape, skew = survey(intensities, run.masses, noise)
    if skew:
        remove_skew(intensities, run.masses, skew, noise)
        scans = Scans.of(intensities)
    known = refined(intensities, scans.totals, Calibration(noise, shape, skew))
    return intensities, scans.totals, known


def _nonnegative(run: Run) -> Array:
    def fill(scans: slice) -> int:
        np.maximum(run.intensities[scans], 0, out=intensities[scans])
        return int(np.count_nonzero(run.intensities[scans] < 0))

    intensities = np.empty(run.intensities.shape)
    if n_negative := sum(map_blocks(fill, len(intensities), SCANS_PER_BLOCK)):
        log.warning("%s: %d negative intensities were taken as zero.", run.name, n_negative)
    return intensities


def _assembled(run: Run, known: Calibration, results: list[WindowResult]) -> Deconvolution:
    found = sorted((c for result in results for c in result.compounds), key=lambda c: c.apex)
    names, n_scans = compound_names(len(found)), len(run.minutes)
    spectra = np.array([c.spectrum for c in found]).reshape(-1, len(run.masses))
    background = [(one.first, curve) for one in results for curve in one.background_curves]
    return Deconvolution(
        run.name,
        _table(found, run).set_axis(names),
        pd.DataFrame(spectra, names, run.masses, copy=False),
        _as_rows([(c.first, c.profile) for c in found], n_scans),
        run.minutes,
        run.total_ion,
        _as_rows(background, n_scans).tocsc(),
        np.concatenate([result.background_spectra for result in results]),
        np.concatenate([result.misfit for result in results]),
        known,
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


def _table(found: list[Compound], run: Run) -> pd.DataFrame:
    def minutes(scans: list[float]) -> Array:
        return np.asarray(np.interp(scans, np.arange(len(run.minutes)), run.minutes))

    areas = np.array([c.profile.sum() for c in found])
    return pd.DataFrame(
        {
            "rt_min": minutes([c.apex for c in found]),
            "start_min": minutes([c.start for c in found]),
            "end_min": minutes([c.end for c in found]),
            "area": areas,
            "height": np.array([c.profile.max() for c in found]),
            "signal_to_noise": np.array([c.signal_to_noise for c in found]),
            "quant_mz": run.masses[[c.quantifier for c in found]],
            "quant_area": areas * [c.spectrum[c.quantifier] for c in found],
            "overlap": np.array([c.overlap for c in found]),
            "saturated": np.array([c.is_saturated for c in found], bool),
        }
    )

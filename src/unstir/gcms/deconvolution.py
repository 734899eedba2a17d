"""From a run to its compounds."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from unstir.engine.arrays import Array, Matrix
from unstir.engine.blocks import map_items, use_threads
from unstir.errors import InputError
from unstir.gcms.noise import Noise, remove_spikes
from unstir.gcms.pieces import Piece, gather, pieces_of, without_repeats
from unstir.gcms.quantify import Compound, WindowResult, quantify, unimodal
from unstir.gcms.reading import read_run
from unstir.gcms.run import Run
from unstir.gcms.search import find_peaks
from unstir.gcms.survey import remove_skew, survey
from unstir.gcms.windows import Calibration, Window, cut_windows, refined, stretch_of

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


def deconvolve(run: Run | str | Path) -> Deconvolution:
    """Find the compounds of a run, or of the file that holds one. Nothing needs to be set."""
    run = run if isinstance(run, Run) else read_run(run)
    if len(run.minutes) < _FEWEST_SCANS:
        raise InputError(
            f"{run.name} has {len(run.minutes)} scans; at least {_FEWEST_SCANS} are needed."
        )
    if n_negative := np.count_nonzero(run.intensities < 0):
        log.warning("%s: %d negative intensities were taken as zero.", run.name, n_negative)
    with use_threads():
        intensities = np.maximum(run.intensities, 0)
        noise = Noise.estimated(intensities)
        if n_spikes := remove_spikes(intensities, noise):
            log.warning("%s: %d spikes of one ion in one scan were left out.", run.name, n_spikes)
            noise = Noise.estimated(intensities)
        known = Calibration(noise, *survey(intensities, run.masses, noise))
        remove_skew(intensities, run.masses, known.skew, noise)
        known = refined(intensities, cut_windows(intensities, known.shape), known)
        windows = cut_windows(intensities, known.shape)

        def search(window: Window) -> list[Piece]:
            stretch, ions = stretch_of(intensities, window, known)
            return pieces_of(find_peaks(stretch), ions, len(run.masses), window, known)

        found = map_items(search, windows, f"Finding the compounds of {run.name}")
        peaks, swells = gather(without_repeats(found, windows, known.shape), known.noise.error)
        peaks = [replace(piece, curve=unimodal(piece.curve)) for piece in peaks]
        results = map_items(lambda w: quantify(intensities, w, known, peaks, swells), windows)
    return _assembled(run, known, results)


def _assembled(run: Run, known: Calibration, results: list[WindowResult]) -> Deconvolution:
    found = sorted((c for result in results for c in result.compounds), key=lambda c: c.apex)
    names = compound_names(len(found))
    spectra = np.array([c.spectrum for c in found]).reshape(-1, len(run.masses))
    profiles = sparse.csr_array(
        (
            np.concatenate([[], *(c.profile for c in found)]),
            np.array([c.first + t for c in found for t in range(len(c.profile))], np.int64),
            np.cumsum([0, *(len(c.profile) for c in found)]),
        ),
        (len(found), len(run.minutes)),
    )
    curves = [sparse.coo_array(result.background_curves) for result in results]
    return Deconvolution(
        run.name,
        _table(found, run).set_axis(names),
        pd.DataFrame(spectra, names, run.masses),
        profiles,
        run.minutes,
        run.total_ion,
        sparse.block_diag(curves, "csc"),
        np.concatenate([result.background_spectra for result in results]),
        np.concatenate([result.misfit for result in results]),
        known,
    )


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

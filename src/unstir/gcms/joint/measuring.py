"""Measure every compound of a catalogue in one run."""

from dataclasses import replace

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.gcms.compounds.deconvolution import Deconvolution
from unstir.gcms.compounds.measures import Fitted, measures_of, traces_of
from unstir.gcms.joint.catalogue import Catalogue
from unstir.gcms.joint.profiles import HEIGHT, SHIFT
from unstir.gcms.joint.run_fit import Recording, RunFit

_DETECTED = 3.0  # the signal to noise of all its ions together, from which a run shows a compound
_MOST_STEPS = 12
_SETTLED = 0.005, 0.2  # a change of height that needs no more steps: in heights, plus in errors


def measured(recording: Recording, catalogue: Catalogue, ions: Array) -> Deconvolution:
    """The run as the batch sees it, with a row for every compound, but without their spectra.

    `ions` are each compound's quantifier and qualifiers, as columns.
    """
    fit, spectra, alone = _settled(recording, catalogue), catalogue.spectra, recording.alone
    totals, rows, templates = spectra.sum(axis=1), fit.peaks.rows, catalogue.templates
    profiles = fit.peaks._replace(values=fit.peaks.values * totals[rows]).matrix().tocsr()
    profiles.eliminate_zeros()
    fitted = Fitted(
        profiles,
        spectra / totals[:, None],
        fit.baseline.matrix(),
        fit.background * np.float32(fit.gain),
        fit.peaks._replace(values=fit.slopes[:, HEIGHT].copy()).matrix().tocsr(),
    )
    readings, noise = fit.counts * np.float32(fit.gain), alone.calibration.noise
    table = measures_of(fitted, alone.minutes, catalogue.masses, readings, noise, ions)
    apexes = templates.apexes + fit.numbers[:, SHIFT] * templates.widths
    table.insert(0, "rt_min", recording.warp.to_own(apexes * catalogue.step))
    # A whole peak's signal to noise exceeds its top scan's by the root of its number of scans.
    n_scans = np.bincount(rows, fit.slopes[:, HEIGHT] ** 2, len(spectra)).clip(1)
    ratios = fit.numbers[:, HEIGHT] / fit.height_errors() / np.sqrt(n_scans)
    is_covered = (fit.times[0] <= apexes) & (apexes <= fit.times[-1])
    table.loc[~(is_covered | table["cut"]) | (fit.own_information()[:, HEIGHT] <= 0), "area"] = (
        np.nan
    )
    table["detected"] = is_covered & (ratios >= _DETECTED)
    weight, miss = fit.residuals(spectra)
    return replace(
        alone,
        compounds=table,
        spectra=pd.DataFrame(np.zeros((0, 0))),
        profiles=profiles,
        background_curves=fitted.background_curves,
        background_spectra=fitted.background_spectra,
        misfit=_misfit(weight, miss, fit.counts),
        traces=traces_of(fitted.shapes, readings, ions),
        common_minutes=fit.times * catalogue.step,
    )


def _settled(recording: Recording, catalogue: Catalogue) -> RunFit:
    fit, shared = RunFit(recording, catalogue), np.zeros((len(catalogue.pieces), 3))
    for _ in range(_MOST_STEPS):
        before = fit.numbers[:, HEIGHT].copy()
        fit.step(catalogue.spectra, shared)
        errors = (fit.own_information()[:, HEIGHT].clip(0) + 1e-30) ** -0.5
        allowed = _SETTLED[0] * before + _SETTLED[1] * errors
        if (np.abs(fit.numbers[:, HEIGHT] - before) < allowed).all():
            break
    return fit


def _misfit(weight: Array, miss: Array, counts: Array) -> Array:
    """Each scan's root mean square residual over the noise, among the ions that it shows."""
    is_shown = counts > 0
    squares = np.einsum("tm,tm,tm->t", weight * is_shown, miss, miss)
    return np.asarray(np.sqrt(squares / is_shown.sum(axis=1).clip(1)), float)

"""Fit a batch as one model: align its runs, learn what they share, then measure each."""

from dataclasses import replace

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.engine.parallel.scheduler import map_anywhere
from unstir.gcms.batch.members import Injection, map_runs
from unstir.gcms.calibration.preparation import prepared
from unstir.gcms.compounds.deconvolution import Deconvolution, compound_names
from unstir.gcms.compounds.measures import best_ions
from unstir.gcms.joint.alignment import Warp, align
from unstir.gcms.joint.candidates import first_catalogue
from unstir.gcms.joint.catalogue import Catalogue
from unstir.gcms.joint.learning import learnt, telling_runs
from unstir.gcms.joint.measuring import measured
from unstir.gcms.joint.run_fit import Recording, counts_of

DETECTED = 3.0  # the signal to noise from which a run shows a compound

_Member = tuple[Injection, Deconvolution, Warp]


def fit_batch(
    injections: list[Injection], alone: list[Deconvolution]
) -> tuple[list[Deconvolution], Array]:
    """Each run with the batch's compounds as its rows, and their times on the common clock."""
    masses = np.unique(np.concatenate([result.spectra.columns for result in alone]))
    alignment = align(alone, masses)
    members = list(zip(injections, alone, alignment.warps, strict=True))
    catalogue = first_catalogue(alone, alignment, masses)
    chosen = telling_runs(catalogue, [len(result.minutes) for result in alone])
    counts = map_anywhere(
        _counts, masses, [members[r] for r in chosen], "Reading runs to learn from"
    )
    held = {r: Recording(x, *members[r][1:]) for r, x in zip(chosen, counts, strict=True)}
    catalogue = learnt(catalogue, held)
    del counts, held
    spectra = catalogue.spectra
    ions = best_ions(spectra, catalogue.levels(), spectra >= 0.9 * catalogue.noise.ceiling)
    runs = map_runs(_measure, (catalogue, ions), members, "Measuring the runs")
    ratios = np.array([run.compounds["signal_to_noise"] for run in runs])
    minutes = catalogue.templates.apexes * catalogue.step
    order = np.argsort(minutes, kind="stable")
    rows = order[(ratios >= DETECTED).any(axis=0)[order]]
    names, spectra = compound_names(len(rows)), spectra[rows]
    shared = pd.DataFrame(spectra / spectra.sum(axis=1, keepdims=True), names, masses)
    for r, run in enumerate(runs):
        table = run.compounds.iloc[rows].set_axis(names)
        runs[r] = replace(run, compounds=table, spectra=shared, profiles=run.profiles[rows])
    return runs, minutes[rows]


def _counts(masses: Array, member: _Member) -> Array:
    injection, alone, _ = member
    return counts_of(prepared(injection.read(), alone.calibration), alone, masses)


def _measure(shared: tuple[Catalogue, Array], member: _Member) -> Deconvolution:
    catalogue, ions = shared
    return measured(Recording(_counts(catalogue.masses, member), *member[1:]), catalogue, ions)

"""Fit a batch as one model: align its runs, learn what they share, then measure each."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.engine.parallel.scheduler import map_anywhere
from unstir.gcms.batch.members import Injection, map_runs
from unstir.gcms.calibration.preparation import prepared
from unstir.gcms.compounds.deconvolution import Deconvolution, compound_names, deconvolve
from unstir.gcms.compounds.measures import N_IONS, best_ions
from unstir.gcms.joint.alignment import Warp, align
from unstir.gcms.joint.candidates import first_catalogue
from unstir.gcms.joint.catalogue import Catalogue
from unstir.gcms.joint.learning import learnt, telling_runs
from unstir.gcms.joint.measuring import measured
from unstir.gcms.joint.run_fit import Recording, counts_of
from unstir.gcms.joint.targeting import Target, with_targets

_NEAR_CEILING = 0.9  # of the detector's ceiling; an ion that reaches it is no quantifier

_Member = tuple[Injection, Deconvolution, Warp]


class Batch(NamedTuple):
    """Runs that have the same rows; those rows' times on the common clock; each target's row."""

    runs: list[Deconvolution]
    minutes: Array
    targets: dict[str, str]


def fit_batch(
    injections: list[Injection], alone: list[Deconvolution], targets: list[Target]
) -> Batch:
    """`alone` is what each run showed by itself. For one run without targets, that is all."""
    if len(alone) == 1 and not targets:
        table = alone[0].compounds.assign(detected=True)
        return Batch([replace(alone[0], compounds=table)], table["rt_min"].to_numpy(), {})
    batch = _fitted(injections, alone, targets)
    monitored = injections[0].read().selected_ions if targets else None
    selected = [x for x in targets if monitored is not None and x.masses[0] in monitored.masses]
    return _with_selected_ions(batch, injections, selected) if selected else batch


def _fitted(
    injections: list[Injection], alone: list[Deconvolution], targets: list[Target]
) -> Batch:
    quantifiers = [target.masses[:1] for target in targets]
    masses = np.unique(
        np.concatenate([*(result.spectra.columns for result in alone), *quantifiers])
    )
    alignment = align(alone, masses)
    members = list(zip(injections, alone, alignment.warps, strict=True))
    catalogue = _learnt(first_catalogue(alone, alignment, masses), members, targets)
    catalogue, wanted = with_targets(catalogue, targets, alignment.warps)
    ions = _ions(catalogue, dict(zip(wanted, targets, strict=True)))
    runs = map_runs(_measure, (catalogue, ions), members, "Measuring the runs")
    is_kept = np.any([run.compounds["detected"] for run in runs], axis=0)
    is_kept[wanted] = True
    minutes = catalogue.templates.apexes * catalogue.step
    rows = np.flatnonzero(is_kept)[np.argsort(minutes[is_kept], kind="stable")]
    names, spectra = compound_names(len(rows)), catalogue.spectra[rows]
    shared = pd.DataFrame(spectra / spectra.sum(axis=1, keepdims=True), names, masses)
    for r, run in enumerate(runs):
        table, curves = run.compounds.iloc[rows].set_axis(names), run.profiles[rows]
        runs[r] = replace(
            run, compounds=table, spectra=shared, profiles=curves, traces=run.traces[rows]
        )
    named = pd.Series(names, rows)[wanted]
    return Batch(runs, minutes[rows], dict(zip((x.name for x in targets), named, strict=True)))


def _learnt(catalogue: Catalogue, members: list[_Member], targets: list[Target]) -> Catalogue:
    chosen = telling_runs(catalogue, [len(alone.minutes) for _, alone, _ in members])
    counts = map_anywhere(_counts, catalogue.masses, [members[r] for r in chosen], "Reading runs")
    held = {r: Recording(x, *members[r][1:]) for r, x in zip(chosen, counts, strict=True)}
    # A known spectrum may lie hidden in another compound's.
    known = [target for target in targets if target.heights is not None]
    return learnt(with_targets(catalogue, known, [warp for *_, warp in members])[0], held)


def _ions(catalogue: Catalogue, targets: dict[int, Target]) -> Array:
    """Each compound's quantifier and qualifiers, as columns. A target's are the first it lists."""
    spectra = catalogue.spectra
    is_clipped = spectra >= _NEAR_CEILING * catalogue.noise.ceiling
    ions = best_ions(spectra, catalogue.levels(), is_clipped)
    for k, target in targets.items():
        listed = target.masses[np.isin(target.masses, catalogue.masses)]
        ions[k] = np.append(np.searchsorted(catalogue.masses, listed), [-1] * N_IONS)[:N_IONS]
    return ions


def _with_selected_ions(batch: Batch, injections: list[Injection], targets: list[Target]) -> Batch:
    """Targets whose ions were also monitored between the full scans are measured there."""
    injections = [injection._replace(reads_selected=True) for injection in injections]
    alone = map_runs(_deconvolve, None, injections, "Deconvolving the selected ions")
    selected = _fitted(injections, alone, targets)
    rows = [batch.targets[name] for name in selected.targets]
    for run, other in zip(batch.runs, selected.runs, strict=True):
        run.compounds.loc[rows] = other.compounds.loc[[*selected.targets.values()]].set_axis(rows)
    return batch


def _deconvolve(_: None, injection: Injection) -> Deconvolution:
    return deconvolve(injection.read())


def _counts(masses: Array, member: _Member) -> Array:
    injection, alone, _ = member
    return counts_of(prepared(injection.read(), alone.calibration), alone, masses)


def _measure(shared: tuple[Catalogue, Array], member: _Member) -> Deconvolution:
    catalogue, ions = shared
    return measured(Recording(_counts(catalogue.masses, member), *member[1:]), catalogue, ions)

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from unstir import use_threads
from unstir.gcms import Library, analyse, deconvolve, read_library, search_library, simulate
from unstir.gcms.identification.library import write_msp
from unstir.gcms.peaks import search as searching
from unstir.gcms.simulation import random_spectra


def batch(seed, n_runs):
    """Runs of as many compounds each, but not the same ones."""
    rng, spectra = np.random.default_rng(seed), random_spectra(6, seed)
    for i in range(n_runs):
        areas = rng.lognormal(14, 1, 6) * (np.arange(6) != i % 6)
        apexes = np.linspace(30, 260, 6) + rng.uniform(-4, 4)
        run = simulate(spectra, n_scans=300, apexes=apexes, areas=areas, seed=seed + i).run
        yield replace(run, name=f"run {i}")


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_runs_changes_nothing(seed):
    runs = list(batch(seed, 4))
    first, second = analyse(runs), analyse([runs[i] for i in (2, 0, 3, 1)])
    assert_frame_equal(second.compounds, first.compounds)
    assert_frame_equal(second.spectra, first.spectra)
    assert_frame_equal(second.areas[first.areas.columns], first.areas, atol=1)


def test_threads_change_nothing_in_a_batch():
    runs, results = list(batch(0, 6)), []
    for threads in (1, 2):
        with use_threads(threads):
            results.append(analyse(runs))
    assert_frame_equal(results[0].areas, results[1].areas, check_exact=True)


@pytest.mark.parametrize("seed", range(2))
def test_the_order_of_a_tables_rows_and_columns_changes_nothing(seed, tmp_path):
    run = simulate(8, n_scans=200, skew=0.8, seed=seed).run
    table = pd.DataFrame(run.intensities, pd.Index(run.minutes, name="rt_min"), run.masses)
    shuffled = table.sample(frac=1, random_state=seed).sample(frac=1, random_state=seed, axis=1)
    shuffled.to_csv(tmp_path / "a.csv")
    assert_frame_equal(deconvolve(tmp_path / "a.csv").compounds, deconvolve(run).compounds)


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_a_library_changes_nothing(seed, tmp_path, monkeypatch):
    """Each spectrum comes many times under one name, and again under others."""
    monkeypatch.setattr("unstir.gcms.identification.matching._ENTRIES_PER_BLOCK", 70)
    rng, spectra = np.random.default_rng(seed), random_spectra(5, seed)
    entries = spectra.iloc[np.arange(200) % 5].reset_index(drop=True)
    write_msp(pd.DataFrame({"rt_min": 0.0}, entries.index), entries, tmp_path / "a.msp")
    library = read_library(tmp_path / "a.msp")
    library.entries["name"] = [f"{i % 5} {'a' if i < 150 else i}" for i in range(200)]
    order = rng.permutation(200)
    shuffled = Library(library.entries.iloc[order].reset_index(drop=True), library.spectra[order])
    hits = [search_library(spectra, x).drop(columns="entry") for x in (library, shuffled)]
    assert_frame_equal(*hits, check_exact=True)
    assert hits[0]["name"].tolist()[:5] == ["0 150", "0 155", "0 160", "0 165", "0 170"]
    assert len(hits[0]) == 25


@pytest.mark.parametrize("seed", range(3))
def test_steps_of_the_shapes_never_raise_the_objective(seed, monkeypatch):
    fit_shapes, changes = searching.fit_shapes, []

    def watched(stretch, fit, *arguments):
        after = fit_shapes(stretch, fit, *arguments)
        changes.append(after.objective - fit.objective)
        return after

    run = simulate(25, n_scans=300, seed=seed).run
    found = deconvolve(run)  # which compiles the search, before its name is taken
    monkeypatch.setattr(searching, "fit_shapes", watched)
    deconvolve(run)
    assert min(changes) < max(changes) <= 0
    np.testing.assert_allclose(found.spectra.sum(axis=1), 1)

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

from unstir import use_threads
from unstir.gcms import Run, analyse, simulate
from unstir.gcms.joint import curves, profiles
from unstir.gcms.simulation import SECONDS_PER_SCAN, alkane_spectra, random_spectra


def batch(spectra, apexes, areas, n_scans=200, **settings):
    """A run for each row of `areas`, and of `apexes` if that has rows."""
    apexes = np.broadcast_to(apexes, np.shape(areas))
    return {
        f"run{r}": simulate(spectra, n_scans=n_scans, apexes=x, areas=y, seed=r, **settings).run
        for r, (x, y) in enumerate(zip(apexes, areas, strict=True))
    }


def cosines(truth, result):
    a, b = (x.to_numpy() / np.linalg.norm(x, axis=1)[:, None] for x in (truth, result.spectra))
    return a @ b.T


def test_compounds_of_one_apex_are_told_apart_by_their_ratios():
    rng, spectra = np.random.default_rng(0), random_spectra(3)
    areas = rng.lognormal(15, 0.6, (5, 3))
    runs = batch(spectra, np.array([60.0, 60.0, 130.0]) + rng.uniform(-6, 6, (5, 1)), areas)
    assert len(analyse(runs["run0"]).compounds) == 2
    result = analyse(runs)
    alike = cosines(spectra, result)
    assert alike.shape == (3, 3)
    assert alike.max(axis=1).min() > 0.99
    found = result.areas.iloc[alike.argmax(axis=1)].T / SECONDS_PER_SCAN
    np.testing.assert_allclose(found, areas, rtol=0.1)


@pytest.mark.parametrize("spectra", [random_spectra(5), alkane_spectra(range(12, 17))])
def test_runs_align_across_a_large_shift(spectra):
    runs = batch(spectra, np.linspace(40, 250, 5), np.full((2, 5), 3e6), n_scans=300)
    runs["run1"] = replace(runs["run1"], minutes=1.03 * runs["run1"].minutes + 2.5)
    result = analyse(runs)
    assert result.detected.shape == (5, 2)
    np.testing.assert_allclose(result.areas["run1"] / result.areas["run0"], 1.03, rtol=0.02)


@pytest.mark.parametrize("threshold", [0, 150])
def test_areas_are_linear_down_to_the_noise(threshold):
    areas = np.outer([1, 0.1, 0.02, 0.005, 0], [4e6, 4e6, 4e6])
    areas[:, 1] = 4e6
    result = analyse(batch(random_spectra(3), [40.0, 95.0, 150.0], areas, threshold=threshold))
    np.testing.assert_allclose(result.areas.T / SECONDS_PER_SCAN, areas, rtol=0.06, atol=2500)
    assert result.detected.to_numpy().T.tolist() == (areas > 0).tolist()


def test_a_peak_that_the_runs_end_cuts_is_marked_and_has_no_area():
    apexes = np.array([40.0, 100.0, 160.0]) + np.array([[0], [38], [60]])
    result = analyse(batch(random_spectra(3), apexes, np.full((3, 3), 3e6)))
    assert result.areas.isna().to_numpy().tolist() == [[False] * 3] * 2 + [[False, True, True]]
    assert result.peaks.query("cut")["sample"].tolist() == ["run1"]
    alone = analyse(simulate(1, n_scans=100, apexes=[98.0]).run).compounds
    assert (alone["cut"].tolist(), alone["area"].isna().all()) == ([True], True)


def test_areas_do_not_depend_on_the_scan_rate_nor_on_a_spike():
    truth = simulate(3, n_scans=300, apexes=[50.0, 150.0, 240.0], areas=np.full(3, 4e6), width=4)
    run, scans = truth.run, np.arange(300)
    kept = {"even": scans >= 0, "half": scans % 2 == 0, "mixed": (scans < 100) | (scans % 2 == 0)}
    runs = {name: Run(run.minutes[x], run.masses, run.intensities[x]) for name, x in kept.items()}
    runs["even"].intensities[150, truth.spectra.iloc[1].argmax()] = 1e8
    result = analyse(runs)
    np.testing.assert_allclose(result.areas.T, [truth.compounds["area"]] * 3, rtol=0.03)
    np.testing.assert_allclose(
        analyse(runs["mixed"]).compounds["area"], truth.compounds["area"], rtol=0.03
    )


def test_ion_areas_are_the_readings_less_the_neighbours():
    spectra, areas = random_spectra(2), np.array([[4e6, 2e6], [1e6, 5e6]])
    peaks = analyse(batch(spectra, [90.0, 96.0], areas)).peaks
    rows = np.repeat([0, 1], 2)

    def share(column):
        return spectra.to_numpy()[rows, spectra.columns.get_indexer(peaks[column])]

    expected = areas.T.ravel() * SECONDS_PER_SCAN * share("quant_mz")
    np.testing.assert_allclose(peaks["quant_area"], expected, rtol=0.05)
    for i in (1, 2):
        expected = share(f"qualifier_{i}_mz") / share("quant_mz")
        np.testing.assert_allclose(peaks[f"qualifier_{i}_ratio"], expected, rtol=0.1)


def test_a_compound_of_one_run_in_many_is_kept_and_threads_change_nothing():
    areas = np.column_stack([np.full(10, 3e6), 3e6 * np.eye(10)])
    runs = batch(random_spectra(11), np.linspace(15, 180, 11), areas, width=1.5)
    with use_threads(1):
        result = analyse(runs)
    assert result.detected.to_numpy().T.tolist() == (areas > 0).tolist()
    with use_threads(3):
        pd.testing.assert_frame_equal(analyse(runs).areas, result.areas, check_exact=True)


@pytest.fixture
def problem():
    """Three overlapping curves, and weighted residuals of five ions."""
    rng = np.random.default_rng(0)
    laid = curves.empty_curves(np.arange(30.0), np.array([0.0, 4, 12]), np.array([25.0, 11, 30]))
    laid.values[:] = rng.random(len(laid.values))
    weight, miss = rng.uniform(1, 2, (30, 5)), rng.normal(0, 1, (30, 5))
    return rng, laid, curves.Residuals(np.float32(weight), np.float32(miss))


def test_spectra_match_nonnegative_least_squares(problem):
    rng, laid, (weight, miss) = problem
    design = laid.matrix().toarray().T
    target = np.float32(design @ rng.choice([-50, 100, 300], (3, 5)) + miss)
    system = curves.spectra_system(laid, curves.Residuals(weight, target))
    start, is_free = np.zeros((3, 5), np.float32), np.ones(3, bool)
    found = curves.improved_spectra(start, laid.pairs, system, is_free, 200)
    for m, root in enumerate(np.sqrt(weight.T)):
        expected = optimize.nnls(design * root[:, None], target[:, m] * root)[0]
        np.testing.assert_allclose(found[:, m], expected, atol=0.01)


def test_the_step_of_the_peaks_matches_one_dense_regression(problem):
    rng, laid, residuals = problem
    n, scans = len(laid.rows), curves.scans_of(laid)
    spectra, slopes = np.float32(rng.random((3, 5))), rng.normal(0, 1, (n, 4))
    variances = rng.uniform(0.1, 1, n)
    system = profiles.peak_system(
        laid, spectra, residuals, slopes, np.array([0 * variances, variances])
    )
    step = profiles.best_step(laid.pairs, *system[:2], np.full((3, 4), -9.0), np.full((3, 4), 9.0))
    left = profiles.pulls_left(laid.starts, system, (slopes * step[laid.rows]).sum(axis=1))
    by_entry, by_number = np.zeros((30, 5, n)), np.zeros((n, 3, 4))
    by_entry[scans, :, np.arange(n)], by_number[np.arange(n), laid.rows] = (
        spectra[laid.rows],
        slopes,
    )
    design = by_entry.reshape(-1, n) @ np.hstack([by_number.reshape(n, -1), np.eye(n)])
    weighted = design.T * residuals.weight.ravel()
    prior = np.diag([*np.zeros(12), *(1 / variances)])
    expected = np.linalg.solve(weighted @ design + prior, weighted @ residuals.miss.ravel())
    np.testing.assert_allclose([*step.ravel(), *(variances * left)], expected, atol=1e-3)


def test_a_zero_under_a_threshold_pulls_as_a_truncated_normal_does():
    means = np.linspace(1, 25, 13)
    out = curves.Residuals(np.zeros((1, 13), np.float32), np.float32([means]))
    detector = curves.Detector(np.full(13, 50, np.float32), 0.0, 10.0, np.inf)
    curves.weigh(np.zeros((1, 13), np.float32), detector, out)
    scale = np.sqrt(means + 0.5)
    expected = stats.truncnorm.mean(-np.inf, (10 - means) / scale, 0, scale)
    np.testing.assert_allclose(
        (out.weight * out.miss)[0] * (50 + means), expected, rtol=0.12, atol=0.15
    )

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment

from unstir import InputError, use_threads
from unstir.gcms import Run, deconvolve, read_run, simulate
from unstir.gcms.simulation import alkane_spectra, random_spectra


def compared(truth, found):
    """Each true compound's cosine with its partner, and the partner's row."""
    a, b = (x.to_numpy() / np.linalg.norm(x, axis=1)[:, None] for x in (truth, found.spectra))
    rows, columns = linear_sum_assignment(a @ b.T, maximize=True)
    return (a @ b.T)[rows, columns], found.compounds.iloc[columns].set_axis(truth.index[rows])


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"width": 1.2, "skew": 0.9, "n_scans": 400},
        {"width": 10, "n_scans": 2000, "bleed": 1e4},
        {"tailing": -0.9},
        {"threshold": 150},
        {"ceiling": 4e4},
        {"bleed": 4e5},
    ],
    ids=str,
)
def test_compounds_are_recovered_with_their_areas(settings):
    truth = simulate(20, **settings, seed=5)
    found = deconvolve(truth.run)
    cosines, partners = compared(truth.spectra, found)
    assert (cosines > 0.95).sum() >= 18
    assert len(found.compounds) <= 21
    assert (partners["area"] / truth.compounds["area"] - 1).abs().median() < 0.02
    assert (partners["rt_min"] - truth.compounds["rt_min"]).abs().median() < 0.004
    assert np.median(np.abs(found.residual) / found.total_ion) < 0.15


def test_the_instrument_is_learnt_from_the_run():
    truth = simulate(gain=30, threshold=150, ceiling=6e4, skew=0.8, tailing=0.0, seed=1)
    known = deconvolve(truth.run).calibration
    assert known.noise.gain == pytest.approx(30, rel=0.2)
    assert (known.noise.threshold, known.noise.ceiling) == (150, 6e4)
    assert known.skew * 360 == pytest.approx(0.8, abs=0.15)
    np.testing.assert_allclose(known.shape.widths[[100, 800]], [3.17, 4.33], rtol=0.07)


@pytest.mark.parametrize("settings", [{"tailing": 1.0}, {"tailing": -1.0}, {"skew": 0.9}], ids=str)
def test_a_very_tall_peak_stays_whole(settings):
    truth = simulate(1, n_scans=120, apexes=[60.0], areas=[1e10], width=2.0, **settings)
    assert deconvolve(truth.run).compounds["area"].tolist() == [pytest.approx(3e9, rel=0.01)]


@pytest.mark.parametrize(("carbons", "gap"), [([14, 15], 7), ([14, 14], 14)])
@pytest.mark.parametrize("area", [5e6, 1e9])
def test_homologues_and_resolved_isomers_stay_apart(carbons, gap, area):
    spectra = alkane_spectra(sorted(set(carbons))).loc[[f"C{n}" for n in carbons]]
    truth = simulate(spectra, n_scans=150, apexes=[60.0, 60.0 + gap], areas=[area, 0.7 * area])
    found = deconvolve(truth.run).compounds
    np.testing.assert_allclose(found["area"], truth.compounds["area"], rtol=0.15)


def test_a_trace_under_a_tall_peak_is_found_and_measured():
    truth = simulate(2, n_scans=150, apexes=[70.0, 73.0], areas=[2e8, 2e6], seed=2)
    cosines, partners = compared(truth.spectra, deconvolve(truth.run))
    assert cosines.min() > 0.9
    tall, trace = partners.itertuples()
    assert tall.overlap < 0.02 < 0.9 < trace.overlap
    assert truth.spectra[trace.quant_mz].iloc[0] < 0.001 < truth.spectra[trace.quant_mz].iloc[1]
    assert tall.start_min < tall.rt_min < trace.rt_min < trace.end_min
    assert tall.signal_to_noise > trace.signal_to_noise > 10


def test_a_flank_whose_top_was_not_recorded_is_background():
    truth = simulate(3, n_scans=150, apexes=[-6.0, 70.0, 149.0], areas=[1e7, 1e6, 1e6], tailing=0)
    found = deconvolve(truth.run)
    np.testing.assert_allclose(found.compounds["rt_min"], truth.compounds["rt_min"][1:], atol=0.005)
    assert found.background[0] == pytest.approx(found.total_ion[0], rel=0.05)


def test_saturated_readings_are_lower_bounds():
    settings = {"n_scans": 150, "apexes": [70.0], "areas": [5e7]}
    ceiling = 0.3 * simulate(1, **settings).run.intensities.max()
    truth = simulate(1, **settings, ceiling=ceiling)
    cosines, partners = compared(truth.spectra, deconvolve(truth.run))
    assert cosines[0] > 0.999
    assert partners["saturated"].all()
    assert partners["area"].iloc[0] == pytest.approx(1.5e7, rel=0.02)


@pytest.mark.parametrize("level", [0, 100])
def test_flat_runs_have_no_compounds(level):
    found = deconvolve(Run(np.arange(300), np.arange(50, 60), np.full((300, 10), level)))
    assert found.compounds.empty
    np.testing.assert_allclose(found.background, 10 * level, rtol=0.01)


def test_bleed_is_no_compound():
    assert deconvolve(simulate(0, bleed=1e6).run).compounds.empty


def test_a_stretch_without_signal_is_passed_over():
    run = simulate(2, n_scans=1200, apexes=[50.0, 1100.0], areas=[1e6, 1e6]).run
    run.intensities[300:900] = 0  # as when the filament is switched off
    np.testing.assert_allclose(deconvolve(run).compounds["area"], [3e5, 3e5], rtol=0.03)


def test_a_run_without_noise_or_with_constant_noise():
    spectra, scans = random_spectra(2), np.arange(200)
    mean = 1e5 * np.exp(-0.5 * ((scans[:, None] - [90, 96]) / 4) ** 2) @ spectra.to_numpy()
    for noise in (0, 20):
        readings = mean + np.random.default_rng(0).normal(5 * noise, noise, mean.shape)
        found = deconvolve(Run(scans, spectra.columns, readings))
        np.testing.assert_allclose(found.compounds["area"], [60 * 1.0026e6] * 2, rtol=0.03)


def test_units_and_threads_change_nothing():
    run = simulate(seed=3).run
    with use_threads(1):
        first = deconvolve(run)
    with use_threads(3):
        pd.testing.assert_frame_equal(deconvolve(run).spectra, first.spectra, check_exact=True)
    scaled = deconvolve(replace(run, intensities=run.intensities / 2**20))
    np.testing.assert_allclose(scaled.compounds["area"] * 2**20, first.compounds["area"], rtol=0.01)


def test_too_few_scans_are_refused():
    with pytest.raises(InputError, match="at least 10"):
        deconvolve(Run(np.arange(3), np.arange(50, 52), np.ones((3, 2))))


def test_a_real_ladder_gives_each_ester_whole(shared_data):
    compounds = deconvolve(shared_data / "gcms/pnnl_fames/fames.D").compounds
    for minute in pd.read_csv(shared_data / "gcms/pnnl_fames/peaks.csv")["rt_min"]:
        near = compounds["area"][(compounds["rt_min"] - minute).abs() < 0.04]
        assert near.max() > 0.9 * near.sum()


def test_rounding_does_not_steer_a_real_coelution(shared_data):
    run = read_run(shared_data / "gcms/osd_gcms2/run.csv.gz")
    scaled = (replace(run, intensities=run.intensities * (1 + k * 1e-13)) for k in range(4))
    first, *others = (deconvolve(one).compounds["area"] for one in scaled)
    np.testing.assert_allclose(others, [first] * 3, rtol=0.01)


def test_a_spike_is_not_a_compound(caplog):
    truth = simulate(3, n_scans=200, apexes=[40, 90, 160], areas=np.full(3, 2e6))
    truth.run.intensities[[60, 92], [30, 90]] = 1e7, 3e6
    np.testing.assert_allclose(deconvolve(truth.run).compounds["area"], [6e5] * 3, rtol=0.02)
    assert "2 spikes" in caplog.text
    assert truth.run.intensities[60, 30] == 1e7

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from unstir import InputError
from unstir.gcms import Ladder, Run, analyse, simulate
from unstir.gcms.simulation import SECONDS_PER_SCAN, random_spectra

SPECTRA, APEXES = random_spectra(4), np.array([35.0, 80.0, 120.0, 160.0])
MINUTES = 5 + APEXES * SECONDS_PER_SCAN / 60
SHEET = pd.DataFrame(
    {
        "file": ["b", "q1", "l1", "l2", "l5", "l10", "q2", "x", "q3"],
        "Role": ["blank", "QC", *["standard"] * 4, "qc", "", "qc"],
        "order": range(1, 10),
        "level": [None, None, 1, 2, 5, 10, None, None, None],
    }
)


def run_of(areas, seed=0):
    return simulate(SPECTRA, n_scans=200, apexes=APEXES, areas=np.array(areas), seed=seed).run


def ions(k):
    return SPECTRA.iloc[k].nlargest(3).index.tolist()


def spectrum(k):
    return " ".join(f"{mz}:{999 * x:.2f}" for mz, x in SPECTRA.iloc[k].items() if x)


@pytest.fixture(scope="module")
def study():
    """An analyte, an internal standard, a compound that drifts, and one that no run holds."""
    analyte, volumes = [0, 4, 1, 2, 5, 10, 4, 3, 4], [0, 1, 1.2, 0.7, 1, 1.3, 0.8, 1.4, 1.1]
    runs = {
        name: run_of(volumes[r] * 1e6 * np.array([analyte[r], 3, 2 + 0.1 * r, 0]), r)
        for r, name in enumerate(SHEET["file"])
    }
    targets = pd.DataFrame(
        {
            "name": ["analyte", "IS", "absent"],
            "ri": [None, 1100, None],
            "RT (min)": [MINUTES[0] + 0.02, None, MINUTES[3]],
            "ions": [" ".join(map(str, ions(0))), "", ""],
            "spectrum": ["", spectrum(1), spectrum(3)],
        }
    )
    ladder = Ladder(MINUTES[1] + np.array([-0.3, 0.3]), np.array([1000.0, 1200.0]))
    return analyse(runs, samples=SHEET, targets=targets, ladder=ladder, internal_standard="is")


def test_targets_are_named_and_measured_even_where_absent(study):
    assert study.compounds["match"].tolist() == ["analyte", "IS", "", "absent"]
    first = study.compounds.iloc[0]
    assert first[["quant_mz", "qualifier_1_mz", "qualifier_2_mz"]].tolist() == ions(0)
    assert not study.detected.iloc[3].any()
    assert study.areas.iloc[3].between(0, 1000).all()


def test_standards_give_concentrations_free_of_the_volume_injected(study):
    assert study.calibration.index.tolist() == ["C1"]
    found = study.concentrations.loc["C1"]
    np.testing.assert_allclose(found[["x", "q1", "l10"]], [3, 4, 10], rtol=0.03)
    assert 0 < study.calibration.loc["C1", "lod"] < 0.1
    amounts = study.by_sample()
    assert (amounts.unit, amounts.abundance.columns.tolist()) == ("amount", ["C1", "C3", "C4"])
    assert amounts.abundance.loc["b"].isna().all()
    assert not study.warnings


def test_qcs_give_scatter_and_drift(study):
    drifting = np.array([2.1, 2.6, 2.8])
    expected = [[0, 0], [drifting.std(ddof=1) / drifting.mean(), 0.8 / drifting.mean()]]
    found = study.compounds.loc[["C1", "C3"], ["qc_cv", "qc_drift"]]
    np.testing.assert_allclose(found, expected, atol=0.03)


def test_a_study_writes_its_tables_and_report(study, tmp_path):
    study.write(tmp_path)
    assert {"ratios", "calibration", "concentrations", "peaks"} < {
        x.stem for x in tmp_path.iterdir()
    }
    record = json.loads((tmp_path / "run.json").read_text())
    assert record["chosen"]["internal_standard"] == "C2"
    assert record["samples"]["sheet"]["role"][:3] == ["blank", "qc", "standard"]
    assert "Each compound in all runs" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("is_interleaved", [False, True])
def test_targets_are_measured_in_selected_ions(is_interleaved):
    def selected(areas):
        run, masses = run_of(areas), sorted({*ions(0), *ions(2)})
        readings = run.intensities[:, np.isin(run.masses, masses)] + 200
        readings[100:, ~np.isin(masses, ions(2))] = readings[:100, ~np.isin(masses, ions(0))] = 0
        few = Run(run.minutes, masses, readings)
        return replace(run_of(np.array(areas) / 50), selected_ions=few) if is_interleaved else few

    areas = np.array([[4e6, 0, 1e6, 0], [1e6, 0, 3e6, 0]])
    listed = [" ".join(map(str, ions(k))) for k in (0, 2)]
    targets = pd.DataFrame({"name": ["a", "c"], "rt_min": MINUTES[[0, 2]], "ions": listed})
    result = analyse({"1": selected(areas[0]), "2": selected(areas[1])}, targets=targets)
    assert result.compounds["target"].tolist() == ["a", "c"]
    expected = areas[:, [0, 2]] * SPECTRA.iloc[[0, 2]].max(axis=1).to_numpy() * SECONDS_PER_SCAN
    np.testing.assert_allclose(result.peaks["quant_area"], expected.T.ravel(), rtol=0.05)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"targets": pd.DataFrame({"name": ["a"], "ri": [900], "ions": ["73"]})}, "--ladder"),
        ({"targets": pd.DataFrame({"name": ["a"], "rt_min": [5]})}, "'spectrum' or 'ions'"),
        ({"targets": pd.DataFrame({"name": ["a"], "rt_min": [5], "spectrum": ["7 9"]})}, "like"),
        ({"targets": pd.DataFrame({"name": ["a", "a"], "rt_min": [5, 6]})}, "twice"),
        ({"internal_standard": "ribitol"}, "not among"),
        ({"samples": pd.DataFrame({"file": ["x"], "role": ["pool"]})}, "is one of .*excluded"),
        ({"samples": pd.DataFrame({"file": ["x"], "role": ["standard"], "level": [""]})}, "level"),
    ],
)
def test_a_faulty_design_is_refused_before_the_work(settings, cause):
    too_short = Run(np.arange(3), np.arange(50, 52), np.ones((3, 2)))
    with pytest.raises(InputError, match=cause):
        analyse({"x": too_short}, **settings)

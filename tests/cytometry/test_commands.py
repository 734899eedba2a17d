import json
import shutil

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from unstir.cli import main
from unstir.cytometry import FcsFile, PopulationModel, label_cohort, plots, simulate_sample
from unstir.cytometry.plots.short_names import short_names


def unstir(*arguments):
    with pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    return stop.value.code


def warnings_in(folder):
    return json.loads((folder / "run.json").read_text())["warnings"]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    assert unstir("demo", "cytometry", "-o", folder) == 0
    return folder


def test_the_demo_recovers_its_truth(demo):
    events, truth = pd.read_csv(demo / "events.csv"), pd.read_csv(demo / "simulated/truth.csv")
    assert (events["sample"] == truth["sample"]).all()
    assert (events["cell_type"] == truth["cell_type"]).mean() > 0.995
    counts = pd.read_csv(demo / "counts.csv", index_col=0).to_numpy()
    assert (counts == pd.crosstab(events["sample"], events["population"]).to_numpy()).all()
    np.testing.assert_allclose(
        pd.read_csv(demo / "percentages.csv", index_col=0),
        100 * counts / counts.sum(axis=1)[:, None],
    )
    assert (pd.read_csv(demo / "populations.csv")["events"] == counts.sum(axis=0)).all()
    assert "Left out (scatter): FSC-A, SSC-A." in (demo / "report.html").read_text()
    assert not warnings_in(demo)


def test_assign_repeats_the_labels_and_writes_fcs(demo, tmp_path):
    source = demo / "simulated/donor2.fcs"
    assert unstir("assign", demo, source, "--write-fcs", "-o", tmp_path) == 0
    before, after = pd.read_csv(demo / "events.csv"), pd.read_csv(tmp_path / "events.csv")
    pd.testing.assert_frame_equal(
        after, before[20_000:40_000].reset_index(drop=True), check_dtype=False
    )
    copy, original = FcsFile(tmp_path / "donor2.populations.fcs"), FcsFile(source)
    assert (copy.read() == np.column_stack([original.read(), after["population"].fillna(-1)])).all()
    assert copy.keywords["spillover"] == original.keywords["spillover"]
    assert not warnings_in(tmp_path)


def test_assign_warns_of_a_sample_that_does_not_fit(demo, tmp_path):
    for name, gain in (("same", 1), ("faded", 0.1)):
        sample = simulate_sample(3000, seed=7)
        sample.intensities[["CD3", "CD45RA"]] *= gain
        sample.write_fcs(tmp_path / f"{name}.fcs")
    assert (
        unstir("assign", demo / "model.json", tmp_path, "--populations", 4, "-o", tmp_path / "o")
        == 0
    )
    (warning,) = warnings_in(tmp_path / "o")
    assert "does not fit 'faded':" in warning
    assert len(pd.read_csv(tmp_path / "o/populations.csv")) == 4


def test_many_blocks_keep_their_order(demo, tmp_path):
    simulate_sample(150_000, seed=5).write_fcs(tmp_path / "long.fcs")
    model = PopulationModel.load(demo / "model.json")
    cohort = model.open(tmp_path / "long.fcs")
    label_cohort(model, cohort, tmp_path / "events.csv")
    written, expected = pd.read_csv(tmp_path / "events.csv"), model.assign(cohort)
    assert (written["population"].fillna(-1) == expected["population"].to_numpy()).all()
    np.testing.assert_allclose(written["probability"], expected["probability"], atol=1e-4)


def test_one_marker_fifty_events_gaps_and_hostile_names(tmp_path):
    values = np.r_[np.linspace(0, 1, 30), np.linspace(5, 6, 18), np.inf, np.nan]
    table = pd.DataFrame({"<b>$x_{$": values, "Time": np.arange(50)})
    table.to_csv(tmp_path / "=cmd.csv", index=False)
    assert unstir("cluster", tmp_path / "=cmd.csv", "--write-fcs", "-o", tmp_path / "o") == 0
    events = pd.read_csv(tmp_path / "o/events.csv")
    assert events["population"].fillna(-1).tolist() == [0] * 30 + [1] * 19 + [-1]
    assert events["sample"][0] == "'=cmd"
    assert "<b>" not in (tmp_path / "o/report.html").read_text()
    assert len(warnings_in(tmp_path / "o")) == 2


def test_files_of_one_name_stay_apart(demo, tmp_path):
    for day in ("monday", "friday"):
        (tmp_path / day).mkdir()
        shutil.copy(demo / "simulated/donor1.fcs", tmp_path / day)
    options = ["--markers", "CD3, cd4", "--cutoff", "CD3=2", "--merge", "phenotype"]
    assert (
        unstir("cluster", tmp_path / "monday", tmp_path / "friday", *options, "-o", tmp_path / "o")
        == 0
    )
    assert list(pd.read_csv(tmp_path / "o/counts.csv")["sample"]) == [
        "monday/donor1",
        "friday/donor1",
    ]
    assert set(pd.read_csv(tmp_path / "o/populations.csv")["phenotype"][:3]) == {
        "CD3- CD4-",
        "CD3+ CD4-",
        "CD3+ CD4+",
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--markers", "CD99"], "no marker 'CD99'"),
        (["--cutoff", "CD4"], "MARKER=VALUE"),
        (["--transform", "log"], "no transform"),
        (["--cofactor", "0"], "positive"),
        (["--compensation", "absent.csv"], "does not exist"),
    ],
)
def test_bad_options_give_a_sentence_and_no_files(demo, tmp_path, capsys, options, message):
    assert unstir("cluster", demo / "simulated", *options, "-o", tmp_path / "o") == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "o").exists()


def test_long_names_keep_what_tells_them_apart():
    markers = ["170Er_CD3_clone_A", "142Nd_HLA-DR_clone_A"]
    assert short_names(markers, 8) == ["CD3", "HLA-DR"]
    assert short_names(markers, 20) == markers
    assert short_names(["170Er_CD3", "142Nd_CD3"], 8) == ["170Er", "142Nd"]


def test_the_heat_map_keeps_relatives_together(demo):
    model = PopulationModel.load(demo / "model.json")
    ax = plots.heat_map(model, Figure().add_subplot())
    rows = [label.get_text() for label in ax.get_yticklabels()]
    b_cells = [i for i, row in enumerate(rows) if row.endswith(" B")]
    assert np.diff(b_cells).tolist() == [1]
    assert (ax.images[0].get_array()[b_cells, model.markers_.index("CD19")] > 0.7).all()

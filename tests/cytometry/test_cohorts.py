import json
import shutil

import numpy as np
import pandas as pd
import pytest

from unstir import InputError
from unstir.cytometry import Cohort, FcsFile, simulate_sample, write_fcs


@pytest.fixture
def donors(tmp_path):
    (folder := tmp_path / "donors").mkdir()
    for seed in range(3):
        simulate_sample(2000, seed=seed).write_fcs(folder / f"donor{seed}.fcs")
    return folder


def copy_without(source, target, n_markers):
    file = FcsFile(source)
    write_fcs(target, file.read()[:, :-n_markers], file.channels[:-n_markers])


def add_bad_files(folder):
    """Named so that they come first. Returns a part of each one's cause."""
    good = FcsFile(folder / "donor0.fcs")
    (folder / "blank.fcs").write_bytes(b"")
    (folder / "cut.fcs").write_bytes(good.path.read_bytes()[:-5000])
    write_fcs(folder / "aborted.fcs", good.read()[:0], good.channels)
    write_fcs(folder / "broken.fcs", good.read(), good.channels, {"spillover": "2,FL1-A"})
    write_fcs(folder / "arcsinh.fcs", np.arcsinh(good.read() / 150), good.channels)
    copy_without(good.path, folder / "beads.fcs", 11)
    return {
        "blank": "is empty",
        "cut": "cut short",
        "aborted": "no events",
        "broken": "malformed spillover",
        "arcsinh": "transformed values",
        "beads": "lacks the marker 'CD8'",
    }


def results(folder):
    files = (file for file in folder.iterdir() if file.name != "run.json")
    return {file.name: file.read_bytes() for file in files}


def test_bad_files_are_reported_and_change_nothing_for_the_others(donors, tmp_path, run_command):
    assert run_command("cluster", donors, "-o", tmp_path / "clean")[0] == 0
    causes = add_bad_files(donors)
    for command in (["cluster"], ["assign", tmp_path / "clean"]):
        status, said = run_command(*command, donors, "-o", out := tmp_path / command[0])
        assert status == 1
        assert "The results lack" in said
        listed = json.loads((out / "run.json").read_text())["chosen"]["samples_left_out"]
        assert listed.keys() == causes.keys()
        for name, cause in causes.items():
            assert cause in listed[name]
            assert f"The sample {name} was left out." in said
            assert f"<td>{name}</td>" in (out / "report.html").read_text()
        assert results(out)["events.csv"] == results(tmp_path / "clean")["events.csv"]


def test_a_marker_or_a_file_goes_whichever_loses_less(donors):
    copy_without(donors / "donor0.fcs", donors / "a.fcs", 2)
    cohort = Cohort(donors)
    assert (len(cohort.markers), len(cohort.samples)) == (11, 4)
    for i in range(6):
        shutil.copy(donors / "donor0.fcs", donors / f"more{i}.fcs")
    cohort = Cohort(donors)
    assert (len(cohort.markers), list(cohort.unusable)) == (13, ["a"])


def test_what_is_no_one_files_fault_stops_the_run(donors, tmp_path):
    with pytest.raises(InputError, match=r"typo\.fcs does not exist"):
        Cohort([donors, tmp_path / "typo.fcs"])
    with pytest.raises(InputError, match="given twice"):
        Cohort([donors, donors / "donor1.fcs"])
    for name in ("donor0.fcs", "donor1.fcs"):
        copy_without(donors / name, donors / name, 1)
    with pytest.raises(InputError, match="lacks the marker 'CD123'"):
        Cohort(donors, ["CD3", "CD123"])
    for name in "ab":
        pd.DataFrame({f"CD{name}": [0.5, 1.5]}).to_csv(tmp_path / f"{name}.csv", index=False)
    with pytest.raises(InputError, match="run each panel apart"):
        Cohort(tmp_path.glob("*.csv"))
    for file in donors.iterdir():
        file.write_bytes(b"")
    with pytest.raises(InputError, match="None of the samples"):
        Cohort(donors)


def test_a_file_that_shrinks_during_the_run_is_named(donors):
    cohort, file = Cohort(donors), donors / "donor1.fcs"
    file.write_bytes(file.read_bytes()[:-999])
    with pytest.raises(InputError, match=r"donor1\.fcs is cut short"):
        cohort.events()


def test_labelled_copies_beside_their_originals_are_no_samples(donors):
    shutil.copy(donors / "donor0.fcs", donors / "donor0.populations.fcs")
    (donors / "donor1.fcs").rename(donors / "donor1.populations.fcs")
    assert list(Cohort(donors).samples) == ["donor0", "donor1.populations", "donor2"]


def test_a_resumed_run_writes_the_same_files(donors, tmp_path, run_command, interrupt_after):
    simulate_sample(70_000).write_fcs(donors / "donor0.fcs")
    line = ["cluster", donors, "--markers", "CD3,CD4", "--write-fcs", "-o"]
    assert run_command(*line, tmp_path / "whole")[0] == 0
    interrupt_after(3)
    assert run_command(*line, tmp_path / "resumed")[0] == 130
    next((tmp_path / "resumed").rglob("1.fcs")).write_bytes(b"half")
    status, said = run_command(*line, tmp_path / "resumed")
    assert (status, "resuming, with 2 of 4 done" in said) == (0, True)
    assert results(tmp_path / "resumed") == results(tmp_path / "whole")
    labels = FcsFile(tmp_path / "whole/donor0.populations.fcs").read()[:, -1]
    assert (
        labels == pd.read_csv(tmp_path / "whole/events.csv")["population"][:70_000].fillna(-1)
    ).all()

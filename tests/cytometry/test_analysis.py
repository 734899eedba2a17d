import numpy as np
import pandas as pd
import pytest

from unstir import InputError
from unstir.cytometry import analyse, simulate_sample
from unstir.results import read_by_sample


def test_python_writes_what_the_command_does(tmp_path, run_command):
    files = [tmp_path / f"{name}.fcs" for name in "ab"]
    for seed, file in enumerate(files):
        simulate_sample(1500, seed=seed).write_fcs(file)
    (sheet := tmp_path / "sheet.csv").write_text("file,group\nb.fcs,y\na,x\n")
    options = ["--samples", sheet, "--markers", "CD3,CD4", "--write-fcs"]
    assert run_command("cluster", *files, *options, "-o", tmp_path / "command")[0] == 0
    result = analyse(files, ["CD3", "CD4"], samples=sheet, write_fcs=True)
    result.write(tmp_path / "python")
    for file in (tmp_path / "command").iterdir():
        if file.name != "run.json":
            assert file.read_bytes() == (tmp_path / "python" / file.name).read_bytes()
    samples, amounts = read_by_sample(tmp_path / "command")
    assert samples.column("group").to_dict() == {"a": "x", "b": "y"}
    np.testing.assert_allclose(amounts.features, result.by_sample().features, rtol=1e-6)
    again = analyse(files[1], model=tmp_path / "python")
    assert again.abundance.counts.equals(result.abundance.counts[1:])
    with pytest.raises(InputError, match="settled 'markers'"):
        analyse(files, ["CD3"], model=result.model)


def test_medians_are_exact_in_a_short_sample_and_close_in_a_long_one():
    short = simulate_sample(900).events[["CD3", "CD4", "CD19"]]
    long = simulate_sample(140_000).events[short.columns].sort_values("CD4")  # blocks differ
    result = analyse({"short": short, "long": long}, model=analyse(short).model)
    medians = result.by_sample().features
    expected = short.groupby(result.model.predict(short)).median()
    np.testing.assert_allclose(medians.loc["short"], expected, rtol=1e-6)
    for population, events in long.groupby(result.model.predict(long)):
        ranks = (events < medians.loc["long", population]).mean()
        np.testing.assert_allclose(ranks, 0.5, atol=0.011)


def test_a_result_warns_once_without_being_written():
    events = pd.DataFrame({"CD3": np.r_[np.linspace(0, 1, 50), np.nan]})
    result = analyse(events)
    assert result.abundance.counts.to_numpy().sum() == 50
    assert len(result.warnings) == 1


def test_the_simulation_changes_what_it_is_asked_to():
    changes = {"abundances": {"NK": 2}, "levels": {("NK", "CD56"): 1.5}}
    usual, changed = (simulate_sample(variation=0, **given) for given in ({}, changes))
    odds = [np.mean(s.types == "NK") / np.mean(s.types != "NK") for s in (usual, changed)]
    assert odds[1] / odds[0] == pytest.approx(2, rel=0.1)
    levels = [s.intensities[s.types == "NK"].median() for s in (usual, changed)]
    np.testing.assert_allclose((levels[1] / levels[0])[["CD56", "CD16"]], [1.5, 1], rtol=0.05)

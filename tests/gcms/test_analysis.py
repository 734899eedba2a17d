import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from unstir import InputError
from unstir.gcms import (
    Ladder,
    analyse,
    deconvolve,
    find_ladder,
    read_ladder,
    read_library,
    search_library,
    simulate,
)
from unstir.gcms.identification.library import write_msp
from unstir.gcms.simulation import alkane_spectra, random_spectra


def library_of(spectra, indices, path):
    write_msp(pd.DataFrame({"rt_min": 0.0, "ri": indices}, spectra.index), spectra, path)
    return read_library(path)


def save(run, path):
    pd.DataFrame(run.intensities, pd.Index(run.minutes, name="rt_min"), run.masses).to_csv(path)
    return path


def test_indices_decide_between_isomers_and_entries_without_one_still_match(tmp_path):
    spectra = random_spectra(2)
    entries = spectra.iloc[[0, 0, 1]].set_axis(["early", "late", "no index"])
    library = library_of(entries, [1200, 1260, np.nan], tmp_path / "a.msp")
    hits = search_library(spectra, library, np.array([1255.0, 1500.0])).set_index(
        ["compound", "rank"]
    )
    assert hits.loc["compound 1", "name"].tolist()[:2] == ["late", "early"]
    assert hits.loc[("compound 1", 1), "ri_difference"] == -5
    assert hits.loc[("compound 2", 1), "name"] == "no index"
    assert hits.loc[("compound 2", 1), "score"] > 0.97


def test_a_library_that_starts_at_a_higher_mass_still_matches(tmp_path):
    spectra = random_spectra(5)
    hits = search_library(spectra, library_of(spectra.loc[:, 85:], np.nan, tmp_path / "a.msp"))
    best = hits[hits["rank"] == 1]
    assert best["name"].tolist() == spectra.index.tolist()
    assert best["score"].min() > 0.999


def test_an_alkane_ladder_is_numbered_even_where_a_molecular_ion_is_missing():
    spectra = pd.concat([alkane_spectra(range(10, 22, 2)), random_spectra(2)])
    spectra.loc["C14", 198] = spectra.loc["C20", 282] = 0
    truth = simulate(spectra, apexes=[50, 220, 380, 530, 670, 800, 300, 600], areas=np.full(8, 1e7))
    ladder = find_ladder(deconvolve(truth.run))
    assert ladder.indices.tolist() == list(range(1000, 2200, 200))
    np.testing.assert_allclose(ladder.minutes, truth.compounds["rt_min"][:6], atol=0.003)
    with pytest.raises(InputError, match="shows no ladder"):
        find_ladder(deconvolve(simulate(5, n_scans=200).run))


def test_a_real_fame_ladder_is_numbered(shared_data):
    ladder = read_ladder(shared_data / "gcms/pnnl_fames/fames.D")
    assert (ladder.kind, ladder.indices.tolist()) == ("FAMEs", list(range(800, 3000, 200)))


@pytest.mark.parametrize(
    "text",
    [
        "carbons,rt_min\nC12,6\nC10,5\n",
        "RT (s);RI\n300;1000\n360;1200",
        "Num\tRT(min)\n10\t5\n12\t6\n",
        "index,rt_min,ri\n1,5,1000\n2,6,1200\n",
        "Minimum area,RT,FAME\n1,5,C10:0\n2,6,C12:0\n",
        "Hydrocarbon,RT,C,a,b,d,e,f\ndecane,5,10,1,1,1,1,1\ndodecane,6,12,1,1,1,1,1\n",
    ],
)
def test_a_ladder_from_a_table(text, tmp_path):
    (path := tmp_path / "ladder.csv").write_text(text)
    indices = read_ladder(path).index_at(np.array([3.0, 4.5, 5.25, 6.0]))
    np.testing.assert_allclose(indices, [np.nan, 900, 1050, 1200])
    with pytest.raises(InputError, match="rises"):
        Ladder(np.array([5.0, 6.0]), np.array([1200.0, 1000.0]))


def test_row_numbers_are_not_taken_for_carbons(tmp_path):
    (path := tmp_path / "ladder.csv").write_text("index,rt_min\n1,5\n2,6\n")
    with pytest.raises(InputError, match="count rows"):
        read_ladder(path)


def test_runs_are_aligned_faint_peaks_are_measured_and_the_blank_is_flagged():
    spectra, apexes = random_spectra(12), np.linspace(50, 800, 12)
    areas = np.full((3, 12), 2e6)
    areas[1, 4], areas[1, 7] = 0, 2e3  # absent, and too faint to be found by itself
    areas[2] = 1.5e6 * (np.arange(12) == 2)
    runs = [
        simulate(spectra, apexes=apexes * (1 + i / 50) + 15 * i, areas=areas[i], seed=i).run
        for i in range(3)
    ]
    result = analyse([replace(runs[0], name="a"), replace(runs[1], name="b")], blanks=runs[2])
    assert result.areas.shape == (12, 3)
    assert result.detected.to_numpy().T.tolist() == (areas > 1e4).tolist()
    np.testing.assert_allclose(result.areas.T, 0.3 * areas, rtol=0.03, atol=400)
    assert result.compounds["in_blank"].tolist() == (areas[2] > 0).tolist()


def test_the_demo_names_and_measures_its_compounds(run_command, tmp_path):
    assert run_command("demo", "gcms", "-o", tmp_path)[0] == 0
    compounds, areas, truth = (
        pd.read_csv(tmp_path / f"{name}.csv", index_col=0)
        for name in ("compounds", "areas", "simulated/true_areas")
    )
    named = compounds[~compounds["match"].str.match("no match|like ")]
    assert (len(compounds), named["match"].nunique(), len(named)) == (30, 25, 25)
    expected = truth.loc[named["match"]].set_axis(named.index)
    assert ((areas.loc[named.index] / expected - 1).abs().median()[areas.columns[:3]] < 0.02).all()
    assert (named["ri"] - expected["ri"]).abs().median() < 2
    assert compounds["in_blank"].sum() == 3
    assert pd.read_csv(tmp_path / "spectra.csv", index_col=0).index.equals(compounds.index)
    assert len(read_library(tmp_path / "spectra.msp")) == 30
    assert json.loads((tmp_path / "run.json").read_text())["chosen"]["ladder"]["kind"] == "alkanes"


@pytest.mark.parametrize("n_compounds", [0, 3])
@pytest.mark.parametrize("n_runs", [1, 2])
def test_nothing_matching_is_a_result(n_compounds, n_runs, run_command, tmp_path):
    run = simulate(n_compounds, n_scans=200).run
    paths = [save(run, tmp_path / f"{i}.csv") for i in range(n_runs)]
    library_of(random_spectra(2, seed=9), np.nan, library := tmp_path / "a.msp")
    assert run_command("gcms", *paths, "--library", library, "-o", tmp_path / "out")[0] == 0
    assert (
        pd.read_csv(tmp_path / "out/compounds.csv")["match"].tolist() == ["no match"] * n_compounds
    )


def test_names_stay_text(run_command, tmp_path):
    truth, name = simulate(1, n_scans=100), r"=<b>$\x$"
    library_of(truth.spectra.set_axis([name]), np.nan, library := tmp_path / "a.msp")
    path = save(truth.run, tmp_path / "run.csv")
    assert run_command("gcms", path, "--library", library, "-o", tmp_path / "out")[0] == 0
    assert pd.read_csv(tmp_path / "out/compounds.csv")["match"].tolist() == [f"'{name}"]
    assert "=&lt;b&gt;" in (tmp_path / "out/report.html").read_text()


def test_a_missing_run_is_refused_before_any_work(run_command, tmp_path):
    status, message = run_command("gcms", tmp_path / "absent.cdf", "-o", tmp_path / "out")
    assert (status, message.count("\n")) == (1, 1)
    assert not (tmp_path / "out").exists()

import json
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from unstir.cli.sdeper import run_deconvolution, run_imputation
from unstir.spatial import impute

DECONVOLVE = "-q spatial.csv -r scrna_ref.csv -c scrna_anno.csv -a adjacency.csv"
IMPUTE = "-q spatial.csv -l spatial_loc.csv -p celltype_proportions.csv"


def save_as_for_sdeper(counts, cells, labels, places):
    adjacency = pd.DataFrame(cdist(places, places) == 1, counts.index, counts.index)
    tables = {"spatial": counts, "scrna_ref": cells, "scrna_anno": labels, "spatial_loc": places}
    for name, table in (tables | {"adjacency": adjacency.astype(int)}).items():
        table.to_csv(f"{name}.csv")


@pytest.fixture
def _files(slide, reference, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    places = pd.DataFrame(
        np.column_stack(np.divmod(np.arange(400), 20)), slide.obs_names, ["y", "x"]
    )
    save_as_for_sdeper(slide.to_df(), reference.to_df(), reference.obs, places)


def saved(name):
    return pd.read_csv(name, index_col=0)


def check_documented_lines(n_spots):
    run_deconvolution(DECONVOLVE.split())
    proportions, counts = saved("celltype_proportions.csv"), saved("spatial.csv")
    assert list(proportions.index) == list(counts.index)
    assert list(proportions) == sorted(proportions)
    run_imputation(IMPUTE.split())
    for size in (160, 114, 80):
        places = saved(f"impute_diameter_{size}_spot_loc.csv")
        shares = saved(f"impute_diameter_{size}_spot_celltype_prop.csv")
        expression = saved(f"impute_diameter_{size}_spot_gene_norm_exp.csv.gz")
        assert list(places) == ["x", "y", "contour_idx"]
        assert (list(shares), list(expression)) == (list(proportions), list(counts))
        assert len(places) == len(shares) == len(expression)
        assert len(places) == pytest.approx(n_spots * (200 / size) ** 2, rel=0.15)
        np.testing.assert_allclose(expression.sum(axis=1), 1, atol=0.05)
    pd.testing.assert_frame_equal(saved("celltype_proportions.csv"), proportions)


@pytest.mark.usefixtures("_files")
def test_documented_lines_also_a_second_time(slide):
    for _ in range(2):
        check_documented_lines(400)
    assert (saved("celltype_proportions.csv") - slide.obsm["truth"]).abs().mean(axis=None) < 0.06


def test_documented_lines_on_starmap(shared_data, tmp_path, monkeypatch):
    case = shared_data.resolve() / "spatial" / "starmap_internal"
    monkeypatch.chdir(tmp_path)
    names = "spatial_counts", "ref_counts", "ref_labels", "coords"
    save_as_for_sdeper(*(saved(case / f"{name}.csv.gz") for name in names))
    check_documented_lines(581)


@pytest.mark.usefixtures("_files")
def test_flags_take_effect_or_are_named(capsys):
    flags = "--threshold 0.1 --lambda_r 0 --lambda_g 2 --use_cvae FALSE --use_fdr true --redo_de x"
    more = "--use_imputation true -l spatial_loc.csv --impute_diameter 100 --diagnosis true"
    run_deconvolution(f"{DECONVOLVE} {flags} {more} --verbose maybe -n 1".split())
    messages, chosen = capsys.readouterr().err, json.loads(Path("run.json").read_text())["chosen"]
    assert "no effect: --use_fdr, --redo_de.\n" in messages
    assert "--verbose maybe" in messages
    assert (chosen["selection"], chosen["smoothing"]) == (0, pytest.approx(2 * 3.8))
    values = saved("celltype_proportions.csv").to_numpy()
    assert values[values > 0].min() >= 0.1
    np.testing.assert_allclose(values.sum(axis=1), 1, atol=1e-5)
    assert len(saved("impute_diameter_100_spot_gene_norm_exp.csv")) == 39**2
    assert "Dominant type" in Path("diagnosis.html").read_text()


@pytest.mark.usefixtures("_files")
def test_marker_profiles(slide, reference):
    means = reference.to_df().groupby(reference.obs["cell_type"], observed=True).mean()
    means.div(means.sum(axis=1), axis=0).iloc[:, :90].to_csv("markers.csv")
    saved("markers.csv").T.to_csv("turned.csv")
    for others, name in product(("-q spatial.csv", DECONVOLVE), ("markers", "turned")):
        run_deconvolution(f"{others} -m {name}.csv".split())
        assert json.loads(Path("run.json").read_text())["chosen"]["genes_used"] == 90
        assert (saved("celltype_proportions.csv") - slide.obsm["truth"]).abs().mean(
            axis=None
        ) < 0.08


@pytest.mark.usefixtures("_files")
def test_results_of_another_program_are_kept(capsys):
    Path("celltype_proportions.csv").write_text("hours of work")
    with pytest.raises(SystemExit):
        run_deconvolution(DECONVOLVE.split())
    assert "would be replaced" in capsys.readouterr().err
    assert Path("celltype_proportions.csv").read_text() == "hours of work"


@pytest.mark.parametrize(
    "flag", ["--threshold 5", "--lambda_g -1", "--diameter 0", "--impute_diameter 80,0"]
)
def test_impossible_values_are_refused_before_any_work(flag, capsys):
    with pytest.raises(SystemExit):
        run_deconvolution(f"{DECONVOLVE} {flag}".split())
    assert f"{flag.split()[0]}: must" in capsys.readouterr().err


@pytest.mark.usefixtures("_files")
def test_expression_past_the_memory_limit_is_written_in_parts(slide, monkeypatch):
    slide.obsm["truth"].to_csv("celltype_proportions.csv")
    whole = impute("celltype_proportions.csv", slide, coordinates="spatial_loc.csv", factor=2)
    monkeypatch.setattr(
        "unstir.spatial.downstream.expression.MOST_VALUES", whole.expression.size // 2
    )
    monkeypatch.setattr(
        "unstir.spatial.downstream.imputation._VALUES_AT_ONCE", whole.expression.size // 3
    )
    run_imputation(f"{IMPUTE} --impute_diameter 100".split())
    written = saved("impute_diameter_100_spot_gene_norm_exp.csv.gz")
    assert list(written.index) == list(whole.expression.index)
    np.testing.assert_allclose(written[whole.expression.columns], whole.expression, rtol=1e-3)
    assert not Path("part.csv").exists()

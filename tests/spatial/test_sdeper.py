import json
import sys
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse, stats
from scipy.spatial.distance import cdist

from unstir import InputError, use_threads
from unstir.cli import main
from unstir.cli.sdeper import run_deconvolution, run_imputation
from unstir.engine.likelihood.families import PoissonLognormal
from unstir.spatial import Deconvolution, deconvolve, impute
from unstir.spatial.sdeper.markers import find_markers, most_variable
from unstir.spatial.sdeper.options import Options
from unstir.spatial.sdeper.regression import Regression, with_noise
from unstir.spatial.sdeper.tuning import patches

INPUTS = "-q spatial.csv -r scrna_ref.csv -c scrna_anno.csv"
DECONVOLVE = f"{INPUTS} -a adjacency.csv --use_cvae false"
IMPUTE = "-q spatial.csv -l spatial_loc.csv -p celltype_proportions.csv"
FIXED = {"use_cvae": False, "lambda_r": 1, "lambda_g": 2}


@pytest.fixture(scope="module")
def tissue():
    """Four types in bands. Each has 15 markers, and the last type's cells have twice the RNA."""
    rng, types = np.random.default_rng(0), ["a", "b", "c", "d"]
    genes = [f"g{i}" for i in range(300)]
    markers = np.repeat(np.eye(4), 15, axis=1) * rng.uniform(2, 5, 60) + 0.05
    means = np.hstack([markers, np.tile(rng.uniform(1, 4, 240), (4, 1))]) * [[1], [1], [1], [2]]
    labels = pd.Series(np.repeat(types, 30), [f"cell{i}" for i in range(120)], name="type")
    places = pd.DataFrame(product(range(14), repeat=2), columns=["y", "x"]).add_prefix("s", axis=0)
    near = np.exp(-(((places[["x"]].to_numpy() - [1, 5, 8, 12]) / 2.5) ** 2))
    members = rng.multinomial(8, near / near.sum(axis=1, keepdims=True))
    rna = members * means.sum(axis=1)
    seen = members @ means * rng.lognormal(0, 0.3, 300) / 4
    return SimpleNamespace(
        counts=pd.DataFrame(rng.poisson(seen), places.index, genes),
        cells=pd.DataFrame(rng.poisson(np.repeat(means, 30, axis=0)), labels.index, genes),
        labels=labels,
        places=places,
        truth=pd.DataFrame(rna / rna.sum(axis=1, keepdims=True), places.index, types),
    )


@pytest.fixture
def _files(tissue, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = tissue.places.index
    adjacency = pd.DataFrame(cdist(tissue.places, tissue.places) == 1, names, names).astype(int)
    tables = {"spatial": tissue.counts, "scrna_ref": tissue.cells, "scrna_anno": tissue.labels}
    for name, table in (tables | {"spatial_loc": tissue.places, "adjacency": adjacency}).items():
        table.to_csv(f"{name}.csv")


def fit(tissue, counts=None, cells=None, seed=0, **flags):
    given = tissue.counts if counts is None else counts, tissue.cells if cells is None else cells
    how = {"coordinates": tissue.places, "method": "sdeper", "sdeper": FIXED | flags, "seed": seed}
    return deconvolve(*given, tissue.labels, **how)


def distance(found, truth):
    return np.sqrt(((found - truth) ** 2).mean(axis=1)).mean()


def chosen():
    return json.loads(Path("run.json").read_text())["chosen"]


@pytest.mark.parametrize("by_fold", [True, False])
def test_markers_are_those_of_one_test_for_each_pair(by_fold):
    rng, type_of = np.random.default_rng(0), np.repeat([2, 0, 1], [20, 35, 12])
    values = rng.poisson(rng.gamma(0.4, 2, (3, 150))[type_of]).astype(np.float32) / 64
    expected = set()
    for a, b in product(range(3), repeat=2):
        own, other = values[type_of == a], values[type_of == b]
        p = stats.ranksums(own, other).pvalue
        p = stats.false_discovery_control(p) if by_fold else p
        fold = (np.expm1(own.mean(0, float)) + 1e-9) / (np.expm1(other.mean(0, float)) + 1e-9)
        passing = (p <= 0.05) & (fold >= 1.2) & ((own > 0).mean(0) >= 0.3)
        passing = np.flatnonzero(passing & ((other > 0).mean(0) <= 0.1))
        keys = [(-fold[g], p[g])[:: 1 if by_fold else -1] for g in range(150)]
        expected |= set(sorted(passing, key=keys.__getitem__)[:7])
    options = Options(n_marker_per_cmp=7, use_fdr=by_fold, sortby_fc=by_fold)
    assert set(find_markers(sparse.csr_array(values), type_of, options)) == expected
    assert 20 < len(expected) <= 42


def test_variable_genes_are_judged_against_others_of_their_mean():
    rng = np.random.default_rng(0)
    spread = np.where(np.arange(400) % 20, 1, rng.gamma(0.5, 2, (300, 400)))
    counts = sparse.csr_array(rng.poisson(np.geomspace(1, 20, 400) * spread).astype(np.float32))
    assert list(most_variable(counts, 20)) == list(range(0, 400, 20))


def test_smoothing_finds_the_minimum_of_the_joint_objective():
    rng = np.random.default_rng(0)
    profiles, support = rng.dirichlet(np.ones(12), 3), np.arange(15).reshape(5, 3) % 7 > 0
    counts = rng.poisson(40 * rng.dirichlet(np.ones(3), 5) @ profiles).astype(float)
    model = Regression(counts, profiles, np.full(5, 40.0), PoissonLognormal(0.2))
    edges = [(0, 1, 1.0), (1, 2, 3.0), (0, 2, 0.5), (2, 3, 1.0)]
    graph = sparse.csr_array(([e[2] for e in edges], np.transpose([e[:2] for e in edges])), (5, 5))

    def objective(free):
        weights = np.zeros((5, 3))
        weights[support] = free
        shares = weights / weights.sum(axis=1, keepdims=True)
        rough = sum(a * ((shares[s] - shares[t]) ** 2).sum() for s, t, a in edges)
        return 8 * rough - model.noise.log_likelihood(counts, 40 * weights @ profiles).sum()

    best = optimize.minimize(objective, np.full(12, 0.3), bounds=[(1e-9, None)] * 12, tol=1e-12)
    found, settled = model.smoothed(support / 3, support, graph + graph.T, 8, 1e-5)
    assert settled
    assert not found[~support].any()
    np.testing.assert_allclose(found[support], best.x, atol=3e-3)


@pytest.mark.parametrize(("sigma", "expected"), [(0.2, 0.05), (1.2, 1.2)])
def test_sigma_leaves_its_floor_only_for_strong_noise(sigma, expected):
    rng = np.random.default_rng(0)
    profiles, shares = rng.dirichlet(np.ones(80), 3), rng.dirichlet(np.ones(3), 60)
    counts = rng.poisson(800 * shares @ profiles * rng.lognormal(0, sigma, (60, 80)))
    model, _ = with_noise(Regression(counts, profiles, np.full(60, 800.0)), shares)
    assert model.noise.dispersion == pytest.approx(expected, rel=0.1)


def test_a_sample_for_tuning_keeps_spots_with_their_neighbours():
    line = sparse.diags_array([np.ones(49)] * 2, offsets=[1, -1])
    order = np.random.default_rng(0).permutation(2500)
    grid = sparse.csr_array(sparse.kronsum(line, line))[order][:, order]
    spots = patches(grid, 500)
    assert len(spots) == 500
    assert grid[spots][:, spots].sum() > 0.8 * grid[spots].sum()


def test_shares_of_rna_with_exact_zeros_on_any_threads_and_in_any_order(tissue):
    tuned = {"lambda_r": None, "lambda_g": None}
    with use_threads(1):
        result = fit(tissue, **tuned)
    assert distance(result.proportions, tissue.truth) < 0.05
    is_zero, is_absent = (x.to_numpy() == 0 for x in (result.proportions, tissue.truth))
    assert is_zero[is_absent].mean() > 0.5
    assert is_zero[~is_absent].mean() < 0.02
    assert set(result.profiles) == {f"g{i}" for i in range(60)}
    for name, curve in result.tuning.items():
        assert result.chosen[name] == curve["strength"][curve["loss"].idxmin()] > 0
        assert list(curve["strength"][:4]) == [0, 0.1, 0.347, 1.201]
    with use_threads(3):
        again = fit(tissue, tissue.counts.iloc[::-1, ::-1], tissue.cells[::-1], **tuned)
    pd.testing.assert_frame_equal(again.proportions[::-1], result.proportions, check_exact=True)


def test_the_strengths_select_and_smooth(tissue):
    plain, selected, smooth = (
        fit(tissue, lambda_r=r, lambda_g=g).proportions for r, g in [(0, 0), (20, 0), (20, 50)]
    )
    assert (selected == 0).mean(axis=None) > (plain == 0).mean(axis=None) + 0.05
    assert not smooth[selected == 0].any(axis=None)
    assert smooth.diff(14).abs().mean(axis=None) < 0.7 * plain.diff(14).abs().mean(axis=None)


def test_filters(tissue):
    counts, cells = (x.rename(columns={"g0": "mt-Co1"}) for x in (tissue.counts, tissue.cells))
    counts.iloc[2:, 1], counts.iloc[:2, 1] = 0, 4  # a gene in two spots
    counts.iloc[5, :60], counts.iloc[6] = 0, 0
    cells.iloc[:4, 150:] = 0
    result = fit(tissue, counts, cells)
    assert set(result.profiles) == {f"g{i}" for i in range(2, 60)}
    assert list(result.proportions.index[result.proportions.isna().any(axis=1)]) == ["s5", "s6"]
    assert result.types["reference_cells"].tolist() == [26, 30, 30, 30]
    assert "drops 4 of 120 cells" in result.warnings[0]
    unfiltered = fit(tissue, counts, cells, filter_cell=False, filter_gene=False)
    assert "g1" in unfiltered.profiles
    assert unfiltered.types["reference_cells"].sum() == 120
    with pytest.raises(InputError, match="set filter_cell to false"):
        fit(tissue, cells=tissue.cells.iloc[:, :150])
    with pytest.raises(InputError, match="raise pct2_cutoff"):
        fit(tissue, cells=tissue.cells + 1)


def test_the_cvae_with_its_flags(tissue):
    pytest.importorskip("jax")
    flags = {"use_cvae": True, "n_pseudo_spot": 600, "cvae_train_epoch": 40, "n_hv_gene": 20}
    flags |= {"use_batch_norm": True, "num_hidden_layer": 2, "use_spatial_pseudo": True}
    flags |= {"redo_de": False, "seq_depth_scaler": 5000}
    result = fit(tissue, **flags)
    assert distance(result.proportions, tissue.truth) < 0.12
    assert len(result.cvae.history) == 40
    assert 60 == result.profiles.shape[1] <= result.cvae.given.shape[1] <= 80
    fraction = tissue.counts.iloc[:, :60].sum().sum() / tissue.counts.sum().sum()
    assert result.spots["counts"].mean() == pytest.approx(5000 * fraction, rel=0.5)
    with use_threads(1):
        assert fit(tissue, **flags).proportions.equals(result.proportions)
    assert not fit(tissue, seed=1, **flags).cvae.history.equals(result.cvae.history)


@pytest.mark.usefixtures("_files")
def test_without_the_extra(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(SystemExit):
        run_deconvolution(f"{INPUTS} --use_cvae true".split())
    assert "pip install jax optax" in capsys.readouterr().err
    run_deconvolution(f"{INPUTS} --lambda_r 1".split())
    assert "goes on without it" in capsys.readouterr().err
    assert not chosen()["used_cvae"]


@pytest.mark.usefixtures("_files")
def test_the_method_of_deconvolve_gives_what_run_deconvolution_does():
    run_deconvolution(f"{DECONVOLVE} --lambda_r 1 --seed 0".split())
    files = "--reference scrna_ref.csv --labels scrna_anno.csv --adjacency adjacency.csv -o out"
    flags = "--method sdeper --sdeper use_cvae=false --sdeper lambda_r=1"
    with pytest.raises(SystemExit, match="0"):
        main(f"deconvolve spatial.csv {files} {flags}".split())
    result = Deconvolution.load("out")
    np.testing.assert_allclose(result.proportions, saved("celltype_proportions.csv"), atol=1e-6)
    assert result.presence.equals((result.proportions > 0).astype(np.float32))
    assert result.lower is None
    assert "RNA" in Path("out/report.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "rctd"}, "method must be"),
        ({"sdeper": {"lambda_r": 1}}, "choose the method"),
        ({"method": "sdeper", "smoothing": 0}, "lambda_g=0"),
        ({"method": "sdeper", "sdeper": {"lambda": 1}}, "no setting 'lambda'"),
        ({"method": "sdeper", "sdeper": {"redo_de": "yes"}}, "true or false"),
    ],
)
def test_each_method_refuses_the_options_of_the_other(options, message):
    with pytest.raises(InputError, match=message):
        deconvolve("slide.csv", "cells.csv", "labels.csv", **options)


@pytest.mark.parametrize("name", ["heart", "pancreas"])
def test_the_answers_of_sdeper_itself(name, shared_data):
    case = shared_data / "sdeper" / name
    about = json.loads((case / "case.json").read_text())
    source, theirs = shared_data / "spatial" / about["slide"], saved(case / "proportions.csv.gz")
    result = deconvolve(
        saved(source / "spatial_counts.csv.gz").iloc[slice(*about["rows"])],
        source / "ref_counts.csv.gz",
        source / "ref_labels.csv.gz",
        adjacency=case / "adjacency.csv.gz",
        method="sdeper",
        sdeper={k[2:]: v for k, v in zip(about["flags"][::2], about["flags"][1::2], strict=True)},
    )
    ours = result.proportions.dropna()
    assert set(result.profiles) == set(saved(case / "genes.csv.gz").index)
    assert list(ours.index) == list(theirs.index)
    assert distance(ours, theirs) < 0.015
    assert ((ours == 0) == (theirs == 0)).mean(axis=None) > 0.98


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
def test_documented_lines_also_a_second_time(tissue):
    for _ in range(2):
        check_documented_lines(196)
    assert distance(saved("celltype_proportions.csv"), tissue.truth) < 0.05


@pytest.mark.usefixtures("_files")
def test_flags_take_effect_or_say_why_not(capsys):
    flags = "--threshold 0.1 --lambda_r 0 --lambda_r_range_k 3 --redo_de FALSE --n_marker_per_cmp 2"
    more = "--use_imputation true -l spatial_loc.csv --impute_diameter 100 --diagnosis true"
    grid = "--lambda_g_range_min 1 --lambda_g_range_max 2 --lambda_g_range_k 2"
    run_deconvolution(f"{DECONVOLVE} {flags} {more} {grid} --verbose maybe -n 1".split())
    messages = capsys.readouterr().err
    assert "Without effect, as the CVAE is not used: redo_de.\n" in messages
    assert "Without effect, as lambda_r is given: lambda_r_range_k.\n" in messages
    assert "--verbose maybe" in messages
    assert (chosen()["selection"], chosen()["smoothing"]) == (0, 2)
    assert 8 <= chosen()["genes_used"] <= 24
    values = saved("celltype_proportions.csv").to_numpy()
    assert values[values > 0].min() >= 0.1
    np.testing.assert_allclose(values.sum(axis=1), 1, atol=1e-5)
    assert len(saved("impute_diameter_100_spot_gene_norm_exp.csv")) == 27**2
    assert "Dominant type" in Path("diagnosis.html").read_text()


@pytest.mark.usefixtures("_files")
def test_positions_alone_do_not_smooth(capsys):
    run_deconvolution(f"{INPUTS} --use_cvae false -l spatial_loc.csv --lambda_g 3".split())
    assert "as no spot has a neighbour: lambda_g." in capsys.readouterr().err
    assert chosen()["smoothing"] == 0


@pytest.mark.usefixtures("_files")
def test_options_of_the_table_and_a_missing_count(tissue):
    tissue.counts.assign(batch=1.5).to_csv("spatial.csv")
    more = "--use_imputation true -l spatial_loc.csv --impute_diameter 200"
    run_deconvolution(f"{DECONVOLVE} --lambda_r 1 --lambda_g 0 --ignore batch {more}".split())
    assert set(saved("impute_diameter_200_spot_gene_norm_exp.csv")) == set(tissue.counts)
    counts = tissue.counts.astype(float)
    counts.iloc[3, 200] = np.nan
    with pytest.raises(InputError, match="'s3', gene 'g200' has no value"):
        fit(tissue, counts)


@pytest.mark.usefixtures("_files")
def test_marker_profiles(tissue):
    means = tissue.cells.groupby(tissue.labels).mean()
    means.div(means.sum(axis=1), axis=0).iloc[:, :90].to_csv("markers.csv")
    saved("markers.csv").T.to_csv("turned.csv")
    for others, name in product(("-q spatial.csv", DECONVOLVE), ("markers", "turned")):
        run_deconvolution(f"{others} -m {name}.csv --lambda_r 1 --lambda_g 2".split())
        assert chosen()["genes_used"] == 90
        assert distance(saved("celltype_proportions.csv"), tissue.truth) < 0.07


@pytest.mark.usefixtures("_files")
def test_results_of_another_program_are_kept(capsys):
    Path("celltype_proportions.csv").write_text("hours of work")
    with pytest.raises(SystemExit):
        run_deconvolution(DECONVOLVE.split())
    assert "would be replaced" in capsys.readouterr().err
    assert Path("celltype_proportions.csv").read_text() == "hours of work"


@pytest.mark.parametrize(
    "flag",
    ["--threshold 5", "--lambda_g -1", "--n_hv_gene 2.5", "--diameter 0", "--impute_diameter 80,0"],
)
def test_impossible_values_are_refused_before_any_work(flag, capsys):
    with pytest.raises(SystemExit):
        run_deconvolution(f"{DECONVOLVE} {flag}".split())
    assert f"{flag.split()[0]}: must" in capsys.readouterr().err


@pytest.mark.usefixtures("_files")
def test_expression_past_the_memory_limit_is_written_in_parts(tissue, monkeypatch):
    tissue.truth.to_csv("celltype_proportions.csv")
    whole = impute(
        "celltype_proportions.csv", tissue.counts, coordinates="spatial_loc.csv", factor=2
    )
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

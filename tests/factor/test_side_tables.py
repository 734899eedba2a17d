"""Uncertainties, catalogues, runs and single cells, through the command and Python."""

import json

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from unstir import InputError
from unstir.cli import main
from unstir.factor import factorise, plot_component, simulate

TRUTH = simulate(60, 50, 3)


def factor(folder, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(["factor", *map(str, arguments), "-o", str(folder / "out")])
    assert stop.value.code == 0
    return lambda name: pd.read_csv(folder / "out" / name, index_col=0)


def test_q_is_as_expected_under_true_uncertainties(tmp_path):
    rng, mean = np.random.default_rng(0), TRUTH.weights @ TRUTH.components
    deviations = (0.1 + 0.05 * mean) * rng.lognormal(0, 0.7, mean.shape)
    values = mean + deviations * rng.normal(size=mean.shape)
    values.iloc[3, 4] = np.nan
    values.to_csv(tmp_path / "m.csv")
    deviations.iloc[::-1, ::-1].to_csv(tmp_path / "u.csv")
    table = factor(tmp_path, tmp_path / "m.csv", "--uncertainty", tmp_path / "u.csv")
    chosen = json.loads((tmp_path / "out/run.json").read_text())["chosen"]
    squares = ((values - table("weights.csv") @ table("components.csv")) / deviations) ** 2
    assert (chosen["rank"], chosen["q_expected"]) == (3, 2999 - 3 * 110)
    assert chosen["q_true"] == pytest.approx(squares.sum().sum())
    assert chosen["q_robust"] <= chosen["q_true"] == pytest.approx(2669, rel=0.1)
    np.testing.assert_allclose(table("q_by_column.csv")["q"], squares.sum())
    np.testing.assert_allclose(table("q_by_row.csv")["q"], squares.sum(axis=1))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"uncertainty": TRUTH.matrix * 0}, "row 'sample 1', column '400' is 0"),
        ({"uncertainty": TRUTH.matrix.iloc[1:] + 1}, "lack 'sample 1'"),
        ({"uncertainty": np.ones((3, 3))}, "shape"),
        ({"match": TRUTH.components.add_prefix("x")}, "covers 0%"),
        ({"one_peak": True, "runs": "30,31"}, "add up to 61"),
        ({"one_peak": True, "runs": "batch"}, "neither"),
        ({"runs": "30,30"}, "one peak"),
        ({"genes": 10, "fixed": TRUTH.components}, "raw counts"),
    ],
)
def test_a_side_table_that_does_not_fit_is_named(options, cause):
    with pytest.raises(InputError, match=cause):
        factorise(TRUTH.matrix, **options)


def test_a_catalogue_on_another_grid_names_the_parts_that_it_holds():
    grid = np.arange(398, 502.0, 0.5)
    spectra = [np.interp(grid, 400 + 2 * np.arange(50), x) for x in TRUTH.components.to_numpy()[:2]]
    catalogue = pd.DataFrame([*spectra, np.ones(len(grid))], ["dye", "C1", "flat"], grid)
    summary = factorise(TRUTH.matrix, match=catalogue.T.iloc[::-1]).summary
    assert sorted(summary.index) == ["C1", "C2", "dye"]
    assert summary["similarity"][["dye", "C1"]].min() > 0.99 > 0.9 > summary["similarity"]["C2"]


def test_runs_by_column_or_by_length(tmp_path):
    peaks = np.exp(-0.5 * ((np.arange(30)[:, None] - [9, 15, 21]) / 3) ** 2)
    mean = 500 * np.vstack([peaks, peaks * [2, 1, 3]]) @ TRUTH.components
    frame = pd.DataFrame(np.random.default_rng(0).poisson(mean), TRUTH.matrix.index).add_prefix("c")
    frame.assign(run=np.repeat(["a", "b"], 30)).to_csv(tmp_path / "m.csv")
    weights = factor(tmp_path, tmp_path / "m.csv", "--one-peak", "--runs", "run")("weights.csv")
    np.testing.assert_allclose(factorise(frame, one_peak=True, runs="30,30").weights, weights, 1e-6)
    assert sorted(weights.to_numpy()[30:].argmax(axis=0)) == [9, 15, 21]


def test_counts_of_cells_give_programmes_over_all_genes(tmp_path):
    rng, kinds = np.random.default_rng(0), np.arange(150) % 3
    rates = np.tile(rng.gamma(1, 0.5, 2400), (3, 1))
    for kind in range(3):
        rates[kind, 60 * kind : 60 * kind + 60] += 4
    counts = rng.poisson(rates[kinds] * rng.lognormal(0, 0.3, (150, 1))).astype(np.float32)
    cells = anndata.AnnData(sparse.csr_matrix(counts))
    cells.write_h5ad(tmp_path / "cells.h5ad")
    result = factorise(cells)
    usages = cells.obsm["programmes"]
    assert len(result.fitted_columns) == 2000
    np.testing.assert_allclose(usages.sum(axis=1), 1)
    for kind in range(3):
        (name,) = set(usages.idxmax(axis=1)[kinds == kind])
        assert set(result.top_genes[name].astype(int) // 60) == {kind}
    fitted = result.weights @ result.components
    np.testing.assert_allclose(fitted.sum(), counts.sum(axis=0), rtol=0.02, atol=0.1)
    table = factor(tmp_path, tmp_path / "cells.h5ad")
    saved = anndata.read_h5ad(tmp_path / "out/programmes.h5ad")
    np.testing.assert_allclose(saved.obsm["programmes"], usages, atol=1e-4)
    assert table("top_genes.csv").shape == (50, 3)


@pytest.mark.parametrize("option", [{"minor": True}, {"max_components": 2}])
def test_options_that_a_given_rank_would_void_are_refused(option):
    with pytest.raises(InputError, match="--rank"):
        factorise(TRUTH.matrix, n_components=3, **option)


def test_the_grey_band_is_drawn_over_many_named_columns():
    matrix = simulate(20, 500, 2).matrix.add_prefix("cm")
    result = factorise(matrix, n_components=2)
    band = plot_component(result, "C1").collections[1].get_segments()
    assert max(segment[1, 1] for segment in band) == result.band[1, 0].max()

"""What imputation and niches say of their own certainty, and where and how far they look."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from unstir import InputError
from unstir.spatial import find_niches, impute
from unstir.spatial.downstream.composition import load_composition
from unstir.spatial.downstream.niches import _within

ROW, COLUMN = np.divmod(np.arange(900), 30)


def spots(shares, **columns):
    table = pd.DataFrame(shares, [f"s{i}" for i in range(900)]).rename(columns="t{}".format)
    return table.assign(x=COLUMN, y=ROW, **columns)


def test_the_reported_error_is_that_of_spots_really_left_out():
    rng = np.random.default_rng(0)
    wave, noise = 0.3 + 0.2 * np.sin(COLUMN / 3), rng.uniform(0, 0.3, 900)
    table = spots(np.column_stack([wave, noise, 1 - wave - noise]))
    is_held = (ROW % 3 == 1) & (COLUMN % 3 == 1)
    held = table[is_held][::-1]
    found = impute(table[~is_held], points=held[["y", "x"]])
    errors = (found.proportions - held.iloc[:, :3]).pow(2).mean() ** 0.5
    assert list(found.points.index) == list(held.index)
    np.testing.assert_allclose(found.accuracy["rmse"], errors, atol=0.012)
    assert found.accuracy["r2"]["t0"] > 0.95
    assert abs(found.accuracy["r2"]["t1"]) < 0.1


def test_a_gene_without_a_pattern_is_not_said_to_be_predicted():
    rng, wave = np.random.default_rng(0), 0.5 + 0.4 * np.sin(COLUMN / 3)
    table = spots(np.column_stack([wave, 1 - wave]))
    means = np.column_stack([50 * wave, np.full(900, 5), 500 - 50 * wave])
    counts = pd.DataFrame(rng.poisson(means), table.index, ["marker", "flat", "rest"])
    correlations = impute(table, counts, factor=1).gene_accuracy["correlation"]
    assert correlations["marker"] > 0.9
    assert abs(correlations["flat"]) < 0.12


def test_given_points_name_their_section(run_command, tmp_path):
    table = spots(np.eye(2)[ROW // 15], section=np.repeat(["a", "b"], 450)).assign(y=ROW % 15)
    table.to_csv(tmp_path / "shares.csv")
    (tmp_path / "at.csv").write_text("cell,x,y,section\np,2.5,3,b\nq,99,3,a\nr,2.5,3,a\n")
    options = "--points", tmp_path / "at.csv", "-o", tmp_path / "out"
    status, messages = run_command("impute", tmp_path / "shares.csv", *options)
    assert (status, "rows are empty: 1." in messages) == (0, True)
    found = pd.read_csv(tmp_path / "out" / "proportions.csv", index_col=0)["t1"]
    assert found.fillna(-1).to_dict() == {"p": 1, "q": -1, "r": 0}
    with pytest.raises(InputError, match="column 'section'"):
        impute(table, points=[[1, 2]])


def test_the_reach_is_a_radius():
    shares = np.random.default_rng(0).dirichlet(np.ones(3), 900)
    table = spots(shares)
    is_near = cdist(table[["x", "y"]], table[["x", "y"]]) <= 3
    expected = is_near @ shares / is_near.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(_within(load_composition(table), 3), expected, atol=1e-6)
    with pytest.raises(InputError, match="which are 1 apart"):
        find_niches(table, reach=0.2)


def test_a_long_reach_finds_regions_and_none_finds_spots():
    region = COLUMN // 15
    table = spots(np.eye(4)[2 * region + ROW // 2 % 2])
    assert len(find_niches(table, reach=0).make_up) == 4
    assert (
        pd.crosstab(find_niches(table, reach=4, n_niches=2).labels["niche"].to_numpy(), region)
        .max(axis=1)
        .sum()
        > 860
    )


def test_niches_ignore_a_repeated_spot_and_know_how_often_they_are_right():
    planted = (COLUMN // 10 + ROW // 15) % 4
    make_up = 0.4 * np.eye(6)[planted] + 0.1
    table = spots(np.random.default_rng(0).multinomial(3, make_up) / 3)
    labels = find_niches(table).labels
    again = find_niches(pd.concat([table, table[:1].rename(index="{}b".format)]), seed=1).labels
    assert pd.crosstab(labels["niche"], again["niche"][:900]).max().sum() > 890
    right = pd.crosstab(labels["niche"].to_numpy(), planted).max(axis=1).sum() / 900
    assert right < 0.99
    assert right - 0.05 < labels["probability"].mean() <= right

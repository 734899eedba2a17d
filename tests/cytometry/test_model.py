import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.stats import multivariate_t
from sklearn.base import clone

from unstir import InputError, use_threads
from unstir.cytometry import PopulationModel, simulate_sample, simulated_cell_types
from unstir.cytometry.fit.scaling import ScaledEvents
from unstir.cytometry.fit.summary import summarise

STORED = Path(__file__).parent / "model_version_1.json"
CORNERS = np.array([[0, 0, 0], [8, 0, 0], [0, 8, 8]])


def f1(truth, found):
    counts = pd.crosstab(np.asarray(truth), np.asarray(found)).to_numpy()
    scores = 2 * counts / (counts.sum(axis=1)[:, None] + counts.sum(axis=0))
    matched = np.zeros(len(scores))
    rows, columns = linear_sum_assignment(-scores)
    matched[rows] = scores[rows, columns]
    return matched


def blobs(n=3000, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.choice(3, n, p=[0.5, 0.3, 0.2])
    return CORNERS[truth] + rng.normal(size=(n, 3)), truth


@pytest.fixture(scope="module")
def blood():
    return simulate_sample(10_000)


@pytest.fixture(scope="module")
def model(blood):
    return PopulationModel(cell_types=simulated_cell_types()).fit(blood.events)


def test_finds_and_names_every_type(blood, model):
    assert model.n_populations_ == 12
    assert (model.assign(blood.events)["cell_type"].astype(str) == blood.types).mean() > 0.995
    phenotypes = model.populations_.set_index("cell_type")["phenotype"]
    assert phenotypes["naive CD8 T"].startswith("CD3+ CD4- CD8+ CD45RA+ CCR7+ CD19-")
    assert model.populations_["share"].is_monotonic_decreasing


def test_means_and_sds_are_those_of_the_events(blood, model):
    groups = blood.events.groupby(model.predict(blood.events))
    np.testing.assert_allclose(model.means_, groups.mean(), atol=0.05)
    np.testing.assert_allclose(model.sds_, groups.std(ddof=0), atol=0.05)


def test_probabilities_match_a_slow_twin():
    events = blobs()[0] * [0.6, 1, 1]
    model = PopulationModel().fit(events)
    mixture, scaled = model.learned_.mixture, model.learned_.scaling.apply(events)
    expected = np.zeros((len(events), model.n_populations_))
    for k, population in enumerate(model.component_populations_):
        density = multivariate_t(mixture.means[k], mixture.covariances[k], df=mixture.dof)
        expected[:, population] += mixture.weights[k] * density.pdf(scaled)
    expected /= expected.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(model.predict_proba(events), expected, atol=1e-3)
    assert (model.predict(events) == expected.argmax(axis=1)).all()


def test_a_population_of_one_in_two_thousand_is_found_among_a_million():
    sample = simulate_sample(1_000_000, rare_share=0.0005, seed=3)
    labels = PopulationModel().fit_predict(sample.events)
    assert f1(sample.types, labels).min() > 0.95
    assert labels.max() == 11


def test_the_summary_is_bounded_unbiased_and_keeps_rare_events():
    events = blobs(200_000)[0]
    events[:100] = events[:100] * 0.1 + [8, 8, -8]
    scaled = ScaledEvents(events, rng := np.random.default_rng(0))
    thinned = summarise(scaled, [], 15_000, rng).thinned(5000, rng)
    points, weights = thinned.values, thinned.weights
    kept = scaled.scaling.restore(points[:, np.argsort(scaled.columns)])
    assert len(points) == 5000
    assert (kept[:, 2] < -6).sum() > 90
    assert weights.sum() == pytest.approx(len(events), rel=0.05)
    np.testing.assert_allclose(np.average(kept, 0, weights), events.mean(axis=0), atol=0.2)


def test_seed_and_threads_give_one_answer():
    events, answers = blobs(70_000)[0] * [0.5, 1, 1], []
    for threads in (1, 2):
        with use_threads(threads):
            answers.append(clone(PopulationModel(random_state=4)).fit(events).predict_proba(events))
    assert (answers[0] == answers[1]).all()


@pytest.mark.parametrize(
    ("unit", "shift"), [(1e-6, 0), (1e6, 0), (1, -1e5), ([1, 1, 30_000], 0), ([1e-4, 1, 1], 0)]
)
def test_units_do_not_matter(unit, shift):
    events, truth = blobs()
    labels = PopulationModel().fit_predict(events * unit + shift)
    assert labels.max() == 2
    assert f1(truth, labels).min() > 0.99


@pytest.mark.parametrize("n_extreme", [1, 3, 30])
def test_extreme_events_spare_the_others(n_extreme):
    events, truth = blobs()
    events[:n_extreme] = 1e9 * np.random.default_rng(0).normal(size=(n_extreme, 3))
    table = PopulationModel().fit(events).assign(events)
    assert f1(truth[n_extreme:], table["population"][n_extreme:]).min() > 0.99
    assert table["outlier"][n_extreme:].sum() == 0
    assert n_extreme > 3 or table["outlier"][:n_extreme].all()


def test_infinite_values_go_to_the_end_of_the_range_and_missing_ones_get_no_population():
    events, truth = blobs()
    events[np.flatnonzero(truth == 0)[:300], 0] = -np.inf
    events[np.flatnonzero(truth == 1)[:20], 0] = np.inf
    events[-5:, 1] = np.nan
    model = PopulationModel().fit(events)
    labels = model.predict(events)
    assert (labels[-5:] == -1).all()
    assert np.isnan(model.predict_proba(events[-5:])).all()
    assert f1(truth[:-5], labels[:-5]).min() > 0.99


def test_piles_on_the_detectors_limits_are_no_populations():
    events, truth = blobs()
    labels = PopulationModel().fit_predict(events.clip(0, 8.3))
    assert labels.max() == 2
    assert f1(truth, labels).min() > 0.99


@pytest.mark.parametrize("seed", range(3))
def test_heavy_tails_are_no_populations(seed):
    rng = np.random.default_rng(seed)
    truth = rng.integers(3, size=100_000)
    events = 1.5 * CORNERS[truth] + rng.standard_t(5, (100_000, 3))
    assert PopulationModel().fit(events).n_populations_ == 3


@pytest.mark.parametrize("d", [1, 2, 10, 40])
def test_one_cloud_is_one_population(d):
    assert (
        PopulationModel().fit(np.random.default_rng(d).normal(size=(5000, d))).n_populations_ == 1
    )


def test_small_and_odd_inputs():
    events, truth = blobs()
    assert f1(truth == 1, PopulationModel().fit_predict(events[:, 0])).min() > 0.99
    constant = np.column_stack([events, np.full(len(events), 7)])
    assert f1(truth, PopulationModel().fit_predict(constant)).min() > 0.99
    assert f1(truth[:50], PopulationModel().fit_predict(events[:50])).min() == 1
    for few in (events[:1], events[:2], np.zeros((50, 2))):
        assert not PopulationModel().fit_predict(few).any()
    assert PopulationModel().fit(events).predict(events[:0]).shape == (0,)


def test_recut_is_nested_and_leaves_the_model_alone(model):
    finer = model.recut(20).component_populations_
    for count in (1, 5, 12, 20):
        cut = model.recut(count)
        assert cut.n_populations_ == count
        assert len(set(zip(finer, cut.component_populations_, strict=True))) == 20
    assert model.n_populations_ == 12
    with pytest.raises(InputError, match="too few for 200"):
        model.recut(200)


def test_merging_by_phenotype_follows_the_users_cutoffs():
    events = pd.DataFrame(blobs()[0], columns=["CD3", "CD4", "CD8"])
    model = PopulationModel(merge="phenotype", cutoffs={"cd4": [], "CD8": []}).fit(events)
    assert model.cutoffs_["CD3"] == pytest.approx([4], abs=0.7)
    assert list(model.populations_["phenotype"]) == ["CD3-", "CD3+"]
    model = PopulationModel(cutoffs={"CD3": [-4, 4]}, marker_components={"CD4": 3}).fit(events)
    np.testing.assert_allclose(model.cutoffs_["CD3"], [-4, 4])
    assert model.populations_["phenotype"][0].startswith("CD3dim")
    assert len(model.marker_mixtures_.loc["CD4"]) == 3
    np.testing.assert_allclose(model.marker_mixtures_.loc["CD8", "mean"], [0, 8], atol=0.2)


def test_the_most_specific_type_wins_and_untestable_ones_are_not_given(model, caplog):
    table = pd.DataFrame(
        {"cd3": ["+", "hi", "lo"], "CD4": ["", "HI", "dc"], "CD99": [None, None, "hi"]},
        ["T", "helper", "ghost"],
    )
    names = model.with_cell_types(table).populations_["cell_type"].value_counts()
    assert names.to_dict() == {"unknown": 7, "helper": 3, "T": 2}
    assert "'ghost', as 'CD99'" in caplog.text
    with pytest.raises(InputError, match="holds 'maybe'"):
        model.with_cell_types(table.replace("dc", "maybe"))


def test_cell_types_may_be_named_in_any_column_beside_remarks(model, tmp_path):
    path = tmp_path / "types.csv"
    path.write_text("CD3,type,CD19,remarks\nhi,T,lo,checked\nlo,B,hi,\n")
    assert model.with_cell_types(path).cell_types_.definitions == [
        ("T", {"CD3": "hi", "CD19": "lo"}),
        ("B", {"CD3": "lo", "CD19": "hi"}),
    ]
    path.write_text("CD3,CD19\nhi,lo\nlo,hi\n")
    with pytest.raises(InputError, match="names every cell type"):
        model.with_cell_types(path)


def test_columns_go_by_name(blood, model):
    shuffled = blood.events.iloc[:, ::-1].assign(note="x")
    assert (model.predict(shuffled) == model.predict(blood.events.to_numpy())).all()
    with pytest.raises(InputError, match="'CD4'"):
        model.predict(blood.events.drop(columns="CD4"))


def test_a_saved_model_is_the_same_model(blood, model, tmp_path):
    model.save(tmp_path / "model.json")
    loaded = PopulationModel.load(tmp_path / "model.json")
    pd.testing.assert_frame_equal(loaded.assign(blood.events), model.assign(blood.events))
    pd.testing.assert_frame_equal(loaded.recut(4).populations_, model.recut(4).populations_)


def test_a_model_of_format_version_1_opens_whole(tmp_path):
    model, sample = PopulationModel.load(STORED), simulate_sample(500, seed=9)
    sample.write_fcs(tmp_path / "new.fcs")
    expected = ["helper" if "CD4" in t else "T" if " T" in t else "other" for t in sample.types]
    assert (model.assign(model.open(tmp_path / "new.fcs"))["cell_type"] == expected).mean() > 0.99
    assert model.recut(2).n_populations_ == 2
    model.save(tmp_path / "again.json")
    again, stored = (json.loads(file.read_text()) for file in (tmp_path / "again.json", STORED))
    assert again["settings"].pop("n_fits") is None
    assert again["learned"].pop("pieces") is again["cleanup"] is None
    assert {key: again[key] for key in stored} == stored | {"version": 2}


@pytest.mark.parametrize("events", [np.zeros((1, 3)), np.zeros((50, 1)), np.eye(3), [0, np.inf, 1]])
def test_degenerate_models_open_again(events, tmp_path):
    model = PopulationModel().fit(events)
    model.save(tmp_path / "m.json")
    assert (
        PopulationModel.load(tmp_path / "m.json").predict(events) == model.predict(events)
    ).all()


@pytest.mark.parametrize(
    ("settings", "events", "message"),
    [
        ({"n_populations": 0}, np.ones((9, 2)), "n_populations"),
        ({"merge": "ward"}, np.ones((9, 2)), "no merge"),
        ({"cutoffs": {"CD4": 1}}, np.ones((9, 2)), "not one of the markers"),
        ({"cell_types": pd.DataFrame({"1": [1, 0]}, ["T", "B"])}, np.ones((9, 2)), "0 may mean"),
        ({}, np.full((9, 2), np.nan), "No event"),
        ({}, [["a", "b"]], "numbers"),
        ({}, np.ones((9, 101)), "1 to 100 markers"),
    ],
)
def test_bad_input_is_named(settings, events, message):
    with pytest.raises(InputError, match=message):
        PopulationModel(**settings).fit(events)

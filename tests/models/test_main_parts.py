"""The parts that an expert would accept: their number, their shape, and what is set aside."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

from unstir import BestRankNMF, InputError
from unstir.engine.likelihood.families import Poisson
from unstir.engine.row_solver.rows import solve_rows
from unstir.factor import simulate_spike_train
from unstir.models.nmf.data.factors import unit_rows
from unstir.models.nmf.rank.spectrum import Spectrum
from unstir.models.nmf.rank.survey import matched


def clean(shape=(60, 300), rank=3, noise=0.05):
    rng = np.random.default_rng(0)
    weights, parts = rng.exponential(size=(shape[0], rank)), rng.gamma(0.5, 2, (rank, shape[1]))
    return rng, rng.normal(weights @ parts, noise), weights, parts


@pytest.fixture(scope="module")
def varied():
    """Three kinds of row, each of which varies in 30 ever smaller ways."""
    rng = np.random.default_rng(0)
    parts, kinds = rng.gamma(2, 1, (3, 120)), np.arange(240) % 3
    ways = rng.normal(size=(30, 120)) / np.arange(2, 32)[:, None]
    mean = parts[kinds] * np.exp(0.25 * rng.normal(size=(240, 30)) @ ways)
    return mean * rng.lognormal(0, 0.005, mean.shape), parts


def degrees(truth, found):
    return np.degrees(np.arccos(matched(truth, found).clip(max=1)))


def test_variability_is_no_part_but_is_counted_and_offered(varied):
    X, _ = varied
    model = BestRankNMF().fit(X)
    assert (model.n_components_, model.rank_rule_, model.gaps_.argmax()) == (3, "gap", 2)
    assert model.n_minor_ >= 3
    assert BestRankNMF(minor=True).fit(X).n_components_ == 3 + model.n_minor_
    assert BestRankNMF(component_penalty="noise", max_components=8).fit(X).n_components_ == 8
    assert BestRankNMF(max_components=5).fit(X).n_components_ == 3


@pytest.mark.parametrize("n_known", [1, 3])
def test_known_parts_count_among_the_main_ones(varied, n_known):
    X, parts = varied
    assert BestRankNMF(fixed_components=parts[:n_known]).fit(X).n_components_ == 3


def test_parts_that_vary_are_the_means_of_their_rows(varied):
    X, _ = varied
    parts = X.reshape(-1, 3, 120).mean(axis=0)
    errors = [degrees(parts, BestRankNMF(purest=x).fit(X).components_).max() for x in (None, False)]
    assert errors[0] < errors[1] / 2


@pytest.mark.parametrize("n_weak", [1, 4])
def test_weak_parts_are_found_on_a_baseline_a_thousand_times_their_height(n_weak):
    rng, X, _, _ = clean(rank=n_weak, noise=0.2)
    baseline = 1000 * rng.uniform(0.5, 1.5, (60, 2)) @ rng.uniform(0.2, 1, (2, 300))
    assert BestRankNMF().fit(X + baseline).n_components_ == 2 + n_weak


@pytest.mark.parametrize("is_turned", [False, True])
def test_copies_count_once(is_turned):
    X = clean((20, 600))[1]
    X = np.vstack([X, X[:4], 2.5 * X[[7]]])
    model = BestRankNMF()
    fitted = model.inverse_transform(model.fit_transform(X.T if is_turned else X))
    assert model.n_components_ == 3
    assert len(model.copied_columns_ if is_turned else model.copied_rows_) == 5
    assert np.std((fitted.T if is_turned else fitted) - X) < 0.07


def significant(values, digits):
    return np.array([[float(f"{x:.{digits}g}") for x in row] for row in values])


@pytest.mark.parametrize(
    "saved",
    [
        lambda x: x.round(2),
        lambda x: x.round(3).astype(np.float32),
        lambda x: np.rint(100 * x),
        lambda x: significant(x, 4),
    ],
    ids=["decimals", "single", "whole", "significant"],
)
def test_copies_that_were_rescaled_and_rounded_count_once(saved):
    _, X, weights, parts = clean((20, 600))
    copies = X[[0, 1, 2, 2, 2]] * np.array([[0.7], [1.3], [2.1], [0.45], [1.01]])
    measured_again = np.random.default_rng(1).normal(weights[[5]] @ parts, 0.05)
    model = BestRankNMF().fit(saved(np.vstack([X, copies, measured_again])))
    assert (model.n_components_, len(model.copied_rows_)) == (3, 5)
    assert not {5, 25} & set(model.copied_rows_)


def test_copies_count_once_where_weights_sum_to_one():
    rng, _, _, parts = clean((20, 600))
    X = rng.normal(rng.dirichlet(np.ones(3), 20) @ parts, 0.05)
    W = BestRankNMF(sum_to_one=True).fit_transform(np.vstack([X, X[:4]]))
    assert W.shape == (24, 3)
    np.testing.assert_allclose(W[20:], W[:4], atol=1e-4)


def test_a_chance_gap_in_thin_counts_does_not_end_the_search(monkeypatch):
    monkeypatch.setattr(Spectrum, "gaps", np.array([0, 0.35, 0.05, 0.08, 0.03, 0.09, 0.1]))
    monkeypatch.setattr(Spectrum, "cliff", 0)
    rng = np.random.default_rng(0)
    weights, parts = rng.gamma(0.2, 5, (400, 6)), rng.gamma(0.2, 5, (6, 150))
    model = BestRankNMF().fit(rng.poisson(0.02 * weights @ parts))
    assert (model.n_components_, model.rank_rule_) == (6, "noise")


@pytest.mark.parametrize(
    ("height", "deviation", "is_wild"),
    [(65535, 1, True), (65535, 1e6, True), (8, 1e6, True), (8, 1, False)],
)
def test_an_entry_of_stated_precision_is_wild_only_if_gross(height, deviation, is_wild):
    X = clean((20, 300))[1]
    X[5, 7], precisions = X[5, 7] + height, np.ones(X.shape)
    precisions[5, 7] = deviation**-2
    model = BestRankNMF().fit(X, entry_weights=precisions)
    assert model.wild_entries_.tolist() == [[5, 7]] * is_wild
    assert model.n_components_ == 3 or not is_wild


@pytest.mark.parametrize("rank", [None, 3])
@pytest.mark.parametrize("height", [30, 65535])
def test_wild_entries_are_set_aside(height, rank):
    _, X, _, _ = clean()
    plain = BestRankNMF(rank)
    W = plain.fit_transform(X)
    places = [[5, 7], [20, 100], [20, 101], [20, 102], [41, 250]]
    X[*np.transpose(places)] += height
    model = BestRankNMF(rank)
    np.testing.assert_allclose(model.fit_transform(X), W, atol=0.01 * W.max())
    assert sorted(model.wild_entries_.tolist()) == places
    assert not len(plain.wild_entries_)


@pytest.mark.parametrize("n_rows", [40, 4000])  # the second starts from the fit's own weights
@pytest.mark.parametrize("kind", ["weights", "gaps"])
def test_w_is_the_weighted_optimum(kind, n_rows):
    rng, X, _, _ = clean((n_rows, 30), 5, 0.3)
    precisions = rng.lognormal(0, 3, X.shape) if kind == "weights" else rng.random(X.shape) < 0.5
    given = {"entry_weights": precisions} if kind == "weights" else {}
    seen = X if given else np.where(precisions, X, np.nan)
    model, roots = BestRankNMF(5, family="gaussian", tol=0.1), np.sqrt(precisions[:40], dtype=float)
    for W in (model.fit_transform(seen, **given), model.transform(seen, **given)):
        H = model.components_
        best = [optimize.nnls((H * r).T, x * r)[1] ** 2 for x, r in zip(X, roots, strict=False)]
        losses = (((X - W @ H)[:40] * roots) ** 2).sum(axis=1)
        np.testing.assert_allclose(losses, best, rtol=1e-3, atol=1e-3 * model.dispersion_)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_weights_that_sum_to_one_give_the_parts_their_scale(family):
    rng = np.random.default_rng(0)
    shares, parts = (
        rng.dirichlet(np.full(3, 0.4), 80),
        rng.gamma(0.5, [[900], [90], [300]], (3, 60)),
    )
    X = rng.poisson(shares @ parts) if family == "poisson" else rng.normal(shares @ parts, 3)
    model = BestRankNMF(family=family, sum_to_one=True)
    W = model.fit_transform(X)
    np.testing.assert_allclose(W.sum(axis=1), 1)
    assert np.abs(W[:, [0, 2, 1]] - shares).mean() < 0.01
    np.testing.assert_allclose(model.components_.sum(axis=1)[[0, 2, 1]], parts.sum(axis=1), 0.03)
    evidence = model.evidence(X)
    assert evidence.ranks[evidence.objectives.argmin()] == 3
    np.testing.assert_allclose(model.transform(X[:9]), W[:9], atol=1e-3)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_one_peak_in_each_run(family):
    rng = np.random.default_rng(0)
    peaks = np.exp(-0.5 * ((np.arange(40)[:, None] - [14, 20, 26]) / 4) ** 2)
    truth, parts = np.vstack([peaks * [1, 2, 1], peaks * [2, 1, 3]]), rng.gamma(0.5, 40, (3, 50))
    X = rng.poisson(truth @ parts) if family == "poisson" else rng.normal(truth @ parts, 1)
    X[0] = 0
    model = BestRankNMF(3, family=family, one_peak=True)
    W = model.fit_transform(X, runs=np.repeat(["a", "b"], 40))
    for profile in np.vstack([W[:40].T, W[40:].T]):
        apex, steps = profile.argmax(), np.diff(profile)
        assert steps[:apex].min() >= 0 >= steps[apex:].max()
    assert matched(truth.T, W.T).min() > 0.99
    with pytest.raises(InputError, match="each of the 80 rows"):
        model.fit(X, runs=[1, 2])


def test_the_rotation_range_is_wide_only_where_nothing_pins_the_parts():
    rng = np.random.default_rng(0)
    widest = []
    for shape in (0.2, 8):
        X = rng.normal(rng.gamma(shape, 1, (200, 3)) @ rng.gamma(shape, 1, (3, 80)), 0.01)
        model = BestRankNMF(3).fit(X)
        room = model.rotation_range(X)
        assert (room.lowest <= model.components_ + 1e-12).all()
        assert (room.highest >= model.components_ - 1e-12).all()
        widest.append(room.degrees.max())
    assert widest[0] < 2 < 10 < widest[1]


def test_the_survey_shows_the_rank():
    X = clean()[1]
    survey = BestRankNMF().fit(X).survey(X)
    assert list(survey.ranks) == [1, 2, 3, 4, 5, 6]
    assert survey.unexplained[1] > 50 * survey.unexplained[2] < 100 * survey.unexplained[5]
    assert survey.stability[2] > 0.99 > survey.stability[4]
    np.testing.assert_allclose(survey.splits[1].sum(axis=1), survey.shares[1])


def test_shifted_peak_shapes_are_kept():
    train = simulate_spike_train(200, 50, 200, seed=2)
    heights = solve_rows(train.counts.sum(axis=1)[None], train.shapes.T, Poisson()).weights[0]
    model = BestRankNMF().fit(train.counts, W=train.shapes[:, heights > 0])
    assert model.rank_rule_ == "shapes"
    assert (matched(train.spectra, model.components_) > 0.95).sum() >= 39  # 43 from the truth


def test_data_frames_are_matched_by_name():
    rng, X, _, parts = clean()
    frame = pd.DataFrame(X).add_prefix("c")
    known = pd.DataFrame(parts[:1], columns=frame.columns).iloc[:, ::-1]
    precisions = pd.DataFrame(rng.uniform(0.5, 2, X.shape), columns=frame.columns)
    model = BestRankNMF(3, fixed_components=known)
    W = model.fit_transform(frame, entry_weights=precisions.iloc[::-1, ::-1])
    np.testing.assert_allclose(model.components_[:1], unit_rows(parts[:1]))
    np.testing.assert_allclose(model.fit_transform(frame, entry_weights=precisions.to_numpy()), W)
    with pytest.raises(InputError, match="lack the columns 'c0'"):
        BestRankNMF(fixed_components=known.iloc[:, :-1]).fit(frame)


def test_score_prefers_the_true_rank_and_family_on_other_rows():
    rng = np.random.default_rng(0)
    X = rng.poisson(rng.gamma(0.5, 3, (300, 3)) @ rng.gamma(0.5, 3, (3, 60)))
    models = [BestRankNMF(k, family="poisson") for k in (3, 2, 6)]
    scores = [m.fit(X[:150]).score(X[150:]) for m in [*models, BestRankNMF(3, family="gaussian")]]
    assert np.argmax(scores) == 0

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, sparse, special
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold
from sklearn.utils.estimator_checks import parametrize_with_checks

from unstir import InputError, SparseGLM
from unstir.factor import simulate_spike_train

pytestmark = pytest.mark.filterwarnings("ignore:The .* link function does not respect")

REFERENCES = {
    "gaussian": sm.families.Gaussian,
    "poisson": sm.families.Poisson,
    "quasipoisson": sm.families.Poisson,
    "gamma": sm.families.Gamma,
    "inverse_gaussian": sm.families.InverseGaussian,
    "binomial": sm.families.Binomial,
}
LINKS = {
    "identity": sm.families.links.Identity,
    "log": sm.families.links.Log,
    "sqrt": sm.families.links.Sqrt,
    "inverse": sm.families.links.InversePower,
    "logit": sm.families.links.Logit,
}


def draw(family, mean, rng):
    return {
        "gaussian": lambda: rng.normal(mean, 0.1),
        "poisson": lambda: rng.poisson(mean),
        "quasipoisson": lambda: 2.5 * rng.poisson(mean / 2.5),
        "gamma": lambda: mean * rng.gamma(10, 0.1, mean.shape),
        "inverse_gaussian": lambda: rng.wald(mean, 100),
        "binomial": lambda: rng.binomial(10, mean) / 10,
    }[family]()


@parametrize_with_checks([SparseGLM()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("family", "link"),
    [
        (family, link)
        for family in REFERENCES
        for link in LINKS
        if link != "logit" or family in ("binomial", "gaussian")
    ],
)
def test_unpenalised_fit_matches_statsmodels(family, link):
    rng = np.random.default_rng(0)
    X, weights = rng.uniform(-1, 1, (200, 3)), rng.integers(1, 4, 200)
    level = 0.4 if family == "binomial" or link == "logit" else 6.0
    function = LINKS[link]()
    predictor = function(np.array(level)) * (1 + X @ [0.2, -0.15, 0])
    y = draw(family, function.inverse(predictor), rng)
    ours = SparseGLM(family, link=link, penalty=0).fit(X, y, repeats=weights)
    reference = sm.GLM(
        y, sm.add_constant(X), REFERENCES[family](function, check_link=False), freq_weights=weights
    )
    start = [function(np.array(level)), 0, 0, 0]
    theirs = reference.fit(start, tol=1e-12, scale="X2" if family == "quasipoisson" else None)
    np.testing.assert_allclose([ours.intercept_, *ours.coef_], theirs.params, atol=1e-5)
    np.testing.assert_allclose(ours.predict(X), theirs.fittedvalues, rtol=1e-5)
    assert ours.dispersion_ == pytest.approx(theirs.scale, rel=1e-4)


def correlated(rng, n_rows=60, n_columns=8):
    X = rng.normal(size=(n_rows, n_columns)) + 1.5 * rng.normal(size=(n_rows, 1))
    return X, rng.normal(0, 0.5, n_columns) * (rng.random(n_columns) < 0.5)


def best_subset(loss, n_columns, price):
    subsets = [
        list(s) for size in range(n_columns + 1) for s in combinations(range(n_columns), size)
    ]
    return min((loss(subset) + price * len(subset), subset) for subset in subsets)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("n_responses", [1, 3])
def test_gaussian_matches_exhaustive_search(seed, positive, n_responses):
    rng = np.random.default_rng(seed)
    X, truth = correlated(rng)
    Y = (X @ truth)[:, None] * rng.uniform(0.5, 1.5, n_responses) + rng.normal(
        size=(60, n_responses)
    )
    model = SparseGLM(penalty="bic", positive=positive, grouped=True, fit_intercept=False).fit(X, Y)

    def squares(columns, y):
        if not columns.size:
            return y @ y
        return optimize.nnls(columns, y)[1] ** 2 if positive else np.linalg.lstsq(columns, y)[1][0]

    value, subset = best_subset(
        lambda subset: sum(
            squares(X[:, subset], y) / v for y, v in zip(Y.T, model.dispersion_, strict=True)
        ),
        8,
        n_responses * np.log(60),
    )
    assert list(np.flatnonzero(model.coef_.any(axis=0))) == subset
    assert model.objective_ == pytest.approx(value)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
@pytest.mark.parametrize("seed", range(3))
def test_counts_match_exhaustive_search(family, seed):
    rng = np.random.default_rng(seed)
    X, truth = correlated(rng, 120, 6)
    noise = REFERENCES[family]()
    mean = noise.link.inverse(X @ truth)
    y = rng.poisson(mean) if family == "poisson" else rng.binomial(1, mean)
    model = SparseGLM(family, penalty="aic").fit(X, y)
    value, subset = best_subset(
        lambda s: sm.GLM(y, np.c_[np.ones(120), X[:, s]], noise).fit().deviance, 6, 2
    )
    assert list(np.flatnonzero(model.coef_)) == subset
    assert model.objective_ == pytest.approx(value)


def test_finds_few_predictors_among_more_than_there_are_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 1000))
    y = X[:, [3, 500, 777]] @ [2, -1.5, 1] + rng.normal(size=100)
    assert list(np.flatnonzero(SparseGLM(penalty="mbic").fit(X, y).coef_)) == [3, 500, 777]


def test_ungrouped_responses_are_fitted_alone_and_units_do_not_matter():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(80, 5))
    Y = np.c_[X[:, 0], 1e-8 * X[:, 3]] + rng.normal(0, [0.2, 2e-9], (80, 2))
    model = SparseGLM().fit(np.c_[X * [1e6, 1, 1, 1, 1], np.full(80, 0.1)], Y)
    expected = np.zeros((2, 6))
    expected[0, 0], expected[1, 3] = 1e-6, 1e-8
    np.testing.assert_allclose(model.coef_, expected, rtol=0.1)


def test_negative_binomial_dispersion_is_estimated():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(3000, 4))
    y = rng.poisson(np.exp(2 + 0.5 * X[:, 1]) * rng.gamma(4, 0.25, 3000))
    model = SparseGLM("negative_binomial").fit(X, y)
    np.testing.assert_allclose(model.coef_, [0, 0.5, 0, 0], rtol=0.1)
    assert model.dispersion_ == pytest.approx(0.25, rel=0.1)


@pytest.mark.parametrize("n_channels", [1, 30])
def test_spike_train_is_deconvolved(n_channels):
    train = simulate_spike_train(n_channels=n_channels, seed=1)
    model = SparseGLM("poisson", link="identity", positive=True, fit_intercept=False, grouped=True)
    model.fit(train.shapes, train.counts)
    np.testing.assert_array_equal(np.flatnonzero(model.coef_.any(axis=0)), train.apexes)
    np.testing.assert_allclose(
        model.coef_.sum(axis=0)[train.apexes], train.spectra.sum(axis=1), rtol=0.1
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"family": "gamma"}, "value 0"),
        ({"family": "binomial"}, "value 2"),
        ({"family": "cauchy"}, "one of gaussian"),
        ({"link": "probit"}, "one of identity"),
        ({"penalty": -1}, "at least 0"),
        ({"always_keep": [3]}, "no such column"),
        ({"always_keep": "age"}, "age"),
        ({"always_keep": [True, False]}, "3 columns"),
    ],
)
def test_bad_settings_are_named(options, cause):
    with pytest.raises(InputError, match=cause):
        SparseGLM(**options).fit(np.eye(3), [0, 1, 2])


def test_a_shift_of_the_response_changes_only_the_intercept():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 8))
    y = X[:, 0] - X[:, 3] + rng.normal(size=200)
    plain, shifted = SparseGLM().fit(X, y), SparseGLM().fit(X, y + 1e8)
    assert list(np.flatnonzero(shifted.coef_)) == [0, 3]
    np.testing.assert_allclose(shifted.predict(X) - 1e8, plain.predict(X), atol=1e-5)


@pytest.mark.parametrize("family", ["gaussian", "gamma", "negative_binomial", "quasipoisson"])
def test_strong_predictors_are_found_though_none_pays_alone(family):
    false = []
    for seed in range(12 if family == "gaussian" else 3):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(60, 200))
        signal = X[:, :8] @ rng.choice([-2, 2], 8) + rng.normal(size=60)
        y = signal if family == "gaussian" else rng.poisson(np.exp(7 + 0.1 * signal))
        is_kept = SparseGLM(family).fit(X, y).coef_ != 0
        assert is_kept[:8].all()
        false.append(is_kept[8:].sum())
    assert np.mean(false) < 2


def test_copies_of_rows_are_not_fitted_exactly():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(12, 40)), rng.normal(size=12)
    doubled = SparseGLM().fit(np.tile(X, (2, 1)), np.tile(y, 2))
    np.testing.assert_allclose(doubled.coef_, SparseGLM().fit(X, y).coef_, atol=1e-8)


def three_of_forty(family, n_rows=300):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 40))
    linked = X[:, :3] @ [0.5, -0.5, 0.4]
    if family == "binomial":
        return rng, X, rng.binomial(1, special.expit(3 * linked))
    return rng, X, draw(family, linked if family == "gaussian" else np.exp(1 + linked), rng)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial", "gamma"])
def test_only_the_ratios_of_weights_matter(family):
    rng, X, y = three_of_forty(family)
    weights = np.rint(rng.uniform(80, 120, len(y)))
    whole = SparseGLM(family).fit(X, y, weights)
    assert list(np.flatnonzero(whole.coef_)) == [0, 1, 2]
    for scaled in (weights * 1.001, weights / weights.sum()):
        model = SparseGLM(family).fit(X, y, scaled)
        np.testing.assert_allclose(model.coef_, whole.coef_, atol=1e-7)
        assert model.dispersion_ == pytest.approx(whole.dispersion_)
    reference = sm.GLM(
        y,
        sm.add_constant(X[:, :3]),
        REFERENCES[family](LINKS[whole._family.link]()),
        var_weights=weights / weights.mean(),
    ).fit()
    np.testing.assert_allclose(whole.coef_[:3], reference.params[1:], atol=1e-5)
    assert whole.dispersion_ == pytest.approx(reference.scale, rel=1e-4)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial"])
def test_repeats_are_copies_of_rows(family):
    rng, X, y = three_of_forty(family)
    X, repeats, weights = X[:, :8], rng.integers(4, size=len(y)), rng.uniform(0.5, 2, len(y))
    short = SparseGLM(family).fit(X, y, weights, repeats=repeats)
    long = SparseGLM(family).fit(*(np.repeat(rows, repeats, 0) for rows in (X, y, weights)))
    np.testing.assert_allclose(short.coef_, long.coef_, atol=1e-6)
    assert (short.objective_, short.penalty_) == pytest.approx((long.objective_, long.penalty_))


def test_shares_without_their_trials_draw_a_warning():
    with pytest.warns(UserWarning, match="`repeats`"):
        SparseGLM("binomial").fit(np.eye(3), [0.2, 0.5, 1], sample_weight=[10, 10, 10])


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ({"repeats": [1, 0.5, 2]}, "whole numbers"),
        ({"repeats": [1, 0, 0], "sample_weight": [0, 1, 1]}, "all zero"),
        ({"offset": [1, 2]}, "3 rows"),
        ({"offset": [0, 1, -np.inf]}, "offset contains infinity"),
    ],
)
def test_bad_facts_about_rows_are_named(rows, cause):
    with pytest.raises(ValueError, match=cause):
        SparseGLM().fit(np.eye(3), [0, 1, 2], **rows)


def test_nearly_separate_classes_get_honest_probabilities():
    X, y = load_breast_cancer(return_X_y=True)
    chances = np.zeros((len(y), 2))
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(X, y):
        chances[test] = SparseGLM("binomial").fit(X[train], y[train]).predict_proba(X[test])
    assert log_loss(y, chances) < 0.11
    assert not hasattr(SparseGLM(), "predict_proba")


@pytest.mark.parametrize("penalty", [0, "ebic"])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("has_offset", [False, True])
def test_a_group_without_events_gets_the_restrained_optimum(family, penalty, has_offset):
    rng = np.random.default_rng(0)
    is_treated, offset = np.arange(200) < 40, rng.normal(0, 0.3, 200) * has_offset
    y = rng.binomial(1, 0.7, 200) * ~is_treated
    model = SparseGLM(family, penalty=penalty).fit(1e3 * is_treated[:, None], y, offset=offset)
    noise = REFERENCES[family]()

    def objective(b):
        return noise.deviance(y, noise.link.inverse(b[0] + b[1] * is_treated + offset)) + b[1] ** 2

    best = optimize.minimize(objective, [0, 0])
    np.testing.assert_allclose([model.intercept_, 1e3 * model.coef_[0]], best.x, atol=1e-4)
    assert model.objective_ == pytest.approx(best.fun + model.penalty_)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial", "gamma"])
def test_offsets_and_kept_predictors_match_statsmodels(family):
    rng = np.random.default_rng(0)
    X, offset = rng.normal(size=(400, 10)), rng.normal(0, 0.7, 400)
    noise = REFERENCES[family](LINKS["log"]()) if family == "gamma" else REFERENCES[family]()
    X[:, 5] += 3 * offset  # it would stand in for an offset that was ignored
    y = draw(family, noise.link.inverse(X[:, 0] + offset), rng)
    frame, repeats = pd.DataFrame(X, columns=list("abcdefghij")), np.ones(400)
    theirs = sm.GLM(y, sm.add_constant(X[:, [0, 7]]), noise, offset=offset).fit(tol=1e-12)
    for kept in (["h"], [-3], np.arange(10) == 7):
        model = SparseGLM(family, always_keep=kept).fit(frame, y, repeats=repeats, offset=offset)
        assert list(np.flatnonzero(model.coef_)) == [0, 7]
        np.testing.assert_allclose(model.predict(frame, offset=offset), theirs.mu, atol=1e-4)
    assert model.score(frame, y, offset=offset) > model.score(frame, y)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial"])
@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"positive": True}])
def test_sparse_predictors_give_the_dense_fit(family, options):
    rng = np.random.default_rng(0)
    X = rng.exponential(size=(300, 400)) * (rng.random((300, 400)) < 0.2)
    X[:, 10], X[:, 11] = 0, 0.1 * options.get("fit_intercept", True)
    mean = REFERENCES[family]().link.inverse(X[:, :3] @ [0.8, -0.8, 0.6])
    y, weights, stored = draw(family, mean, rng), rng.integers(8, 12, 300), sparse.csc_array(X)
    rows = {"repeats" if family == "binomial" else "sample_weight": weights}
    ours, twin = (SparseGLM(family, **options).fit(form, y, **rows) for form in (stored, X))
    assert ours.coef_[[0, 2]].all()
    np.testing.assert_allclose(ours.coef_, twin.coef_, atol=1e-6)
    np.testing.assert_allclose(ours.predict(stored), twin.predict(X), rtol=1e-5, atol=1e-6)
    np.testing.assert_array_equal(stored.toarray(), X)


def test_sparse_predictors_are_never_held_dense():
    rng = np.random.default_rng(0)
    X = sparse.random_array((20_000, 100_000), density=2e-4, rng=rng, format="csc")  # 16 GB dense
    strong = np.sort(np.argsort(np.diff(X.indptr))[-3:])
    y = X[:, strong] @ [10, -10, 10] + rng.normal(size=20_000)
    assert list(np.flatnonzero(SparseGLM(penalty="mbic").fit(X, y).coef_)) == list(strong)


def test_screening_changes_no_choice_among_correlated_predictors(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 1500)) + rng.normal(size=(200, 1))
    y = X[:, :10] @ rng.choice([-0.6, 0.6], 10) + rng.normal(size=200)
    screened = SparseGLM().fit(X, y)
    monkeypatch.setattr("unstir.models.glm.search.POOLED", 1500)
    np.testing.assert_allclose(screened.coef_, SparseGLM().fit(X, y).coef_, atol=1e-6)
    assert screened.coef_[:10].all()


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial"])
def test_one_of_two_equal_predictors_is_kept(family):
    _, X, y = three_of_forty(family)
    kept = np.flatnonzero(SparseGLM(family, penalty="mbic").fit(np.c_[X, -X, X], y).coef_)
    assert sorted(kept % 40) == [0, 1, 2]

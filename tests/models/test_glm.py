from itertools import combinations

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize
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
    ours = SparseGLM(family, link=link, penalty=0).fit(X, y, sample_weight=weights)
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
    ],
)
def test_bad_settings_are_named(options, cause):
    with pytest.raises(InputError, match=cause):
        SparseGLM(**options).fit(np.eye(3), [0, 1, 2])


def test_an_offset_of_the_response_changes_only_the_intercept():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 8))
    y = X[:, 0] - X[:, 3] + rng.normal(size=200)
    plain, shifted = SparseGLM().fit(X, y), SparseGLM().fit(X, y + 1e8)
    assert list(np.flatnonzero(shifted.coef_)) == [0, 3]
    np.testing.assert_allclose(shifted.predict(X) - 1e8, plain.predict(X), atol=1e-5)

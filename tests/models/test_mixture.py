import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, multivariate_t
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture
from sklearn.utils.estimator_checks import parametrize_with_checks

from unstir import InputError, WeightedGaussianMixture, use_threads


def blobs(n=3000, d=3, gap=6.0, seed=0):
    rng = np.random.default_rng(seed)
    shapes = np.eye(d) + 0.25 * rng.normal(size=(3, d, d))
    labels = rng.choice(3, n, p=[0.5, 0.3, 0.2])
    return gap * labels[:, None] + np.einsum("nij,nj->ni", shapes[labels], rng.normal(size=(n, d)))


def binned(values, n_bins):
    labels = KMeans(n_bins, n_init=1, max_iter=5, random_state=0).fit_predict(values)
    bins = [values[labels == i] for i in range(n_bins)]
    spreads = [np.cov(part.T, bias=True) for part in bins]
    return labels, np.array([part.mean(axis=0) for part in bins]), np.bincount(labels), spreads


@parametrize_with_checks([WeightedGaussianMixture(2), WeightedGaussianMixture(2, dof=5)])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize("d", [1, 2, 6])
def test_matches_scikit_learn_from_the_same_start(d):
    values = blobs(d=d, gap=2.5) + 100
    start = {"means_init": values[:3], "weights_init": [0.2, 0.3, 0.5], "tol": 1e-4}
    identity = np.tile(np.eye(d), (3, 1, 1))
    ours = WeightedGaussianMixture(3, covariances_init=identity, covariance_floor=0, **start)
    theirs = GaussianMixture(3, precisions_init=identity, reg_covar=0, max_iter=200, **start)
    ours.fit(values), theirs.fit(values)
    assert ours.n_iter_ == theirs.n_iter_
    for name in ("weights_", "means_", "covariances_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-8)
    np.testing.assert_allclose(ours.predict_proba(values), theirs.predict_proba(values), atol=1e-8)
    assert ours.bic(values) == pytest.approx(theirs.bic(values))
    overlap = -2 * np.log(theirs.predict_proba(values).max(axis=1)).sum()
    assert ours.icl(values) == pytest.approx(theirs.bic(values) + overlap)


def test_bins_recover_the_covariances_of_the_full_data():
    values = blobs(6000)
    _, means, counts, spreads = binned(values, 40)
    model = WeightedGaussianMixture(3, means_init=np.outer([0, 6, 12], np.ones(3)))
    full = model.fit(values).covariances_
    corrected = model.fit(means, sample_weight=counts, sample_covariance=spreads).covariances_
    plain = model.fit(means, sample_weight=counts).covariances_
    assert abs(corrected - full).max() < 0.01
    assert abs(plain - full).max() > 0.2


def test_a_bin_scores_as_the_mean_log_density_of_its_events():
    values = blobs(gap=2)
    labels, means, _, spreads = binned(values, 10)
    model = WeightedGaussianMixture(3).fit(values)
    parts = zip(model.weights_, model.means_, model.covariances_, strict=True)
    joint = np.array([np.log(w) + multivariate_normal(m, c).logpdf(values) for w, m, c in parts])
    expected = [logsumexp(joint[:, labels == i].mean(axis=1)) for i in range(10)]
    np.testing.assert_allclose(model.score_samples(means, spreads), expected)


@pytest.mark.parametrize("dof", [None, 4])
def test_likelihood_never_falls(dof):
    _, means, counts, spreads = binned(blobs(gap=2), 60)
    model = WeightedGaussianMixture(4, dof=dof, covariance_floor=0, tol=1e-6, max_iter=2000)
    model.fit(means, sample_weight=counts, sample_covariance=spreads)
    assert model.n_iter_ > 5
    assert np.diff(model.history_).min() > -1e-10


def test_student_components_match_scipy_and_recover_their_scale():
    shape = np.array([[2.0, 0.6], [0.6, 1.0]])
    values = multivariate_t([1, 2], shape, df=3, seed=0).rvs(20000)
    model = WeightedGaussianMixture(dof=3, tol=1e-8).fit(values)
    np.testing.assert_allclose(model.covariances_[0], shape, rtol=0.05)
    density = multivariate_t(model.means_[0], model.covariances_[0], df=3)
    np.testing.assert_allclose(model.score_samples(values), density.logpdf(values))


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_units_and_a_constant_feature_do_not_matter(unit):
    values = np.column_stack([blobs(), np.ones(3000)])
    expected = WeightedGaussianMixture(3).fit_predict(values)
    assert (WeightedGaussianMixture(3).fit_predict(values * unit) == expected).all()
    assert len(set(expected)) == 3


def test_an_extreme_row_takes_one_component_and_spares_the_rest():
    values = np.vstack([blobs(), [1e12, -1e12, 3e11]])
    counts = np.sort(np.bincount(WeightedGaussianMixture(4).fit_predict(values)))
    np.testing.assert_allclose(counts, [1, 600, 900, 1500], rtol=0.1)


@pytest.mark.parametrize("seed", range(4))
def test_the_order_of_rows_and_features_does_not_change_the_fit(seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(300, 4)), rng.uniform(0, 3, 300)
    rows, columns = rng.permutation(300), rng.permutation(4)
    one = WeightedGaussianMixture(5).fit(X, sample_weight=weights)
    other = WeightedGaussianMixture(5).fit(X[rows][:, columns], sample_weight=weights[rows])
    np.testing.assert_allclose(one.means_[:, columns], other.means_, atol=1e-8)


def test_threads_do_not_change_the_fit():
    fits = []
    for threads in (1, 2):
        with use_threads(threads):
            fits.append(WeightedGaussianMixture(3, n_init=2).fit(blobs(30000)).covariances_)
    assert (fits[0] == fits[1]).all()


def test_bic_and_icl_find_the_count():
    values = blobs()
    models = [WeightedGaussianMixture(k).fit(values) for k in range(1, 6)]
    assert np.argmin([model.bic(values) for model in models]) == 2
    assert np.argmin([model.icl(values) for model in models]) == 2


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"n_components": 0}, {}, "n_components"),
        ({"dof": 0}, {}, "dof"),
        ({"means_init": [[1.0]]}, {}, "means_init must have the shape"),
        ({"covariances_init": -np.eye(3)[None]}, {}, "positive definite"),
        ({}, {"sample_weight": -np.ones(20)}, "negative"),
        ({}, {"sample_covariance": np.ones((20, 3))}, "sample_covariance"),
    ],
)
def test_bad_settings_are_named(settings, arguments, message):
    with pytest.raises(InputError, match=message):
        WeightedGaussianMixture(**settings).fit(blobs(20), **arguments)

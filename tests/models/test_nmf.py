import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage, optimize, sparse, special
from sklearn.decomposition import NMF
from sklearn.utils.estimator_checks import parametrize_with_checks

from unstir import BestRankNMF, InputError, use_threads
from unstir.engine.likelihood.families import Poisson
from unstir.engine.row_solver.rows import solve_rows
from unstir.factor import simulate_spike_train
from unstir.models.nmf.data.factors import unit_rows


def factors(rank=4, shape=(120, 80), seed=0, sparsity=0.5):
    rng = np.random.default_rng(seed)
    return rng, rng.gamma(sparsity, 3, (shape[0], rank)), rng.gamma(sparsity, 3, (rank, shape[1]))


def counts(**options):
    rng, weights, parts = factors(**options)
    return rng.poisson(weights @ parts).astype(float), weights, parts


def cosines(truth, found):
    similarity = (truth / np.linalg.norm(truth, axis=1, keepdims=True)) @ found.T
    return similarity[optimize.linear_sum_assignment(-similarity)]


def assert_downhill(model):
    assert (np.diff(model.objective_trace_) <= 0).all()
    assert model.objective_ == model.objective_trace_[-1]
    assert all(move.after < move.before for move in model.moves_)


@parametrize_with_checks([BestRankNMF(), BestRankNMF(2, family="poisson")])
def test_estimator_checks(estimator, check):
    check(estimator)


NOISES = {
    "gaussian": (lambda rng, mean: rng.normal(mean, 0.5), 0.25),
    "poisson": (lambda rng, mean: rng.poisson(mean), 1),
    "quasipoisson": (lambda rng, mean: 0.37 * rng.poisson(mean / 0.37), 0.37),
    "negative_binomial": (
        lambda rng, mean: rng.poisson(mean * rng.gamma(10, 0.1, mean.shape)),
        0.1,
    ),
    "gamma": (lambda rng, mean: mean * rng.gamma(50, 0.02, mean.shape), 0.02),
}


@pytest.mark.parametrize("family", NOISES)
@pytest.mark.parametrize("rank", [2, 6])
def test_rank_family_and_parts_are_found(family, rank):
    rng, weights, parts = factors(rank, (200, 120), seed=rank)
    draw, dispersion = NOISES[family]
    model = BestRankNMF().fit(draw(rng, weights @ parts))
    assert (model.n_components_, model.family_) == (rank, family)
    assert model.dispersion_ == pytest.approx(dispersion, rel=0.2)
    assert cosines(parts, model.components_).min() > 0.97
    np.testing.assert_allclose(np.linalg.norm(model.components_, axis=1), 1)
    assert_downhill(model)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma"])
@pytest.mark.parametrize("unit", [1e-9, 3e7])
def test_units_do_not_matter(family, unit):
    rng, weights, parts = factors()
    X = NOISES[family][0](rng, weights @ parts)
    plain, scaled = BestRankNMF(), BestRankNMF()
    W = plain.fit_transform(X)
    np.testing.assert_allclose(scaled.fit_transform(X * unit) / unit, W, atol=0.01 * W.max())


@pytest.mark.parametrize("kind", ["smoothed", "uneven", "heavy", "none"])
def test_noise_outside_the_families_adds_no_components(kind):
    rng, weights, parts = factors(shape=(150, 200))
    noise = rng.normal(size=(150, 200))
    noise = {
        "smoothed": 2 * ndimage.gaussian_filter1d(noise, 2),
        "uneven": noise * rng.lognormal(0, 0.6, 200),
        "heavy": rng.standard_t(3, noise.shape),
        "none": 0,
    }[kind]
    assert BestRankNMF().fit(weights @ parts + 0.3 * noise).n_components_ == 4


def test_one_odd_row_does_not_hide_the_components():
    rng, weights, parts = factors(3, (60, 2000), sparsity=3)
    mean = weights @ parts / 40
    mean[0] *= rng.gamma(0.1, 100, 2000)
    assert cosines(parts, BestRankNMF().fit(rng.poisson(mean)).components_).round(1).tolist() == [
        1,
        1,
        1,
    ]


def test_a_penalty_that_empties_every_part_leaves_evidence():
    X = counts(shape=(8, 6))[0]
    model = BestRankNMF(2, family="gaussian", dispersion=1.0, penalty_h=1e9).fit(X)
    assert not model.components_.any()
    assert not model.evidence(X).worth.any()


@pytest.mark.parametrize("level", [0.03, 5])
def test_noise_alone_has_rank_one(level):
    assert BestRankNMF().fit(np.random.default_rng(0).poisson(level, (300, 200))).n_components_ == 1


@pytest.mark.parametrize(
    ("family", "loss"), [("gaussian", "frobenius"), ("poisson", "kullback-leibler")]
)
@pytest.mark.filterwarnings("ignore:Maximum number")
def test_objective_is_the_deviance_and_as_low_as_scikit_learns(family, loss):
    X, _, _ = counts()
    ours = BestRankNMF(4, family=family, component_penalty=7.0, tol=1e-5)
    theirs = NMF(4, solver="mu", beta_loss=loss)
    means = [model.fit_transform(X) @ model.components_ for model in (ours, theirs)]
    losses = [
        ((X - m) ** 2 if family == "gaussian" else 2 * special.kl_div(X, m)).sum() for m in means
    ]
    assert losses[0] <= losses[1]
    assert ours.objective_ == pytest.approx(losses[0] / ours.dispersion_ + 4 * 7, rel=1e-3)


@pytest.mark.parametrize(
    ("family", "link"),
    [
        ("poisson", "log"),
        ("poisson", "sqrt"),
        ("gamma", "inverse"),
        ("binomial", "logit"),
        ("binomial", "identity"),
        ("inverse_gaussian", "identity"),
        ("poisson_lognormal", "identity"),
    ],
)
def test_other_families_and_links(family, link):
    rng = np.random.default_rng(0)
    weights, parts = rng.dirichlet(np.full(3, 0.4), 150), rng.beta(0.5, 0.8, (3, 90))
    product = weights @ parts
    mean, trials = (
        {
            "log": np.exp(5 * product),
            "sqrt": 100 * product**2,
            "inverse": 1 / product,
            "logit": special.expit(4 * product),
            "identity": product,
        }[link],
        None,
    )
    if family == "binomial":
        X, trials = rng.binomial(200, mean) / 200, 200
    elif family == "poisson_lognormal":
        X = rng.poisson((mean := 200 * mean) * rng.lognormal(0, 0.15, mean.shape))
    else:
        X = {
            "poisson": rng.poisson(mean),
            "gamma": mean * rng.gamma(50, 0.02, mean.shape),
            "inverse_gaussian": rng.wald(mean, 20),
        }[family]
    model = BestRankNMF(family=family, link=link)
    fitted = model.inverse_transform(model.fit_transform(X, entry_weights=trials))
    assert model.n_components_ == 3
    assert np.median(np.abs(fitted - mean)) < 0.4 * np.median(np.abs(X - mean))
    assert_downhill(model)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "negative_binomial"])
def test_sparse_input_with_gaps_gives_the_dense_answer(family):
    X, _, _ = counts(sparsity=0.2)
    X[3], X[:, 5], X[7, 7] = 0, 0, np.nan
    dense, thin = BestRankNMF(4, family=family), BestRankNMF(4, family=family)
    W = dense.fit_transform(X)
    np.testing.assert_allclose(thin.fit_transform(sparse.coo_array(X)), W, atol=0.01 * W.max())
    assert not W[3].any()
    assert not dense.components_[:, 5].any()


def test_large_sparse_counts_are_never_made_dense_and_threads_do_not_matter():
    rng, weights, parts = factors(3, (6000, 3000))
    X = sparse.vstack(
        [sparse.csr_array(rng.poisson(0.003 * w @ parts)) for w in np.split(weights, 10)]
    )
    with use_threads(1):
        model = BestRankNMF(3, family="poisson")
        W = model.fit_transform(X)
    tracemalloc.start()
    with use_threads(2):
        np.testing.assert_array_equal(BestRankNMF(3, family="poisson").fit_transform(X), W)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6000 * 3000 * 1.5
    assert cosines(parts, model.components_).min() > 0.95
    np.testing.assert_allclose(model.transform(X), W, atol=0.02 * W.max())


def test_missing_entries_are_predicted_and_equal_zero_weights():
    X, weights, parts = counts(shape=(200, 120))
    gaps = np.random.default_rng(1).random(X.shape) < 0.3
    gaps[4], gaps[:, 9] = True, True
    model = BestRankNMF()
    W = model.fit_transform(np.where(gaps, np.nan, X))
    assert model.n_components_ == 4
    assert np.median(np.abs(model.inverse_transform(W) - weights @ parts)[gaps]) < 0.7
    np.testing.assert_allclose(
        BestRankNMF().fit_transform(np.where(gaps, -99, X), entry_weights=~gaps), W, atol=1e-3
    )


def test_weights_discount_noisy_columns():
    rng, weights, parts = factors()
    spread = np.where(np.arange(80) % 2, 0.1, 5.0)
    X = rng.normal(weights @ parts, spread)
    X[2] = 0
    errors = []
    for precision in (None, spread**-2):
        model = BestRankNMF(4, family="gaussian")
        mean = model.inverse_transform(model.fit_transform(X, entry_weights=precision))
        errors.append(np.median(np.abs(mean - weights @ parts)[:, 1::2]))
    assert errors[1] < errors[0] / 5
    assert model.dispersion_ == pytest.approx(1, rel=0.15)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("rank", [5, 7])
def test_rank_may_equal_or_pass_the_number_of_rows(family, rank):
    X, _, _ = counts(shape=(5, 30))
    model = BestRankNMF(rank, family=family)
    W = model.fit_transform(X)
    assert W.shape == (5, rank)
    np.testing.assert_allclose(W @ model.components_, X, atol=0.03 * X.max())
    np.testing.assert_allclose(np.linalg.norm(model.components_, axis=1), 1)


@pytest.mark.parametrize("n_known", [1, 3, 5])
@pytest.mark.parametrize("family", ["gaussian", "negative_binomial"])
def test_fixed_components_stay_and_the_rest_are_found(n_known, family):
    rng, weights, parts = factors(5, (200, 150))
    model = BestRankNMF(fixed_components=parts[:n_known]).fit(
        NOISES[family][0](rng, weights @ parts)
    )
    assert model.n_components_ == 5
    known = parts[:n_known] / np.linalg.norm(parts[:n_known], axis=1, keepdims=True)
    np.testing.assert_allclose(model.components_[:n_known], known)
    assert cosines(parts, model.components_).min() > 0.98


@pytest.mark.parametrize("given", ["W", "H", "WH"])
@pytest.mark.parametrize("rank", [2, 9])
def test_a_poor_start_of_the_wrong_rank_is_mended(given, rank):
    X, _, parts = counts()
    rng = np.random.default_rng(3)
    start = {
        "W": 1e4 * rng.random((120, rank)),
        "H": rng.random((rank, 80)) * (rng.random((rank, 80)) < 0.3),
    }
    model = BestRankNMF().fit(X, **{name: start[name] for name in given})
    assert model.n_components_ == 4
    assert cosines(parts, model.components_).min() > 0.97
    assert_downhill(model)


def test_upper_rank_binds_only_when_too_low():
    X, _, _ = counts()
    assert [BestRankNMF(max_components=most).fit(X).n_components_ for most in (2, 500)] == [2, 4]


@pytest.mark.parametrize("n_known", [0, 1])
def test_entry_penalties_find_the_zeros(n_known):
    rng = np.random.default_rng(0)
    weights, parts = (rng.uniform(3, 6, s) * (rng.random(s) < 0.6) for s in [(80, 3), (3, 60)])
    X = rng.normal(weights @ parts, 1)
    model = BestRankNMF(
        penalty_w="bic", penalty_h="bic", fixed_components=parts[:1] if n_known else None
    )
    W = model.fit_transform(X)
    order = (parts @ model.components_.T).argmax(axis=1)
    assert ((model.components_[order] > 0) == (parts > 0)).mean() > 0.96
    assert ((W[:, order] > 0) == (weights > 0)).mean() > 0.96
    assert (model.penalty_w_, model.penalty_h_) == pytest.approx(np.log([60, 80]))
    assert_downhill(model)


def test_zeros_in_the_weights_settle_which_of_equal_fits_is_right():
    rng = np.random.default_rng(0)
    parts = rng.gamma(3, 1, (4, 60))
    weights = rng.exponential(20, (600, 4)) * (rng.random((600, 4)) < 0.5)
    model = BestRankNMF().fit(rng.poisson(weights @ parts))
    assert cosines(parts, model.components_).min() > 0.996


def test_constant_columns_become_a_background():
    X, _, _ = counts()
    model = BestRankNMF()
    W = model.fit_transform(np.c_[X, np.full((120, 2), [3, 4])])
    (background,) = np.flatnonzero(model.components_[:, -1])
    assert model.n_components_ == 5
    np.testing.assert_allclose(model.components_[background, -2:], [0.6, 0.8])
    np.testing.assert_allclose(W[:, background], 5, rtol=1e-3)


@pytest.mark.parametrize("from_truth", [False, True])
def test_small_example(from_truth):
    train = simulate_spike_train(seed=2)
    start = train.shapes[:, train.apexes] + np.random.default_rng(0).uniform(0, 0.1, (100, 10))
    model = BestRankNMF().fit(train.counts, W=start if from_truth else None)
    assert model.n_components_ == 10
    # Two peaks are one scan apart, and the smaller cannot be told from a mixture of both.
    assert (cosines(train.spectra, model.components_) > 0.95).sum() >= 9
    assert_downhill(model)


@pytest.mark.parametrize("from_trace", [False, True])
def test_large_example(from_trace):
    train = simulate_spike_train(200, 50, 200)
    heights = solve_rows(train.counts.sum(axis=1)[None], train.shapes.T, Poisson()).weights[0]
    model = BestRankNMF().fit(train.counts, W=train.shapes[:, heights > 0] if from_trace else None)
    oracle = solve_rows(train.counts.T, train.shapes[:, train.apexes].T, Poisson()).weights.T
    ceiling = (cosines(train.spectra, unit_rows(oracle)) > 0.95).sum()
    assert 40 <= model.n_components_ <= 50
    assert (cosines(train.spectra, model.components_) > 0.95).sum() >= 0.7 * ceiling
    assert_downhill(model)


def test_evidence_is_lowest_at_the_rank_and_each_component_earns_its_price():
    X, _, _ = counts()
    model = BestRankNMF().fit(X)
    evidence = model.evidence(X)
    assert list(evidence.ranks) == [1, 2, 3, 4, 5, 6]
    assert evidence.objectives.argmin() == 3
    assert evidence.objectives[3] == pytest.approx(model.objective_, rel=1e-3)
    assert (evidence.worth > model.component_penalty_).all()


def test_output_can_be_a_data_frame():
    X = pd.DataFrame(counts(rank=2)[0]).add_prefix("gene")
    frame = BestRankNMF().set_output(transform="pandas").fit_transform(X)
    assert list(frame.columns) == ["bestranknmf0", "bestranknmf1"]


@pytest.mark.parametrize(
    ("options", "X", "arguments", "cause"),
    [
        ({}, np.zeros((4, 4)), {}, "no positive"),
        ({}, np.full((4, 4), np.nan), {}, "no positive"),
        ({}, np.eye(4) - 0.5, {}, "not centred"),
        ({"family": "poisson"}, np.eye(4) - 0.01, {}, "value -0.01"),
        ({"family": "gamma"}, sparse.eye_array(4), {}, "value 0"),
        ({"n_components": 0}, np.eye(4), {}, "at least 1"),
        ({"dispersion": 2}, np.eye(4), {}, "name of its family"),
        ({"fixed_components": np.ones((1, 3))}, np.eye(4), {}, "4 columns"),
        ({"n_components": 2}, np.eye(4), {"H": np.ones((3, 4))}, "at most 2"),
        ({}, np.eye(4), {"entry_weights": np.ones(3)}, "do not fit"),
    ],
)
def test_bad_input_is_named(options, X, arguments, cause):
    with pytest.raises(InputError, match=cause):
        BestRankNMF(**options).fit(X, **arguments)


@pytest.mark.parametrize("shape", [(150, 40), (500, 15)])
@pytest.mark.parametrize("n_quiet", [1, 3])
def test_quiet_columns_do_not_make_the_rest_look_like_signal(shape, n_quiet):
    rng = np.random.default_rng(0)
    X = rng.poisson(6 * rng.gamma(0.4, 1, (shape[0], 3)) @ rng.gamma(0.4, 1, (3, shape[1])))
    weights = np.where(np.arange(shape[1]) < n_quiet, 0.01, 1)
    assert BestRankNMF().fit(X, entry_weights=weights).n_components_ == 3

"""What must hold for any input, tried on seeded random ones; and the limits of size."""

import tracemalloc

import numpy as np
import pytest
from scipy import ndimage, sparse

from unstir import BestRankNMF, InputError, SparseGLM

NOISES = [
    lambda rng, mean: rng.poisson(mean),
    lambda rng, mean: rng.normal(mean, 0.3),
    lambda rng, mean: rng.poisson(mean * rng.gamma(5, 0.2, mean.shape)),
    lambda rng, mean: mean * rng.gamma(50, 0.02, mean.shape),
]


def random_matrix(seed):
    """Of any noise; a third have gaps, and some are wide, sparse or have empty rows."""
    rng = np.random.default_rng(seed)
    n_rows, n_columns, rank = *rng.integers(20, 130, 2), rng.integers(1, 6)
    mean = rng.gamma(0.6, 3, (n_rows, rank)) @ rng.gamma(0.6, 3, (rank, n_columns))
    X = NOISES[seed % 4](rng, mean).astype(float)
    X[: 2 * (seed % 4 == 0)] = 0
    if seed % 3 == 0:
        X[rng.random(X.shape) < 0.1] = np.nan
    return rng, X


@pytest.mark.parametrize("seed", range(12))
def test_the_order_of_rows_and_columns_changes_no_factor(seed):
    rng, X = random_matrix(seed)
    rows, columns = map(rng.permutation, X.shape)
    plain, shuffled = BestRankNMF(), BestRankNMF()
    W = plain.fit_transform(X)
    form = sparse.csr_array if seed % 4 == 2 else np.asarray
    other = shuffled.fit_transform(form(X[rows][:, columns]))
    np.testing.assert_allclose(shuffled.components_, plain.components_[:, columns], atol=1e-6)
    np.testing.assert_allclose(other, W[rows], atol=1e-5 * W.max())


@pytest.mark.parametrize("seed", range(12, 24))
def test_the_objective_falls_and_transform_reproduces_the_fit(seed):
    X = random_matrix(seed)[1]
    model = BestRankNMF(penalty_w="aic" if seed % 5 == 0 else 0)
    W = model.fit_transform(X)
    assert (np.diff(model.objective_trace_) <= 0).all()
    assert all(move.after < move.before for move in model.moves_)
    np.testing.assert_allclose(model.transform(X[::-2]), W[::-2], atol=1e-3 * W.max())
    evidence = model.evidence(X)
    at_rank = evidence.objectives[evidence.ranks == model.n_components_]
    assert at_rank == pytest.approx(model.objective_, rel=0.01)


@pytest.mark.parametrize("noise", range(2))
def test_the_laws_hold_for_a_large_matrix(noise):
    rng = np.random.default_rng(0)
    X = NOISES[noise](rng, rng.gamma(0.6, 3, (4000, 3)) @ rng.gamma(0.6, 3, (3, 300)))
    rows, columns = map(rng.permutation, X.shape)
    plain = BestRankNMF()
    W = plain.fit_transform(X)
    shuffled = BestRankNMF().fit(X[rows][:, columns])
    np.testing.assert_allclose(shuffled.components_, plain.components_[:, columns], atol=1e-5)
    np.testing.assert_allclose(plain.transform(X), W, atol=1e-3 * W.max())
    assert (np.diff(plain.objective_trace_) <= 0).all()


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shape", [(150, 120), (100, 400), (150, 40)])
def test_smoothed_noise_is_seen_in_the_order_given(axis, shape):
    rng = np.random.default_rng(0)
    mean = rng.gamma(0.6, 3, (shape[0], 3)) @ rng.gamma(0.6, 3, (3, shape[1]))
    noise = ndimage.gaussian_filter1d(rng.normal(size=shape), 1.5, axis)
    assert BestRankNMF().fit(mean + noise).n_components_ == 3


def test_many_smooth_parts_are_not_taken_for_smoothed_noise():
    rng = np.random.default_rng(1)
    parts = np.exp(-(((np.arange(60) - np.linspace(2, 57, 12)[:, None]) / 4.7) ** 2))
    X = rng.normal(rng.exponential(size=(300, 12)) @ parts, 0.03)
    assert BestRankNMF().fit(X).n_components_ == 12


@pytest.mark.parametrize("seed", range(8))
def test_the_order_of_rows_and_predictors_changes_no_coefficient(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(120, 15)) + rng.normal(size=(120, 1))
    predictor = 1 + X[:, :4] @ rng.normal(0, 0.25, 4)
    family = ("poisson", "gaussian", "negative_binomial", "gamma")[seed % 4]
    y = NOISES[seed % 4](rng, np.exp(predictor))
    rows, columns = map(rng.permutation, X.shape)
    plain, shuffled = (
        SparseGLM(family).fit(X, y),
        SparseGLM(family).fit(X[rows][:, columns], y[rows]),
    )
    np.testing.assert_allclose(shuffled.coef_, plain.coef_[columns], atol=1e-6)
    np.testing.assert_allclose(
        shuffled.predict(X[:, columns]), plain.predict(X), rtol=1e-5, atol=1e-6
    )


def test_more_entries_than_32_bits_can_count():
    rng, n = np.random.default_rng(0), 70_000
    rows = np.repeat(np.arange(n), 12)
    columns = 2 * rng.integers(n // 2, size=len(rows)) + rows % 2  # two blocks, interleaved
    X = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (n, n))
    model = BestRankNMF(2, family="poisson")
    winners = model.fit_transform(X).argmax(axis=1)
    assert np.mean((winners != winners[-2]) == np.arange(n) % 2) > 0.99


def empty(*shape):
    return sparse.coo_array(([1.0], ([0], [0])), shape)


@pytest.mark.parametrize(
    ("model", "X", "cause"),
    [
        (BestRankNMF(), empty(2**31 + 1, 5), "20,000,000 rows"),
        (BestRankNMF(), np.broadcast_to(1.0, (10**7, 10**6)), "zeros included"),
        (BestRankNMF(link="log"), empty(10**5, 10**5), "makes the matrix dense"),
        (BestRankNMF(10**9), np.eye(3), "at most 1,000"),
        (SparseGLM(), np.broadcast_to(1.0, (3, 10**9)), "the limit is"),
        (SparseGLM(penalty=0), np.ones((3, 5001)), "need a penalty"),
    ],
)
def test_input_past_a_limit_is_refused_before_it_takes_memory(model, X, cause):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause):
            model.fit(X, np.ones(3))
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()

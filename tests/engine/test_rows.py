from itertools import combinations

import numpy as np
import pytest
import twins
from scipy import optimize, sparse

from unstir.engine.likelihood.families import (
    Gaussian,
    NegativeBinomial,
    Poisson,
    PoissonLognormal,
    QuasiPoisson,
)
from unstir.engine.parallel.blocks import use_threads
from unstir.engine.row_solver.penalties import adaptive_lasso, pull, ridge
from unstir.engine.row_solver.rows import BestSubset, solve_rows

FAMILIES = [Gaussian(4), Poisson(), NegativeBinomial(0.1), PoissonLognormal(0.3), QuasiPoisson(3)]


def mixtures(n_rows=6, n_parts=5, n_columns=150, depth=800, sigma=0.3, seed=0):
    rng = np.random.default_rng(seed)
    parts = rng.gamma(1, 1, n_columns) * rng.lognormal(0, 1, (n_parts, n_columns))
    parts /= parts.sum(axis=1, keepdims=True)
    mean = depth * rng.dirichlet(np.full(n_parts, 0.4), n_rows) @ parts
    return rng.poisson(mean * rng.lognormal(0, sigma, mean.shape)).astype(float), parts


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_agrees_with_direct_quadrature(dtype):
    counts, parts = mixtures(n_rows=3, sigma=0.6)
    fit = solve_rows(counts, parts.astype(dtype), PoissonLognormal(0.6), depth="total")
    twin = [twins.fit_spot(row, parts, 0.6) for row in counts]
    np.testing.assert_allclose(fit.proportions, twin, atol=1e-3)


def test_gaussian_is_nonnegative_least_squares():
    rng = np.random.default_rng(0)
    data, parts = rng.normal(size=(20, 30)), rng.normal(size=(12, 30))
    expected = [optimize.nnls(parts.T, row)[0] for row in data]
    np.testing.assert_allclose(solve_rows(data, parts, Gaussian()).weights, expected, atol=1e-9)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("on", ["proportions", "weights"])
def test_penalised_fit_matches_a_general_optimiser(family, on):
    counts, parts = mixtures(n_rows=3)
    rng = np.random.default_rng(1)
    target, pilot = rng.dirichlet(np.ones(5), (2, 3))
    penalties = [adaptive_lasso(0.5, pilot, on), ridge(3.0, on), pull(40.0, target, on)]
    fit = solve_rows(counts, parts, family, depth=800, penalties=penalties, tolerance=1e-9)
    for i, row in enumerate(counts):

        def objective(weights, i=i, row=row):
            v = weights / weights.sum() if on == "proportions" else weights
            penalty = 0.5 * (v / pilot[i]).sum() + 3 * v @ v + 40 * ((v - target[i]) ** 2).sum()
            return family.terms(row, 800 * weights @ parts).loss.sum() + penalty

        twin = twins.fit_row(objective, 5)
        np.testing.assert_allclose(fit.weights[i], twin.x, atol=2e-4)
        assert fit.objective[i] == pytest.approx(twin.fun, abs=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("depth", [20, 800])
def test_sparse_input_gives_the_dense_answer(family, depth):
    counts, parts = mixtures(n_rows=40, depth=depth)
    counts[3] = 0
    dense, thin = (
        solve_rows(data, parts, family, depth="total", tolerance=1e-9)
        for data in (counts, sparse.csc_array(counts))
    )
    np.testing.assert_allclose(thin.weights, dense.weights, atol=1e-4)
    np.testing.assert_allclose(thin.objective, dense.objective, atol=1e-6)
    assert not dense.weights[3].any()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_masks_equal_leaving_out(family, form):
    counts, parts = mixtures()
    rng = np.random.default_rng(2)
    used, allowed = rng.random(counts.shape) < 0.7, rng.random((6, 5)) < 0.8
    options = {"depth": "total", "tolerance": 1e-9}
    holed = form(np.where(used, counts, np.nan))
    fit = solve_rows(holed, parts, family, entry_weights=used, allowed=allowed, **options)
    assert not fit.weights[~allowed].any()
    for i, row in enumerate(counts):
        alone = solve_rows(row[None, used[i]], parts[allowed[i]][:, used[i]], family, **options)
        np.testing.assert_allclose(fit.weights[i, allowed[i]], alone.weights[0], atol=1e-4)


@pytest.mark.parametrize(("n_parts", "cap"), [(5, None), (6, 2), (10, None), (10, 4)])
def test_best_subset_matches_exhaustive_search(n_parts, cap):
    counts, parts = mixtures(n_rows=30, n_parts=n_parts)
    fit = solve_rows(counts, parts, Poisson(), depth=800, subset=BestSubset("bic", cap))
    charge, best = np.log(150) / 2, np.full(30, np.inf)
    for size in range(1, (cap or n_parts) + 1):
        for chosen in combinations(range(n_parts), size):
            value = solve_rows(counts, parts[list(chosen)], Poisson(), depth=800).objective
            best = np.minimum(best, value + charge * size)
    sizes = (fit.weights > 0).sum(axis=1)
    assert sizes.max() <= (cap or n_parts)
    np.testing.assert_allclose(fit.objective + charge * sizes, best, atol=0.01)


def test_restarts_escape_a_local_minimum_and_repeat():
    # Under heavy tails, either group of columns can be written off as outliers.
    parts = np.tile(np.eye(2), 25)
    counts = np.array([[900.0, 100] * 15 + [100, 900] * 10])
    family, start = PoissonLognormal(0.1), np.array([[100.0, 900]])
    stuck = solve_rows(counts, parts, family, start=start)
    freed, again = (solve_rows(counts, parts, family, start=start, restarts=8) for _ in range(2))
    assert stuck.proportions[0, 0] == pytest.approx(0.1, abs=0.01)
    assert freed.proportions[0, 0] == pytest.approx(0.9, abs=0.01)
    np.testing.assert_array_equal(freed.weights, again.weights)


@pytest.mark.parametrize("family", FAMILIES)
def test_hard_shapes_converge_downhill(family):
    counts, parts = mixtures(n_rows=200, n_parts=49, n_columns=280, depth=300)
    parts[1] = parts[0]
    counts[:20] = np.random.default_rng(3).multinomial(2, parts[5], 20)
    fit = solve_rows(counts, parts.astype(np.float32), family, depth="total")
    assert fit.converged.all()
    assert (np.diff(fit.history) <= 0).all()
    assert fit.history[-1] == pytest.approx(fit.objective.sum())
    np.testing.assert_allclose(fit.proportions.sum(axis=1), 1)


def test_information_is_the_expected_curvature():
    counts, parts = mixtures()
    fit = solve_rows(counts, parts, Poisson(), depth=800, with_information=True)
    mean = 800 * fit.weights @ parts
    np.testing.assert_allclose(fit.gradient, 800 * (1 - counts / mean) @ parts.T, atol=1e-8)
    np.testing.assert_allclose(fit.information, 800**2 * (parts / mean[:, None]) @ parts.T)


@pytest.mark.parametrize("subset", [None, BestSubset("bic")])
def test_held_weights_are_an_offset(subset):
    counts, parts = mixtures()
    start, held = np.tile([30.0, 0, 0, 0, 0], (6, 1)), np.arange(5) == 0
    fit = solve_rows(counts, parts, Gaussian(4), start=start, held=held, subset=subset)
    rest = solve_rows(counts - 30 * parts[0], parts[1:], Gaussian(4), subset=subset)
    np.testing.assert_allclose(fit.weights, np.c_[start[:, 0], rest.weights], atol=1e-6)


def test_a_link_needs_no_start():
    rng, family = np.random.default_rng(0), Poisson(link="log")
    parts = rng.random((3, 60))
    counts = rng.poisson(np.exp([[2, 0, 1]] @ parts))
    twin = twins.fit_row(lambda w: family.terms(counts[0], w @ parts).loss.sum(), 3)
    np.testing.assert_allclose(solve_rows(counts, parts, family).weights[0], twin.x, atol=1e-4)


def test_threads_do_not_change_the_answer():
    counts, parts = mixtures(n_rows=7000)
    fits = []
    for count in (1, 2):
        with use_threads(count):
            fits.append(solve_rows(counts, parts, PoissonLognormal(0.3), restarts=1))
    np.testing.assert_array_equal(fits[0].weights, fits[1].weights)
    np.testing.assert_array_equal(fits[0].history, fits[1].history)

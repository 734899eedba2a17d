from itertools import combinations

import numpy as np
import pytest
from scipy import optimize

from unstir.engine.likelihood.families import NegativeBinomial
from unstir.gcms.compounds.freeform import make_unimodal
from unstir.gcms.peaks.fitting import Stretch, fit_heights, fit_shapes, start_fit
from unstir.gcms.peaks.likelihood import Readings, residuals_of
from unstir.gcms.peaks.scan_sums import curve_information, curve_sums
from unstir.gcms.peaks.selections import columns_of, descending, highest, places
from unstir.gcms.peaks.shape_system import shape_system
from unstir.gcms.peaks.shapes import PeakShape, baseline_curves, draw, no_curves, shape_table

SHAPES = np.array(
    [[20.3, np.log(2.5), 0.22], [24.1, np.log(3.0), -0.31], [33.4, np.log(2.0), 0.02]]
)


def profiles_of(shapes, n_scans):
    return draw(shape_table(), shapes, no_curves(n_scans))


@pytest.fixture
def stretch():
    rng, baseline = np.random.default_rng(0), baseline_curves(60, 60)
    heights = rng.exponential(200, (5, 40)) * (rng.random((5, 40)) < 0.6)
    counts = rng.poisson(draw(shape_table(), SHAPES, baseline).values.T @ heights).astype(float)
    readings = Readings(counts, np.ones((60, 40)), np.zeros((60, 40)), 0.5, 1e-4, 0.0, np.inf)
    expected = PeakShape(np.tile([1.0, 0.0], (60, 1)), np.array([0.5, 0.5]))
    return Stretch(readings, expected, shape_table(), baseline, 30.0, 4.0)


@pytest.fixture
def fit(stretch):
    first = fit_heights(stretch, SHAPES + 0.05, np.zeros((5, 40)), start_fit(stretch).working)
    return fit_heights(stretch, first.shapes, first.regressions.heights, first.working)


@pytest.mark.parametrize("tailing", [-1.2, -0.3, 0.0, 0.12, 0.8])
def test_a_shape_has_the_apex_width_and_tailing_that_it_says(tailing):
    curve = profiles_of(np.array([[2500.0, np.log(100), tailing]]), 5000).values[0]
    assert curve.argmax() == pytest.approx(2500, abs=2)
    assert (curve > 0.5).sum() == pytest.approx(235.5, abs=2)
    front, back = np.abs(np.flatnonzero(curve > 0.1)[[0, -1]] - 2500)
    assert np.log(back / front) == pytest.approx(tailing, abs=0.015)


def test_slopes_match_differences():
    profiles = profiles_of(SHAPES, 60)
    for p, step in enumerate(1e-7 * np.eye(3)):
        change = (profiles_of(SHAPES + step, 60).values - profiles.values) / 1e-7
        np.testing.assert_allclose(profiles.slopes[:, p], change, atol=1e-4)


def test_free_ions_match_nonnegative_least_squares(stretch, fit):
    free = fit_heights(
        stretch._replace(ion_price=0.0), fit.shapes, fit.regressions.heights, fit.working
    )
    for m, root in enumerate(np.sqrt(fit.working.weight).T):
        design, target = fit.profiles.values.T * root[:, None], fit.working.target[:, m] * root
        loss = ((design @ free.regressions.heights[:, m] - target) ** 2).sum()
        assert loss == pytest.approx(optimize.nnls(design, target)[1] ** 2, abs=0.05)


def test_priced_ions_match_trying_every_subset(fit):
    subsets = [list(subset) for n in range(1, 6) for subset in combinations(range(5), n)]
    for m, root in enumerate(np.sqrt(fit.weight).T):
        design, target = fit.profiles.values.T * root[:, None], fit.working.target[:, m] * root
        best = min(optimize.nnls(design[:, s], target)[1] ** 2 + 4 * len(s) for s in subsets)
        used = fit.regressions.heights[:, m] > 0
        ours = ((design @ fit.regressions.heights[:, m] - target) ** 2).sum() + 4 * used.sum()
        assert ours == pytest.approx(min(best, target @ target), abs=0.05)
        variances = np.diag(np.linalg.inv(design[:, used].T @ design[:, used]))
        np.testing.assert_allclose(fit.regressions.variances[used, m], variances, rtol=1e-5)


def test_the_shape_system_is_that_of_the_projected_jacobian(stretch, fit):
    information, pull = np.zeros((9, 9)), np.zeros(9)
    for m, root in enumerate(np.sqrt(fit.weight).T):
        design = (fit.profiles.values[fit.regressions.heights[:, m] > 0] * root).T
        jacobian = (
            (fit.profiles.slopes * fit.regressions.heights[:3, m, None, None]).reshape(9, -1) * root
        ).T
        projected = jacobian - design @ np.linalg.pinv(design) @ jacobian
        information += projected.T @ projected
        pull += jacobian.T @ (residuals_of(stretch.readings, fit.working)[:, m] * root)
    held = stretch.readings.held
    system = shape_system(fit.profiles, held, fit.weight, fit.working, fit.regressions)
    np.testing.assert_allclose(system.information, information, rtol=1e-5, atol=1e-3)
    np.testing.assert_allclose(system.pull, pull, rtol=1e-6)


def test_the_objective_is_the_engines_deviance_plus_prices(stretch, fit):
    terms = NegativeBinomial(1e-4).terms(stretch.readings.counts + 0.5, fit.working.mean + 0.5)
    prices = 3 * 30 + 4 * np.count_nonzero(fit.regressions.heights)
    prior = 5 * np.log1p((fit.shapes[:, 1:] - [1, 0]) ** 2).sum()
    assert fit.objective == pytest.approx(2 * terms.loss.sum() + prices + prior)


def test_steps_never_raise_the_objective_and_reach_the_true_shapes(stretch, fit):
    fits = [fit_shapes(stretch, fit, n, np.inf) for n in range(7)]
    assert (np.diff([one.objective for one in fits]) <= 0).all()
    np.testing.assert_allclose(fits[-1].shapes, SHAPES, atol=0.08)


def test_sums_over_scans_match_matrix_products(fit):
    (values, _, bounds), weight = fit.profiles, fit.weight
    np.testing.assert_allclose(curve_sums(values, bounds, weight), values @ weight)
    np.testing.assert_allclose(curve_information(values, bounds, weight), values**2 @ weight)


def test_selections_match_numpy():
    table = np.random.default_rng(0).integers(0, 9, (30, 30)).astype(float)
    row, chosen = table[0], np.flatnonzero(table[0] > 3)
    assert places(row > 3).tolist() == chosen.tolist()
    assert descending(row, 3.0).tolist() == np.argsort(-row, kind="stable")[: len(chosen)].tolist()
    assert highest(row) == row.argmax()
    np.testing.assert_array_equal(columns_of(table, chosen), table[:, chosen])


def test_unimodal_projection_matches_two_isotonic_regressions():
    rng = np.random.default_rng(1)
    values, weights = np.hanning(30) + rng.normal(0, 0.2, 30), rng.uniform(0.1, 3, 30)
    top = values.argmax()
    rising = optimize.isotonic_regression(values[:top], weights=weights[:top]).x
    falling = optimize.isotonic_regression(values[top:], weights=weights[top:], increasing=False).x
    make_unimodal(values, weights, np.zeros((3, 30)))
    np.testing.assert_allclose(values, [*rising, *falling])

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from scipy import optimize

from unstir.engine.families import NegativeBinomial
from unstir.gcms.fitting import Stretch, fit_heights, fit_shapes, start_fit
from unstir.gcms.freeform import make_unimodal
from unstir.gcms.kernels import Readings
from unstir.gcms.shapes import PeakShape, baseline_curves, profiles_of

SHAPES = np.array(
    [[20.3, np.log(2.5), 0.22], [24.1, np.log(3.0), -0.31], [33.4, np.log(2.0), 0.02]]
)


@pytest.fixture
def fit():
    rng, baseline = np.random.default_rng(0), baseline_curves(60, 60)
    heights = rng.exponential(200, (5, 40)) * (rng.random((5, 40)) < 0.6)
    counts = rng.poisson(profiles_of(SHAPES, 60, baseline).values.T @ heights).astype(float)
    readings = Readings(counts, np.ones((60, 40)), np.zeros((60, 40)), 0.5, 1e-4, 0.0, np.inf)
    expected = PeakShape(np.tile([1.0, 0.0], (60, 1)), np.array([0.5, 0.5]))
    start = start_fit(Stretch(readings, expected, baseline, 30.0))
    first = fit_heights(start.stretch, SHAPES + 0.05, np.zeros((5, 40)), start.working)
    return fit_heights(start.stretch, first.shapes, first.heights, first.working)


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


def test_free_ions_match_nonnegative_least_squares(fit):
    free = fit_heights(replace(fit.stretch, ion_price=0.0), fit.shapes, fit.heights, fit.working)
    for m, root in enumerate(np.sqrt(fit.working.weight).T):
        design, target = fit.profiles.values.T * root[:, None], fit.working.target[:, m] * root
        loss = ((design @ free.heights[:, m] - target) ** 2).sum()
        assert loss == pytest.approx(optimize.nnls(design, target)[1] ** 2, abs=0.05)


def test_priced_ions_match_trying_every_subset(fit):
    subsets = [list(subset) for n in range(1, 6) for subset in combinations(range(5), n)]
    for m, root in enumerate(np.sqrt(fit.weight).T):
        design, target = fit.profiles.values.T * root[:, None], fit.working.target[:, m] * root
        best = min(optimize.nnls(design[:, s], target)[1] ** 2 + 4 * len(s) for s in subsets)
        used = fit.heights[:, m] > 0
        ours = ((design @ fit.heights[:, m] - target) ** 2).sum() + 4 * used.sum()
        assert ours == pytest.approx(min(best, target @ target), abs=0.05)
        variances = np.diag(np.linalg.inv(design[:, used].T @ design[:, used]))
        np.testing.assert_allclose(fit.regressions.variances[used, m], variances, rtol=1e-5)


def test_the_shape_system_is_that_of_the_projected_jacobian(fit):
    information, pull = np.zeros((9, 9)), np.zeros(9)
    for m, root in enumerate(np.sqrt(fit.weight).T):
        design = (fit.profiles.values[fit.heights[:, m] > 0] * root).T
        jacobian = ((fit.profiles.slopes * fit.heights[:3, m, None, None]).reshape(9, -1) * root).T
        projected = jacobian - design @ np.linalg.pinv(design) @ jacobian
        information += projected.T @ projected
        pull += jacobian.T @ (fit.residuals[:, m] * root)
    np.testing.assert_allclose(fit.system.information, information, rtol=1e-5, atol=1e-3)
    np.testing.assert_allclose(fit.system.pull, pull, rtol=1e-6)


def test_the_objective_is_the_engines_deviance_plus_prices(fit):
    terms = NegativeBinomial(1e-4).terms(fit.stretch.readings.counts + 0.5, fit.working.mean + 0.5)
    prices = 3 * 30 + 4 * np.count_nonzero(fit.heights)
    prior = 5 * np.log1p((fit.shapes[:, 1:] - [1, 0]) ** 2).sum()
    assert fit.objective == pytest.approx(2 * terms.loss.sum() + prices + prior)


def test_steps_never_raise_the_objective_and_reach_the_true_shapes(fit):
    fits = [fit_shapes(fit, n) for n in range(7)]
    assert (np.diff([one.objective for one in fits]) <= 0).all()
    np.testing.assert_allclose(fits[-1].shapes, SHAPES, atol=0.08)


def test_unimodal_projection_matches_two_isotonic_regressions():
    rng = np.random.default_rng(1)
    values, weights = np.hanning(30) + rng.normal(0, 0.2, 30), rng.uniform(0.1, 3, 30)
    top = values.argmax()
    rising = optimize.isotonic_regression(values[:top], weights=weights[:top]).x
    falling = optimize.isotonic_regression(values[top:], weights=weights[top:], increasing=False).x
    make_unimodal(values, weights, np.zeros((3, 30)))
    np.testing.assert_allclose(values, [*rising, *falling])

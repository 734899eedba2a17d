import numpy as np
import pytest
import twins
from scipy import stats

from unstir.engine.likelihood.families import (
    Binomial,
    Gamma,
    Gaussian,
    InverseGaussian,
    NegativeBinomial,
    Poisson,
    PoissonLognormal,
    QuasiPoisson,
)
from unstir.engine.row_solver.criteria import price
from unstir.errors import InputError

FAMILIES = [Gaussian(2.5), Poisson(), NegativeBinomial(0.4), PoissonLognormal(0.7)]
COUNTS = np.array([0.0, 1, 2, 7, 30, 64, 65, 129, 300, 5_000, 77_777, 1_000_000])


@pytest.mark.parametrize(
    ("family", "reference"),
    [
        (Gaussian(2.5), lambda y, mean: stats.norm.logpdf(y, mean, np.sqrt(2.5))),
        (Poisson(), stats.poisson.logpmf),
        (NegativeBinomial(0.4), lambda y, mean: stats.nbinom.logpmf(y, 2.5, 2.5 / (2.5 + mean))),
    ],
)
def test_likelihood_matches_scipy(family, reference):
    y, mean = COUNTS[:, None], np.geomspace(1e-6, 1e6, 25)
    np.testing.assert_allclose(family.log_likelihood(y, mean), reference(y, mean), 1e-9, 1e-8)


@pytest.mark.parametrize("sigma", [0.05, 0.14, 0.16, 0.31, 0.8, 2.0])
def test_lognormal_matches_adaptive_quadrature(sigma):
    family, rng = PoissonLognormal(sigma), np.random.default_rng(0)
    for y in COUNTS:
        width = np.sqrt(sigma**2 + 1 / (y + 1))
        offsets = np.r_[width * np.array([-3.1, -2.9, -1, 0.3, 2.9, 3.2]), rng.uniform(-9, 9, 3)]
        means = (y + 1) * np.exp(offsets)
        shift = 1e-2 * width
        low, middle, high = (
            np.array([-twins.lognormal_log_probability(y, m * np.exp(d), sigma) for m in means])
            for d in (-shift, 0, shift)
        )
        np.testing.assert_allclose(-family.log_likelihood(y, means), middle, atol=4e-3)
        slope = family.terms(y, means).slope * means
        np.testing.assert_allclose(slope * width, (high - low) / 2e-2, rtol=0.03, atol=2e-3)


def test_lognormal_probabilities_sum_to_one_but_for_the_far_tail():
    total = np.exp(PoissonLognormal(0.3).log_likelihood(np.arange(20_001.0), 5.0)).sum()
    beyond = twins.SCALE * twins.TAIL / (np.log(20_000 / 5) / 0.3 - 7 / 3)
    assert total + beyond == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_derivatives_are_those_of_the_loss(family):
    y = COUNTS[:9, None]
    mean = (y + 1) * np.random.default_rng(1).lognormal(0, 1, 20)
    step = 1e-5 * mean
    low, middle, high = (family.terms(y, mean + d * step) for d in (-1, 0, 1))
    np.testing.assert_allclose(middle.slope, (high.loss - low.loss) / (2 * step), 1e-5, 1e-6)
    np.testing.assert_allclose(middle.curvature, (high.slope - low.slope) / (2 * step), 1e-3, 1e-6)
    assert (middle.information > 0).all()


@pytest.mark.parametrize("family", FAMILIES)
def test_single_precision_agrees_with_double(family):
    y, mean = COUNTS[:9, None], np.geomspace(1e-4, 1e3, 30)
    single = family.terms(y.astype(np.float32), mean.astype(np.float32))
    assert single.loss.dtype == np.float32
    np.testing.assert_allclose(single.loss, family.terms(y, mean).loss, 1e-5, 1e-4)


@pytest.mark.parametrize(
    ("family", "reference"),
    [
        (Gamma(0.2), lambda y, mean: stats.gamma.logpdf(y, 5, scale=mean / 5)),
        (InverseGaussian(0.2), lambda y, mean: stats.invgauss.logpdf(y, mean / 5, scale=5)),
        (QuasiPoisson(0.5), lambda y, mean: stats.poisson.logpmf(2 * y, 2 * mean)),
    ],
)
def test_scaled_likelihood_matches_scipy(family, reference):
    y, mean = COUNTS[1:9, None], np.geomspace(1e-3, 1e3, 25)
    np.testing.assert_allclose(family.log_likelihood(y, mean), reference(y, mean), 1e-9, 1e-8)


def test_binomial_likelihood_matches_scipy():
    y, mean = np.array([[0.0], [1]]), np.linspace(0.01, 0.99, 9)
    np.testing.assert_allclose(Binomial().log_likelihood(y, mean), stats.bernoulli.logpmf(y, mean))


@pytest.mark.parametrize("kind", [Gaussian, QuasiPoisson, Gamma, InverseGaussian, Binomial])
@pytest.mark.parametrize("link", ["identity", "log", "sqrt", "inverse", "logit"])
def test_derivatives_follow_the_link(kind, link):
    family, y, mean = kind(link=link), np.array([[0.05], [0.5], [1]]), np.linspace(0.1, 0.9, 7)
    predictor, step = family.link_of(mean), 1e-6
    low, middle, high = (family.terms(y, predictor + d * step) for d in (-1, 0, 1))
    np.testing.assert_allclose(family.mean_of(predictor), mean)
    np.testing.assert_allclose(middle.loss, kind().terms(y, mean).loss, atol=1e-12)
    np.testing.assert_allclose(middle.slope, (high.loss - low.loss) / (2 * step), 1e-5, 1e-6)
    np.testing.assert_allclose(middle.curvature, (high.slope - low.slope) / (2 * step), 1e-5, 1e-6)
    exact = family.terms(mean, predictor)
    np.testing.assert_allclose(exact.information, exact.curvature)


def test_dispersion_is_recovered():
    rng = np.random.default_rng(2)
    mean = rng.gamma(2, 4, 20_000)
    samples = {
        Gaussian(9): rng.normal(mean, 3),
        NegativeBinomial(0.25): rng.poisson(mean * rng.gamma(4, 0.25, mean.size)),
        PoissonLognormal(0.5): rng.poisson(mean * rng.lognormal(0, 0.5, mean.size)),
    }
    for truth, y in samples.items():
        assert truth.estimated(y, mean).dispersion == pytest.approx(truth.dispersion, rel=0.05)


@pytest.mark.parametrize(("value", "cause"), [(-1.0, "value -1"), (np.nan, "missing")])
def test_values_out_of_range_are_refused(value, cause):
    with pytest.raises(InputError, match=cause):
        Poisson().terms(np.array([value]), np.ones(1))


def test_prices():
    assert price("BIC", 100, 5) == pytest.approx(np.log(100))
    assert price("ebic", 100, 50) == pytest.approx(2 * np.log(50))
    assert price("mbic", 2, 1) == 0
    with pytest.raises(InputError, match="aic"):
        price("best", 100, 5)

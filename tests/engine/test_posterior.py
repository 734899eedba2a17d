import numpy as np
from scipy import stats

from unstir.engine.row_solver.posterior import UnitPrior, posterior_of


def sampled_posterior(precision, shift, prior, rng, n=400_000):
    """Draw from the prior and weigh by the likelihood."""
    chance = prior.shape / (prior.shape + prior.units)
    units = stats.nbinom.rvs(prior.shape, chance, size=(n, len(shift)), random_state=rng)
    weights = prior.size * rng.normal(units, prior.size_spread * np.sqrt(units))
    blurred = weights + rng.normal(0, prior.blur, weights.shape)
    log_likelihood = blurred @ shift - ((blurred @ precision) * blurred).sum(axis=1) / 2
    share = np.exp(log_likelihood - log_likelihood.max())
    share /= share.sum()
    return share @ weights, share @ weights**2 - (share @ weights) ** 2, share @ (units > 0)


def test_matches_importance_sampling():
    rng = np.random.default_rng(0)
    prior = UnitPrior(np.array([2.0, 1, 0.5]), np.array([0.2, 0.3, 0.25]), 1.0, 0.4, 0.02)
    for coupling, tolerance in ((0.0, 0.01), (0.4, 0.04)):
        precision = 90 * (np.eye(3) * (1 - coupling) + coupling)
        for seen in rng.dirichlet(np.full(3, 0.5), 4):
            found = posterior_of(precision[None], (precision @ seen)[None], prior)
            mean, variance, presence = sampled_posterior(precision, precision @ seen, prior, rng)
            np.testing.assert_allclose(found.mean[0], mean, atol=tolerance / 2)
            np.testing.assert_allclose(found.variance[0] ** 0.5, variance**0.5, atol=tolerance / 2)
            np.testing.assert_allclose(found.presence[0], presence, atol=2 * tolerance)


def test_without_data_it_is_the_prior():
    prior = UnitPrior(np.array([3.0, 0.5, 0.0]), np.array([0.1, 0.2, 0.3]), 2.0, 0.4, 0.01)
    found = posterior_of(np.zeros((1, 3, 3)), np.zeros((1, 3)), prior)
    np.testing.assert_allclose(found.mean[0], [0.3, 0.1, 0], atol=2e-3)
    np.testing.assert_allclose(found.presence[0], [1 - 0.4**2, 1 - 0.8**2, 0], atol=2e-3)

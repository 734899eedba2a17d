"""Slow, obvious versions of the engine's numerics. Tests and benchmarks compare against them."""

import numpy as np
from scipy import integrate, optimize, special, stats

TAIL = 4 / 9 * stats.norm.pdf(3)
SCALE = 1 / (1 + 2 * (1.5 * TAIL - stats.norm.cdf(-3)))


def heavy_tailed(u):
    normal = np.exp(-u * u / 2) / np.sqrt(2 * np.pi)
    return SCALE * np.where(np.abs(u) < 3, normal, TAIL / (np.maximum(np.abs(u), 3) - 7 / 3) ** 2)


def poisson(y, log_rate):
    return np.exp(y * log_rate - np.exp(log_rate) - special.gammaln(y + 1))


def lognormal_log_probability(y, mean, sigma):
    """By adaptive quadrature over the log rate."""
    centre, spread = np.log(max(y, 1)), 1 / np.sqrt(max(y, 1))
    low, high = min(centre - 40 * spread, np.log(mean) - 4 * sigma), centre + 12 * spread
    kinks = np.log(mean) + sigma * np.array([-3, 0, 3])
    breaks = [t for t in [*kinks, *(centre + spread * np.array([-6, 0, 6]))] if low < t < high]
    inside, _ = integrate.quad(
        lambda t: poisson(y, t) * heavy_tailed((t - np.log(mean)) / sigma) / sigma,
        *(low, high),
        points=breaks,
        limit=500,
        epsabs=0,
        epsrel=1e-8,
    )
    below = SCALE * TAIL / ((np.log(mean) - low) / sigma - 7 / 3) if y == 0 else 0
    return np.log(inside + below)


def fit_spot(counts, profiles, sigma, start=None):
    """One spot as SDePER fits it: sums over 2,001 points inside L-BFGS-B. Returns proportions.

    The points reach to 16 rather than 4, and the mass below them is kept, so no tail is lost.
    """
    shifts, step = np.linspace(-16, 16, 2001, retstep=True)
    mass = heavy_tailed(shifts / sigma) / sigma * step
    below = SCALE * TAIL / ((16 + step / 2) / sigma - 7 / 3)
    design = counts.sum() * profiles

    def loss(weights):
        mean = weights @ design
        log_rate = np.log(mean)[:, None] + shifts
        here = poisson(counts[:, None], log_rate) @ mass + below * (counts == 0)
        above = poisson(counts[:, None] + 1, log_rate) @ mass
        return -np.log(here).sum(), -design @ ((counts - (counts + 1) * above / here) / mean)

    start = np.full(len(profiles), 1 / len(profiles)) if start is None else start
    options = {"maxiter": 250, "ftol": 1e-12}
    bounds = [(1e-9, None)] * len(profiles)
    weights = optimize.minimize(loss, start, jac=True, bounds=bounds, options=options).x
    return weights / weights.sum()


def fit_row(objective, n_parts):
    """Minimise any function of nonnegative weights, by finite differences."""
    bounds = [(1e-12, None)] * n_parts
    options = {"ftol": 1e-15, "gtol": 1e-9}
    start = np.full(n_parts, 1 / n_parts)
    return optimize.minimize(objective, start, jac="3-point", bounds=bounds, options=options)

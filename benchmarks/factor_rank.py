"""How often BestRankNMF, told nothing, finds the rank under awkward noise and shapes.

python benchmarks/factor_rank.py [SEEDS]
"""

import sys
import time
from collections import defaultdict

import numpy as np
from scipy import optimize
from scipy.ndimage import gaussian_filter1d

from unstir import BestRankNMF
from unstir.engine.likelihood.families import Poisson
from unstir.engine.row_solver.rows import solve_rows
from unstir.factor import simulate_spike_train


def cases(rng):
    """Name, matrix and true rank."""

    def product(n_rows, n_columns, rank, shape=0.5, decay=1.0):
        weights = rng.gamma(shape, 1 / shape, (n_rows, rank)) * decay ** np.arange(rank)
        return weights @ rng.gamma(shape, 1 / shape, (rank, n_columns))

    mean = rng.exponential(size=(150, 4)) @ gaussian_filter1d(rng.gamma(0.2, 5, (4, 300)), 4)
    noise, counts = rng.normal(size=mean.shape), rng.poisson(5 * mean)
    yield "no noise", mean, 4
    yield "smoothed noise", mean + 0.15 * gaussian_filter1d(noise, 3), 4
    yield "columns of uneven noise", mean + 0.1 * noise * rng.lognormal(0, 0.7, 300), 4
    yield "rows of uneven noise", mean + 0.1 * noise * rng.lognormal(0, 0.7, (150, 1)), 4
    yield "heavy tails", mean + 0.1 * rng.standard_t(3, mean.shape), 4
    yield "additive and relative", mean * rng.lognormal(0, 0.05, mean.shape) + 0.05 * noise, 4
    yield "log-normal", mean * rng.lognormal(0, 0.5, mean.shape), 4
    yield "counts, 40% missing", np.where(rng.random(mean.shape) < 0.4, np.nan, counts), 4
    yield "counts times a gain", 0.37 * counts, 4
    yield "counts over row totals", counts / counts.sum(axis=1, keepdims=True), 4
    mean = product(1000, 400, 6, 0.2) / 6
    level, spread = rng.lognormal(0, 1.5, 400), rng.lognormal(-1.5, 1, 400)
    yield "12 counts a row", rng.poisson(0.03 * mean), 6
    yield "presence or absence", rng.poisson(0.3 * mean) > 0, 6
    yield "overdispersed", rng.poisson(mean * level * rng.gamma(2, 0.5, mean.shape)), 6
    yield (
        "dispersion by column",
        rng.poisson(3 * mean * level * rng.gamma(1 / spread, spread, mean.shape)),
        6,
    )
    yield "12 x 10", rng.normal(product(12, 10, 3, 1), 0.02), 3
    yield "6 x 500", rng.normal(product(6, 500, 3, 1), 0.05), 3
    yield "500 x 8", rng.poisson(200 * product(500, 8, 4)), 4
    yield "rank 25", rng.normal(product(300, 200, 25), 1), 25
    yield "strengths over 100-fold", rng.normal(product(300, 200, 6, decay=0.4), 0.02), 6
    yield "uniform noise alone", rng.random((100, 80)), 1
    yield "sparse noise alone", rng.poisson(0.02, (1000, 500)), 1
    yield "30 x 12, 3 counts an entry", rng.poisson(product(30, 12, 3, 0.4)), 3


def recovered(truth, found):
    truth, found = (x / (np.linalg.norm(x, axis=1, keepdims=True) + 1e-300) for x in (truth, found))
    similarity = truth @ found.T
    return (similarity[optimize.linear_sum_assignment(-similarity)] >= 0.95).sum()


def main(n_seeds=10):
    errors = defaultdict(list)
    for seed in range(100, 100 + n_seeds):
        for name, matrix, rank in cases(np.random.default_rng(seed)):
            errors[name].append(BestRankNMF().fit(matrix).n_components_ - rank)
    for name, misses in errors.items():
        print(f"{name:26} right {misses.count(0)} of {n_seeds}", [f"{m:+}" for m in misses if m])
    print(f"in all {sum(misses.count(0) for misses in errors.values())} of {n_seeds * len(errors)}")
    for seed in range(3):
        train = simulate_spike_train(200, 50, 200, seed=seed)
        model = BestRankNMF().fit(train.counts)
        oracle = solve_rows(train.counts.T, train.shapes[:, train.apexes].T, Poisson()).weights.T
        trace = solve_rows(train.counts.sum(axis=1)[None], train.shapes.T, Poisson()).weights[0]
        start = time.perf_counter()
        held = BestRankNMF().fit(train.counts, W=train.shapes[:, trace > 0])
        seconds = time.perf_counter() - start
        print(
            f"50 peaks: rank {model.n_components_}, "
            f"{recovered(train.spectra, model.components_)} spectra recovered, "
            f"{recovered(train.spectra, held.components_)} from shapes in {seconds:.2f} s, "
            f"{recovered(train.spectra, oracle)} given the true profiles"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

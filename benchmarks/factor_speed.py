"""Time BestRankNMF beside scikit-learn's NMF at its defaults, at the true rank and choosing it.

python benchmarks/factor_speed.py [sparse] [dense] [gaussian] [--seed N] [--no-peer]
"""

import argparse
import time
import warnings

import numpy as np
from scipy import sparse, special
from sklearn.decomposition import NMF

from unstir import BestRankNMF


def mean_factors(rng, n_rows, n_columns, rank):
    """Factors whose product averages 1."""
    return rng.gamma(0.5, 2 / rank, (n_rows, rank)), rng.gamma(0.5, 2, (rank, n_columns))


def sparse_counts(rng):
    weights, parts = mean_factors(rng, 20_000, 2_000, 20)
    blocks = [sparse.csr_array(rng.poisson(0.052 * w @ parts)) for w in np.split(weights, 20)]
    return sparse.vstack(blocks, format="csr").astype(float), 20, "poisson"


def dense_counts(rng):
    weights, parts = mean_factors(rng, 5_000, 500, 30)
    return rng.poisson(20 * weights @ parts).astype(float), 30, "poisson"


def gaussian(rng):
    weights, parts = mean_factors(rng, 5_000, 500, 30)
    return np.maximum(rng.normal(weights @ parts, 0.1), 0), 30, "gaussian"


def loss(matrix, weights, parts, family):
    """Half the deviance, computed alike for both tools."""
    total = 0.0
    for i in range(0, len(weights), 1000):
        block, mean = matrix[i : i + 1000], weights[i : i + 1000] @ parts
        block = block.toarray() if sparse.issparse(block) else block
        poisson = family == "poisson"
        total += (
            special.kl_div(block, np.maximum(mean, 1e-10)).sum()
            if poisson
            else ((block - mean) ** 2).sum() / 2
        )
    return total


def timed(name, model, matrix, family):
    start = time.perf_counter()
    weights = model.fit_transform(matrix)
    seconds = time.perf_counter() - start
    value = loss(matrix, weights, model.components_, family)
    print(
        f"  {name:22} {seconds:7.2f} s  loss {value:13,.1f}"
        f"  rank {model.n_components_:2}  sweeps {model.n_iter_}",
        flush=True,
    )
    return seconds


def main():
    cases = {"sparse": sparse_counts, "dense": dense_counts, "gaussian": gaussian}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=list(cases))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-peer", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for case in arguments.cases:
        matrix, rank, family = cases[case](np.random.default_rng(arguments.seed))
        print(f"{case}: {matrix.shape}, {(matrix != 0).sum() / np.prod(matrix.shape):.0%} filled")
        BestRankNMF(2, family=family).fit_transform(matrix[:2500])  # loads the compiled code
        ours = timed("unstir, rank given", BestRankNMF(rank, family=family), matrix, family)
        search = timed("unstir, nothing given", BestRankNMF(), matrix, family)
        print(f"  choosing the rank and family costs {search / ours:.1f} fits")
        if not arguments.no_peer:
            options = (
                {"beta_loss": "kullback-leibler", "solver": "mu"} if family == "poisson" else {}
            )
            peer = timed("scikit-learn", NMF(rank, random_state=0, **options), matrix, family)
            print(f"  unstir is {peer / ours:.1f} times as fast")


if __name__ == "__main__":
    main()

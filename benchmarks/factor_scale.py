"""Time and memory of a Poisson fit of rank 10 to counts that are 1% filled.

python benchmarks/factor_scale.py [ROWS] [COLUMNS]
"""

import sys
import time
import tracemalloc

import numpy as np
from scipy import sparse

from unstir import BestRankNMF


def counts(n_rows, n_columns, rank=10):
    rng = np.random.default_rng(0)
    parts, blocks = rng.dirichlet(np.full(n_columns, 0.3), rank), []
    for _ in range(n_rows // 5000):
        amounts = rng.poisson(0.0103 * n_columns * rng.dirichlet(np.full(rank, 0.3), 5000))
        rows = np.concatenate([np.repeat(np.arange(5000), column) for column in amounts.T])
        columns = np.concatenate(
            [rng.choice(n_columns, n, p=p) for n, p in zip(amounts.sum(0), parts, strict=True)]
        )
        places = rows.astype(np.int32), columns.astype(np.int32)
        blocks.append(sparse.csr_array((np.ones(len(rows), np.float32), places), (5000, n_columns)))
    return sparse.vstack(blocks, format="csr"), parts


def main(n_rows=200_000, n_columns=20_000):
    matrix, parts = counts(n_rows, n_columns)
    size = matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes
    BestRankNMF(1, family="poisson").fit(matrix[:500])  # loads the compiled code
    tracemalloc.start()
    start, model = time.perf_counter(), BestRankNMF(10, family="poisson")
    model.fit_transform(matrix)
    seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
    cosines = (parts / np.linalg.norm(parts, axis=1, keepdims=True)) @ model.components_.T
    print(f"{matrix.shape}, {size / 1e6:.0f} MB: {seconds:.1f} s, {model.n_iter_} sweeps")
    print(f"peak {1 + peak / size:.2f} times the matrix, itself included")
    print(f"lowest cosine with the truth {cosines.max(axis=1).min():.3f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

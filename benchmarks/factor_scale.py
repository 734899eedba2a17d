"""Time and memory of a fit to counts of rank 10 that are 1% filled, in Python and from disk.

    python benchmarks/factor_scale.py FOLDER [--rows N] [--columns N] [--only python given chosen]

"python" is a Poisson fit at that rank, and counts the arrays. "given" and "chosen" are the whole
command on an h5ad file, with the rank and family or with nothing, and count the whole process.
--only cluster makes the first fit on four local Dask workers, and counts the largest one's process.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import time
import tracemalloc
from pathlib import Path

RANK = 10
OPTIONS = {"given": ["--rank", str(RANK), "--family", "poisson"], "chosen": []}


def write_counts(path, n_rows, n_columns):
    import anndata
    import numpy as np
    from scipy import sparse

    rng = np.random.default_rng(0)
    parts, blocks = rng.dirichlet(np.full(n_columns, 0.3), RANK), []
    for _ in range(n_rows // 5000):
        amounts = rng.poisson(0.0103 * n_columns * rng.dirichlet(np.full(RANK, 0.3), 5000))
        rows = np.concatenate([np.repeat(np.arange(5000), column) for column in amounts.T])
        columns = np.concatenate(
            [rng.choice(n_columns, n, p=p) for n, p in zip(amounts.sum(0), parts, strict=True)]
        )
        places = rows.astype(np.int32), columns.astype(np.int32)
        blocks.append(sparse.csr_array((np.ones(len(rows), np.float32), places), (5000, n_columns)))
    anndata.AnnData(sparse.vstack(blocks, format="csr"), varm={"parts": parts.T}).write_h5ad(path)


def size_of(path):
    import h5py

    with h5py.File(path) as file:
        return sum(array.nbytes for array in file["X"].values())


def in_python(path):
    import anndata
    import numpy as np

    from unstir import BestRankNMF

    data = anndata.read_h5ad(path)
    BestRankNMF(1, family="poisson").fit(data.X[:500])  # loads the compiled code
    tracemalloc.start()
    start, model = time.perf_counter(), BestRankNMF(RANK, family="poisson")
    model.fit_transform(data.X)
    seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
    cosines = model.components_ @ data.varm["parts"] / np.linalg.norm(data.varm["parts"], axis=0)
    print(
        f"python {seconds:5.1f} s, {1 + peak / size_of(path):.2f} times the matrix, itself "
        f"included; lowest cosine with the truth {cosines.max(axis=0).min():.3f}"
    )


def on_cluster(path):
    import anndata
    import numpy as np
    from distributed import Client, LocalCluster

    from unstir import BestRankNMF, use_scheduler

    def peak():  # `ru_maxrss` would start from the parent's
        status = Path("/proc/self/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) / 1024

    counts, model = anndata.read_h5ad(path).X, BestRankNMF(RANK, family="poisson")
    local = model.fit(counts).components_
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=4, **options) as cluster, Client(cluster) as client:
        start = time.perf_counter()
        with use_scheduler(client):
            is_equal = np.array_equal(model.fit(counts).components_, local)
        seconds, most = time.perf_counter() - start, max(client.run(peak).values())
    print(
        f"cluster {seconds:5.1f} s, {most:.0f} MB in a worker; equal to the local fit: {is_equal}"
    )


def from_disk(path, mode):
    start, output = time.perf_counter(), path.with_name(mode)
    process = subprocess.Popen(["unstir", "factor", path, "-q", "-o", output, *OPTIONS[mode]])
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    seconds, peak = time.perf_counter() - start, 1024 * usage.ru_maxrss
    record = json.loads((output / "run.json").read_text())
    print(
        f"{mode:6} {seconds:5.1f} s, {peak / size_of(path):.2f} times the matrix; "
        f"rank {record['chosen']['rank']}, {record['chosen']['family']}, {record['seconds']}"
    )


def in_child(work, *arguments):
    """So that this process stays small: a child's peak memory starts from its parent's."""
    child = multiprocessing.Process(target=work, args=arguments)
    child.start()
    child.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--columns", type=int, default=20_000)
    parser.add_argument("--only", nargs="+", default=["python", *OPTIONS])
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    path = options.folder / f"counts_{options.rows}_{options.columns}.h5ad"
    if not path.exists():
        in_child(write_counts, path, options.rows, options.columns)
    print(f"{options.rows:,} x {options.columns:,}, {size_of(path) / 1e6:.0f} MB", flush=True)
    for mode in options.only:
        if mode not in OPTIONS:
            in_child({"python": in_python, "cluster": on_cluster}[mode], path)
        else:
            from_disk(path, mode)


if __name__ == "__main__":
    main()

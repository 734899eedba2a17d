"""The whole default pipeline beside FlashDeconv, warm, on a simulated slide.

    python benchmarks/deconvolve.py PEER_PYTHON [SPOTS [GENES [TYPES]]]

FlashDeconv needs an older numba, so PEER_PYTHON is that of another environment, with
`flashdeconv` and `anndata`. Each tool runs in a process of its own, on the same sparse counts.
"""

import resource
import subprocess
import sys
import tempfile
import time

import anndata
import numpy as np


def run_unstir(slide, reference):
    from unstir.spatial import deconvolve

    return deconvolve(slide, reference, "cell_type").proportions.to_numpy()


def run_flashdeconv(slide, reference):
    from flashdeconv import FlashDeconv

    means = reference.to_df().groupby(reference.obs["cell_type"], observed=True).mean()
    return FlashDeconv().fit_transform(slide.X, means.to_numpy(), slide.obsm["spatial"])


def measure(tool, folder):
    slide, reference = (anndata.read_h5ad(f"{folder}/{name}.h5ad") for name in ("slide", "cells"))
    times = []
    for _ in range(4):
        start = time.perf_counter()
        found = TOOLS[tool](slide, reference)
        times.append(time.perf_counter() - start)
    error = np.sqrt(((found - slide.obsm["truth"].to_numpy()) ** 2).mean(axis=1)).mean()
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{tool:12} {np.median(times[1:]):6.2f} s  {memory:5.0f} MB  RMSE {error:.4f}")


def write_inputs(folder, n_spots=20_000, n_genes=1020, n_types=12):
    from unstir.spatial import simulate

    slide, reference = simulate(n_spots, n_genes, n_types, counts_per_cell=200)
    slide.write_h5ad(f"{folder}/slide.h5ad")
    reference.write_h5ad(f"{folder}/cells.h5ad")


TOOLS = {"unstir": run_unstir, "FlashDeconv": run_flashdeconv}

if sys.argv[1] in TOOLS:
    measure(*sys.argv[1:])
elif sys.argv[1] == "simulate":
    write_inputs(sys.argv[2], *map(int, sys.argv[3:]))
else:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, __file__, "simulate", folder, *sys.argv[2:]], check=True)
        for tool, python in zip(TOOLS, (sys.executable, sys.argv[1]), strict=True):
            subprocess.run([python, __file__, tool, folder], check=True)

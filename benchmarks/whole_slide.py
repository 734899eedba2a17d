"""A Visium HD slide from disk to disk: time of each stage, peak memory, and time to merely read.

    python benchmarks/whole_slide.py FOLDER [BINS]

The inputs, about 3 GB at the default 700,000 bins, are simulated into FOLDER once.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

GENES, TYPES, CELLS = 18_000, 30, 200_000


def draw(rng, profiles, types, depth):
    """`depth` counts in each row, a share of them from each of its `types`."""
    urns = [rng.choice(GENES, 1 << 21, p=profile).astype(np.int32) for profile in profiles]
    urns, blocks = np.array(urns), []
    for part in np.array_split(types, len(types) // 10_000 + 1):
        owners = np.repeat(part, depth // part.shape[1], axis=1)
        genes = np.sort(urns[owners, rng.integers(1 << 21, size=owners.shape)], axis=1)
        starts = np.arange(len(part) + 1, dtype=np.int32) * genes.shape[1]
        block = sparse.csr_array(
            (np.ones(genes.size, "f4"), genes.ravel(), starts), (len(part), GENES)
        )
        block.sum_duplicates()
        blocks.append(block)
    return sparse.vstack(blocks, format="csr")


def simulate(folder, n_bins):
    rng = np.random.default_rng(0)
    markers = (rng.random((TYPES, GENES)) < 0.02) * rng.gamma(4, 0.5, (TYPES, GENES))
    means = np.exp(rng.normal(0, 1.5, GENES) + rng.normal(0, 0.3, markers.shape) + markers)
    seen = means * rng.lognormal(0, 0.6, GENES)
    means, seen = (x / x.sum(axis=1, keepdims=True) for x in (means, seen))
    genes = pd.DataFrame(index=[f"Gene{g}" for g in range(GENES)])
    labels = rng.integers(TYPES, size=(CELLS, 1))
    about = pd.DataFrame({"type": pd.Categorical(labels[:, 0] + 10)}, np.arange(CELLS).astype(str))
    anndata.AnnData(draw(rng, means, labels, 1000), about, genes).write_h5ad(folder / "cells.h5ad")
    points = np.column_stack(np.divmod(np.arange(n_bins), round(n_bins**0.5)))
    field = (np.sin(points / 90) @ [4, 5] + points.sum(axis=1) / 60)[:, None]
    types = (field + rng.normal(0, 0.8, (n_bins, 2))).astype(int) % TYPES
    bins = pd.DataFrame(index=[f"s_{x}_{y}" for x, y in points])
    slide = anndata.AnnData(
        draw(rng, seen, types, 300), bins, genes, obsm={"spatial": 8.0 * points}
    )
    slide.write_h5ad(folder / "slide.h5ad")
    np.save(folder / "truth.npy", types)


folder = Path(sys.argv[1])
if not (folder / "truth.npy").exists():
    folder.mkdir(parents=True, exist_ok=True)
    simulate(folder, int(sys.argv[2]) if sys.argv[2:] else 700_000)
    sys.exit("The inputs are ready; run again to time.")

start = time.perf_counter()
options = "--reference", folder / "cells.h5ad", "--labels", "type", "-o", folder / "out", "--quiet"
process = subprocess.Popen(["unstir", "deconvolve", folder / "slide.h5ad", *options])
_, status, usage = os.wait4(process.pid, 0)
print(f"status {status}: {time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1024:.0f} MB")
print(json.loads((folder / "out" / "run.json").read_text())["seconds"])

start = time.perf_counter()
for name in ("slide", "cells"):
    anndata.read_h5ad(folder / f"{name}.h5ad")
print(f"merely reading: {time.perf_counter() - start:.1f} s")
truth = np.eye(TYPES, dtype="f4")[np.load(folder / "truth.npy")].mean(axis=1)
found = anndata.read_h5ad(folder / "out" / "deconvolution.h5ad").X
print(f"RMSE {np.sqrt(((found - truth) ** 2).mean(axis=1)).mean():.4f}")

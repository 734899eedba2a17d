"""Imputation: its error on held-out spots beside SDePER's rule, and its time and memory.

python benchmarks/impute.py [CASE...]
"""

import resource
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from unstir import spatial
from unstir.spatial.downstream.interpolation import Interpolator


def sdeper_rule(points, values, places, step=0.4):
    """Each grid point takes its nearest spot, then one step of the fixed kernel."""
    offsets = np.array([(i, j) for i in range(-2, 3) for j in range(-2, 3)]) * step
    squares = (offsets**2).sum(axis=1)
    weights = np.exp(-squares / (2 * 0.35**2)) * (squares <= 1)
    distances, nearest = KDTree(points).query(places[:, None] + offsets, 4)
    ties = distances <= distances[..., :1] + 1e-9
    start = (values[nearest] * ties[..., None]).sum(axis=2) / ties.sum(axis=2)[..., None]
    return np.einsum("pok,o->pk", start, weights / weights.sum())


def held_out_errors(case, seed):
    counts, truth, points = (
        pd.read_csv(case / f"{name}.csv.gz", index_col=0)
        for name in ("spatial_counts", "truth", "coords")
    )
    held = np.random.default_rng(seed).permutation(len(counts)) < len(counts) / 5
    fit = spatial.deconvolve(
        counts[~held], case / "ref_counts.csv.gz", case / "ref_labels.csv.gz", coordinates=points
    )
    known, places = fit.proportions.dropna(), points.loc[counts.index[held]].to_numpy(float)
    kernel = Interpolator(points.loc[known.index].to_numpy(float), known.to_numpy())
    ours = kernel.predict(*kernel.nearest(places), spatial.impute(fit).bandwidths.to_numpy())
    theirs = sdeper_rule(points.loc[known.index].to_numpy(float), known.to_numpy(), places)
    wanted = truth.loc[counts.index[held], known.columns].to_numpy()
    return [np.sqrt(((found - wanted) ** 2).mean(axis=1)).mean() for found in (ours, theirs)]


slide, _ = spatial.simulate(5000, 200, 12)
options = {"coordinates": slide.obsm["spatial"], "genes": slide.var_names[:20]}
spatial.impute(slide.obsm["truth"], slide, factor=1, **options)
start = time.perf_counter()
result = spatial.impute(slide.obsm["truth"], slide, factor=10.8, **options)
seconds, memory = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(f"5,000 spots to {len(result.points):,} points: {seconds:.1f} s, {memory / 1024:.0f} MB")

for case in map(Path, sys.argv[1:]):
    ours, theirs = np.mean([held_out_errors(case, seed) for seed in range(3)], axis=0)
    print(f"{case.name:22} unstir {ours:.4f}  SDePER's rule {theirs:.4f}")

"""The per-spot fit on one core, beside direct quadrature inside L-BFGS-B.

    python benchmarks/row_solver.py [CASE]

CASE is a folder like shared/data/spatial/starmap_internal; without it the slide is simulated.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

from unstir import use_threads
from unstir.engine.likelihood.families import PoissonLognormal
from unstir.engine.row_solver.rows import proportions_of, solve_rows
from unstir.spatial import simulate

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from twins import fit_spot

SIGMA, TWIN_SPOTS = 0.5, 12

if sys.argv[1:]:
    spots, cells, labels = (
        pd.read_csv(Path(sys.argv[1]) / f"{name}.csv.gz", index_col=0)
        for name in ("spatial_counts", "ref_counts", "ref_labels")
    )
else:
    slide, reference = simulate(600, 1020, 12)
    spots, cells, labels = slide.to_df(), reference.to_df(), reference.obs
profiles = proportions_of(cells.groupby(labels.iloc[:, 0], observed=True).sum().to_numpy() + 0.5)
counts = np.ascontiguousarray(np.tile(spots[cells.columns], (20, 1)), np.float32)

with use_threads(1):
    times = []
    for _ in range(4):
        start = time.perf_counter()
        fit = solve_rows(counts, profiles.astype("f4"), PoissonLognormal(SIGMA), depth="total")
        times.append((time.perf_counter() - start) / len(counts))
    start = time.perf_counter()
    twin = [fit_spot(row.astype(float), profiles, SIGMA) for row in counts[:TWIN_SPOTS]]
    slow = (time.perf_counter() - start) / TWIN_SPOTS

print(f"unstir {min(times) * 1e6:.1f} us a spot, twin {slow:.2f} s: {slow / min(times):,.0f} times")
print(
    f"largest difference in a proportion: {np.abs(fit.proportions[:TWIN_SPOTS] - twin).max():.1e}"
)

"""Recovery, false compounds and areas on simulated runs of many kinds.

python benchmarks/gcms_accuracy.py [SEEDS]
"""

import sys

import numpy as np
from scipy.optimize import linear_sum_assignment

from unstir.gcms import deconvolve, simulate

RUNS = {
    "plain": {},
    "crowded": {"spectra": 90},
    "narrow, skewed": {"width": 1.2, "skew": 0.9, "n_scans": 500},
    "wide": {"width": 12, "n_scans": 3000, "bleed": 8e3},
    "fronting": {"tailing": -1.0},
    "threshold": {"threshold": 150},
    "saturated": {"ceiling": 4e4},
    "heavy bleed": {"bleed": 5e5},
    "very tall": {"areas": np.geomspace(1e6, 1e10, 30)[np.arange(30) * 7 % 30], "tailing": 1.0},
    "faint": {"areas": np.full(30, 6e4)},
    "no compounds": {"spectra": 0},
}


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def main(n_seeds):
    print("| run | compounds | recovered | reported | median area error | median bias |")
    print("|---|---|---|---|---|---|")
    for name, settings in RUNS.items():
        n_true, n_reported, errors = 0, 0, []
        for seed in range(n_seeds):
            truth = simulate(**settings, seed=seed)
            found = deconvolve(truth.run)
            cosines = unit(truth.spectra.to_numpy()) @ unit(found.spectra.to_numpy()).T
            rows, columns = linear_sum_assignment(-cosines)
            ratios = (
                found.compounds["area"].to_numpy()[columns] / truth.compounds["area"].iloc[rows]
            )
            errors += list(ratios[cosines[rows, columns] >= 0.95] - 1)
            n_true, n_reported = n_true + len(cosines), n_reported + len(found.compounds)
        areas = f"{np.median(np.abs(errors)):.1%} | {np.median(errors):+.1%}" if errors else " | "
        print(f"| {name} | {n_true} | {len(errors)} | {n_reported} | {areas} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3)

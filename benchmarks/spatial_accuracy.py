"""Error, coverage and presence calls on slides with known answers, and on simulated ones.

    python benchmarks/spatial_accuracy.py CASES [--cvae] [--rctd PYTHON --cache DIR] [--only TEXT]

CASES holds a folder for each slide, with `case.json`, counts, labels, positions and the truth.
PYTHON is an interpreter with rctd-py. That is slow, so its answers are kept in DIR, and presence
is scored for all methods on the same 300 random spots.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from unstir.spatial import deconvolve, simulate

SCORED_SPOTS = 300
THRESHOLDS = np.arange(0.01, 0.4, 0.01)
SIMULATED = {
    "simulated": {},
    "simulated, same platform": {"platform_effect": 0},
    "simulated, 2 shallow cells": {"cells_per_spot": 2, "counts_per_cell": 50},
    "simulated, 15 types": {"n_types": 15, "cells_per_spot": 10},
}


def slides(cases: Path) -> Iterator[tuple[str, AnnData, AnnData]]:
    for path in sorted(cases.glob("*/case.json")):
        names = "spatial_counts", "ref_counts", "ref_labels", "coords", "truth"
        counts, cells, labels, coordinates, truth = (
            pd.read_csv(path.with_name(f"{name}.csv.gz"), index_col=0).rename(index=str)
            for name in names
        )
        slide, reference = AnnData(counts.astype(np.float32)), AnnData(cells.astype(np.float32))
        slide.obsm["spatial"] = coordinates.loc[counts.index, ["x", "y"]].to_numpy(float)
        slide.obsm["truth"] = truth.loc[counts.index].sort_index(axis=1)
        slide.uns["best peer"] = min(json.loads(path.read_text())["peers"].values())
        reference.obs["cell_type"] = labels.iloc[:, 0].astype(str)
        yield path.parent.name, slide, reference
    for seed, (name, options) in enumerate(SIMULATED.items(), 10):
        yield name, *simulate(**options, seed=seed)


def rmse(truth: np.ndarray, found: np.ndarray) -> float:
    return np.sqrt(((truth - np.nan_to_num(found)) ** 2).mean(axis=1)).mean()


def f1(present: np.ndarray, called: np.ndarray) -> float:
    return 2 * (present & called).sum() / (present.sum() + called.sum())


def scored_spots(slide: AnnData) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(slide.n_obs)[:SCORED_SPOTS])


def rctd_answers(slide: AnnData, reference: AnnData, python: Path, saved: Path) -> dict:
    if not saved.exists():
        saved.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as folder:
            files = Path(folder, "slide.h5ad"), Path(folder, "cells.h5ad")
            AnnData(slide[scored_spots(slide)].to_df()).write_h5ad(files[0])
            reference.write_h5ad(files[1])
            script = Path(__file__).with_name("spatial_rctd.py")
            subprocess.run([python, script, *files, saved], check=True, stdout=sys.stderr)
    return dict(np.load(saved))


def scores(name: str, slide: AnnData, reference: AnnData, args: argparse.Namespace) -> dict:
    truth, result = slide.obsm["truth"].to_numpy(), deconvolve(slide, reference, "cell_type")
    row = {"RMSE": rmse(truth, result.proportions), "best peer": slide.uns.get("best peer")}
    if args.cvae:
        start = time.perf_counter()
        other = deconvolve(slide, reference, "cell_type", platform="cvae")
        row |= {"CVAE": rmse(truth, other.proportions), "CVAE s": time.perf_counter() - start}
    covered = ((result.lower <= truth + 1e-6) & (result.upper >= truth - 1e-6)).to_numpy()
    row |= {"cover": covered.mean(), "cover present": covered[truth > 0].mean()}
    # An interval that holds zero covers at least the probability of absence.
    row["least cover"] = np.nanmean(np.maximum(0.9, 1 - result.presence_probability.to_numpy()))
    present = truth[scored_spots(slide)] > 0
    row["F1"] = f1(present, result.presence.to_numpy()[scored_spots(slide)] > 0)
    if args.rctd:
        peer = rctd_answers(slide, reference, args.rctd, args.cache / f"{name}.npz")
        row |= {rule: f1(present, peer[rule] > 0) for rule in ("doublet", "multi")}
        row |= {f"over {cut}": f1(present, peer["weights"] > cut) for cut in (0.01, 0.05, 0.1)}
        row["best cut"] = max(f1(present, peer["weights"] > cut) for cut in THRESHOLDS)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", type=Path)
    parser.add_argument("--cvae", action="store_true")
    parser.add_argument("--rctd", type=Path)
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir(), "rctd-answers"))
    parser.add_argument("--only", default="", help="slides whose name holds this text")
    args = parser.parse_args()
    rows = {case[0]: scores(*case, args) for case in slides(args.cases) if args.only in case[0]}
    table = pd.DataFrame.from_dict(rows, orient="index", dtype=float)
    table.loc["mean"] = table.mean(skipna=False)
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()

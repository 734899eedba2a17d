"""Mean F1 against manual gates, over seeds and over altered copies of each data set.

    python benchmarks/cytometry_accuracy.py CASES [--seeds N]

CASES holds a folder for each data set, with `case.json`, the events and `labels.csv.gz`.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from unstir.cytometry import Cohort, PopulationModel


def matched_f1(truth: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Each true population's F1 under the best one-to-one matching. Truth -1 is not scored."""
    counts = pd.crosstab(truth[truth >= 0], found[truth >= 0]).to_numpy()
    scores = 2 * counts / (counts.sum(axis=1)[:, None] + counts.sum(axis=0))
    rows, columns = linear_sum_assignment(-scores)
    return np.bincount(rows, scores[rows, columns], len(scores))


def alterations(events: np.ndarray, truth: np.ndarray, rng: np.random.Generator) -> dict:
    n, d = events.shape
    third, gates = rng.random(n) < 1 / 3, np.unique(truth[truth >= 0])
    half = np.isin(truth, rng.permutation(gates)[: max(len(gates) // 2, 2)])
    return {
        "as given": (events, truth),
        "a third of the events": (events[third], truth[third]),
        "half of the gates": (events[half], truth[half]),
        "markers rescaled": (events * rng.lognormal(0, 0.25, d), truth),
        "3 noise markers": (
            np.c_[events, rng.normal(0, np.median(events.std(axis=0)) / 2, (n, 3))],
            truth,
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    rows = []
    for path in sorted(args.cases.glob("*/case.json")):
        about, case = json.loads(path.read_text()), path.parent
        events = Cohort(case / about["events"], about.get("markers")).events().to_numpy()
        gates = pd.read_csv(case / "labels.csv.gz")["label"]
        truth = np.where(gates == "unassigned", -1, pd.factorize(gates)[0])
        rows.append((case.name, "best peer", max(about["peers"].values())))
        for seed in range(args.seeds):
            for name, (values, known) in alterations(
                events, truth, np.random.default_rng(seed)
            ).items():
                found = PopulationModel(random_state=seed).fit_predict(values)
                rows.append((case.name, name, matched_f1(known, found).mean()))
    scores = pd.DataFrame(rows, columns=["case", "data", "F1"])
    table = scores.pivot_table("F1", "case", "data", sort=False)
    table.insert(2, "worst seed", scores[scores["data"] == "as given"].groupby("case")["F1"].min())
    table.loc["mean"] = table.mean()
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()

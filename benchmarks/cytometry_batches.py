"""How much of a real change survives the alignment of batches, and how much of the batches.

    python benchmarks/cytometry_batches.py [--seeds N] [--peer-python PATH]

Treatment doubles the NK cells and the CD14 of classical monocytes, which alone carry it. The second
batch has other gains and backgrounds, and holds three quarters of the treated samples.
PATH is a Python that has cycombinepy.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from unstir.cytometry import Cohort, PopulationModel, simulate_sample

CHANGES = {"abundances": {"NK": 2}, "levels": {("classical monocyte", "CD14"): 2}}
SHEET = pd.DataFrame(
    {"batch": list("aaaaaaaabbbbbbbb"), "group": list("cccccctttttttt" + "cc")},
    pd.Index([f"s{i}" for i in range(16)], name="sample"),
)
PEER = """
import sys, anndata, cycombinepy, pandas as pd
table = pd.read_parquet(sys.argv[1])
obs = table[["batch", "group"]].set_axis(table.index.astype(str))
values = table.drop(columns=["batch", "group"])
data = anndata.AnnData(values.to_numpy(), obs, pd.DataFrame(index=values.columns))
cycombinepy.batch_correct(data, batch_key="batch", covar=sys.argv[2] or None)
pd.DataFrame(data.layers["cycombine_corrected"], columns=values.columns).to_parquet(sys.argv[1])
"""


def study(seed: int) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray]:
    """Events without and with the batches' effect, and their types."""
    rng = np.random.default_rng(seed)
    gains, backgrounds = rng.lognormal(0, 0.6, 13), rng.uniform(0, 250, 13)
    clean, seen, types = {}, {}, []
    for i, (name, row) in enumerate(SHEET.iterrows()):
        changes = CHANGES if row["group"] == "t" else {}
        sample = simulate_sample(3000, variation=0.15, seed=100 * seed + i, **changes)
        light = sample.intensities
        clean[name] = sample.events
        seen[name] = np.arcsinh(
            (light * gains + backgrounds if row["batch"] == "b" else light) / 150
        )
        types.append(np.asarray(sample.types))
    return *(pd.concat(part).droplevel(1) for part in (clean, seen)), np.concatenate(types)


def effects(events: pd.DataFrame, types: np.ndarray) -> pd.Series:
    """Treated against control with no regard to batch, in the populations that unstir finds."""
    found = PopulationModel().fit_predict(events)
    own = {name: np.bincount(found[types == name] + 1).argmax() - 1 for name in set(types)}
    share = pd.Series(found == own["NK"], events.index).groupby(level=0).mean()
    level = events["CD14"][types == "classical monocyte"].groupby(level=0).median()
    means = (
        pd.DataFrame({"NK": np.log(share / (1 - share)), "CD14": level})
        .groupby(SHEET["group"])
        .mean()
    )
    control = (SHEET["group"][events.index] == "c").to_numpy()
    medians = (
        events[control]
        .groupby([SHEET["batch"][events.index].to_numpy()[control], types[control]])
        .median()
    )
    gap = (medians.loc["a"] - medians.loc["b"]).abs().mean(axis=None)
    return pd.Series(
        {**(means.loc["t"] - means.loc["c"]), "gap": gap, "populations": found.max() + 1}
    )


def by_peer(seen: pd.DataFrame, python: str, covariate: str) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "events.parquet"
        seen.assign(**SHEET.loc[seen.index].to_dict("list")).reset_index(drop=True).to_parquet(path)
        subprocess.run([python, "-c", PEER, path, covariate], check=True)
        return pd.read_parquet(path).set_axis(seen.index)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--peer-python")
    args = parser.parse_args()
    rows = {}
    for seed in range(args.seeds):
        clean, seen, types = study(seed)
        samples = {name: seen.loc[name] for name in SHEET.index}
        ways = {"no batch effect": clean, "uncorrected": seen}
        for name, sheet in (("unstir", SHEET), ("unstir, groups not given", SHEET[["batch"]])):
            ways[name] = Cohort(samples, samples=sheet, batch="batch").events().set_axis(seen.index)
        if args.peer_python:
            ways["cyCombine"] = by_peer(seen, args.peer_python, "group")
        found = {name: effects(events, types) for name, events in ways.items()}
        for name, own in found.items():
            kept = (own / found["no batch effect"])[["NK", "CD14"]].add_suffix(" kept")
            rows[name, seed] = pd.concat([kept, own[["gap", "populations"]]])
    print(pd.DataFrame(rows).T.sort_index().round(3).to_string())


if __name__ == "__main__":
    main()

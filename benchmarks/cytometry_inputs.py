"""Time `unstir cluster` from disk to disk on other kinds of input than a few large FCS files.

    python benchmarks/cytometry_inputs.py FOLDER

FOLDER keeps the simulated files between runs, about 1 GB.
"""

import multiprocessing
import sys
from pathlib import Path

from cytometry_cohort import time_cluster

CASES = {
    "1 million events, parquet": ["events.parquet"],
    "1 million events, CSV": ["events.csv"],
    "1 million events, CSV with a column of text": ["with_text.csv"],
    "384 files of 3,000 events": ["plate"],
    "100 files of 20,000 events, 45 markers": ["wide"],
    "the same, with --write-fcs": ["wide", "--write-fcs"],
}


def simulate(folder: Path) -> None:
    import numpy as np

    from unstir.cytometry import Channel, simulate_sample, write_fcs
    from unstir.io.output import write_table

    for name in ("plate", "wide"):
        (folder / name).mkdir(parents=True)
    events = simulate_sample(1_000_000, seed=11).events
    events.to_parquet(folder / "events.parquet")
    write_table(events, folder / "events.csv", index=False)
    write_table(events.assign(donor="A"), folder / "with_text.csv", index=False)
    for i in range(384):
        simulate_sample(3000, seed=i).write_fcs(folder / f"plate/{i:03}.fcs")
    rng = np.random.default_rng(0)
    carried = rng.random((60, 45)) < 0.3
    channels = [Channel(f"Nd{130 + j}Di", f"CD{j}", 4096) for j in range(45)]
    for i in range(100):
        is_on = carried[rng.integers(60, size=20_000)]
        counts = rng.poisson(np.where(is_on, rng.lognormal(5, 0.4, is_on.shape), 0.7))
        write_fcs(folder / f"wide/{i:03}.fcs", counts, channels)


def main() -> None:
    folder = Path(sys.argv[1])
    if not folder.exists():  # in a child, because a command's peak memory counts this process's
        (child := multiprocessing.Process(target=simulate, args=[folder])).start()
        child.join()
    for case, (name, *options) in CASES.items():
        print(f"{case:44}", time_cluster([folder / name, *options], folder / "out"))


if __name__ == "__main__":
    main()

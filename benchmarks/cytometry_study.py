"""Time `unstir cluster` with cleanup and four batches, on ungated files of 100,000 events.

    python benchmarks/cytometry_study.py FOLDER [--files 100]

FOLDER keeps the simulated files between runs, 0.7 GB.
"""

import argparse
import multiprocessing
from pathlib import Path

from cytometry_cohort import time_cluster


def simulate(files: list[Path]) -> None:
    import numpy as np

    from unstir.cytometry import simulate_sample

    gains = np.random.default_rng(0).lognormal(0, 0.4, (4, 13)).astype(np.float32)
    for i, file in enumerate(files):
        if not file.exists():
            sample = simulate_sample(100_000, seed=i)
            sample.intensities[:] *= gains[i % 4]
            sample.write_ungated(file, seed=i)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--files", type=int, default=100)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    files, sheet = [args.folder / f"{i:03}.fcs" for i in range(args.files)], args.folder / "s.csv"
    # In a child, because a command's peak memory counts this process's.
    (child := multiprocessing.Process(target=simulate, args=[files])).start()
    child.join()
    sheet.write_text("file,day\n" + "".join(f"{f.name},{i % 4}\n" for i, f in enumerate(files)))
    print(time_cluster([*files, "--samples", sheet, "--batch", "day"], args.folder / "out"))


if __name__ == "__main__":
    main()

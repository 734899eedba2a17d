"""Time `unstir cluster` from disk to disk on FCS files of 500,000 events and 16 channels.

    python benchmarks/cytometry_cohort.py FOLDER [--files 10 100] [--threads 1 2]

FOLDER keeps the simulated files between runs: 3.2 GB for 100, and half as much for the results.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path


def simulate(path: Path, seed: int) -> None:
    """In another process, because a child's peak memory counts its parent's."""
    call = f"simulate_sample(500_000, seed={seed}).write_fcs({str(path)!r})"
    code = f"from unstir.cytometry import simulate_sample; {call}"
    subprocess.run([sys.executable, "-c", code], check=True)


def time_cluster(arguments: list, output: Path) -> str:
    start = time.perf_counter()
    process = subprocess.Popen(["unstir", "cluster", *arguments, "-q", "-o", output])
    usage = os.wait4(process.pid, 0)[2]
    seconds = time.perf_counter() - start
    record = json.loads((output / "run.json").read_text())
    shutil.rmtree(output)
    return (
        f"{seconds:5.1f} s, {usage.ru_maxrss / 1000:.0f} MB, "
        f"{record['chosen']['populations']} populations, {record['seconds']}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--files", type=int, nargs="+", default=[10, 100])
    parser.add_argument("--threads", type=int, nargs="*", default=[1, 2])
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    files = [args.folder / f"{i:03}.fcs" for i in range(max(args.files))]
    for i, file in enumerate(files):
        if not file.exists():
            simulate(file, i) if i < 10 else shutil.copy(files[i % 10], file)
    for count in args.files:
        for threads in args.threads:
            result = time_cluster([*files[:count], f"--threads={threads}"], args.folder / "out")
            print(f"{count:3} files, threads {threads}: {result}")


if __name__ == "__main__":
    main()

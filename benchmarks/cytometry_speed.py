"""Fit and label a million events on 13 markers, beside FlowSOM.

    python benchmarks/cytometry_speed.py [--peer-python PATH] [--events N]

FlowSOM (PyPI `flowsom`) may live in another environment. Each tool runs in a process of its own
on the same array, after a warm-up on 5,000 events, and FlowSOM is told the true count.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def peak_megabytes() -> float:
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def measure(tool: str, folder: Path) -> None:
    events = np.load(folder / "events.npy")
    if tool == "FlowSOM":
        from flowsom.models import FlowSOMEstimator

        def run(values):
            return FlowSOMEstimator(n_clusters=12, seed=0).fit_predict(values)
    else:
        from unstir import use_threads
        from unstir.cytometry import PopulationModel

        def run(values):
            with use_threads(int(tool[-1])):
                return PopulationModel().fit_predict(values)

    run(events[:5000])
    seconds = []
    for _ in range(1 if tool == "FlowSOM" else 3):
        start = time.perf_counter()
        labels = run(events)
        seconds.append(time.perf_counter() - start)
    np.save(folder / "labels.npy", labels)
    print(json.dumps([np.median(seconds), peak_megabytes()]))


def main() -> None:
    from cytometry_accuracy import matched_f1

    from unstir.cytometry import simulate_sample

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peer-python", help="a Python that has flowsom")
    parser.add_argument("--events", type=int, default=1_000_000)
    args = parser.parse_args()
    sample = simulate_sample(args.events, rare_share=0.0005, seed=11)
    tools = {"unstir, threads 1": sys.executable, "unstir, threads 2": sys.executable}
    tools |= {"FlowSOM": args.peer_python} if args.peer_python else {}
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "events.npy"), np.ascontiguousarray(sample.events, float))
        for tool, python in tools.items():
            output = subprocess.check_output([python, __file__, "--measure", tool, folder])
            seconds, megabytes = json.loads(output.splitlines()[-1])
            f1 = matched_f1(sample.types.codes, np.load(Path(folder, "labels.npy")))
            print(
                f"{tool:18} {seconds:6.2f} s {megabytes:6.0f} MB  "
                f"F1 {f1.mean():.3f}, rare {f1[-1]:.3f}"
            )


if __name__ == "__main__":
    measure(sys.argv[2], Path(sys.argv[3])) if "--measure" in sys.argv else main()

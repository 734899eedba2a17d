"""Time whole runs beside PyMassSpec's peak picking, and measure the command's memory.

python benchmarks/gcms_speed.py RUN... [--peer PYTHON]

PYTHON is an interpreter that has PyMassSpec. The peer follows its manual's recipe, and is handed
the binned matrix, so its time holds no reading, binning or imports. The last line is a
simulated batch, with its joint fit, on two threads and on one.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from unstir import use_threads
from unstir.gcms import analyse, deconvolve, read_run, simulate

PEER = """
import sys, time, numpy as np
from pyms.BillerBiemann import BillerBiemann, num_ions_threshold, rel_threshold
from pyms.IntensityMatrix import IntensityMatrix
from pyms.Noise.SavitzkyGolay import savitzky_golay
from pyms.Peak.Function import peak_sum_area
from pyms.TopHat import tophat

run = np.load(sys.argv[1])
matrix = IntensityMatrix(run["seconds"].tolist(), run["masses"].tolist(), run["intensities"])
start = time.perf_counter()
for i in range(matrix.size[1]):
    matrix.set_ic_at_index(i, tophat(savitzky_golay(matrix.get_ic_at_index(i)), struct="1.5m"))
peaks = num_ions_threshold(rel_threshold(BillerBiemann(matrix, points=9, scans=2), 2), 3, 3000)
picked = time.perf_counter() - start
areas = [peak_sum_area(matrix, peak) for peak in peaks]
print(f"{picked:.1f} s for {len(peaks)} peaks, {time.perf_counter() - start:.1f} s with areas")
"""


def time_command(path, folder):
    start = time.perf_counter()
    child = subprocess.Popen(
        [Path(sys.executable).with_name("unstir"), "gcms", path, "-qo", folder]
    )
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1024:.0f} MB"


def time_batch(n_runs=20, n_compounds=70, n_scans=2500):
    """Each run drifts, and lacks a fifth of the compounds."""
    rng, spectra = np.random.default_rng(0), simulate(n_compounds).spectra
    apexes, runs, times = np.sort(rng.uniform(30, n_scans - 40, n_compounds)), [], []
    for seed in range(n_runs):
        areas = rng.lognormal(14.5, 1.2, n_compounds) * (rng.random(n_compounds) < 0.8)
        drifted = apexes + rng.uniform(-5, 5)
        runs.append(simulate(spectra, n_scans=n_scans, apexes=drifted, areas=areas, seed=seed).run)
    analyse(runs[:2])
    for threads in (2, 1):
        with use_threads(threads):
            start = time.perf_counter()
            analyse(runs)
            times.append(time.perf_counter() - start)
    print(f"{n_runs} runs: {times[0]:.2f} s, one thread {times[1] / times[0]:.2f} times that")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--peer")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for path in arguments.runs:  # first, while this process is small: a child inherits its peak
            print(f"{path.name}: the whole command {time_command(path, Path(folder) / 'out')}")
        for path in arguments.runs:
            run, times = read_run(path), []
            for _ in range(2):  # the first call loads the kernels
                start = time.perf_counter()
                found = deconvolve(run)
                times.append(time.perf_counter() - start)
            print(f"{path.name}: deconvolve {min(times):.2f} s, {len(found.compounds)} compounds")
            if arguments.peer:
                saved = Path(folder) / "run.npz"
                np.savez(
                    saved, seconds=60 * run.minutes, masses=run.masses, intensities=run.intensities
                )
                print(f"{path.name}: PyMassSpec ", end="", flush=True)
                subprocess.run([arguments.peer, "-c", PEER, saved], check=True)
    time_batch()


if __name__ == "__main__":
    main()

"""Time every command on a small, a medium and a large simulated input, in a shell and in Python.

    python benchmarks/everything.py FOLDER [--only COMMAND...] [--cold] [--peers PYTHON...]

The large input is ten times the medium one. Each row has the command's wall time, its stages and
peak memory, and the warm Python call on two threads; each is the best of --repeats. The gain of the
second thread is the median, and the quartiles, over --pairs of calls on two threads and on one.
--cold adds the first run ever, from an empty kernel cache. --peers runs the side-by-side scripts,
each with the first of these interpreters that has its peer: flashdeconv, flowsom or PyMassSpec.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

UNSTIR = [sys.executable, "-m", "unstir"]
SCALES = {"small": 1, "medium": 10, "large": 100}
COMMANDS = {
    "deconvolve": "slide.h5ad --reference cells.h5ad --labels cell_type",
    "impute": "deconvolve",
    "niches": "deconvolve",
    "expression": "deconvolve --slide slide.h5ad --genes Gene1,Gene2,Gene3",
    "factor": "matrix.parquet",
    "gcms": "run.csv",
    "cluster": "events.fcs",
    "assign": "cluster/model.json events.fcs",
}
NEEDS = dict.fromkeys(["impute", "niches", "expression"], "deconvolve") | {"assign": "cluster"}
PEERS = {
    "deconvolve": ("flashdeconv", "deconvolve.py {python}"),
    "factor": ("sklearn", "factor_speed.py"),
    "gcms": ("pyms", "gcms_speed.py {run} --peer {python}"),
    "cluster": ("flowsom", "cytometry_speed.py --peer-python {python}"),
}


def write_input(command, scale):
    import pandas as pd

    from unstir import cytometry, factor, gcms, spatial

    if command == "deconvolve":
        slide, cells = spatial.simulate(1500 * scale, 700, 9, seed=21)
        slide.write_h5ad("slide.h5ad")
        cells.write_h5ad("cells.h5ad")
    elif command == "factor":
        factor.simulate(300 * scale, 300, 7, seed=21).matrix.to_parquet("matrix.parquet")
    elif command == "gcms":
        run = gcms.simulate(7 * scale, n_scans=250 * scale, seed=21).run
        table = pd.DataFrame(run.intensities, pd.Index(run.minutes, name="rt_min"), run.masses)
        table.to_csv("run.csv")
    elif command == "cluster":
        cytometry.simulate_sample(50_000 * scale, seed=21).write_fcs("events.fcs")


def time_in_python(command, pairs):
    import numpy as np

    import unstir
    from unstir import cytometry, factor, gcms, spatial

    def cluster():
        cohort = cytometry.Cohort("events.fcs")
        cytometry.label_cohort(cytometry.PopulationModel().fit(cohort), cohort)

    def assign():
        model = cytometry.PopulationModel.load("cluster/model.json")
        cytometry.label_cohort(model, model.open("events.fcs"))

    call = {
        "deconvolve": lambda: spatial.deconvolve("slide.h5ad", "cells.h5ad", "cell_type"),
        "impute": lambda: spatial.impute("deconvolve"),
        "niches": lambda: spatial.find_niches("deconvolve"),
        "expression": lambda: spatial.expression_by_type(
            "deconvolve", "slide.h5ad", "Gene1,Gene2,Gene3"
        ),
        "factor": lambda: factor.factorise(factor.read_matrix("matrix.parquet")),
        "gcms": lambda: gcms.analyse("run.csv"),
        "cluster": cluster,
        "assign": assign,
    }[command]
    call()
    seconds = {2: [], 1: []}
    # In turns, so that a busy spell hits both; and each follows the other as often as itself.
    for threads in ([2, 1, 1, 2] * pairs)[: 2 * pairs]:
        with unstir.use_threads(threads):
            seconds[threads].append(timeit.timeit(call, number=1))
    gains = np.quantile(np.divide(seconds[1], seconds[2]), [0.25, 0.5, 0.75])
    print(min(seconds[2]), min(seconds[1]), *gains)


def timed(arguments, folder, environment=None):
    start = time.perf_counter()
    process = subprocess.Popen(arguments, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def in_child(step, folder, *arguments):
    """So that this process stays small: a child's peak memory starts from its parent's."""
    command = [sys.executable, Path(__file__).resolve(), step, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def prepared(command, size, root):
    """The command line and its folder, which then holds the input and a first result."""
    if command in NEEDS:
        prepared(NEEDS[command], size, root)
    folder = root / size
    folder.mkdir(parents=True, exist_ok=True)
    line = [*UNSTIR, command, *COMMANDS[command].split(), "--quiet", "-o", command]
    if not (folder / command / "run.json").exists():
        in_child("write", folder, command, SCALES[size])
        timed(line, folder)
    return line, folder


def report(command, size, options):
    line, folder = prepared(command, size, options.folder)

    def once():
        seconds, memory = timed(line, folder)
        return seconds, memory, json.loads((folder / command / "run.json").read_text())["seconds"]

    seconds, memory, stages = min((once() for _ in range(options.repeats)), key=lambda run: run[0])
    two, one, low, gain, high = map(float, in_child("time", folder, command, options.pairs).split())
    print(
        f"{command:10} {size:6} {seconds:5.1f} s {memory:5.0f} MB | Python {two:5.2f} s, "
        f"{one:5.2f} s on one thread, gain {gain:.2f} ({low:.2f} to {high:.2f}) | {stages}",
        flush=True,
    )
    if options.cold and size == "small":
        with tempfile.TemporaryDirectory() as cache:
            first, _ = timed(line, folder, {**os.environ, "NUMBA_CACHE_DIR": cache})
        print(f"{command:10} first run ever {first:.1f} s", flush=True)


def compare_with_peer(command, options):
    module, script = PEERS[command]
    probe = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({module!r}))"
    pythons = [*options.peers, sys.executable]
    python = next((x for x in pythons if not subprocess.call([x, "-c", probe])), None)
    print(f"{command} beside {module}:", "" if python else "no interpreter has it", flush=True)
    if python:
        run = prepared("gcms", "medium", options.folder)[1] / "run.csv" if "{run}" in script else ""
        name, *arguments = (word.format(python=python, run=run) for word in script.split())
        subprocess.run([sys.executable, Path(__file__).with_name(name), *arguments], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=COMMANDS, nargs="+", default=COMMANDS)
    parser.add_argument("--sizes", choices=SCALES, nargs="*", default=SCALES)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--pairs", type=int, default=10)
    parser.add_argument("--cold", action="store_true")
    parser.add_argument("--peers", metavar="PYTHON", nargs="*")
    options = parser.parse_args()
    print(f"--help {min(timed([*UNSTIR, '--help'], '.')[0] for _ in range(5)):.2f} s", flush=True)
    for command in options.only:
        for size in options.sizes:
            report(command, size, options)
        if options.peers is not None and command in PEERS:
            compare_with_peer(command, options)


if __name__ == "__main__":
    if sys.argv[1:2] == ["write"]:
        write_input(sys.argv[2], int(sys.argv[3]))
    elif sys.argv[1:2] == ["time"]:
        time_in_python(sys.argv[2], int(sys.argv[3]))
    else:
        main()

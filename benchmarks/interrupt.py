"""Press Ctrl-C at random moments of every command, and time how long it takes to end.

    python benchmarks/interrupt.py FOLDER [--only COMMAND...] [--cold]

FOLDER and its large inputs are those of everything.py. With --cold the kernel cache is empty, so
most moments fall in compiling. The script fails if earlier results change or anything is printed.
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from everything import COMMANDS, prepared, timed


def state_of(folder):
    return {file.name: file.stat().st_mtime_ns for file in folder.iterdir() if file.is_file()}


def delay_at(moment, line, folder, cold):
    """None if the command had already published its results."""
    before = state_of(folder / line[-1])
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | ({"NUMBA_CACHE_DIR": cache} if cold else {})
        process = subprocess.Popen(line, cwd=folder, env=environment, stderr=subprocess.PIPE)
        time.sleep(moment)
        start = time.perf_counter()
        process.send_signal(signal.SIGINT)
        printed = process.communicate()[1].decode()
        delay = time.perf_counter() - start
    after = state_of(folder / line[-1])
    if after.keys() == before.keys() and not after.items() & before.items():
        return None
    if after != before or any(not x.startswith("Warning") for x in printed.splitlines()):
        sys.exit(f"Ctrl-C after {moment:.2f} s of {line} changed results, or printed: {printed}")
    return delay


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=COMMANDS, nargs="+", default=COMMANDS)
    parser.add_argument("--moments", type=int, default=8)
    parser.add_argument("--cold", action="store_true")
    options = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
    for command in options.only:
        line, folder = prepared(command, "large", options.folder)
        step = timed(line, folder)[0] * (2 if options.cold else 1) / options.moments
        moments = [0.05 + step * (i + random.random()) for i in range(options.moments)]
        delays = [x for moment in moments if (x := delay_at(moment, line, folder, options.cold))]
        print(f"{command:10} ended at most {max(delays):.2f} s after {len(delays)} presses")


if __name__ == "__main__":
    main()

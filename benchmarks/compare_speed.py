"""`compare` on 200 samples by 2,000 parts, and on 12 slides by 2,000 genes by 10 types.

python benchmarks/compare_speed.py
"""

import logging
import tempfile
import time

import numpy as np
import pandas as pd

from unstir import spatial
from unstir.compare import compare


def timed(label, work):
    times = []
    for _ in range(2):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    print(f"{label:48} {min(times):6.2f} s", flush=True)


def sheet_of(n):
    columns = {"group": np.resize(["a", "b"], n), "pair": np.arange(n) // 2}
    return pd.DataFrame(columns, pd.Index([f"s{i}" for i in range(n)], name="sample"))


logging.disable(logging.WARNING)
rng, sheet, groups = np.random.default_rng(0), sheet_of(200), {"by": "group", "baseline": "a"}
means = rng.lognormal(3, 1, 2000) * rng.lognormal(0, 0.3, (200, 2000))
means[1::2, :100] *= 1.5
counts = pd.DataFrame(rng.poisson(means), sheet.index)
for unit, paired in (("count", None), ("count", "pair"), ("signal", None)):
    timed(
        f"200 x 2,000, {unit}{', paired' * bool(paired)}",
        lambda unit=unit, paired=paired: compare(counts, sheet, **groups, unit=unit, paired=paired),
    )

sheet = sheet_of(12)
slides = {
    name: spatial.simulate(2000, 2000, 10, donor=i + 1)[0] for i, name in enumerate(sheet.index)
}
shares = spatial.deconvolve(slides, spatial.simulate(9, 2000, 10)[1], "cell_type")
with tempfile.TemporaryDirectory() as folder:
    timed(
        "12 slides of 2,000 spots, files and report too",
        lambda: compare(spatial.rates_by_type(shares), sheet, **groups).write(folder),
    )

"""SDePER's estimator at its defaults: error against the truth and time, without and with the CVAE.

python benchmarks/sdeper_estimator.py CASE_FOLDER... [--no-cvae]
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

from unstir.spatial import deconvolve

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("cases", nargs="+", type=Path)
parser.add_argument("--no-cvae", action="store_true")
arguments = parser.parse_args()

for case in arguments.cases:
    names = "spatial_counts", "ref_counts", "ref_labels", "coords", "truth"
    slide, cells, labels, places, truth = (
        pd.read_csv(case / f"{name}.csv.gz", index_col=0) for name in names
    )
    for use_cvae in (False, True)[: 2 - arguments.no_cvae]:
        # On a small panel, SDePER's filter would drop most cells.
        flags = {"use_cvae": use_cvae, "filter_cell": cells.shape[1] > 1000}
        start = time.perf_counter()
        result = deconvolve(
            slide, cells, labels, coordinates=places, method="sdeper", sdeper=flags, seed=383
        )
        seconds = time.perf_counter() - start
        found = result.proportions.reindex_like(truth).fillna(0)
        error = np.sqrt(((found - truth) ** 2).mean(axis=1)).mean()
        print(f"{case.name:22} CVAE {use_cvae!s:5}  RMSE {error:.3f}  {seconds:5.1f} s")

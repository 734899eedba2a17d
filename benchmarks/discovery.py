"""Drop each common type from the reference, and see whether --discover brings it back.

python benchmarks/discovery.py CASES
"""

import logging
import sys
from pathlib import Path

import pandas as pd

from unstir.spatial import deconvolve

logging.disable(logging.WARNING)
correlations = []
for path in sorted(Path(sys.argv[1]).glob("*/case.json")):
    counts, cells, labels, points, truth = (
        pd.read_csv(path.with_name(f"{name}.csv.gz"), index_col=0)
        for name in ("spatial_counts", "ref_counts", "ref_labels", "coords", "truth")
    )
    types = labels.iloc[:, 0]
    for dropped in [None, *truth.columns[truth.mean() >= 0.1]]:
        kept = types[types != dropped]
        result = deconvolve(counts, cells.loc[kept.index], kept, coordinates=points, discover=True)
        added = result.proportions.filter(like="Unknown")
        line = f"{path.parent.name:20} without {dropped!s:12} added {added.shape[1]}"
        if dropped:
            correlations.append(added.corrwith(truth[dropped]).max() if added.shape[1] else 0)
            line += f", correlation {correlations[-1]:.2f}"
        print(line)
print(f"{sum(r >= 0.8 for r in correlations)} of {len(correlations)} came back at 0.8 or more")

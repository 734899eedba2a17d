"""Rows that repeat another, maybe at another scale. Their shared noise would pass for a part."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from unstir.engine.arrays import Array, Matrix, dense

_SAME = 1e-6  # relative; a copy may have passed through single precision
_FEWEST_VALUES = 8  # distinct ones; rows with fewer may be equal by chance, or by design


class Copies(NamedTuple):
    """Row `places[i]` is `ratios[i]` times row `originals[i]`."""

    places: Array = np.zeros(0, int)
    originals: Array = np.zeros(0, int)
    ratios: Array = np.zeros(0)

    def fill_in(self, factor: Array) -> None:
        factor[self.places] = factor[self.originals] * self.ratios[:, None]


def copies_in(matrix: Matrix, sums: Array, keys: Array) -> Copies:
    """`keys` are weighted sums; a copy's stands to its plain sum as the original's does."""
    is_used = (sums > 0) & (keys > 0)
    if sparse.issparse(matrix) and is_used.any():  # nearly empty rows are alike by the thousand
        is_used &= matrix.astype(bool).sum(axis=1) >= _FEWEST_VALUES - 1
    used = np.flatnonzero(is_used)
    marks = keys[used] / sums[used]
    order = used[np.argsort(marks, kind="stable")]
    is_alike = np.diff(np.log(np.sort(marks))) < _SAME / len(sums)
    edges = np.flatnonzero(np.diff(np.r_[False, is_alike, False])).reshape(-1, 2)
    found, typical = [], np.median(sums[used]) if len(used) else 1  # another scale has other noise
    for first, last in edges:
        group = order[first : last + 1]
        original = group[np.abs(np.log(sums[group] / typical)).argmin()]
        if len(np.unique(values := dense(matrix[[original]])[0])) >= _FEWEST_VALUES:
            for place in group[group != original]:
                ratio = sums[place] / sums[original]
                if np.allclose(dense(matrix[[place]])[0], ratio * values, _SAME, 0):
                    found.append((place, original, ratio))
    return Copies(*map(np.array, zip(*found, strict=True)))

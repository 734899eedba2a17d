"""Each population's medians in a sample that is read block by block.

A sample of one block gets exact medians. Of a longer one, each block leaves a few quantiles, and
the median of them all, weighted by their events, is within a per cent of the middle in rank.
"""

import numpy as np

from unstir.engine.arrays import Array

QUANTILES = 49  # odd, so that the median is among them


def quantiles(values: Array, groups: Array, n_groups: int, n_quantiles: int) -> Array:
    """Evenly spaced ones, (groups, quantiles, columns). Group -1 and NaN are passed over."""
    order = np.argsort(groups.astype(np.int16), kind="stable")
    ends = np.searchsorted(groups[order], np.arange(n_groups + 1))
    columns, levels = values.T.take(order, axis=1), (np.arange(n_quantiles) + 0.5) / n_quantiles
    out = np.full((n_groups, n_quantiles, len(columns)), np.nan, np.float32)
    for group in np.flatnonzero(np.diff(ends)):
        part = np.sort(columns[:, ends[group] : ends[group + 1]])
        last = np.maximum((part == part).sum(axis=1, keepdims=True) - 1, 0)
        places = np.clip(levels * (last + 1) - 0.5, 0, last)
        low, high = (
            np.take_along_axis(part, f(places).astype(int), 1) for f in (np.floor, np.ceil)
        )
        out[group] = (low / 2 + high / 2).T
    return out


def pooled_medians(parts: Array, counts: Array) -> Array:
    """(groups, columns) from the parts' `quantiles` and their `counts`, (parts, groups)."""
    n_parts, n_groups, n_quantiles, n_columns = parts.shape
    values = parts.transpose(1, 3, 0, 2).reshape(n_groups, n_columns, n_parts * n_quantiles)
    weights = np.repeat(counts.T, n_quantiles, axis=1)[:, None] * ~np.isnan(values)
    order = values.argsort(axis=2)
    values, below = np.take_along_axis(values, order, 2), np.take_along_axis(weights, order, 2)
    below = below.cumsum(axis=2)
    half = below[..., -1:] / 2
    low, high = (
        np.take_along_axis(values, is_past.argmax(axis=2, keepdims=True), 2)[..., 0]
        for is_past in (below >= half, below > half)
    )
    return np.asarray(low / 2 + high / 2)

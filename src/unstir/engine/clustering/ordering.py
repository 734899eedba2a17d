"""Orders of rows and columns that follow from the values, so a seed draws alike in any order."""

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.parallel.blocks import map_blocks, map_items

_BLOCK_ROWS = 65536
_BUCKET_ROWS, _MOST_BUCKETS = 100_000, 4
_INFINITY = 7654.321  # any number that data are unlikely to hold


def column_order(values: Array) -> Array:
    """By the sum of each column's bits, which is exact in any order of the rows."""

    def work(rows: slice) -> Array:
        with np.errstate(over="ignore"):
            bits = np.asarray(values[rows], np.float32).view(np.int32)
        return np.asarray(np.einsum("ij->j", bits, dtype=np.int64))

    sums = np.sum(map_blocks(work, len(values), _BLOCK_ROWS), axis=0)
    return np.argsort(sums, kind="stable")


def row_order(values: Array, columns: Array) -> Array:
    """The rows without NaN, along a direction that is fixed for this order of the columns."""
    direction = np.empty(len(columns))
    direction[columns] = np.random.default_rng(0).uniform(1, 2, len(columns))
    places = np.empty(len(values))

    def project(rows: slice) -> None:
        block = values[rows]
        with np.errstate(invalid="ignore", over="ignore"):
            places[rows] = block @ direction
            odd = np.flatnonzero(~np.isfinite(places[rows]))
            finite = np.nan_to_num(block[odd], nan=np.nan, posinf=_INFINITY, neginf=-_INFINITY)
            places[rows][odd] = finite.clip(-1e300, 1e300) @ direction

    map_blocks(project, len(values), _BLOCK_ROWS)
    return _argsort(places)


def _argsort(keys: Array) -> Array:
    """On threads, each with a range of the keys. NaN is in none."""
    few = np.sort(keys[:: len(keys) // 1000 + 1])
    few = few[np.isfinite(few)]
    count = min(len(keys) // _BUCKET_ROWS + 1, _MOST_BUCKETS, len(few) + 1)
    edges = [-np.inf, *few[len(few) * np.arange(1, count) // count], np.inf]

    def members(i: int) -> Array:
        return np.flatnonzero((keys >= edges[i]) & (keys < edges[i + 1]))

    buckets = map_items(members, range(count))
    starts = np.cumsum([0, *map(len, buckets)])
    order = np.empty(starts[-1], np.int64)

    def sort(i: int) -> None:
        order[starts[i] : starts[i + 1]] = buckets[i][np.argsort(keys[buckets[i]])]

    map_items(sort, range(count))
    return order

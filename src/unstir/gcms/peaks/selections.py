"""Choose rows and columns within kernels, where numpy's own indexing compiles slowly."""

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.jit import kernel, routine


@kernel
def places(is_chosen: Array) -> Array:
    """`np.flatnonzero`."""
    found, n = np.zeros(len(is_chosen), np.int64), 0
    for i in range(len(is_chosen)):
        found[n] = i
        n += is_chosen[i]
    return found[:n]


@routine
def highest(values: Array) -> int:
    """`np.argmax`."""
    top = 0
    for i in range(len(values)):
        if values[i] > values[top]:
            top = i
    return top


@kernel
def descending(values: Array, least: float) -> Array:
    """The places of the values over `least`, highest first."""
    order, n = np.zeros(len(values), np.int64), 0
    for i in range(len(values)):
        if values[i] > least:
            j, n = n, n + 1
            while j and values[order[j - 1]] < values[i]:
                order[j], j = order[j - 1], j - 1
            order[j] = i
    return order[:n]


@kernel
def columns_of(table: Array, columns: Array) -> Array:
    chosen = np.empty((len(table), len(columns)))
    for i in range(len(table)):
        for j in range(len(columns)):
            chosen[i, j] = table[i, columns[j]]
    return chosen

"""Graph-Laplacian smoothing in which a share moves only as far as its own spot leaves it open.

For each type it minimises

    sum over spots of (v - mean)^2 / (2 variance) + strength * sum over edges of A (v - v')^2,

with v >= 0 and the edge weights A scaled so that an average spot's add up to 1.
"""

from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array, Matrix, kernel_ready
from unstir.engine.jit import lean_kernel
from unstir.engine.parallel.blocks import map_blocks
from unstir.engine.vector import at_least

_LEAST_VARIANCE = 0.03**2  # the model's own error
_TOLERANCE = 5e-4
_MOST_SWEEPS = 500


class Edges(NamedTuple):
    """A CSR graph with scaled weights."""

    weights: Array
    others: Array
    starts: Array


def edges_of(graph: Matrix) -> Edges:
    mean_degree = graph.data.sum(dtype=float) / np.count_nonzero(np.diff(graph.indptr))
    weights = kernel_ready(graph.data / mean_degree, np.float32)
    return Edges(
        weights, kernel_ready(graph.indices, np.int32), kernel_ready(graph.indptr, np.int64)
    )


def released(mean: Array, variance: Array, strength: float) -> tuple[Array, Array]:
    """Undo the posterior's pull toward the slide's average, as far as neighbours take its place.

    Otherwise a patch of shallow spots would stay near that average, however much they agree.
    """
    fitted = mean @ np.ones(mean.shape[1], mean.dtype) > 0
    average, unknown, square = (
        np.einsum("i,ij->j", fitted, x, dtype=float) / fitted.sum()
        for x in (mean, variance, mean**2)
    )
    total = unknown + square - average**2 + 1e-9
    share = unknown / total * (2 * strength * total / (1 + 2 * strength * total))
    pull, kept = np.float32(share * average), np.float32(1 - share)
    return (mean - pull) / kept, variance / kept


@lean_kernel
def _pull(
    edges: Edges,
    spots: Array,
    mean: Array,
    variance: Array,
    field: Array,
    strength: float,
    out: Array,
) -> None:
    for i in range(len(spots)):
        total, degree = out[i], np.float32(0)
        total[:] = 0
        for edge in range(edges.starts[spots[i]], edges.starts[spots[i] + 1]):
            weight, other = edges.weights[edge], field[edges.others[edge]]
            degree += weight
            for k in range(len(total)):
                total[k] += weight * other[k]
        for k in range(len(total)):
            give = np.float32(2 * strength) * (variance[i, k] + np.float32(_LEAST_VARIANCE))
            total[k] = at_least(
                (mean[i, k] + give * total[k]) / (np.float32(1) + give * degree), out.dtype.type(0)
            )


def pulled(
    edges: Edges, spots: Array, mean: Array, variance: Array, field: Array, strength: float
) -> Array:
    """The minimum for `spots`, with every neighbour held at its value in `field`."""
    out = np.empty(mean.shape, np.float32)
    mean, variance, field = (kernel_ready(x, np.float32) for x in (mean, variance, field))
    _pull(edges, kernel_ready(spots, np.int64), mean, variance, field, float(strength), out)
    return out


def smooth(edges: Edges, mean: Array, variance: Array, strength: float) -> tuple[Array, bool]:
    """By Jacobi sweeps. Returns the minimum, and whether it was reached."""
    field, spare, spots = mean.copy(), np.empty_like(mean), np.arange(len(mean))

    def sweep(rows: slice) -> float:
        spare[rows] = pulled(edges, spots[rows], mean[rows], variance[rows], field, strength)
        return float(np.abs(spare[rows] - field[rows]).max())

    for _ in range(_MOST_SWEEPS):
        change = max(map_blocks(sweep, len(mean), 8192))
        field, spare = spare, field
        if change < _TOLERANCE:
            return field, True
    return field, False

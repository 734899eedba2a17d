"""SDePER's two searches for genes: markers of each pair of types, and variable genes."""

from itertools import pairwise

import numpy as np
from scipy import sparse, special

from unstir.engine.arrays import Array, Matrix, kernel_ready
from unstir.engine.jit import lean_kernel
from unstir.engine.parallel.blocks import map_blocks, map_items
from unstir.spatial.sdeper.filters import mean_by_type
from unstir.spatial.sdeper.options import Options

_SPAN = 0.3  # Seurat's, of the trend of variance against mean
_KNOTS = 200  # where that trend is fitted; it is interpolated between them
_TYPE_BITS = 32


def find_markers(values: Matrix, type_of: Array, options: Options) -> Array:
    """The genes that are among the best markers of some type against some other, in order.

    `values` holds depth-normalised cells, (n_cells, n_genes).
    """
    tests = RankSums(values, type_of)
    # scanpy's fold change, which takes its input for logarithms.
    level = np.expm1(mean_by_type(values, type_of)) + 1e-9
    detected = mean_by_type(values > 0, type_of)

    def markers_of(own: int) -> Array:
        is_marker, p_values = np.zeros(values.shape[1], bool), tests.p_values(own)
        for other in np.delete(np.arange(len(level)), own):
            p = _adjusted(p_values[other]) if options.use_fdr else p_values[other]
            fold = level[own] / level[other]
            passing = np.flatnonzero(
                (p <= options.p_val_cutoff)
                & (fold >= options.fc_cutoff)
                & (detected[own] >= options.pct1_cutoff)
                & (detected[other] <= options.pct2_cutoff)
            )
            keys = p[passing], -fold[passing]
            best_first = np.lexsort(keys if options.sortby_fc else keys[::-1])
            is_marker[passing[best_first[: options.n_marker_per_cmp]]] = True
        return is_marker

    return np.flatnonzero(np.any(map_items(markers_of, range(len(level))), axis=0))


def _adjusted(p_values: Array) -> Array:
    """By Benjamini and Hochberg."""
    order, adjusted = np.argsort(p_values)[::-1], np.empty_like(p_values)
    scaled = p_values[order] * len(order) / np.arange(len(order), 0, -1)
    adjusted[order] = np.minimum.accumulate(scaled)
    return adjusted


class RankSums:
    """Wilcoxon's tests between all pairs of types, from one sorting of each gene."""

    def __init__(self, values: Matrix, type_of: Array) -> None:
        columns = sparse.csc_array(values, dtype=np.float32)
        columns.eliminate_zeros()
        self._sizes = np.bincount(type_of).astype(np.int64)
        self._starts = kernel_ready(columns.indptr, np.int64)
        # The bits of positive numbers sort as the numbers do, so one key holds value and type.
        self._keys = columns.data.view(np.int32).astype(np.int64) << _TYPE_BITS
        self._keys |= type_of[columns.indices]

        def sort(genes: slice) -> None:
            for start, stop in pairwise(self._starts[genes.start : genes.stop + 1]):
                self._keys[start:stop].sort()

        map_blocks(sort, values.shape[1], 256)

    def p_values(self, own: int) -> Array:
        """Two-sided, of type `own` against each, (n_types, n_genes). Ties are not corrected for."""
        sizes = self._sizes
        wins = np.zeros((len(self._starts) - 1, len(sizes)))
        _count_wins(self._keys, self._starts, sizes, own, sizes.copy(), wins)
        pairs = sizes[own] * sizes
        z = (wins - pairs / 2) / np.sqrt(pairs * (sizes[own] + sizes + 1) / 12)
        return np.asarray(2 * special.ndtr(-np.abs(z.T)))


@lean_kernel
def _count_wins(
    keys: Array, starts: Array, sizes: Array, own: int, zeros: Array, wins: Array
) -> None:
    """Mann and Whitney's U: the pairs of cells in which `own` is higher, with ties as a half."""
    mask = (1 << _TYPE_BITS) - 1
    for gene in range(len(wins)):
        for k in range(len(sizes)):
            zeros[k] = sizes[k]
        above, stop = 0, starts[gene + 1]
        while stop > starts[gene]:  # from the highest value down, one run of ties at a time
            start, tied, value = stop, 0, keys[stop - 1] >> _TYPE_BITS
            while start > starts[gene] and keys[start - 1] >> _TYPE_BITS == value:
                start -= 1
                tied += (keys[start] & mask) == own
            for i in range(start, stop):
                wins[gene, keys[i] & mask] += above + tied / 2
                zeros[keys[i] & mask] -= 1
            above, stop = above + tied, start
        for k in range(len(sizes)):
            wins[gene, k] += zeros[k] * (above + zeros[own] / 2)


def most_variable(counts: Matrix, n: int) -> Array:
    """The `n` genes that vary most for their mean, as Seurat v3 ranks them, in order."""
    (n_cells, n_genes), genes = counts.shape, counts.indices

    def moments(values: Array) -> Array:
        return np.array([np.bincount(genes, values**k, n_genes) / n_cells for k in (1, 2)])

    mean, square = moments(counts.data.astype(float))
    varies, expected = square - mean**2 > 1e-12 * square, np.ones(n_genes)
    variance = (square - mean**2)[varies] * n_cells / (n_cells - 1)
    expected[varies] = np.exp(_trend(np.log(mean[varies]), np.log(variance)))
    ceiling = mean + np.sqrt(expected * n_cells)
    clipped, square = moments(np.minimum(counts.data, ceiling[genes]))
    excess = (square - 2 * mean * clipped + mean**2) / expected
    return np.sort(np.argsort(-excess, kind="stable")[:n])


def _trend(x: Array, y: Array) -> Array:
    """Loess: local quadratics under tricube weights."""
    knots = np.unique(
        [np.quantile(x, np.linspace(0, 1, _KNOTS)), np.linspace(x.min(), x.max(), _KNOTS)]
    )
    n_near, fitted = min(max(int(_SPAN * len(x)), 4), len(x)), []
    for knot in knots:
        gap = (x - knot) / (np.partition(np.abs(x - knot), n_near - 1)[n_near - 1] + 1e-9)
        near = np.abs(gap) < 1
        root = (1 - np.abs(gap[near]) ** 3) ** 1.5
        design = np.vander(gap[near], 3) * root[:, None]
        fitted.append(np.linalg.lstsq(design, y[near] * root, rcond=None)[0][-1])
    return np.asarray(np.interp(x, knots, fitted))

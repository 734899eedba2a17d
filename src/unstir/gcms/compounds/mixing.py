"""Nonnegative shares of a few parts in one row, from within kernels.

The engine's row solver does this for many rows and any family, but takes ten seconds to compile.
"""

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.jit import kernel
from unstir.engine.row_solver.quadratic import Factor, minimise_quadratic
from unstir.gcms.peaks.scan_sums import dot


@kernel
def improve_shares(parts: Array, weight: Array, miss: Array, shares: Array) -> float:
    """Weighted least squares, in place; `miss` is what `shares` leave over. Returns the gain."""
    n, weighted = len(parts), np.zeros(len(miss))
    hessian, gradient, numbers = np.zeros((n, n)), np.zeros(n), np.zeros(n, np.int64)
    for i in range(n):
        for m in range(len(weighted)):
            weighted[m] = weight[m] * parts[i, m]
        for j in range(i + 1):
            hessian[i, j] = hessian[j, i] = dot(weighted, parts[j]) + 1e-30 * (i == j)
        gradient[i], numbers[i] = -dot(weighted, miss), i
    factor = Factor(np.zeros(n, np.int64), np.zeros((n, n)), np.zeros(n), np.zeros(n))
    return minimise_quadratic(hessian, gradient, numbers, 1e-9, factor, shares)

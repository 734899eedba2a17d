"""Arithmetic that compiles to vector instructions."""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from unstir.engine.arrays import Array
from unstir.engine.jit import OPTIONS, inline, routine

_MOST_UNTILED = 10  # rows; among fewer, the padding of tiles costs more than they save

Four = tuple[float, float, float, float]


def log(x: float) -> float:
    """Natural logarithm of a positive, normal number.

    In kernels it is computed from the number's bits, because numba's own does not vectorise.
    """
    return math.log(x)


@overload(log, jit_options={**OPTIONS, "forceinline": True})  # type: ignore[untyped-decorator]
def _log_from_bits(x: Any) -> Any:
    single = x == types.float32
    real: Any = np.float32 if single else np.float64
    integer: Any = np.int32 if single else np.int64
    width, n_terms = (23, 4) if single else (52, 10)
    pivot = real(math.sqrt(0.5)).view(integer)
    series = tuple(real(2 / (2 * n + 1)) for n in reversed(range(n_terms)))

    def compiled(x: Any) -> Any:
        # x = 2^exponent * m, with m near 1, where log m = 2 atanh((m - 1) / (m + 1)).
        bits = real(x).view(integer)
        exponent = integer(integer(bits - pivot) >> width)
        mantissa = integer(bits - (exponent << width)).view(real)
        ratio = (mantissa - real(1)) / (mantissa + real(1))
        total = real(0)
        for coefficient in series:
            total = total * (ratio * ratio) + coefficient
        return total * ratio + real(exponent) * real(math.log(2))

    return compiled


@inline
def at_least(x: float, floor: float) -> float:
    """Like `max`, but vectorises; NaN gives the floor."""
    return x if x > floor else floor


@inline
def at_most(x: float, ceiling: float) -> float:
    return x if x < ceiling else ceiling


@inline
def copy(source: Array, target: Array) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@routine
def project(matrix: Array, rows: Array, n_rows: int, vector: Array, out: Array) -> None:
    """Set out[r] to matrix[r] . vector for the first `n_rows` r in `rows`.

    Four rows share each pass over the vector, as loads are the limit.
    """
    last = n_rows - 1
    for i in range(0, n_rows, 4):
        p, q, r, s = _four(rows, i, last)
        row_p, row_q, row_r, row_s = matrix[p], matrix[q], matrix[r], matrix[s]
        sum_p = sum_q = sum_r = sum_s = vector.dtype.type(0)
        for j in range(len(vector)):
            sum_p += row_p[j] * vector[j]
            sum_q += row_q[j] * vector[j]
            sum_r += row_r[j] * vector[j]
            sum_s += row_s[j] * vector[j]
        out[p], out[q], out[r], out[s] = sum_p, sum_q, sum_r, sum_s


@routine
def combine(matrix: Array, rows: Array, n_rows: int, weights: Array, out: Array) -> None:
    """Add weights[r] * matrix[r] to `out` for the first `n_rows` r in `rows`."""
    real = out.dtype.type
    last = n_rows - 1
    for i in range(0, n_rows, 4):
        p, q, r, s = _four(rows, i, last)
        row_p, row_q, row_r, row_s = matrix[p], matrix[q], matrix[r], matrix[s]
        a, b = real(weights[p]), real(weights[q] * (i + 1 <= last))
        c, d = real(weights[r] * (i + 2 <= last)), real(weights[s] * (i + 3 <= last))
        for j in range(len(out)):
            out[j] += a * row_p[j] + b * row_q[j] + c * row_r[j] + d * row_s[j]


@inline
def _four(rows: Array, first: int, last: int) -> tuple[int, int, int, int]:
    return (
        rows[first],
        rows[min(first + 1, last)],
        rows[min(first + 2, last)],
        rows[min(first + 3, last)],
    )


@inline
def _plus(sums: Four, factor: float, values: Four) -> Four:
    a, b, c, d = values
    return sums[0] + factor * a, sums[1] + factor * b, sums[2] + factor * c, sums[3] + factor * d


@routine
def weighted_gram(
    matrix: Array, rows: Array, n_rows: int, weights: Array, scratch: Array, out: Array
) -> None:
    """Set out[r, s] to sum(matrix[r] * weights * matrix[s]) for the first `n_rows` of `rows`."""
    if n_rows > _MOST_UNTILED:
        _tiled_gram(matrix, rows, n_rows, weights, out)
        return
    scaled = scratch[: len(weights)]
    for i in range(n_rows):
        r = rows[i]
        row = matrix[r]
        for j in range(len(weights)):
            scaled[j] = row[j] * weights[j]
        project(matrix, rows, i + 1, scaled, out[r])
        for earlier in range(i):
            out[rows[earlier], r] = out[r, rows[earlier]]


@inline
def _tiled_gram(matrix: Array, rows: Array, n_rows: int, weights: Array, out: Array) -> None:
    """Each pass fills a tile of four by four, whose sums stay in registers."""
    zero = weights.dtype.type(0)
    for i in range(0, n_rows, 4):
        down = _four(rows, i, n_rows - 1)
        row_a, row_b = matrix[down[0]], matrix[down[1]]
        row_c, row_d = matrix[down[2]], matrix[down[3]]
        for m in range(0, i + 1, 4):
            across = _four(rows, m, n_rows - 1)
            p, q, r, s = matrix[across[0]], matrix[across[1]], matrix[across[2]], matrix[across[3]]
            a = b = c = d = (zero, zero, zero, zero)
            for j in range(len(weights)):
                weight, values = weights[j], (p[j], q[j], r[j], s[j])
                a, b = _plus(a, weight * row_a[j], values), _plus(b, weight * row_b[j], values)
                c, d = _plus(c, weight * row_c[j], values), _plus(d, weight * row_d[j], values)
            tile = a, b, c, d
            for x in range(4):
                for y in range(4):
                    out[down[x], across[y]] = out[across[y], down[x]] = tile[x][y]

"""The table behind the Poisson log-normal likelihood.

A count y is Poisson with rate mean * exp(sigma * u), where u is normal within 3 and has RCTD's
inverse-square tails beyond. For y > 0, y * P(y | mean) is the density of u convolved with the
density of a log-gamma variable; P(0 | mean) is the same with u's distribution function. So each
row of the table is one convolution along the offset, log(mean / (y + 1)).

Rows up to `n_exact` are whole counts. Later rows are evenly spaced in 1 / y, which reaches any
count in as many rows again. Each cell holds a cubic in the offset, so that loss, slope and
curvature agree with each other exactly.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import fft, special

from unstir.engine.arrays import Array
from unstir.engine.jit import inline
from unstir.engine.vector import at_least, at_most, log

LOWEST_OFFSET, HIGHEST_OFFSET = -30.0, 18.0
_KERNEL_REACH = (-22.0, 3.0)  # outside, the widest log-gamma density is under 1e-9
_TAIL = 4 / 9 * math.exp(-4.5) / math.sqrt(2 * math.pi)
_NORMAL_TAIL_MASS = math.erfc(3 / math.sqrt(2)) / 2
_TOTAL_MASS = 1 + 2 * (1.5 * _TAIL - _NORMAL_TAIL_MASS)


class LognormalTable(NamedTuple):
    """Cubic coefficients, four to a cell, row after row."""

    coefficients: Array
    n_cells: int
    n_exact: int
    cells_per_unit: float


def build_table(sigma: float, largest_count: float) -> LognormalTable:
    """Tabulate -log(max(y, 1) * P(y | mean)) for counts up to `largest_count`."""
    step = min(sigma / 7, 0.1)
    n_cells = math.ceil((HIGHEST_OFFSET - LOWEST_OFFSET) / step)
    n_exact = 128 if sigma < 0.15 else 64
    # In two sizes only, so that blocks of rising counts do not each build another.
    rows = np.arange(n_exact // 2 + 1 if largest_count < n_exact // 2 else 2 * n_exact + 1)
    counts = np.where(rows <= n_exact, rows, n_exact**2 / np.maximum(2 * n_exact - rows, 1e-6))

    first, last = (round(reach / step) for reach in _KERNEL_REACH)
    kernels = _log_gamma_weights(counts, np.arange(first, last + 1), step)
    u = (np.arange(first - n_cells, last + 1) * step - LOWEST_OFFSET) / sigma
    density, density_slope, below = _heavy_tailed(u)
    size = fft.next_fast_len(len(u), real=True)
    kernel_spectra = fft.rfft(kernels, size).conj()

    def smoothed(for_zero: Array, for_others: Array) -> Array:
        spectra = kernel_spectra * fft.rfft(for_others, size)
        spectra[0] = kernel_spectra[0] * fft.rfft(for_zero, size)
        return np.asarray(fft.irfft(spectra, size)[:, n_cells::-1])

    probability = smoothed(below, density / sigma)
    loss = -np.log(probability)
    slope = step * smoothed(density / sigma, density_slope / sigma**2) / probability
    return LognormalTable(_hermite(loss, slope).ravel(), n_cells, n_exact, 1 / step)


def _heavy_tailed(u: Array) -> tuple[Array, Array, Array]:
    """Density, its slope, and the distribution function."""
    central = np.abs(u) < 3
    distance = np.maximum(np.abs(u), 3) - 7 / 3
    density = np.where(central, np.exp(-0.5 * u**2) / math.sqrt(2 * math.pi), _TAIL / distance**2)
    slope = density * np.where(central, -u, -2 * np.sign(u) / distance)
    central_beyond = special.ndtr(-np.abs(u)) - _NORMAL_TAIL_MASS + 1.5 * _TAIL
    beyond = np.where(central, central_beyond, _TAIL / distance) / _TOTAL_MASS
    return density / _TOTAL_MASS, slope / _TOTAL_MASS, np.where(u < 0, beyond, 1 - beyond)


def _log_gamma_weights(counts: Array, nodes: Array, step: float) -> Array:
    """Quadrature weights for log(rate / (y + 1)), where the rate is gamma with shape max(y, 1)."""
    shape, centre = np.maximum(counts, 1), np.log1p(counts)
    log_rate = nodes * step + centre[:, None]
    log_weights = shape[:, None] * log_rate - np.exp(log_rate)
    weights = np.exp(np.maximum(log_weights - log_weights.max(axis=1, keepdims=True), -100))
    # A density narrower than the grid cannot be sampled; three nodes match its moments instead.
    mean = (special.digamma(shape) - centre) / step
    square = special.polygamma(1, shape) / step**2 + mean**2
    for row in np.flatnonzero(square < 0.64):
        side = np.abs(nodes) == 1
        weights[row] = side * (square[row] + nodes * mean[row]) / 2
        weights[row, nodes == 0] = 1 - square[row]
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _hermite(value: Array, slope: Array) -> Array:
    rise, left, right = np.diff(value), slope[:, :-1], slope[:, 1:]
    terms = [value[:, :-1], left, 3 * rise - 2 * left - right, left + right - 2 * rise]
    return np.stack(terms, axis=-1, dtype=np.float32)


@inline
def row_of(count: float, n_exact: int) -> float:
    """The table row of a count; a fraction lies between two rows."""
    return count if count <= n_exact else 2 * n_exact - n_exact * n_exact / count


@inline
def column_of(count: float, mean: float, table: LognormalTable) -> float:
    """The cell of a mean within its row; the fraction is the place in that cell."""
    real = type(mean)
    column = (log(mean / (count + real(1))) - real(LOWEST_OFFSET)) * real(table.cells_per_unit)
    return at_most(at_least(column, real(0)), real(table.n_cells - 0.01))

"""What a fit leaves over, and whether that holds more than noise."""

from collections.abc import Callable
from functools import partial
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array, dense, kernel_ready
from unstir.engine.blocks import map_items
from unstir.engine.families import Family
from unstir.engine.jit import lean_kernel
from unstir.engine.products import leading_directions
from unstir.models.nmf.noise import steadied
from unstir.models.nmf.observed import Factors, Observed

_MOST_KEPT = 1 << 23
_LARGEST = 6.0  # standard deviations; one wild entry is no component


class Leftover(NamedTuple):
    """The leading singular pairs of the standardised residuals."""

    energies: Array  # squared singular values: what a free rank-one term would gain
    left: Array  # (n_rows, count)
    right: Array  # (n_columns, count)
    total: float  # the energy of all residuals
    scrambled: float  # the leading energy once each residual has been given a random sign
    spans: tuple[float, float]  # over how many neighbouring rows and columns the noise is shared


def standardised(
    observed: Observed, noise: Family, factors: Factors, rows: slice, down: Array, across: Array
) -> Array:
    """Some rows' residuals in standard deviations, with wild ones drawn in, times two scales."""
    dtype = observed.rows.values.dtype
    mean = noise.mean_of(factors.weights[rows].astype(dtype) @ factors.parts.astype(dtype))
    values = dense(observed.rows.values[rows])
    if (weights := observed.rows.weights_of(rows)) is not None:
        values = mean + (values - mean) * np.sqrt(weights)
    variance = noise.variance(steadied(observed, mean, rows))
    out = np.empty(mean.shape, np.float32)
    values, mean, variance = (kernel_ready(array, dtype) for array in (values, mean, variance))
    slack = 3.0 if observed.is_counts else 0.0
    down = -down[rows] if noise.link == "inverse" else down[rows]
    _standardise(values, mean, variance, slack, down, across, out)
    return out


@lean_kernel
def _standardise(
    values: Array,
    mean: Array,
    variance: Array,
    slack: float,
    down: Array,
    across: Array,
    out: Array,
) -> None:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            per_spread = np.float32(1) / np.sqrt(variance[i, j])
            limit = np.float32(_LARGEST) + np.float32(slack) * per_spread
            residual = (values[i, j] - mean[i, j]) * per_spread
            out[i, j] = max(min(residual, limit), -limit) * down[i] * across[j]


class _Residuals:
    """The standardised residuals by blocks of rows, kept only if they are few.

    A row or column that is noisy enough to be a singular direction all by itself would hide the
    shared ones, so it is scaled down to where it no longer is.
    """

    def __init__(self, observed: Observed, noise: Family, factors: Factors) -> None:
        self._compute = partial(standardised, observed, noise, factors)
        self.blocks = observed.rows.blocks()
        self._kept: dict[int, Array] = {}
        n_rows, n_columns = observed.shape
        by_row = np.zeros(n_rows)
        self.down, self.across = np.ones(n_rows, np.float32), np.ones(n_columns, np.float32)

        def measure(i: int) -> Array:
            residuals = self._compute(self.blocks[i], self.down, self.across)
            if n_rows * n_columns <= _MOST_KEPT:
                self._kept[i] = residuals
            by_row[self.blocks[i]] = np.einsum("ij,ij->i", residuals, residuals)
            return np.asarray(np.einsum("ij,ij->j", residuals, residuals))

        by_column = self.summed(measure)
        self.down = _damping(by_row, 1 + np.sqrt(n_rows / n_columns))
        self.across = _damping(by_column, 1 + np.sqrt(n_columns / n_rows))
        for i, residuals in self._kept.items():
            residuals *= self.down[self.blocks[i], None]
            residuals *= self.across

    def __getitem__(self, i: int) -> Array:
        return (
            self._kept[i] if self._kept else self._compute(self.blocks[i], self.down, self.across)
        )

    def summed(self, work: Callable[[int], Array]) -> Array:
        """A few blocks at a time, as each result is as long as a row."""
        n = len(self.blocks)
        groups = (map_items(work, range(i, min(i + 8, n))) for i in range(0, n, 8))
        return np.asarray(sum(result for group in groups for result in group), float)


def _damping(energies: Array, most: float) -> Array:
    limit = most * energies.mean() + 1e-30
    return np.asarray(np.sqrt(limit / np.maximum(energies, limit)), np.float32)


def leftover(
    observed: Observed, noise: Family, factors: Factors, count: int, rng: np.random.Generator
) -> Leftover:
    """The `count` leading directions of the residuals.

    Random signs destroy structure but keep each entry's size. So they show how large a singular
    value this noise makes by itself, even where the family describes it badly.
    """
    residuals, n_columns = _Residuals(observed, noise, factors), observed.shape[1]
    blocks = residuals.blocks
    signs = rng.choice(np.array([-1, 1], np.float32), 2 * blocks[0].stop * n_columns)
    offsets, totals = rng.integers(len(signs) // 2, size=len(blocks)), np.zeros(len(blocks))

    def apply(stack: Array) -> Array:
        stack = stack.astype(np.float32)

        def images(i: int) -> Array:
            plain = residuals[i]
            totals[i] = np.vdot(plain, plain)
            flipped = plain * signs[offsets[i] : offsets[i] + plain.size].reshape(plain.shape)
            return np.array([r.T @ (r @ v) for r, v in zip((plain, flipped), stack, strict=True)])

        return residuals.summed(images)

    energies, vectors = leading_directions(apply, n_columns, count, rng, copies=2)
    right = vectors[0].astype(np.float32)
    left = np.vstack(map_items(lambda i: residuals[i] @ right, range(len(blocks))))
    first, shown = residuals[0], slice(min(observed.shape) // 3)
    rest = first - left[blocks[0], shown] @ right[:, shown].T
    spans = _span(first, rest), _span(first.T, rest.T)
    left, right = left / residuals.down[:, None], right / residuals.across[:, None]
    return Leftover(energies[0], left, right, float(totals.sum()), float(energies[1, 0]), spans)


def _span(residuals: Array, rest: Array) -> float:
    """The sum of correlations over all lags down the rows, as smoothing leaves them.

    Missing components correlate the residuals too, but not the `rest` that is left without their
    leading directions. So that sets the limit.
    """

    def correlation(values: Array, lag: int) -> float:
        return float(np.sum(values[lag:] * values[:-lag]) / (np.sum(values * values) + 1e-30))

    if len(rest) < 16 or (nearest := correlation(rest, 1)) < 0.1 + 3 / np.sqrt(rest.size):
        return 1.0
    lags = (correlation(residuals, lag) for lag in range(1, min(len(rest) // 4, 40)))
    return min(
        1 + 2 * sum(takewhile(lambda value: value > 0.02, lags)), (1 + nearest) / (1 - nearest)
    )

"""A fit's residuals in standard deviations of the noise, by blocks of rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from unstir.engine.arrays import Array, dense, kernel_ready
from unstir.engine.jit import inline, lean_kernel
from unstir.engine.likelihood.families import Family
from unstir.engine.matrices.passes import stored_rows
from unstir.engine.matrices.products import precision, times
from unstir.engine.parallel.blocks import even_blocks, map_items
from unstir.models.nmf.data.factors import Factors
from unstir.models.nmf.data.matrices import BLOCK_ENTRIES, with_entries
from unstir.models.nmf.data.observed import Observed
from unstir.models.nmf.fit.noise import steadied

_MOST_KEPT = 1 << 23
_LARGEST = 6.0  # standard deviations; one wild entry is no component
_SLACK = 3.0  # counts more than that, as a single one may be many deviations of a small mean
_SUMMED_AT_ONCE = 1 << 22  # numbers in the results that wait to be added up


class Residuals:
    """Standardised residuals, with wild ones drawn in. They are kept only if they are few.

    A row or column that is noisy enough to be a singular direction all by itself would hide the
    shared ones, so it is scaled down, by `down` and `across`, to where it no longer is.
    """

    def __init__(self, observed: Observed, noise: Family, factors: Factors) -> None:
        self._observed, self._noise, self._factors = observed, noise, factors
        self._slack = _SLACK * observed.is_counts
        self._kept: dict[int, Array] = {}
        n_rows, n_columns = observed.shape
        self.down, self.across = np.ones(n_rows, np.float32), np.ones(n_columns, np.float32)
        self.blocks = self._blocks()
        by_row = np.zeros(n_rows)

        def measure(i: int) -> Array:
            by_row[self.blocks[i]], by_column = self._energies(i)
            return by_column

        by_column = self.summed(measure, n_columns)
        self.margins = by_row, by_column
        self.down = _damping(by_row, 1 + np.sqrt(n_rows / n_columns))
        self.across = _damping(by_column, 1 + np.sqrt(n_columns / n_rows))
        for i, residuals in self._kept.items():
            residuals *= self.down[self.blocks[i], None]
            residuals *= self.across

    @property
    def most_entries(self) -> int:
        """That a block stores."""
        return int(max(rows.stop - rows.start for rows in self.blocks)) * len(self.across)

    def __getitem__(self, i: int) -> Any:
        return self._kept[i] if self._kept else self.of_rows(self.blocks[i])

    def with_flipped(self, i: int, signs: Array) -> tuple[Any, Any, float]:
        """A block, the same with each entry times one of the `signs`, and its sum of squares."""
        plain = self[i]
        return plain, plain * signs[: plain.size].reshape(plain.shape), np.vdot(plain, plain)

    def of_rows(self, rows: slice | Array) -> Array:
        observed, noise, (weights, parts) = self._observed, self._noise, self._factors
        dtype = precision(observed.rows.values)
        mean = noise.mean_of(weights[rows].astype(dtype) @ parts.astype(dtype))
        values = dense(observed.rows.values[rows])
        if (entry_weights := observed.rows.weights_of(rows)) is not None:
            values = mean + (values - mean) * np.sqrt(entry_weights, dtype=dtype)
        variance = noise.variance(steadied(mean, observed.row_level[rows], observed.column_level))
        out = np.empty(mean.shape, np.float32)
        values, mean, variance = (kernel_ready(array, dtype) for array in (values, mean, variance))
        down = -self.down[rows] if noise.link == "inverse" else self.down[rows]
        _standardise(values, mean, variance, self._slack, down, self.across, out)
        return out

    def summed(self, work: Callable[[int], Array], size: int) -> Array:
        """The sum over all blocks of a result that holds `size` numbers."""
        groups = even_blocks(len(self.blocks), max(_SUMMED_AT_ONCE // size, 4))
        results = (map_items(work, range(group.start, group.stop)) for group in groups)
        return np.asarray(sum(result for group in results for result in group), float)

    def _blocks(self) -> list[slice]:
        return self._observed.rows.blocks()

    def _energies(self, i: int) -> tuple[Array, Array]:
        block = self.of_rows(self.blocks[i])
        if len(self.down) * len(self.across) <= _MOST_KEPT:
            self._kept[i] = block
        return np.einsum("ij,ij->i", block, block), np.einsum("ij,ij->j", block, block)


class ThinResiduals(Residuals):
    """Those of a matrix that is mostly zeros, without a visit to any zero.

    The variance is taken to be a row's factor times a column's. A block is then a sparse matrix
    less one of low rank. Only its stored entries get random signs; they are enlarged to make up
    for the little energy of the rest.
    """

    def __init__(self, observed: Observed, noise: Family, factors: Factors) -> None:
        level = observed.row_level.mean()
        by_column = noise.variance(level * observed.column_level) / noise.variance(level)
        by_row = noise.variance(observed.row_level)
        self._per_spread = [(side**-0.5).astype(np.float32) for side in (by_row, by_column)]
        self._columns = kernel_ready(factors.parts.T, np.float32)
        super().__init__(observed, noise, factors)

    @property
    def most_entries(self) -> int:
        starts = self._observed.rows.values.indptr
        return int(max(starts[rows.stop] - starts[rows.start] for rows in self.blocks))

    def __getitem__(self, i: int) -> Any:
        return _difference(*self._pieces(i))

    def with_flipped(self, i: int, signs: Array) -> tuple[Any, Any, float]:
        pieces = stored, fitted, left, right = self._pieces(i)
        seen = float(stored.data @ stored.data)
        total = seen + float(np.vdot(left.T @ left, right.T @ right) - fitted @ fitted)
        plain = _difference(*pieces)
        stored.data *= signs[: stored.nnz] * np.float32(np.sqrt(max(total, 0) / (seen + 1e-30)))
        return plain, _Difference(stored, left[:, :0], right[:, :0]), total

    def _blocks(self) -> list[slice]:
        values = self._observed.rows.values
        entries = max(BLOCK_ENTRIES // 2, 20 * values.shape[1])
        return even_blocks(values.shape[0], entries * values.shape[0] // values.nnz)

    def _energies(self, i: int) -> tuple[Array, Array]:
        stored, fitted, left, right = self._pieces(i)
        stored.data = stored.data**2 - fitted**2
        by_row = stored.sum(axis=1) + (left @ (right.T @ right) * left).sum(axis=1)
        return by_row, stored.sum(axis=0) + (right @ (left.T @ left) * right).sum(axis=1)

    def _pieces(self, i: int) -> tuple[Any, Array, Array, Array]:
        """The residuals of the stored entries, their means, and the two factors of all means."""
        rows = self.blocks[i]
        values, columns, starts = stored_rows(self._observed.rows.values, rows, np.float32)
        weights = kernel_ready(self._factors.weights[rows], np.float32)
        down, across = self._per_spread[0][rows], self._per_spread[1]
        residuals, fitted = np.empty((2, len(values)), np.float32)
        _standardise_stored(
            (values, columns, starts),
            (weights, self._columns),
            (down, across, self._slack),
            (self.down[rows], self.across),
            (residuals, fitted),
        )
        stored = sparse.csr_array(
            (residuals, columns, starts.astype(np.int32)), (len(weights), len(across))
        )
        left = weights * (down * self.down[rows])[:, None]
        right = self._columns * (across * self.across)[:, None]
        return stored, fitted, left, right


class _Difference(NamedTuple):
    """`stored - left @ right.T`, which can only be multiplied."""

    stored: Any
    left: Array
    right: Array

    @property
    def T(self) -> "_Difference":
        return _Difference(self.stored.T, self.right, self.left)

    def __matmul__(self, thin: Array) -> Array:
        product = times(self.stored, thin) if self.stored.format == "csr" else self.stored @ thin
        if self.left.size:
            product -= self.left @ self.right.T.dot(thin)
        return np.asarray(product)


def _difference(stored: Any, fitted: Array, left: Array, right: Array) -> _Difference:
    return _Difference(with_entries(stored, stored.data + fitted), left, right)


def residuals_of(observed: Observed, noise: Family, factors: Factors) -> Residuals:
    is_many = observed.shape[0] * observed.shape[1] > _MOST_KEPT
    is_thin = is_many and observed.is_thin and noise.link == "identity"
    return (ThinResiduals if is_thin else Residuals)(observed, noise, factors)


def _damping(energies: Array, most: float) -> Array:
    limit = most * energies.mean() + 1e-30
    return np.asarray(np.sqrt(limit / np.maximum(energies, limit)), np.float32)


@inline
def _drawn_in(difference: float, per_spread: float, slack: float) -> float:
    limit = np.float32(_LARGEST) + np.float32(slack) * per_spread
    return max(min(difference * per_spread, limit), -limit)  # type: ignore[return-value]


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
            residual = _drawn_in(values[i, j] - mean[i, j], per_spread, slack)
            out[i, j] = residual * down[i] * across[j]


@lean_kernel
def _standardise_stored(
    block: tuple[Array, Array, Array],
    factors: tuple[Array, Array],
    per_spread: tuple[Array, Array, float],
    damping: tuple[Array, Array],
    out: tuple[Array, Array],
) -> None:
    (values, columns, starts), (down, across, slack) = block, per_spread
    for i in range(len(starts) - 1):
        own = slice(starts[i], starts[i + 1])
        weights, counts, places = factors[0][i], values[own], columns[own]
        residuals, means = out[0][own], out[1][own]
        for entry in range(len(places)):
            parts, mean = factors[1][np.uint32(places[entry])], np.float32(0)
            for k in range(len(weights)):
                mean += weights[k] * parts[k]
            means[entry] = mean
        for entry in range(len(places)):  # apart from the sums, so that it vectorises
            j = np.uint32(places[entry])
            scale, damped = down[i] * across[j], damping[0][i] * damping[1][j]
            residuals[entry] = _drawn_in(counts[entry] - means[entry], scale, slack) * damped
            means[entry] *= scale * damped

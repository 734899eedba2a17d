"""The matrix to be factorised, laid out for passes over its rows and over its columns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from unstir.engine.arrays import Array, Matrix, dense, kernel_ready
from unstir.engine.blocks import map_blocks
from unstir.engine.families import Family, Gaussian
from unstir.engine.rows import RowFit, solve_rows
from unstir.errors import InputError

BLOCK_ENTRIES = 1 << 19  # the most of a sparse matrix that one thread ever holds dense
_LARGE = 1 << 20
_LARGEST_SINGLE_COUNT = 10_000  # past it, float32 rounds away differences of likelihood
_FEWEST_FOR_CONSTANT = 30  # rows; in fewer, small counts may be equal by chance
_FINEST_STEP = 1e-7  # of the largest value


class Factors(NamedTuple):
    """W and H. Their product is the mean, or its link."""

    weights: Array
    parts: Array

    @property
    def rank(self) -> int:
        return len(self.parts)

    def only(self, kept: Array) -> "Factors":
        return Factors(self.weights[:, kept], self.parts[kept])


@dataclass(frozen=True)
class Rows:
    """A matrix and the weights of its entries. Missing entries hold a finite stand-in."""

    values: Matrix  # dense or CSR
    given_weights: Array | None = None  # of the same shape, maybe a broadcast view
    missing: Matrix | None = None  # stored like the values

    @property
    def is_weighted(self) -> bool:
        return self.given_weights is not None or self.missing is not None

    def weights_of(self, rows: slice | Array) -> Array | None:
        weights = None if self.given_weights is None else self.given_weights[rows]
        if self.missing is None:
            return weights
        return np.where(dense(self.missing[rows]), 0.0, 1.0 if weights is None else weights)

    def blocks(self, entries: int = BLOCK_ENTRIES) -> list[slice]:
        n_rows, n_columns = self.values.shape
        step = max(entries // n_columns, 1)
        return [slice(i, min(i + step, n_rows)) for i in range(0, n_rows, step)]

    def only(self, rows: Array) -> "Rows":
        return Rows(self.values[rows], self.weights_of(rows))

    def transposed(self) -> "Rows":
        weights = None if self.given_weights is None else self.given_weights.T
        missing = None if self.missing is None else _by_rows(self.missing.T)
        return Rows(_by_rows(self.values.T), weights, missing)

    def below(self, weights: Array, parts: Array, noise: Family) -> Array:
        """Scale down the rows whose means reach the family's upper edge, which is a pole."""
        if noise.link != "identity" or noise.highest == np.inf:
            return weights
        tops = np.concatenate([(weights[rows] @ parts).max(axis=1) for rows in self.blocks()])
        return np.asarray(weights / np.maximum(tops / (0.99 * noise.highest), 1)[:, None])

    def solve(self, parts: Array, noise: Family, start: Array | None, **options: Any) -> RowFit:
        """Regress each row on `parts`. Entry weights are laid out for a few rows at a time."""
        parts = parts.astype(self.values.dtype)
        # The solver's own start knows neither the scale of entry weights nor an upper edge.
        is_special = self.given_weights is not None or noise.highest < np.inf
        if start is None and is_special and noise.power and noise.link == "identity":
            start = self.solve(parts, Gaussian(), None, allowed=options.get("allowed")).weights
            start = self.below(start + 0.01 * start.mean(axis=1, keepdims=True), parts, noise)
        if not self.is_weighted:
            return solve_rows(self.values, parts, noise, start=start, **options)
        fits = [
            solve_rows(
                self.values[rows],
                parts,
                noise,
                start=None if start is None else start[rows],
                entry_weights=self.weights_of(rows),
                **options,
            )
            for rows in self.blocks(8 * BLOCK_ENTRIES)
        ]
        return RowFit(*map(np.concatenate, zip(*(vars(fit).values() for fit in fits), strict=True)))


def _by_rows(matrix: Matrix) -> Matrix:
    if sparse.issparse(matrix):
        return matrix.tocsr()
    out = np.empty(matrix.shape, matrix.dtype)
    # In strips that fit the cache; a transpose in one piece is several times slower.
    map_blocks(lambda strip: np.copyto(out[:, strip], matrix[:, strip]), matrix.shape[1], 256)
    return out


def stored(matrix: Matrix) -> Array:
    """A dense matrix's entries, or those that a sparse one stores, as a flat view."""
    return np.asarray(matrix.data if sparse.issparse(matrix) else matrix.reshape(-1))


def present(rows: Rows) -> Array:
    """The values that are not missing; one zero stands for all that a sparse matrix leaves out."""
    values = (
        stored(rows.values) if rows.missing is None else stored(rows.values)[~stored(rows.missing)]
    )
    return (
        np.array([values.min(initial=0), values.max(initial=0), 0])
        if rows.values.size < np.prod(rows.values.shape)
        else values
    )


def mapped(matrix: Matrix, function: Callable[[Array], Array]) -> Matrix:
    """Apply a function that keeps zeros zero. A sparse result shares the matrix's indices."""
    if not sparse.issparse(matrix):
        return function(matrix)
    return sparse.csr_array((function(matrix.data), matrix.indices, matrix.indptr), matrix.shape)


def unmasked(matrix: Any) -> Any:
    """NaN for a masked array's hidden entries, which plain conversion would bring back."""
    return np.ma.filled(matrix.astype(float), np.nan) if np.ma.isMaskedArray(matrix) else matrix


def canonical(matrix: Matrix) -> Matrix:
    """A C-ordered array, or CSR without repeated entries. The user's matrix is never changed."""
    if not sparse.issparse(matrix):
        return kernel_ready(matrix, matrix.dtype)
    matrix = sparse.csr_array(matrix)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def rows_of(matrix: Matrix, entry_weights: Array | None) -> Rows:
    """Find the missing entries: NaN, or of weight zero. They are blanked."""
    matrix = canonical(matrix)
    missing = mapped(matrix, np.isnan)
    if entry_weights is not None:
        try:
            entry_weights = np.broadcast_to(np.asarray(dense(entry_weights), float), matrix.shape)
        except ValueError:
            shape = np.shape(entry_weights)
            raise InputError(f"Entry weights of shape {shape} do not fit {matrix.shape}.") from None
        if not (entry_weights.min() >= 0 and entry_weights.max() < np.inf):
            raise InputError("Entry weights must be finite and not negative.")
        is_sparse = sparse.issparse(matrix)
        unused = entry_weights[matrix.tocoo().coords] if is_sparse else entry_weights.reshape(-1)
        stored(missing)[unused == 0] = True
    if not stored(missing).any():
        return Rows(matrix, entry_weights)
    blank = missing.data if sparse.issparse(matrix) else missing
    return Rows(mapped(matrix, lambda values: np.where(blank, 0, values)), entry_weights, missing)


def counting_step(values: Array) -> float | None:
    """The step of which all values are whole multiples, if they are counts in some unit."""
    if values.min() < 0:
        return None
    distinct = np.unique(np.append(values[:: len(values) // 100_000 + 1], 0)).astype(float)
    step = float(np.diff(distinct).min(initial=values.max()))
    smallest = float(values.min(where=values > 0, initial=values.max()))
    for candidate in (min(step, smallest), 1.0):
        if _FINEST_STEP * values.max() < candidate <= smallest and all(
            np.abs((multiples := chunk / candidate) - np.rint(multiples)).max() < 1e-3
            for chunk in np.array_split(values, len(values) // 65_536 + 1)
        ):
            return candidate
    return None


class Observed:
    """The rows and columns that hold any signal, in a unit that suits the arithmetic.

    Parameters
    ----------
    rescale
        Whether the noise model leaves the unit free.
    drop_empty
        Whether rows and columns of zeros are fitted by zeros, and so can be left out.
    drop_constant
        Whether to set aside, as the `background`, columns that hold one value in every row. No
        noise model describes them, and they say nothing of the weights.
    """

    def __init__(
        self,
        given: Rows,
        *,
        rescale: bool,
        drop_empty: bool,
        drop_constant: bool = False,
        kept_columns: Array | bool = False,
    ) -> None:
        values, weights, missing = given.values, given.given_weights, given.missing
        if not stored(values).max(initial=0) > 0:
            raise InputError("The matrix has no positive values, so there is nothing to factorise.")
        filled = mapped(values, lambda entries: entries != 0)
        self.used_rows = _any(filled, 1) | (not drop_empty)
        self.used_columns = _any(filled, 0) | (not drop_empty) | kept_columns
        self.background = np.zeros(values.shape[1])
        if drop_constant and values.shape[0] >= _FEWEST_FOR_CONSTANT:
            is_constant = _constant_columns(values)
            if (self.used_columns & ~is_constant).any():
                self.background = dense(values[[0]])[0] * is_constant.astype(float)
                self.used_columns &= ~is_constant
        if not (self.used_rows.all() and self.used_columns.all()):
            values, weights, missing = (
                None if matrix is None else self._cut(matrix)
                for matrix in (values, weights, missing)
            )
        entries = stored(values)
        step = counting_step(entries)
        self.is_counts = step is not None if rescale else step is not None and step >= 1
        self.unit = (
            (step or float(np.abs(entries).sum(dtype=float)) / np.prod(values.shape))
            if rescale
            else 1.0
        )
        self.shape: tuple[int, int] = values.shape
        self.is_large = self.shape[0] * self.shape[1] > _LARGE
        is_single = (
            self.is_large and self.is_counts and entries.max() <= _LARGEST_SINGLE_COUNT * self.unit
        )
        dtype = np.float32 if is_single else np.float64
        if self.unit != 1 or values.dtype != dtype or missing is not None:
            values = mapped(values, lambda x: self._in_units(x, dtype))
        self.lowest = float(values.min())

        rows = Rows(values, weights, missing)
        self._measure(rows)
        if missing is not None:
            where = missing.nonzero()
            values[where] = self.row_level[where[0]] * self.column_level[where[1]]
        self.rows, self.columns = rows, rows.transposed()

    def _in_units(self, values: Array, dtype: type) -> Array:
        scaled = np.divide(values, self.unit, dtype=dtype)
        return np.asarray(np.rint(scaled, out=scaled) if self.is_counts else scaled)

    def _cut(self, matrix: Matrix) -> Matrix:
        if sparse.issparse(matrix):
            matrix = matrix if self.used_rows.all() else matrix[self.used_rows]
            return matrix if self.used_columns.all() else matrix[:, self.used_columns]
        # A broadcast view stays one.
        down, across = (
            np.flatnonzero(used) if step else np.zeros(1, int)
            for used, step in zip((self.used_rows, self.used_columns), matrix.strides, strict=True)
        )
        cut = np.ascontiguousarray(matrix[np.ix_(down, across)])
        shape = self.used_rows.sum(), self.used_columns.sum()
        return cut if cut.shape == shape else np.broadcast_to(cut, shape)

    def _measure(self, rows: Rows) -> None:
        """Count the entries in use, and find the levels whose outer product is a typical size."""
        n_rows, n_columns = self.shape
        per_row, per_column = np.full(n_rows, float(n_columns)), np.full(n_columns, float(n_rows))
        for block in rows.blocks() if rows.is_weighted else []:
            unused = np.asarray(rows.weights_of(block) == 0)
            per_row[block] -= unused.sum(axis=1)
            per_column -= unused.sum(axis=0)
        size = abs(rows.values) if self.lowest < 0 else rows.values
        row_level = size @ np.ones(n_columns, size.dtype) / np.maximum(per_row, 1)
        column_level = np.ones(n_rows, size.dtype) @ size / np.maximum(per_column, 1)
        self.n_entries = float(per_row.sum())
        self.row_level = np.maximum(row_level, 1e-6 * row_level.mean())
        self.column_level = np.maximum(column_level / column_level.mean(), 1e-6)

    def restored(self, factors: Factors) -> Factors:
        """Factors of the whole matrix in its own units, with any background as one more part."""
        rank = factors.rank
        weights = np.zeros((len(self.used_rows), rank + 1))
        parts = np.zeros((rank + 1, len(self.used_columns)))
        weights[self.used_rows, :rank], weights[:, rank] = factors.weights * self.unit, 1
        parts[:rank, self.used_columns], parts[rank] = factors.parts, self.background
        return Factors(weights, parts).only(np.arange(rank + self.background.any()))

    def scales(self, power: int) -> tuple[Array, Array]:
        """Factors for rows and columns that even out noise whose variance is mean^power."""
        exponent = -min(power, 2) / 2
        return self.row_level**exponent, self.column_level**exponent


def _constant_columns(values: Matrix) -> Array:
    head = dense(values[:_FEWEST_FOR_CONSTANT])
    is_constant = np.asarray((head == head[0]).all(axis=0) & (head[0] > 0))
    if is_constant.any():
        is_constant[is_constant] = (dense(values[:, is_constant]) == head[0, is_constant]).all(
            axis=0
        )
    return is_constant


def _any(filled: Matrix, axis: int) -> Array:
    if not sparse.issparse(filled):
        return np.asarray(filled.any(axis=axis))
    ones = np.ones(filled.shape[axis], bool)
    return np.asarray(filled @ ones if axis else ones @ filled)

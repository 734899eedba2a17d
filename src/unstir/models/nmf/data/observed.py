"""The matrix to be factorised, laid out for passes over its rows and over its columns."""

import copy
from functools import cached_property

import numpy as np
from scipy import optimize, sparse

from unstir.engine.arrays import Array, Matrix, dense
from unstir.engine.matrices.passes import evenly_spaced
from unstir.engine.matrices.turned import is_sparse
from unstir.engine.parallel.blocks import map_items
from unstir.errors import InputError
from unstir.models.nmf.data.copies import Copies, copies_in
from unstir.models.nmf.data.factors import Factors
from unstir.models.nmf.data.matrices import by_chunks, canonical, mapped, margins, picked, stored
from unstir.models.nmf.data.weighted_rows import Rows

_LARGE, _HUGE = 1 << 20, 1 << 24  # entries; no dense copy is made of a huge matrix
_DEAR = 1 << 22  # entries times components
_LARGEST_SINGLE_COUNT = 10_000  # past it, float32 rounds away differences of likelihood
_FEWEST_FOR_CONSTANT = 30  # rows; in fewer, small counts may be equal by chance
_FINEST_STEP = 1e-7  # of the largest value
_MOST_SORTED = 1 << 24  # stored entries of a sparse matrix; sorting more costs too much memory
_ENOUGH = 101  # entry weights from which to take a median
_THIN = 0.1  # share of non-zero entries below which it pays to skip the zeros


class Observed:
    """The rows and columns that hold any signal, in a unit that suits the arithmetic.

    They are sorted by their content. Samples and random draws go by position, and so would
    otherwise make the answer depend on the order in which the user gave them.

    Parameters
    ----------
    rescale
        Whether the noise model leaves the unit free.
    drop_empty
        Whether rows and columns of zeros are fitted by zeros, and so can be left out.
    drop_constant
        Whether to set aside, as the `background`, columns that hold one value in every row. No
        noise model describes them, and they say nothing of the weights.
    drop_copies
        Whether to keep only one of the rows, or columns, that are multiples of each other.
    kept_columns
        Those to keep even if they are empty.

    Attributes
    ----------
    used_rows, used_columns
        The place of each in the given matrix.
    row_level, column_level
        Their outer product is an entry's typical size.
    """

    def __init__(
        self,
        given: Rows,
        *,
        rescale: bool,
        drop_empty: bool,
        drop_constant: bool = False,
        drop_copies: bool = False,
        kept_columns: Array | bool = False,
    ) -> None:
        values = given.values
        if not by_chunks(np.max, stored(values)).max(initial=0) > 0:
            raise InputError("The matrix has no positive values, so there is nothing to factorise.")
        self.given_shape: tuple[int, int] = values.shape
        self.background = _background(values) if drop_constant else np.zeros(values.shape[1])
        if self.background.any():
            values = canonical(values * (self.background == 0))
        row_sums, column_sums = margins(values, np.abs, *map(np.ones, values.shape))
        row_keys, column_keys = _sorting_keys(values, row_sums, column_sums)
        is_row = (row_sums > 0) | (not drop_empty)
        is_column = (column_sums > 0) | (not drop_empty) | kept_columns
        self.copies = Copies(), Copies()
        if drop_copies:
            rows = copies_in(values, row_sums, row_keys)
            is_free = not np.any(kept_columns)
            columns = copies_in(values.T, column_sums, column_keys) if is_free else Copies()
            self.copies = rows, columns
            is_row[rows.places] = is_column[columns.places] = False
        self.used_rows = _sorted(is_row, row_keys)
        self.used_columns = _sorted(is_column, column_keys)
        self.shape = len(self.used_rows), len(self.used_columns)
        self.is_large = self.shape[0] * self.shape[1] > _LARGE
        self.is_huge = self.shape[0] * self.shape[1] > _HUGE
        mean = row_sums.sum() / (self.shape[0] * self.shape[1])
        values = self._used(self._in_units(values, mean, rescale, given.missing is None))
        self.lowest = float(values.min())
        if self.is_large and not given.is_weighted and _is_thin(values):
            values = sparse.csr_array(values)
        self.rows = Rows(values, self._used(given.given_weights), self._used(given.missing))
        self._measure(row_sums[self.used_rows], column_sums[self.used_columns])
        if self.rows.missing is not None:
            where = self.rows.missing.nonzero()
            values[where] = self.row_level[where[0]] * self.column_level[where[1]]

    @cached_property
    def columns(self) -> Rows:
        return self.rows.transposed()

    @property
    def is_thin(self) -> bool:
        """Whether the matrix is sparse, and passes over it may skip the zeros."""
        values = self.rows.values
        return is_sparse(values) and not self.rows.is_weighted and _is_thin(values)

    def is_dear(self, rank: int) -> bool:
        """Whether trials at this rank cost so much that only the likeliest is worth making."""
        return self.is_large or rank * self.shape[0] * self.shape[1] > _DEAR

    @property
    def is_wide(self) -> bool:
        """Whether singular vectors, which are found along the rows, are cheaper transposed."""
        return self.shape[1] > 2 * self.shape[0]

    def transposed(self) -> "Observed":
        turned = copy.copy(self)
        turned.rows, turned.columns, turned.shape = self.columns, self.rows, self.shape[::-1]
        turned.used_rows, turned.used_columns = self.used_columns, self.used_rows
        turned.row_level = self.column_level * self.row_level.mean()
        turned.column_level = self.row_level / self.row_level.mean()
        return turned

    def both_ways(self, *, rough: bool) -> tuple[Matrix, Matrix]:
        """The values and their transpose, for products. `rough` allows single precision."""
        values = self.rows.values
        if sparse.issparse(values):
            return values, self.columns.values
        if rough and self.is_large and values.dtype != np.float32:
            values = mapped(values, np.asarray, np.float32)
        return values, values.T

    def scales(self, power: int) -> tuple[Array, Array]:
        """Factors for rows and columns that even out noise whose variance is mean^power."""
        exponent = -min(power, 2) / 2
        down, across = self._precisions
        return down * self.row_level**exponent, across * self.column_level**exponent

    @property
    def _precisions(self) -> tuple[Array | float, Array | float]:
        """Factors whose outer product is about the root of the given weights."""
        if (weights := self.rows.given_weights) is None:
            return 1.0, 1.0
        n_rows, n_columns = self.shape
        across = _root_of_median(weights[evenly_spaced(n_rows, _ENOUGH)].T)
        columns = evenly_spaced(n_columns, _ENOUGH)
        return _root_of_median(weights[:, columns] / across[columns] ** 2), across

    def taken(self, factors: Factors) -> Factors:
        """Factors of the given matrix, as they describe this one."""
        weights, parts = factors
        return Factors(weights[self.used_rows] / self.unit, parts[:, self.used_columns])

    def restored(self, factors: Factors, is_shared: bool = False) -> Factors:
        """Factors of the given matrix in its own units.

        Any background is one more part, unless it `is_shared` among the others.
        """
        rank, n_added = factors.rank, int(self.background.any() and not is_shared)
        weights = np.zeros((self.given_shape[0], rank + n_added))
        parts = np.zeros((rank + n_added, self.given_shape[1]))
        weights[self.used_rows, :rank], weights[:, rank:] = factors.weights * self.unit, 1
        parts[:rank, self.used_columns], parts[rank:] = factors.parts, self.background
        if is_shared and self.background.any():
            shares = optimize.nnls(weights, np.ones(len(weights)))[0]
            parts += np.outer(shares, self.background)
        self.copies[0].fill_in(weights)
        self.copies[1].fill_in(parts[:rank].T)
        return Factors(weights, parts)

    def _used(self, matrix: Matrix | None) -> Matrix:
        return None if matrix is None else picked(matrix, self.used_rows, self.used_columns)

    def _in_units(self, values: Matrix, mean: float, rescale: bool, is_whole: bool) -> Matrix:
        """Find the unit and whether the values are counts, and make the copy that the fit uses."""
        entries = stored(values)
        largest = float(by_chunks(np.max, entries).max(initial=0))
        step = _counting_step(entries, largest)
        self.is_counts = step is not None and (rescale or step >= 1)
        self.unit = (step or mean) if rescale else 1.0
        dtype: np.dtype = np.dtype(np.float64)
        if self.is_large and self.is_counts and largest <= _LARGEST_SINGLE_COUNT * self.unit:
            dtype = np.dtype(np.float32)
            if sparse.issparse(values) and is_whole:  # the stand-ins of gaps are fractions
                dtype = np.min_scalar_type(round(largest / self.unit))

        def scaled(chunk: Array) -> Array:
            chunk = np.divide(chunk, self.unit, dtype=float)
            return np.asarray(np.rint(chunk, out=chunk) if self.is_counts else chunk)

        is_ready = is_whole and self.unit == 1 and values.dtype == dtype and dtype.kind == "u"
        return values if is_ready else mapped(values, scaled, dtype)

    def _measure(self, row_sums: Array, column_sums: Array) -> None:
        """Count the entries in use, and find the levels."""
        n_rows, n_columns = self.shape
        per_row, per_column = np.full(n_rows, float(n_columns)), np.full(n_columns, float(n_rows))

        def count_unused(rows: slice) -> Array:
            is_unused = np.asarray(self.rows.weights_of(rows) == 0)
            per_row[rows] -= is_unused.sum(axis=1)
            return np.asarray(is_unused.sum(axis=0, dtype=np.int32))

        if self.rows.is_weighted:
            per_column -= sum(map_items(count_unused, self.rows.blocks()))
        row_level = row_sums / self.unit / np.maximum(per_row, 1)
        column_level = column_sums / np.maximum(per_column, 1)
        self.n_entries = float(per_row.sum())
        self.row_level = np.maximum(row_level, 1e-6 * row_level.mean())
        self.column_level = np.maximum(column_level / column_level.mean(), 1e-6)


def _root_of_median(weights: Array) -> Array:
    middle = np.median(weights, axis=1)
    return np.sqrt(np.where(middle > 0, middle, middle.mean() or 1))


def _sorting_keys(values: Matrix, row_sums: Array, column_sums: Array) -> tuple[Array, Array]:
    """Sums weighted by the other side's sums, so that equal totals seldom make equal keys."""
    keys = row_sums, column_sums
    if sparse.issparse(values) and values.nnz > _MOST_SORTED:
        return 0 * row_sums, 0 * column_sums
    for _ in range(2):
        keys = margins(values, np.abs, *(np.sqrt(key / key.max()) for key in keys))
    return keys


def _sorted(is_used: Array, keys: Array) -> Array:
    order = np.argsort(keys, kind="stable")
    return np.asarray(order[is_used[order]])


def _is_thin(values: Matrix) -> bool:
    if is_sparse(values):
        return bool(values.nnz < _THIN * np.prod(values.shape))
    return bool(np.mean(values[evenly_spaced(len(values), 32)] != 0) < _THIN)


def _counting_step(values: Array, largest: float) -> float | None:
    """The step of which all values are whole multiples, if they are counts in some unit."""
    smallest = float(by_chunks(lambda x: np.where(x == 0, largest, x).min(), values).min())
    distinct = np.unique(np.append(values[:: len(values) // 100_000 + 1], 0)).astype(float)
    gap = float(np.diff(distinct).min(initial=largest))

    def is_step(step: float) -> bool:
        def misfit(chunk: Array) -> float:
            multiples = chunk / step
            return float(np.abs(multiples - np.rint(multiples)).max())

        is_possible = _FINEST_STEP * largest < step <= smallest and misfit(distinct) < 1e-3
        return bool(is_possible and by_chunks(misfit, values).max() < 1e-3)

    return next(filter(is_step, (min(gap, smallest), 1.0)), None)


def _background(values: Matrix) -> Array:
    """The value of each constant column and else zero, unless no other column holds anything."""
    head = dense(values[:_FEWEST_FOR_CONSTANT])
    is_constant = (head == head[0]).all(axis=0) & (head[0] > 0)
    if len(head) < _FEWEST_FOR_CONSTANT or not is_constant.any():
        return np.zeros(values.shape[1])
    is_constant[is_constant] = (dense(values[:, is_constant]) == head[0, is_constant]).all(axis=0)
    has_others = np.count_nonzero(stored(values) > 0) > is_constant.sum() * values.shape[0]
    return np.asarray(head[0] * (is_constant & has_others), float)

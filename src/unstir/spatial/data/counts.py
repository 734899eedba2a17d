"""A named count matrix, in memory or on disk, and the passes that read it block by block."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from unstir.engine.arrays import Array, Matrix, kernel_ready
from unstir.engine.jit import lean_kernel
from unstir.engine.matrices.passes import stored_rows
from unstir.engine.parallel.blocks import blocks_of, map_blocks
from unstir.engine.parallel.scheduler import map_anywhere
from unstir.errors import InputError
from unstir.io.resume import map_resumably

Result = TypeVar("Result")

_BLOCK_ROWS = 512
_LARGEST_COUNT = 1e9  # beyond any instrument; a larger value is a code for something else


@dataclass(frozen=True)
class Counts:
    """Spots or cells by genes. Columns of one gene are added up as they are read.

    Attributes
    ----------
    matrix
        Anything whose row slices are arrays or CSR matrices.
    gene_names
        Each naming of its columns that is known, such as symbols and ids.
    genes, gene_of
        The genes in use, and each column's place among them; `n_genes` if it is not used.
    may_be_transposed
        A plain table may be the other way round, until its genes are matched.
    is_estimated
        Whether it has fractions, as after a correction for ambient RNA. Rows are then rounded as
        they are read, up or down at random but by their names, which keeps every mean.
    """

    source: str
    matrix: Any
    rows: pd.Index
    gene_names: tuple[pd.Index, ...]
    genes: pd.Index
    gene_of: Array
    may_be_transposed: bool = False
    is_estimated: bool = False
    ignored: Array | None = None  # rows that read as zeros
    column_totals: Array | None = None  # if already known

    @classmethod
    def of(
        cls,
        source: str,
        matrix: Any,
        rows: pd.Index,
        gene_names: tuple[pd.Index, ...],
        may_be_transposed: bool = False,
    ) -> "Counts":
        """With every column as a gene of its own."""
        genes = gene_names[0]
        return cls(
            source, matrix, rows, gene_names, genes, np.arange(len(genes)), may_be_transposed
        )

    @property
    def n_genes(self) -> int:
        return len(self.genes)

    def orientations(self) -> list["Counts"]:
        if not self.may_be_transposed:
            return [self]
        flipped = Counts.of(self.source, self.matrix.T, self.gene_names[0], (self.rows,))
        return [replace(self, may_be_transposed=False), flipped]

    def with_genes(self, genes: pd.Index, gene_of: Array) -> "Counts":
        """`gene_of` is negative for a column that is not used."""
        return replace(self, genes=genes, gene_of=np.where(gene_of < 0, len(genes), gene_of))

    def on(self, genes: Array) -> "Counts":
        """Narrowed to the genes at these places."""
        renumbered = np.full(self.n_genes + 1, -1)
        renumbered[genes] = np.arange(len(genes))
        return self.with_genes(self.genes[genes], renumbered[self.gene_of])

    def only(self, rows: Array, names: pd.Index) -> "Counts":
        """Narrowed to these rising `rows`, under new `names`."""
        ignored = None if self.ignored is None else self.ignored[rows]
        matrix = _Rows(self.matrix, rows)
        return replace(self, matrix=matrix, rows=names, ignored=ignored, column_totals=None)

    def detached(self) -> "Counts":
        """Without the matrix, for work that is handed its blocks and may be sent to a cluster."""
        return replace(self, matrix=None)

    def map(
        self,
        work: Callable[[slice, Matrix], Result],
        label: str | None = None,
        basis: object = None,
    ) -> list[Result]:
        """Apply `work` to each block of rows and its place, on a cluster if there is one.

        A pass with a `label` is a long one: it shows its progress, and can be resumed on the same
        `basis`.
        """

        def on_block(matrix: Any, rows: slice) -> Result:
            return work(rows, row_block(matrix, rows))

        task = on_block, self.matrix, blocks_of(len(self.rows), _BLOCK_ROWS)
        return map_resumably(*task, label, (self.rows, basis)) if label else map_anywhere(*task)

    def sums(self, rows: slice, block: Matrix, groups: Array, n_groups: int) -> Array:
        """Add up the rows of each group; a row of group -1 is skipped."""
        if self.ignored is not None:
            groups = np.where(self.ignored[rows], -1, groups)
        out = np.zeros((n_groups, self.n_genes + 1), np.float32)
        targets = kernel_ready(groups, np.int64), kernel_ready(self.gene_of, np.uint32)
        if (bad := _add_rows(_flat(block), *targets, self.is_estimated, out)) >= 0:
            raise _not_counts(self, rows.start + bad, block[[bad]])
        return out[:, :-1]

    def dense(self, rows: slice, block: Matrix) -> Array:
        return self._whole(self.sums(rows, block, np.arange(block.shape[0]), block.shape[0]), rows)

    def _whole(self, values: Array, rows: slice | Array) -> Array:
        if not self.is_estimated:
            return values
        by_row, by_gene = (_hashes(names, 0) / 2.0**64 for names in (self.rows[rows], self.genes))
        whole = np.floor(values)
        return np.asarray(whole + (values - whole > (by_row[:, None] + by_gene) % 1))

    def totals(self, groups: Array, n_groups: int) -> Array:
        """Sums over all rows of each group, (n_groups, n_genes)."""
        matrix, n_rows = self.matrix, len(groups)

        def add_up(part: slice) -> Array:
            total = np.zeros((n_groups, self.n_genes))
            for start in range(part.start, part.stop, _BLOCK_ROWS):
                rows = slice(start, min(start + _BLOCK_ROWS, part.stop))
                total += self.sums(rows, row_block(matrix, rows), groups[rows], n_groups)
            return total

        # Few, long parts, as each one's sums are held until the end.
        part_rows = _BLOCK_ROWS * -(-n_rows // (16 * _BLOCK_ROWS))
        return np.asarray(sum(map_blocks(add_up, n_rows, part_rows, "Reading")))

    def gene_totals(self) -> Array:
        if self.column_totals is not None and self.ignored is None:
            return np.bincount(self.gene_of, self.column_totals, self.n_genes + 1)[:-1]
        return np.asarray(self.totals(np.zeros(len(self.rows), int), 1)[0])

    def first_columns(self) -> Array:
        """For each gene, the first of its columns."""
        return np.unique(self.gene_of, return_index=True)[1][: self.n_genes]

    def take(self, chosen: Array) -> Array:
        """The rows `chosen`, in that order, as a dense array."""
        is_chosen = np.zeros(len(self.rows), bool)
        is_chosen[chosen] = True

        def pick(rows: slice) -> Array:
            wanted = is_chosen[rows]
            if not wanted.any():
                return np.zeros((0, self.n_genes), np.float32)
            groups = np.where(wanted, np.cumsum(wanted) - 1, -1)
            return self.sums(rows, row_block(self.matrix, rows), groups, int(wanted.sum()))

        taken = np.concatenate(map_blocks(pick, len(is_chosen), _BLOCK_ROWS))
        return self._whole(taken[np.argsort(np.argsort(chosen))], chosen)


class _Rows:
    """Some rows of a matrix, which are read only when they are asked for."""

    def __init__(self, matrix: Any, rows: Array) -> None:
        self._matrix, self._rows = matrix, rows
        self.shape = len(rows), matrix.shape[1]

    def __getitem__(self, rows: slice) -> Matrix:
        wanted = self._rows[rows]
        blocks = [
            row_block(self._matrix, slice(int(near[0]), int(near[-1]) + 1))[near - near[0]]
            for near in np.split(wanted, np.flatnonzero(np.diff(wanted // _BLOCK_ROWS)) + 1)
        ]
        return sparse.vstack(blocks, "csr") if sparse.issparse(blocks[0]) else np.vstack(blocks)


def row_block(matrix: Any, rows: slice) -> Matrix:
    if not sparse.issparse(matrix):
        return matrix[rows]
    # scipy would copy the block; this one shares the matrix's memory.
    starts = matrix.indptr[rows.start : rows.stop + 1]
    block = sparse.csr_array((len(starts) - 1, matrix.shape[1]))
    stored = slice(starts[0], starts[-1])
    block.data, block.indices = matrix.data[stored], matrix.indices[stored]
    block.indptr = (starts - starts[0]).astype(block.indices.dtype)
    return block


def table_counts(frame: pd.DataFrame, source: str) -> Counts:
    try:
        values = frame.to_numpy(np.float32, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"{source} must hold only numbers, with names as its index.") from error
    return Counts.of(source, values, frame.index.astype(str), (frame.columns.astype(str),), True)


def are_counts(values: Array) -> Array:
    return np.asarray((values >= 0) & (values <= _LARGEST_COUNT) & (values == np.rint(values)))


class _Flat(NamedTuple):
    """A block as in CSR. Dense rows have no `columns`."""

    values: Array
    columns: Array
    starts: Array


def _flat(block: Matrix) -> _Flat:
    if sparse.issparse(block):
        return _Flat(*stored_rows(block, slice(0, block.shape[0]), np.float32))
    starts = np.arange(block.shape[0] + 1, dtype=np.int64) * block.shape[1]
    return _Flat(kernel_ready(np.asarray(block), np.float32).ravel(), np.zeros(0, np.int32), starts)


@lean_kernel
def _add_rows(
    block: _Flat, row_target: Array, column_target: Array, allows_fractions: bool, out: Array
) -> int:
    """Add each entry to out[row_target, column_target], unless its row's target is negative.

    Returns the first of those rows with a value that is no count or a column out of range, or -1.
    """
    for i in range(len(row_target)):
        if row_target[i] < 0:
            continue
        values = block.values[block.starts[i] : block.starts[i + 1]]
        columns = block.columns[block.starts[i] : block.starts[i + 1]]
        target, valid = out[row_target[i]], True
        for j in range(len(values)):
            value = values[j]
            valid &= (value >= 0) & (value <= _LARGEST_COUNT)
            valid &= allows_fractions | (value == np.floor(value))
        for j in range(len(columns)):
            valid &= (columns[j] >= 0) & (columns[j] < len(column_target))
        if not valid:
            return i
        if len(columns):
            for j in range(len(values)):
                target[column_target[np.uint32(columns[j])]] += values[j]
        else:
            for j in range(len(values)):
                target[column_target[j]] += values[j]
    return -1


def shuffled(names: pd.Index, seed: int) -> Array:
    """A random order that follows the names, so that a sample ignores the order of the rows."""
    return np.asarray(np.argsort(_hashes(names, seed), kind="stable"))


def _hashes(names: pd.Index, seed: int) -> Array:
    key = f"{seed % 10**16:016d}"
    return np.asarray(pd.util.hash_array(names.to_numpy(object), hash_key=key, categorize=False))


def _not_counts(counts: Counts, row: int, line: Matrix) -> InputError:
    values, columns, _ = _flat(line)
    is_fine = are_counts(np.floor(values) if counts.is_estimated else values)
    if is_fine.all():
        return InputError(f"{counts.source} is damaged: its matrix points outside its genes.")
    place = is_fine.argmin()
    gene = counts.gene_names[0][columns[place] if len(columns) else place]
    where = f"{counts.source}: {counts.rows[row]!r}, gene {gene!r}"
    if np.isnan(values[place]):
        return InputError(f"{where} has no value; write 0 where nothing was counted.")
    return InputError(
        f"{where} holds {values[place]:.4g}, which is no count; give raw counts, not logged, "
        "normalised or scaled values."
    )

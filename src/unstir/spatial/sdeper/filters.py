"""SDePER's first filters, and its normalisation. Each side is judged on all of its own genes."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from unstir.engine.arrays import Array, Matrix
from unstir.errors import InputError, listing
from unstir.spatial.data.counts import Counts, shuffled
from unstir.spatial.sdeper.options import Options

log = logging.getLogger(__name__)

# All three are SDePER's.
_LEAST_SPOTS_OF_GENE = 3
_LEAST_GENES_OF_CELL = 200
LEAST_CELLS_OF_GENE = 10


@dataclass(frozen=True)
class Cells:
    """The reference's cells that passed: counts, (n_cells, n_genes), and each one's full depth."""

    counts: Matrix
    depth: Array
    type_of: Array
    types: pd.Index

    def on(self, genes: Array) -> "Cells":
        return replace(self, counts=self.counts[:, genes])

    @property
    def normalised(self) -> Matrix:
        values = self.counts.copy()
        values.data /= np.repeat(self.depth, np.diff(values.indptr))
        return values


def mean_by_type(values: Matrix, type_of: Array) -> Array:
    """(n_types, n_genes)."""
    n_cells = len(type_of)
    members = sparse.csr_array((np.ones(n_cells), (type_of, np.arange(n_cells))))
    sums = members @ values
    return np.asarray(
        (sums.toarray() if sparse.issparse(sums) else sums) / np.bincount(type_of)[:, None]
    )


def filter_slide(counts: Counts, options: Options) -> tuple[Array, Array]:
    """Which of its genes pass, and each spot's depth."""
    rows = np.ones(len(counts.rows), bool) if counts.ignored is None else ~counts.ignored
    return _filtered(counts, rows, _LEAST_SPOTS_OF_GENE * options.filter_gene)


def filter_reference(
    counts: Counts, type_of: Array, types: pd.Index, options: Options, seed: int
) -> tuple[Array, Cells]:
    """Which of its genes pass, and the cells that do, in an order of their names alone."""
    source, labelled = counts.source, type_of >= 0
    n_genes = np.concatenate(counts.map(lambda _, block: _detected(block).sum(axis=1)))
    kept = labelled & (n_genes >= max(_LEAST_GENES_OF_CELL * options.filter_cell, 1))
    present, lost = np.unique(type_of[kept]), types.delete(np.unique(type_of[kept]))
    too_few = f"fewer than {_LEAST_GENES_OF_CELL} genes" if options.filter_cell else "no counts"
    fix = "; set filter_cell to false to keep them" * options.filter_cell
    if len(present) < 2:
        raise InputError(f"{source}: all cells of {listing(lost)} have {too_few}{fix}.")
    if dropped := int(labelled.sum() - kept.sum()):
        whole = f", and with them {listing(lost)}" if len(lost) else ""
        of_all = f"{dropped:,} of {labelled.sum():,}"
        log.warning("SDePER drops %s cells, which have %s%s%s.", of_all, too_few, whole, fix)
    passes, depth = _filtered(counts, kept, LEAST_CELLS_OF_GENE * options.filter_gene)
    order = shuffled(counts.rows, seed)
    order = order[kept[order]]
    blocks = counts.map(lambda *block: sparse.csr_array(counts.dense(*block)))
    values = sparse.vstack(blocks, format="csr")[order]
    type_of = np.searchsorted(present, type_of[order])
    return passes, Cells(values, depth[order].astype(np.float32), type_of, types[present])


def _detected(block: Matrix) -> Matrix:
    return (block > 0).astype(np.float32)


def _filtered(counts: Counts, rows: Array, least: int) -> tuple[Array, Array]:
    seen = sum(counts.map(lambda part, block: rows[part].astype(np.float32) @ _detected(block)))
    is_kept = np.asarray(seen) >= least
    depth = np.concatenate(counts.map(lambda _, block: block @ is_kept.astype(float)))
    depth[~rows] = 0
    for names in counts.gene_names:  # they count toward the depth, and no further
        is_kept &= ~names.str.match(r"mt[-.]", case=False)
    return np.bincount(counts.gene_of, is_kept, counts.n_genes + 1)[:-1] > 0, depth

"""Gene programmes of single cells: fitted to the genes that vary, and then told for all."""

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array, Matrix, dense
from unstir.engine.likelihood.families import Poisson
from unstir.engine.matrices.passes import evenly_spaced
from unstir.engine.row_solver.rows import proportions_of
from unstir.models.genes import variable_genes
from unstir.models.nmf.data.matrices import by_chunks, stored
from unstir.models.nmf.data.weighted_rows import Rows

MOST_GENES = 2000  # as is usual; further ones add noise and time
_SAMPLE_ENTRIES, _FEWEST_CELLS = 1 << 25, 500  # from which the genes are chosen
_TOP = 50


def are_counts(values: Matrix) -> bool:
    return bool(by_chunks(lambda x: ((x >= 0) & (x == np.rint(x))).all(), stored(values)).all())


def varying_genes(counts: Matrix, most: int) -> Array:
    n_cells, n_genes = counts.shape
    cells = evenly_spaced(n_cells, max(_SAMPLE_ENTRIES // n_genes, _FEWEST_CELLS))
    return variable_genes(dense(counts[cells]), most)


def for_all_genes(counts: Matrix, weights: Array, parts: Array, fitted: Array) -> Array:
    """The other genes' entries, by Poisson regression on the cells' weights."""
    # A cell without a count in the fitted genes has no weights, but may have other counts.
    lifted = weights.T + 1e-6 * weights.mean(axis=0)[:, None]
    whole = Rows(counts).transposed().solve(lifted, Poisson(), None).weights.T
    whole[:, fitted] = parts
    return np.asarray(whole)


def top_genes(components: pd.DataFrame) -> pd.DataFrame:
    """For each programme, the genes that add most to its divergence from the others' mean."""
    shares = proportions_of(components.fillna(0).to_numpy())
    others = (shares.sum(axis=0) - shares) / max(len(shares) - 1, 1)
    floor = 0.1 / shares.shape[1]  # a gene that the others lack is not infinitely telling
    scores = shares * np.log((shares + floor) / (others + floor))
    order = np.argsort(-scores, axis=1, kind="stable")[:, :_TOP].T
    places = pd.RangeIndex(1, len(order) + 1, name="place")
    return pd.DataFrame(components.columns.to_numpy()[order], places, components.index)

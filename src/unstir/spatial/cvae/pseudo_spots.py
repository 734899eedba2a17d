"""Spots of known composition, summed from reference cells."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from unstir.engine.arrays import Array, Matrix
from unstir.engine.row_solver.rows import proportions_of

_MOST_CELLS = 12
_MOST_CONCENTRATION = 10  # of a spot's own type frequencies; at 1, most types are absent


class PseudoSpots(NamedTuple):
    """Counts, and each type's share of them."""

    counts: Array
    shares: Array


def pseudo_spots(
    cells: Array, type_of: Array, frequencies: Array, depths: Array, rng: np.random.Generator
) -> PseudoSpots:
    """One spot for each of `depths`, thinned to that many counts if its cells have more.

    Spots that end up empty are left out. Cells are added as they are, so a large one weighs
    more, and keep their counting noise.
    """
    n_spots, n_types = len(depths), len(frequencies)
    concentration = _MOST_CONCENTRATION ** rng.random((n_spots, 1))
    local = proportions_of(rng.gamma(concentration * frequencies) + 1e-12)
    members = rng.multinomial(rng.integers(1, _MOST_CELLS + 1, n_spots), local)
    picks = pick_cells(members, type_of, rng)
    amounts = picks @ (np.eye(n_types)[type_of] * cells.sum(axis=1, keepdims=True))
    kept = np.minimum(depths / np.maximum(amounts.sum(axis=1), 1), 1)
    counts = rng.binomial((picks @ cells).astype(np.int64), kept[:, None])
    filled = counts.any(axis=1)
    return PseudoSpots(counts[filled].astype(np.float32), proportions_of(amounts[filled]))


def pick_cells(members: Array, type_of: Array, rng: np.random.Generator) -> Matrix:
    """How often each spot holds each cell, given its `members` of each type, (n_spots, n_types)."""
    n_spots, n_types = members.shape
    spot, kind = np.divmod(np.repeat(np.arange(members.size), members.ravel()), n_types)
    n_cells = np.bincount(type_of, minlength=n_types)
    first = np.cumsum(n_cells) - n_cells
    cell = np.argsort(type_of, kind="stable")[first[kind] + rng.integers(n_cells[kind])]
    return sparse.csr_array((np.ones(len(cell), np.float32), (spot, cell)), (n_spots, len(type_of)))

"""What the fit needs from a single-cell reference: type means, and how cells vary about them."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.engine.row_solver.rows import proportions_of
from unstir.errors import InputError, listing
from unstir.spatial.data.counts import Counts, shuffled
from unstir.spatial.data.outliers import without_giants, without_spikes

log = logging.getLogger(__name__)

MOST_TYPES = 300
_SAMPLED_CELLS = 2000  # enough for the leading directions
_DIRECTIONS = 8  # each costs as much time in every spot as a type


@dataclass(frozen=True)
class Reference:
    """Cells and their labels ("" for none), or with no labels, one ready profile for each type.

    `batches` is each cell's donor or protocol, if there are several. `groups` names the broader
    group of each type that has one.
    """

    counts: Counts
    labels: Array | None = None
    batches: Array | None = None
    groups: dict[str, str] | None = None


@dataclass(frozen=True)
class TypeMeans:
    """Mean counts in a cell of each type, (n_types, n_genes). Ready profiles count as exact."""

    types: pd.Index
    n_cells: Array
    means: Array

    @property
    def profiles(self) -> Array:
        return proportions_of(self.means)

    @property
    def relative_variance(self) -> Array:
        """Of each mean, from counting."""
        return np.asarray(1 / (self.means * self.n_cells[:, None]))

    def on(self, genes: Array) -> "TypeMeans":
        return replace(self, means=self.means[:, genes])

    def without_zeros(self) -> "TypeMeans":
        """Add a fraction of a count to each type's sum: a gene unseen in 5 cells is not absent."""
        typical = self.means.mean(axis=0)
        added = (0.3 * typical / typical.mean() + 0.02) / self.n_cells[:, None]
        return replace(self, means=self.means + np.maximum(added, 1e-3 * typical))


def type_means(counts: Counts, labels: Array | None) -> tuple[TypeMeans, Array]:
    """The means, with types sorted by name, and each cell's type (-1 for none)."""
    source, names = counts.source, counts.rows if labels is None else pd.Index(labels)
    types = names.unique().drop("", errors="ignore").sort_values()
    if types.str.isdecimal().all():  # cluster numbers
        types = pd.Index(sorted(types, key=int))
    if not 2 <= len(types) <= MOST_TYPES:
        raise InputError(
            f"{source} has {len(types):,} cell types, and 2 to {MOST_TYPES} are needed; "
            "check that the labels name cell types."
        )
    type_of = types.get_indexer(names)
    if labels is None:
        return TypeMeans(types, np.full(len(types), np.inf), _profiles(counts, type_of)), type_of
    if unlabelled := int((type_of < 0).sum()):
        log.warning("%s reference cells have no label and were left out.", f"{unlabelled:,}")
    type_of = without_giants(counts, type_of)
    n_cells = np.bincount(type_of[type_of >= 0])
    return TypeMeans(types, n_cells, counts.totals(type_of, len(types)) / n_cells[:, None]), type_of


def _profiles(counts: Counts, type_of: Array) -> Array:
    if counts.rows.has_duplicates or (type_of < 0).any():
        raise InputError(f"{counts.source} must name each cell type once.")
    values = np.asarray(counts.matrix, float)
    if len(bad := np.argwhere(~(np.isfinite(values) & (values >= 0)))):
        place = f"{counts.rows[bad[0, 0]]!r}, gene {counts.gene_names[0][bad[0, 1]]!r}"
        raise InputError(f"{counts.source}: {place} is negative or missing; give plain means.")
    if len(values) > 60 and (values == np.rint(values)).all():
        raise InputError(f"{counts.source} holds cells; give their cell types with --labels.")
    means = np.zeros((len(type_of), counts.n_genes + 1))
    np.add.at(means, (type_of[:, None], counts.gene_of), values)
    return means[:, :-1]


def check_types(reference: TypeMeans, source: str) -> None:
    if len(empty := reference.types[reference.means.sum(axis=1) == 0]):
        raise InputError(
            f"{source}: {listing(empty)} has no counts in the genes used; leave it out."
        )
    profiles = reference.profiles
    for k, profile in enumerate(profiles):
        if len(twins := np.flatnonzero(np.abs(profiles[:k] - profile).sum(axis=1) < 1e-5)):
            raise InputError(
                f"{source}: {listing(reference.types[[twins[0], k]])} have the same profile, so "
                "no data can tell them apart; give them one label."
            )


def sample_cells(counts: Counts, type_of: Array, seed: int) -> tuple[Array, Array]:
    """The counts and types of some labelled cells."""
    order = shuffled(counts.rows, seed)
    chosen = order[type_of[order] >= 0][:_SAMPLED_CELLS]
    return counts.take(chosen), type_of[chosen]


def despiked(cells: Array, type_of: Array, reference: TypeMeans) -> tuple[Array, TypeMeans]:
    """Take lone high counts out of some of the cells, and out of their types' means."""
    cells, means = cells.copy(), reference.means.copy()
    for k in np.unique(type_of):
        own = cells[type_of == k]
        cells[type_of == k] = kept = without_spikes(own)
        least = kept.sum(axis=0) / reference.n_cells[k]
        excess = (own - kept).sum(axis=0) / reference.n_cells[k]
        means[k] = np.where(excess > 0, np.maximum(means[k] - excess, least), means[k])
    return cells, replace(reference, means=means)


def variation_within_types(cells: Array, type_of: Array, reference: TypeMeans) -> Array:
    """The main directions in which cells of one type differ, (n_directions, n_genes).

    Genes that rise and fall together in a cell are less evidence than as many independent ones.
    A direction is in standard deviations of Poisson noise.
    """
    profiles = reference.profiles.astype(np.float32)
    sizes = cells.sum(axis=1, keepdims=True)
    residuals = (cells - sizes * profiles[type_of]) / np.sqrt(len(cells) * (sizes + 1e-9))
    spread = np.sqrt(np.einsum("ij,ij->j", residuals, residuals) + 0.1 * profiles.mean(axis=0))
    residuals /= spread
    lengths, directions = leading_directions(residuals, _DIRECTIONS)
    # Noise alone gives eigenvalues up to about this size (Marchenko and Pastur).
    excess = lengths**2 - 0.7 * (1 + np.sqrt(cells.shape[1] / len(cells))) ** 2
    kept = np.flatnonzero(excess > 0)[: cells.shape[1] // 10]
    directions = np.sqrt(excess[kept, None]) * directions[kept]
    return np.asarray(
        directions * spread / np.sqrt(proportions_of(reference.n_cells @ reference.means))
    )


def leading_directions(matrix: Array, n: int) -> tuple[Array, Array]:
    """About the first `n` singular values and right vectors, whatever the order of the columns."""
    basis = matrix[: 2 * n + 2].T
    for _ in range(3):
        basis = np.linalg.qr(matrix.T @ (matrix @ basis))[0]
    _, lengths, rotation = np.linalg.svd(matrix @ basis, full_matrices=False)
    return lengths[:n], rotation[:n] @ basis.T

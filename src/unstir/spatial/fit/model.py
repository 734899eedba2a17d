"""All that is learnt about a slide as a whole, and the fit of a block of spots given that."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.likelihood.families import Family
from unstir.engine.row_solver.posterior import Posterior, UnitPrior, posterior_of
from unstir.engine.row_solver.rows import BestSubset, RowFit, proportions_of, solve_rows
from unstir.spatial.fit.evidence import Evidence, evidence_of

MOST_CELLS = 32  # with more, the prior is as good as continuous
CELL_SIZE_SPREAD = 0.45  # the coefficient of variation of counts in cells of one type
_CLUSTERING = 1.0  # a geometric number of cells, as those of one type lie together
_FIRST_FIT_SHARE = 0.2  # the two estimates err differently, so a blend beats either
_BLUR = 0.015  # the error in a share that no depth removes
_ROUGH = 0.3  # tolerance of a fit that only sets the genes' weights


class SpotFits(NamedTuple):
    """By spot. `mean` and `variance` are of each type's share of the counts."""

    mean: Array
    variance: Array
    presence: Array
    counts: Array
    depth_effect: Array
    misfit: Array
    converged: Array


@dataclass(frozen=True)
class SlideModel:
    """The parameters that all spots share.

    Attributes
    ----------
    profiles : (n_types, n_genes)
        As this slide's platform sees them; each sums to 1.
    directions : (n_directions, n_genes)
        Along which cells of one type vary.
    cell_sizes, average, frequencies : (n_types,)
        Relative counts in a cell; mean share of a spot's counts; prior share of its cells.
    selection
        The strength of selection: 1 / the number of cells that the prior expects in a spot of
        `typical_depth`.
    selects
        If not, the estimate is that of maximum likelihood, and the prior serves its uncertainty.
    gene_weights : (n_genes,) or None
        How much each gene counts in the likelihood, from 0 to 1.
    """

    profiles: Array
    directions: Array
    family: Family
    cell_sizes: Array
    average: Array
    frequencies: Array
    typical_depth: float
    dispersion: float = 1.0
    selection: float = 1 / 8
    selects: bool = True
    max_types: int | None = None
    guess: Callable[[Array], Array] | None = None  # from counts to a start of the first fit
    gene_weights: Array | None = None

    def _weights(self, used: Array | None) -> Array:
        given = np.ones(self.profiles.shape[1]) if self.gene_weights is None else self.gene_weights
        return np.asarray(given if used is None else given * used, np.float32)

    def first_fit(
        self, counts: Array, tolerance: float = _ROUGH, used: Array | None = None
    ) -> RowFit:
        """By maximum likelihood."""
        return solve_rows(
            counts,
            self.profiles.astype(np.float32),
            self.family,
            depth=counts.sum(axis=1),
            entry_weights=self._weights(used),
            subset=BestSubset(0.0, self.max_types) if self.max_types else None,
            start=self.guess(counts) if self.guess else None,
            tolerance=tolerance,
        )

    def evidence(self, counts: Array, shares: Array, used: Array | None = None) -> Evidence:
        weights = self._weights(used)
        found = evidence_of(
            counts, shares, self.profiles, self.directions, self.average, self.dispersion, weights
        )
        return found._replace(misfit=found.misfit / weights.mean())

    def cells_expected(self, depth: Array) -> Array:
        relative = np.clip(depth / self.typical_depth, 0.3, 3)
        return np.asarray(
            np.minimum(relative / max(self.selection, 1 / MOST_CELLS), 1.5 * MOST_CELLS)
        )

    def posterior(self, evidence: Evidence, depth: Array, shares: Array) -> Posterior:
        cells = self.cells_expected(depth)[:, None]
        allowed = shares > 0 if self.max_types else True
        frequencies = proportions_of(self.frequencies * allowed)
        size = self.cell_sizes / (self.frequencies @ self.cell_sizes) / cells
        prior = UnitPrior(cells * frequencies, size, _CLUSTERING, CELL_SIZE_SPREAD, _BLUR)
        mean, variance, presence = posterior_of(evidence.precision, evidence.shift, prior)
        mean = proportions_of(mean + 1e-9 * frequencies)
        mean += (_FIRST_FIT_SHARE if self.selects else 1) * (shares - mean)
        return Posterior(mean * (depth > 0)[:, None], variance, presence)

    def fit(self, counts: Array) -> SpotFits:
        first = self.first_fit(counts, _ROUGH if self.selects else 1e-3)
        depth, shares = counts.sum(axis=1), first.proportions
        evidence = self.evidence(counts, shares)
        moments = (x.astype(np.float32) for x in self.posterior(evidence, depth, shares))
        rest = depth, first.weights.sum(axis=1), evidence.misfit / self.dispersion, first.converged
        return SpotFits._make([*moments, *rest])


def joined(blocks: list[SpotFits]) -> SpotFits:
    return SpotFits._make(map(np.concatenate, zip(*blocks, strict=True)))

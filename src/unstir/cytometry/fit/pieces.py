"""Cut populations at the user's cutoffs, event by event."""

from dataclasses import dataclass

import numpy as np

from unstir.cytometry.fit.markers import Marker, levels
from unstir.cytometry.fit.tree import MergeTree
from unstir.engine.arrays import Array

_FEWEST_EVENTS = 5  # of the summary; fewer beyond a cutoff stay with the rest of their population
_MOST_SIDES = 8  # of one population, so that many cutoffs do not grind it to dust


@dataclass(frozen=True)
class Pieces:
    """The parts of the mixture's components, which then stand for components everywhere else.

    Attributes
    ----------
    columns
        The markers that the user has cut.
    origins, sides
        Each piece's component, rising, and its level on those markers. A component's first piece
        also takes the events that fit none.
    """

    columns: Array
    origins: Array
    sides: Array

    def of(self, scaled: Array, markers: list[Marker]) -> Array:
        """For each piece and event, whether it takes its component's part in that event."""
        own = levels(scaled[:, self.columns], [markers[j] for j in self.columns])
        fits = (self.sides[:, None] == own).all(axis=2)
        firsts = np.flatnonzero(np.diff(self.origins, prepend=-1))
        fits[firsts] |= ~np.logical_or.reduceat(fits, firsts)
        return np.asarray(fits)


def cut_into_pieces(
    tree: MergeTree, labels: Array, sides: Array, columns: Array
) -> tuple[Pieces, MergeTree]:
    """From each event's component and levels. The automatic cut then keeps the sides apart."""
    groups = tree.cut(tree.automatic_count)
    kept = {}
    for group in np.unique(groups):
        found, counts = np.unique(sides[groups[labels] == group], axis=0, return_counts=True)
        order = np.argsort(-counts, kind="stable")[:_MOST_SIDES]
        kept[group] = found[order[: max(np.sum(counts >= _FEWEST_EVENTS), 1)]]
    sizes = np.array([len(kept[group]) for group in groups])
    firsts, n_early = sizes.cumsum() - sizes, len(groups) - tree.automatic_count
    merges = list(zip(firsts[tree.pairs], sizes[tree.pairs[:, 0]], tree.separations, strict=True))
    within = [(pair + side, gap) for pair, n, gap in merges[:n_early] for side in range(n)]
    height = tree.separations[:n_early].max(initial=0)
    across = [
        (firsts[g] + np.array([0, side]), height) for g in kept for side in range(1, sizes[g])
    ]
    steps = [*within, *across, *((pair, gap) for pair, _, gap in merges[n_early:])]
    pairs = np.array([pair for pair, _ in steps], int).reshape(-1, 2)
    origins = np.repeat(np.arange(len(groups)), sizes)
    pieces = Pieces(columns, origins, np.vstack([kept[group] for group in groups]))
    return pieces, MergeTree(
        pairs, np.array([gap for _, gap in steps]), int(sizes.sum()) - len(within)
    )

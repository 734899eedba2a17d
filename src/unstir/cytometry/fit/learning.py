"""The steps from events to everything that a fitted model knows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from unstir.cytometry.fit.components import tile_populations
from unstir.cytometry.fit.consensus import agreed_populations
from unstir.cytometry.fit.markers import Marker, cut_between, learn_marker, levels
from unstir.cytometry.fit.pieces import Pieces, cut_into_pieces
from unstir.cytometry.fit.scaling import ScaledEvents, Scaling
from unstir.cytometry.fit.summary import summarise
from unstir.cytometry.fit.tree import MergeTree, grow_tree
from unstir.engine.arrays import Array
from unstir.engine.clustering.mixture import Mixture, Points, mean_and_scatter, moments, normalise
from unstir.engine.parallel.blocks import map_items

UNUSUAL_SHARE = 0.02
_TRACE = 1e-9


@dataclass(frozen=True)
class Learned:
    """All on the scale that `scaling` defines.

    Attributes
    ----------
    shares, means, variances
        Of the events that each component of `mixture` holds.
    unusual_below
        The log density that `UNUSUAL_SHARE` of the fitted events stay below.
    history, converged
        The mean log-likelihood before each EM step, and whether it had stopped moving.
    pieces
        If the user gave cutoffs. The tree, shares, means and variances are then those of pieces.
    """

    scaling: Scaling
    markers: list[Marker]
    mixture: Mixture
    tree: MergeTree
    shares: Array
    means: Array
    variances: Array
    unusual_below: float
    history: Array
    converged: bool
    pieces: Pieces | None = None

    def pooled(self, groups: Array) -> tuple[Array, Array, Array]:
        """Shares, means and variances of groups of components, numbered from 0."""
        return _pooled(groups, self.shares, self.means, self.variances)


def learn(
    events: Array,
    cutoffs: Mapping[int, Array],
    marker_components: Mapping[int, int],
    *,
    n_components: int,
    n_fits: int | None,
    summary_size: int,
    rng: np.random.Generator,
) -> Learned:
    """Events with NaN are passed over. `cutoffs` and `marker_components` go by column."""
    scaled = ScaledEvents(events, rng)
    markers = _learn_markers(scaled, cutoffs, marker_components)
    summary = summarise(scaled, markers, summary_size, rng)
    points, agreed = summary.points, agreed_populations(summary, markers, n_components, n_fits, rng)
    fit, labels, owners = tile_populations(points, agreed, n_components)
    owners, is_held = _without_empty(points, fit.mixture, labels, owners)
    sums, tree = points.sums(labels, len(owners)), grow_tree(points, labels, markers, owners)

    back = np.argsort(scaled.columns)
    markers, pieces = [markers[j] for j in back], None
    if len(gated := np.array([j for j in sorted(cutoffs) if len(cutoffs[j])], int)):
        values = points.values[:, back]
        sides = levels(values[:, gated], [markers[j] for j in gated])
        pieces, tree = cut_into_pieces(tree, labels[is_held], sides[is_held], gated)
        holds = pieces.of(values, markers) & (pieces.origins[:, None] == labels)
        own = points.sums(np.where(labels < 0, -1, holds.argmax(axis=0)), len(holds))
        sums = np.where(own[:, :1] > 0, own, _TRACE * sums[pieces.origins])
    shares, means, variances = _describe(sums, len(markers))
    means, variances = means[:, back], variances[:, back]
    if pieces:  # a piece without events lies on its own side all the same
        for j, side in zip(gated, pieces.sides.T, strict=True):
            bounds = np.r_[-np.inf, markers[j].cutoffs, np.inf]
            means[:, j] = means[:, j].clip(bounds[side] + _TRACE, bounds[side + 1])
    groups = np.unique(tree.cut(tree.automatic_count), return_inverse=True)[1]
    sizes, centres, spreads = _pooled(groups, shares, means, variances)
    return Learned(
        scaling=scaled.scaling,
        markers=[
            m if j in cutoffs else cut_between(m, sizes, centres[:, j], spreads[:, j])
            for j, m in enumerate(markers)
        ],
        mixture=fit.mixture.reordered(back),
        tree=tree,
        shares=shares,
        means=means,
        variances=variances,
        unusual_below=_low_density(points, fit.mixture),
        history=np.array(fit.history),
        converged=fit.converged,
        pieces=pieces,
    )


def posterior(mixture: Mixture, scaled: Array) -> tuple[Array, Array, Array]:
    """Probabilities (components, n), log densities, and the least squared distances."""
    distances = mixture.distances(moments(scaled))
    shares = mixture.log_joint(distances)
    return shares, normalise(shares), distances.min(axis=0)


def _without_empty(
    points: Points, mixture: Mixture, labels: Array, owners: Array
) -> tuple[Array, Array]:
    """A population that loses all its events when they are labelled joins the one that gets most.

    Gives each component's population, and whether each event is labelled with its own.
    """
    parts = map_items(lambda rows: posterior(mixture, points.values[rows])[0], points.blocks)
    while True:
        members = (owners == np.arange(owners.max() + 1)[:, None]).astype(np.float32)
        winners = np.concatenate([(members @ shares).argmax(axis=0) for shares in parts])
        own = np.where(labels < 0, -1, owners[labels])
        if not len(empty := np.setdiff1d(owners, own[own == winners])):
            return owners, own == winners
        owners = np.where(
            owners == empty[0], np.bincount(winners[own == empty[0]]).argmax(), owners
        )


def _learn_markers(
    events: ScaledEvents, cutoffs: Mapping[int, Array], sizes: Mapping[int, int]
) -> list[Marker]:
    scaling, markers = events.scaling, []
    limits = events.scaled(scaling.limits).astype(float)
    for j, values, ends in zip(events.columns, events.pilot.T, limits.T, strict=True):
        marker = learn_marker(values, ends, sizes.get(j, 0))
        if j in cutoffs:
            marker = marker.with_cutoffs((cutoffs[j] - scaling.centre[j]) / scaling.unit[j], 1.0)
        markers.append(marker)
    return markers


def _describe(sums: Array, n_markers: int) -> tuple[Array, Array, Array]:
    means, scatters = mean_and_scatter(sums, n_markers)
    variances = np.diagonal(scatters, axis1=1, axis2=2).clip(0) / sums[:, :1]
    return sums[:, 0] / sums[:, 0].sum(), means, variances


def _pooled(
    groups: Array, shares: Array, means: Array, variances: Array
) -> tuple[Array, Array, Array]:
    members = (groups == np.arange(groups.max() + 1)[:, None]) * shares
    totals = members.sum(axis=1)
    members /= totals[:, None]
    centres = members @ means
    return totals, centres, members @ (variances + (means - centres[groups]) ** 2)


def _low_density(points: Points, mixture: Mixture) -> float:
    def work(rows: slice) -> Array:
        return normalise(mixture.log_joint(mixture.distances(points.moments(rows))))

    densities = np.concatenate(map_items(work, points.blocks))
    weights = points.weights.astype(float)
    return float(np.quantile(densities, UNUSUAL_SHARE, weights=weights, method="inverted_cdf"))

"""The steps from events to everything that a fitted model knows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from unstir.cytometry.components import fit_components
from unstir.cytometry.markers import Marker, cut_between, learn_marker
from unstir.cytometry.scaling import Scaling, learn_scaling
from unstir.cytometry.summary import summarise
from unstir.cytometry.tree import MergeTree, grow_tree
from unstir.engine.arrays import Array
from unstir.engine.blocks import map_items
from unstir.engine.mixture import Mixture, Points, mean_and_scatter, normalise

UNUSUAL_SHARE = 0.02
_PILOT_EVENTS = 40_000
_EVENTS_PER_COMPONENT = 10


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

    def pooled(self, groups: Array) -> tuple[Array, Array, Array]:
        """Shares, means and variances of groups of components, numbered from 0."""
        return _pooled(groups, self.shares, self.means, self.variances)


def learn(
    events: Array,
    cutoffs: Mapping[int, Array],
    marker_components: Mapping[int, int],
    *,
    n_components: int,
    summary_size: int,
    rng: np.random.Generator,
) -> Learned:
    """`events` have no NaN. The user's `cutoffs` and `marker_components` go by column."""
    n, d = events.shape
    pilot = events[np.sort(rng.choice(n, min(n, _PILOT_EVENTS), replace=False))]
    scaling = learn_scaling(pilot)
    pilot, limits = scaling.apply(pilot), scaling.apply(scaling.limits).astype(float)
    markers = [
        learn_marker(pilot[:, j], limits[:, j], marker_components.get(j, 0)) for j in range(d)
    ]
    for j, given in cutoffs.items():
        markers[j] = markers[j].with_cutoffs((given - scaling.centre[j]) / scaling.unit[j], 1.0)

    points = Points(*summarise(events, scaling, pilot, markers, summary_size, rng))
    most = -(-len(points.values) // _EVENTS_PER_COMPONENT)
    fit, labels = fit_components(points, min(n_components, most), rng)
    tree = grow_tree(points, labels, markers)

    sums = points.sums(labels, labels.max() + 1)
    means, scatters = mean_and_scatter(sums, d)
    shares = sums[:, 0] / sums[:, 0].sum()
    variances = np.diagonal(scatters, axis1=1, axis2=2).clip(0) / sums[:, :1]
    groups = np.unique(tree.cut(tree.automatic_count), return_inverse=True)[1]
    centres = _pooled(groups, shares, means, variances)[1]
    markers = [m if j in cutoffs else cut_between(m, centres[:, j]) for j, m in enumerate(markers)]
    unusual = _low_density(points, fit.mixture)
    history = np.array(fit.history)
    return Learned(
        scaling,
        markers,
        fit.mixture,
        tree,
        shares,
        means,
        variances,
        unusual,
        history,
        fit.converged,
    )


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

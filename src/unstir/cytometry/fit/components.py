"""Cover the summary with many small heavy-tailed components, to be merged into populations."""

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.clustering.kmeans import nearest_centres, refine_centres, seed_centres
from unstir.engine.clustering.mixture import (
    Mixture,
    MixtureFit,
    Points,
    Shrinkage,
    fit_mixture,
    maximise,
)
from unstir.engine.parallel.blocks import map_items

_DOF = 8.0
_FLOOR = 0.06  # the least SD; it keeps a pile of equal values from taking a component
_BORROWED_EVENTS = 20
_SEED_EVENTS = 8192
_LLOYD_STEPS = 6
_EM_STEPS = 6
_TOLERANCE = 5e-3
_FEWEST_EVENTS = 4


def fit_components(
    points: Points, n_components: int, rng: np.random.Generator
) -> tuple[MixtureFit, Array]:
    """The mixture, and the component of each point; -1 for strays."""
    values = points.values
    # The start ignores the weights, so that rare events get components of their own.
    few = values[rng.permutation(len(values))[:_SEED_EVENTS]]
    centres = seed_centres(few, np.ones(len(few)), n_components, rng)
    centres = refine_centres(values, np.ones(len(values)), centres, _LLOYD_STEPS)
    sums = points.sums(nearest_centres(values, centres), len(centres))
    sums = sums[sums[:, 0] > 0]
    shrinkage = Shrinkage(np.full(points.n_features, _FLOOR**2), _BORROWED_EVENTS)
    start = maximise(sums, sums[:, 0], shrinkage, _DOF)
    fit = fit_mixture(points, start, shrinkage, max_iter=_EM_STEPS, tol=_TOLERANCE)
    mixture, labels = fit.mixture, _most_probable(points, fit.mixture)
    sizes = np.bincount(labels, minlength=len(sums))
    # Stray events keep no component, and so count as outliers.
    kept = sizes >= min(_FEWEST_EVENTS, int(sizes.max()))
    if not kept.all():
        weights = mixture.weights[kept] / mixture.weights[kept].sum()
        mixture = Mixture(weights, mixture.means[kept], mixture.covariances[kept], _DOF)
        labels = np.where(kept, np.cumsum(kept) - 1, -1)[labels]
    return MixtureFit(mixture, fit.history, fit.converged), labels


def _most_probable(points: Points, mixture: Mixture) -> Array:
    def work(rows: slice) -> Array:
        return np.asarray(mixture.log_joint(mixture.distances(points.moments(rows))).argmax(axis=0))

    return np.concatenate(map_items(work, points.blocks))

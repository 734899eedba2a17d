"""Cover events with many small heavy-tailed components."""

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.clustering.kmeans import nearest_centres, refine_centres, seed_centres
from unstir.engine.clustering.mixture import (
    Mixture,
    MixtureFit,
    Points,
    Shrinkage,
    expect,
    maximise,
)
from unstir.engine.parallel.blocks import map_items

_DOF = 8.0  # tails about as heavy as those of stained cells
_FLOOR = 0.06  # the least SD; it keeps a pile of equal values from taking a component
_BORROWED_EVENTS = 20  # from the pooled covariance, so that a small component has one
_SEED_EVENTS = 4096
_LLOYD_STEPS, _HARD_STEPS = 3, 3  # components only have to tile the events
_FINAL_STEPS, _TOLERANCE = 6, 5e-3
_EVENTS_PER_COMPONENT = 10  # at least, on average
_FEWEST_EVENTS = 4  # fewer are strays


def tile_freely(points: Points, most: int, rng: np.random.Generator) -> tuple[Mixture, Array]:
    """A mixture from a random start, and the component of each point; -1 for strays."""
    values = points.values
    # The start ignores the weights, so that rare events get components of their own.
    few = values[rng.permutation(len(values))[:_SEED_EVENTS]]
    centres = seed_centres(few, np.ones(len(few)), _count(points, most), rng)
    centres = refine_centres(values, np.ones(len(values)), centres, _LLOYD_STEPS)
    labels = nearest_centres(values, centres)
    for _ in range(_HARD_STEPS):
        sums = points.sums(labels, len(centres))
        sums = sums[sums[:, 0] > 0]
        mixture = maximise(sums, sums[:, 0], _shrinkage(points), _DOF)
        labels = most_probable(points, mixture)
    return _without_strays(mixture, labels)[:2]


def tile_populations(
    points: Points, populations: Array, most: int
) -> tuple[MixtureFit, Array, Array]:
    """A mixture that follows the points' populations, with no random step.

    Also gives each point's component (-1 for strays), and each component's population.
    """
    rows = [np.flatnonzero(populations == p) for p in range(populations.max() + 1)]
    parts = [Points(points.values[own], points.weights[own]) for own in rows]
    starts = _halved(parts, _count(points, most))
    sums = np.vstack([p.sums(own, own.max() + 1) for p, own in zip(parts, starts, strict=True)])
    owners = np.repeat(np.arange(len(parts)), [own.max() + 1 for own in starts])
    mixture, history = maximise(sums, sums[:, 0], _shrinkage(points), _DOF), list[float]()
    sizes = [part.weights.sum() for part in parts]

    def step(p: int) -> tuple[Array, Array, float]:
        return expect(parts[p], _some(mixture, owners == p))

    for _ in range(_FINAL_STEPS):
        moments, counts, fits = zip(*map_items(step, range(len(parts))), strict=True)
        mixture = maximise(np.vstack(moments), np.concatenate(counts), _shrinkage(points), _DOF)
        history.append(float(np.average(fits, weights=sizes)))
    labels = np.empty(len(populations), int)
    for p, own in enumerate(rows):
        labels[own] = np.flatnonzero(owners == p)[
            most_probable(parts[p], _some(mixture, owners == p))
        ]
    mixture, labels, kept = _without_strays(mixture, labels)
    fit = MixtureFit(mixture, history, abs(history[-1] - history[-2]) < _TOLERANCE)
    return fit, labels, owners[kept]


def most_probable(points: Points, mixture: Mixture) -> Array:
    return np.concatenate(
        map_items(lambda rows: mixture.most_probable(points.moments(rows)), points.blocks)
    )


def _count(points: Points, most: int) -> int:
    return min(most, -(-len(points.values) // _EVENTS_PER_COMPONENT))


def _shrinkage(points: Points) -> Shrinkage:
    return Shrinkage(np.full(points.n_features, _FLOOR**2), _BORROWED_EVENTS)


def _some(mixture: Mixture, kept: Array) -> Mixture:
    return Mixture(mixture.weights[kept], mixture.means[kept], mixture.covariances[kept], _DOF)


def _halved(parts: list[Points], count: int) -> list[Array]:
    """Labels within each part, from halving the widest piece across its long axis, in turn."""
    labels = [np.zeros(len(part.values), int) for part in parts]

    def piece(p: int, label: int) -> tuple[float, int, int, Array]:
        rows = np.flatnonzero(labels[p] == label)
        centred = parts[p].values[rows].astype(float)
        centred -= centred.mean(axis=0)
        scatters, axes = np.linalg.eigh(centred.T @ centred)
        upper = rows[centred @ axes[:, -1] > 0]
        can_halve = 0 < len(upper) < len(rows) and len(rows) >= 2 * _EVENTS_PER_COMPONENT
        return scatters[-1] * can_halve, p, label, upper

    pieces = [piece(p, 0) for p in range(len(parts))]
    while len(pieces) < count and max(spreads := [own[0] for own in pieces]) > 0:
        _, p, label, upper = pieces.pop(int(np.argmax(spreads)))
        labels[p][upper] = new = labels[p].max() + 1
        pieces += [piece(p, label), piece(p, new)]
    return labels


def _without_strays(mixture: Mixture, labels: Array) -> tuple[Mixture, Array, Array]:
    """Stray events keep no component, and so count as outliers. Also says which are kept."""
    sizes = np.bincount(labels, minlength=len(mixture.weights))
    kept = sizes >= min(_FEWEST_EVENTS, int(sizes.max()))
    mixture = _some(mixture, kept)
    mixture = Mixture(
        mixture.weights / mixture.weights.sum(), mixture.means, mixture.covariances, _DOF
    )
    return mixture, np.where(kept, np.cumsum(kept) - 1, -1)[labels], kept

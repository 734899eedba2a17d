"""The populations that several independent fits agree on.

One fit depends on where its components happen to start. Their vote hardly does.
"""

from functools import partial

import numpy as np
from scipy.sparse import csr_array

from unstir.cytometry.fit.components import most_probable, tile_freely
from unstir.cytometry.fit.markers import Marker, dip
from unstir.cytometry.fit.summary import Summary
from unstir.cytometry.fit.tree import grow_tree
from unstir.engine.arrays import Array
from unstir.engine.clustering.mixture import Points
from unstir.engine.parallel.blocks import map_items

_FIT_EVENTS = 10_000  # more fits of fewer events gain more than the reverse
_FITS, _WIDE = 32, 15  # half as many on more markers, where each costs several times as much
_FIRST_FITS = 2
_UNANIMOUS = 0.99  # of each population's events; the first fits then need no others
_SETTLED = 0.005  # the share of the events that may move when the fits are doubled
_POLLED_EVENTS = 4000  # enough to measure that
_DISSENT = 0.35  # the share of the fits that may part two components of one population
_VOTES = 2


def agreed_populations(
    summary: Summary,
    markers: list[Marker],
    n_components: int,
    n_fits: int | None,
    rng: np.random.Generator,
) -> Array:
    """The population of each event of the summary, numbered from 0."""
    fit = partial(_fit, summary, markers, n_components)
    generators = rng.spawn(n_fits or _FITS // (1 + (len(markers) > _WIDE)))
    fits = map_items(fit, generators[:_FIRST_FITS])
    is_settled = all(_are_alike(fits[0][1], other) for _, other in fits[1:])
    polled, earlier = slice(None, None, -(-len(fits[0][0]) // _POLLED_EVENTS)), None
    while not is_settled and len(fits) < len(generators):
        earlier = _vote(fits, polled) if earlier is None else earlier
        fits += map_items(fit, generators[len(fits) : 2 * len(fits)])
        if len(fits) < len(generators):
            latest = _vote(fits, polled)
            is_settled, earlier = _moved(earlier, latest) < _SETTLED, latest
    return _split_at_dips(summary.points, _vote(fits, slice(None)), markers, n_components)


def _fit(
    summary: Summary, markers: list[Marker], n_components: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The component and the population of each event of the summary, from one random start."""
    points = summary.thinned(_FIT_EVENTS, rng)
    mixture, labels = tile_freely(points, n_components, rng)
    tree = grow_tree(points, labels, markers)
    components = most_probable(summary.points, mixture)
    return components, tree.cut(tree.automatic_count)[components]


def _numbered(labels: Array) -> Array:
    return np.asarray((np.cumsum(np.bincount(labels) > 0) - 1)[labels])


def _memberships(labelings: list[Array]) -> csr_array:
    """Events by the groups of all labelings."""
    starts = np.cumsum([0, *(labels.max() + 1 for labels in labelings)])
    columns = (np.column_stack(labelings) + starts[:-1]).ravel()
    rows = np.arange(0, len(columns) + 1, len(labelings))
    return csr_array(
        (np.ones(len(columns), np.float32), columns, rows), (len(rows) - 1, starts[-1])
    )


def _shared(a: Array, b: Array) -> Array:
    return np.asarray((_memberships([a]).T @ _memberships([b])).toarray())


def _moved(a: Array, b: Array) -> float:
    shared = _shared(a, b)
    return float(1 - min(shared.max(axis).sum() for axis in (0, 1)) / len(a))


def _are_alike(a: Array, b: Array) -> bool:
    shared = _shared(a, b)
    return all((shared.max(axis) >= _UNANIMOUS * shared.sum(axis) - 1).all() for axis in (0, 1))


def _vote(fits: list[tuple[Array, Array]], rows: slice) -> Array:
    """Join components whose events share their groups; then each event goes with its like."""
    from scipy.cluster.hierarchy import fcluster, linkage

    components, groups = (
        _memberships([_numbered(own[rows]) for own in labelings])
        for labelings in zip(*fits, strict=True)
    )
    if components.shape[1] < 2:
        return np.zeros(components.shape[0], int)
    profiles = (components.T @ groups).toarray().astype(float)
    profiles /= np.linalg.norm(profiles, axis=1, keepdims=True)
    dissent = (1 - profiles @ profiles.T)[np.triu_indices(len(profiles), 1)].clip(0)
    joined = fcluster(linkage(dissent, "average"), _DISSENT, "distance") - 1
    labels = _numbered((components @ np.eye(joined.max() + 1, dtype=np.float32)[joined]).argmax(1))
    for _ in range(_VOTES):
        centres = (_memberships([labels]).T @ groups).toarray() / np.bincount(labels)[:, None]
        labels = _numbered((groups @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1))
    return labels


def _split_at_dips(points: Points, labels: Array, markers: list[Marker], most: int) -> Array:
    """A marker without a valley may have one within a population, which other cells hide."""
    labels, plain = labels.copy(), [j for j, marker in enumerate(markers) if not marker.valleys()]
    for population in range(labels.max() + 1):
        rows = np.flatnonzero(labels == population)
        values, weights = points.values[rows], points.weights[rows]
        dips = [(*dip(markers[j], values[:, j], weights), j) for j in plain]
        sureness, place, j = max(dips, default=(0, 0, 0))
        if sureness and labels.max() + 1 < most:
            labels[rows[values[:, j] > place]] = labels.max() + 1
    return labels

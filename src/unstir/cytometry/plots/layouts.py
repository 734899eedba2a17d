"""Where populations, their labels and their tree go in a plot."""

import numpy as np

from unstir.cytometry.model.estimator import PopulationModel
from unstir.engine.arrays import Array

_LABEL_SIZE = np.array([0.06, 0.042])  # on a map of side 1


def population_places(model: PopulationModel) -> Array:
    """Multidimensional scaling of the means, by majorisation from their principal components."""
    means = model.means_.to_numpy() / model.learned_.scaling.unit
    wanted = np.linalg.norm(means[:, None] - means, axis=2)
    left, sizes, _ = np.linalg.svd(means - means.mean(axis=0), full_matrices=False)
    places = np.pad(left * sizes, ((0, 0), (0, 1)))[:, :2]
    for _ in range(100):
        gaps = places[:, None] - places
        ratios = wanted / np.maximum(np.linalg.norm(gaps, axis=2), 1e-12)
        places = (ratios[:, :, None] * gaps).mean(axis=1)
    middle = (places.max(axis=0) + places.min(axis=0)) / 2
    return np.asarray(0.5 + (places - middle) / (np.ptp(places, axis=0).max() or 1))


def label_offsets(places: Array) -> Array:
    """For each place, the nearest spot around it that no other place or label takes."""
    turns = np.pi / 4 * np.arange(1, 9)
    ring = np.column_stack([np.cos(turns), np.sin(turns)])
    offsets = np.concatenate([radius * ring for radius in (0.055, 0.085, 0.115)])
    taken = places
    for i, place in enumerate(places):
        gaps = np.abs(place + offsets[:, None] - np.delete(taken, i, axis=0)) / _LABEL_SIZE
        room = gaps.max(axis=2).min(axis=1, initial=1)
        taken = np.vstack([taken, place + offsets[room.argmax()]])
    return np.asarray(taken[len(places) :] - places)


def dendrogram(model: PopulationModel) -> tuple[list[int], list[Array]]:
    """The populations in the tree's order, and its branches as (height up to 1, row) paths."""
    k, tree, owner = model.n_populations_, model.learned_.tree, model.component_populations_
    if model.merge == "phenotype" or k == 1:
        return list(range(k)), []
    pairs = owner[tree.pairs[1 - k :]]
    members = {number: [number] for number in range(k)}
    for kept, merged in pairs:
        members[kept] += members.pop(merged)
    (order,) = members.values()
    heights = np.maximum.accumulate(tree.separations[1 - k :]) + 1e-9
    tips, branches = {number: (0.0, float(row)) for row, number in enumerate(order)}, []
    for (kept, merged), height in zip(pairs, heights / heights[-1], strict=True):
        a, b = tips[kept], tips[merged]
        branches.append(np.array([a, (height, a[1]), (height, b[1]), b]))
        tips[kept] = (height, (a[1] + b[1]) / 2)
    return order, branches

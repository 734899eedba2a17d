"""A map of events on which near neighbours stay close, by the forces that UMAP uses."""

import numpy as np

from unstir.engine.arrays import Array

_NEIGHBOURS, _STEPS = 8, 120
_STRANGERS = 24  # that push each event away in a step
_START_SD = 4.0  # in lengths at which the forces fade


def embed(points: Array) -> Array:
    """Places (n, 2) for a few thousand points."""
    n, rng = len(points), np.random.default_rng(0)
    centred = (points - points.mean(axis=0)).astype(np.float32)
    leading = centred @ np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :2]
    leading = np.c_[leading, np.zeros(n)]
    places = (leading[:, 0] + 1j * leading[:, 1]) * _START_SD / (leading[:, 0].std() or 1)
    places = (places + 0.1 * (rng.normal(size=n) + 1j * rng.normal(size=n))).astype(np.complex64)
    if n > _NEIGHBOURS + 1:
        remoteness = (centred**2).sum(axis=1) / 2 - centred @ centred.T
        near = remoteness.argpartition(_NEIGHBOURS + 1)[:, : _NEIGHBOURS + 1].T.copy()
        for rate in np.linspace(1, 0.02, _STEPS, dtype=np.float32):
            gaps = places[near] - places
            pulls = gaps / (1 + gaps.real**2 + gaps.imag**2)
            back = [np.bincount(near.ravel(), part.ravel(), n) for part in (pulls.real, pulls.imag)]
            gaps = places - places[rng.integers(n, size=(_STRANGERS, n))]
            squares = gaps.real**2 + gaps.imag**2
            pushes = gaps / ((0.1 + squares) * (1 + squares))
            places += rate * (pulls.sum(axis=0) - back[0] - 1j * back[1] + pushes.sum(axis=0)) / 3
    return np.column_stack([places.real, places.imag])

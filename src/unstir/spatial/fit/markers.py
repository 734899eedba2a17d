"""Which genes to believe: strong markers, if the slide bears them out.

A weak difference between types seldom survives a change of platform or patient. A strong marker
can fail too, when another type has it on the slide; it then no longer rises and falls with its own
type's other markers.
"""

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.row_solver.rows import proportions_of
from unstir.spatial.data.reference import TypeMeans
from unstir.spatial.fit.evidence import variance_ratio

_LEAD = (1.05, 30)  # no gene counts for nothing; past 30-fold, background decides
_POWER = 2.5  # of the log lead, so that a 30-fold marker is worth fifty 2-fold ones
_CONVINCING = 3.0  # a z-score
_LEAST_SUPPORT = 0.1  # a rare type's markers have little chance to show support
_ONE_WEAK_MARKER = 0.1  # so that a type without markers is not blamed for them
_LARGEST_RESIDUAL = 5.0  # so that no few spots make a correlation
_MOST_SPOTS = 1024  # with more, trifling correlations would convince


def marker_strength(reference: TypeMeans) -> Array:
    """From 0 to 1, by how far a gene's top type leads the rest, less their sampling error."""
    profiles = reference.profiles
    error = profiles * np.sqrt(reference.relative_variance)
    own = profiles.argmax(axis=0), np.arange(profiles.shape[1])
    rest = ((profiles + error).sum(axis=0) - (profiles + error)[own]) / (len(profiles) - 1)
    strength = np.log(np.clip((profiles - error)[own] / rest, *_LEAD)) ** _POWER
    return np.asarray(strength / strength.max())


def departures(sample: Array) -> Array:
    """Pearson residuals from the sample's average spot."""
    overall = proportions_of(sample.sum(axis=0) + np.float32(0.1))
    mean = sample.sum(axis=1, keepdims=True) * overall
    residuals = (sample - mean) / np.sqrt(mean * variance_ratio(mean))
    return np.asarray(np.clip(residuals, -_LARGEST_RESIDUAL, _LARGEST_RESIDUAL))


def marker_support(sample: Array, profiles: Array) -> Array:
    """From 0 to 1, by how surely a gene varies with the other markers of its top type."""
    residuals, top = departures(sample[:_MOST_SPOTS]), profiles.argmax(axis=0)
    runner_up = np.partition(profiles, -2, axis=0)[-2]
    weights = (np.maximum(np.log(profiles / runner_up), 0) * np.sqrt(profiles)).astype(np.float32)
    others = (residuals @ weights.T)[:, top] - residuals * weights.max(axis=0)
    others -= others.mean(axis=0)
    scale = residuals.std(axis=0) * others.std(axis=0) * np.sqrt(len(residuals))
    z = np.einsum("ij,ij->j", residuals, others) / (scale + 1e-9)
    return np.asarray(np.clip(z / _CONVINCING, _LEAST_SUPPORT, 1), float)


def lack_of_support(sample: Array, reference: TypeMeans) -> Array:
    """For each type, from 0 to 1: how plainly it has strong markers that do not vary together."""
    profiles = reference.profiles
    is_own = profiles.argmax(axis=0) == np.arange(len(profiles))[:, None]
    weights = is_own * marker_strength(reference) ** 2
    unsupported = weights @ (1 - marker_support(sample, profiles))
    return np.asarray(unsupported / (weights.sum(axis=1) + _ONE_WEAK_MARKER))

"""Links: the function of the mean that is linear in the weights."""

import math

import numpy as np
from scipy import special

from unstir.engine.arrays import Array
from unstir.engine.jit import inline

LINKS = ("identity", "log", "sqrt", "inverse", "logit")
IDENTITY, LOG, SQRT, INVERSE, LOGIT = range(5)

# Limits on the linear predictor, within which means and their derivatives are finite.
_LARGEST_LOG, _LARGEST_LOGIT, _SMALLEST_INVERSE = 40.0, 20.0, 1e-9


def link_of(link: str, mean: Array) -> Array:
    functions = (np.asarray, np.log, np.sqrt, np.reciprocal, special.logit)
    return np.asarray(functions[LINKS.index(link)](mean))


def mean_of(link: str, predictor: Array) -> Array:
    if link == "log":
        return np.asarray(np.exp(np.minimum(predictor, _LARGEST_LOG)))
    if link == "inverse":
        return np.asarray(1 / np.maximum(predictor, _SMALLEST_INVERSE))
    if link == "logit":
        return np.asarray(special.expit(predictor))
    return predictor**2 if link == "sqrt" else predictor


@inline
def inverse_link(link: int, predictor: float) -> tuple[float, float, float]:
    """The mean, and its first two derivatives in the predictor, for any link but the identity."""
    if link == LOG:
        mean = math.exp(min(predictor, _LARGEST_LOG))
        return mean, mean, mean
    if link == SQRT:
        return predictor * predictor, 2 * predictor, 2.0
    if link == INVERSE:
        mean = 1 / max(predictor, _SMALLEST_INVERSE)
        return mean, -mean * mean, 2 * mean * mean * mean
    mean = 1 / (1 + math.exp(-max(min(predictor, _LARGEST_LOGIT), -_LARGEST_LOGIT)))
    return mean, mean * (1 - mean), mean * (1 - mean) * (1 - 2 * mean)

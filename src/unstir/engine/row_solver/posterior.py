"""The posterior of a row's weights when each is the sum of a few units, such as cells.

The likelihood is Gaussian. Under the prior, each part has a negative binomial number of units,
often none, and units vary in size. Expectation propagation stands in a Gaussian for each part's
prior and refines them in turn; it is deterministic, and exact when the parts are uncorrelated.
"""

import math
from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array, aligned_zeros, kernel_ready, padded
from unstir.engine.jit import inline, lean_kernel, routine

_SWEEPS = 4
_MOST_UNITS = 128


class UnitPrior(NamedTuple):
    """`units` and `size` are (n_rows, n_parts): the mean number of units, and one's mean weight."""

    units: Array
    size: Array
    shape: float  # of the negative binomial; the smaller, the more units of a kind go together
    size_spread: float  # coefficient of variation of a unit's weight
    blur: float  # error in a weight that no amount of data removes


class Posterior(NamedTuple):
    """Each is (n_rows, n_parts). `presence` is the probability of at least one unit."""

    mean: Array
    variance: Array
    presence: Array


def posterior_of(precision: Array, shift: Array, prior: UnitPrior) -> Posterior:
    """For the log-likelihoods shift . w - w . precision . w / 2, one for each row. Serial."""
    n_parts = shift.shape[1]
    count, size = (kernel_ready(np.broadcast_to(x, shift.shape), float) for x in prior[:2])
    prior = UnitPrior(count, size, *map(float, prior[2:]))
    out = Posterior(*np.zeros((3, *shift.shape)))
    length = padded(n_parts, 8)  # so that the loops along a row are whole vectors
    scratch = aligned_zeros((n_parts, length), float), aligned_zeros((6, length), float)
    _propagate(kernel_ready(precision, float), kernel_ready(shift, float), prior, *scratch, out)
    return out


@inline
def _absorb(
    covariance: Array, centre: Array, column: Array, k: int, precision: float, shift: float
) -> None:
    """Multiply a Gaussian by exp(shift * w[k] - precision * w[k]^2 / 2)."""
    for j in range(len(column)):
        column[j] = covariance[k, j]
    damped = 1 / (1 + precision * column[k])
    move = (shift - precision * centre[k]) * damped
    for i in range(len(covariance)):
        centre[i] += move * column[i]
        factor, row = precision * damped * column[i], covariance[i]
        for j in range(len(column)):
            row[j] -= factor * column[j]


@inline
def _invert(matrix: Array, column: Array) -> None:
    """Gauss-Jordan in place; a positive definite matrix needs no pivoting."""
    for k in range(len(matrix)):
        inverse = 1 / matrix[k, k]
        matrix[k, k] = 1
        for j in range(len(column)):
            column[j] = matrix[k, j] * inverse
        for i in range(len(matrix)):
            factor, row = matrix[i, k], matrix[i]
            row[k] = 0
            for j in range(len(column)):
                row[j] -= factor * column[j]
        for j in range(len(column)):
            matrix[k, j] = column[j]


@routine
def _tilted(
    seen: float, noise: float, none: float, count: float, size: float, shape: float, spread: float
) -> tuple[float, float, float]:
    """Mean, variance and presence of one weight, `seen` with variance `noise`.

    `none` is the prior probability of no unit.
    """
    seen = max(seen, -6 * math.sqrt(noise))
    ratio, chance = count / (count + shape), none
    total = first = second = absent = 0.0
    for n in range(_MOST_UNITS):
        centre, variance = n * size, n * (size * spread) ** 2
        inverse = 1 / (noise + variance)
        distance = (seen - centre) ** 2 * inverse
        term = 0.0
        if distance < 60:
            term = chance * math.exp(-distance / 2) * math.sqrt(inverse)
            mean = (centre * noise + seen * variance) * inverse
            total += term
            first += term * mean
            second += term * (mean * mean + variance * noise * inverse)
            absent += term * (n == 0)
        if n > 0 and term <= 1e-4 * total and (centre > seen or term > 0):
            break
        chance *= ratio * (n + shape) / (n + 1)
    if total < 1e-200:  # the data are beyond the prior's reach
        return seen, noise, 1.0
    return first / total, second / total - (first / total) ** 2, 1 - absent / total


@lean_kernel
def _propagate(
    precision: Array, shift: Array, prior: UnitPrior, covariance: Array, work: Array, out: Posterior
) -> None:
    site_precision, site_shift, least, none = work[0], work[1], work[2], work[3]
    centre, column = work[4], work[5]
    shape, spread, blur = prior.shape, prior.size_spread, prior.blur**2
    for i in range(len(shift)):
        count, size = prior.units[i], prior.size[i]
        for k in range(len(count)):
            variance = size[k] ** 2 * count[k] * (1 + spread**2 + count[k] / shape) + blur
            site_precision[k], site_shift[k] = 1 / variance, count[k] * size[k] / variance
            least[k], none[k] = 0.1 / variance, (shape / (count[k] + shape)) ** shape
            for j in range(len(count)):
                covariance[k, j] = precision[i, k, j]
            covariance[k, k] += site_precision[k]
        _invert(covariance, column)
        for k in range(len(count)):
            centre[k] = 0
            for j in range(len(count)):
                centre[k] += covariance[k, j] * (shift[i, j] + site_shift[j])
        for sweep in range(_SWEEPS):
            change = 0.0
            for k in range(len(count)):
                if count[k] == 0:
                    continue
                # What the data and the other parts' priors say of this weight.
                sharpness = max(1 / covariance[k, k] - site_precision[k], 1e-2)
                noise, seen = (
                    1 / sharpness,
                    (centre[k] / covariance[k, k] - site_shift[k]) / sharpness,
                )
                mean, variance, presence = _tilted(
                    seen, noise + blur, none[k], count[k], size[k], shape, spread
                )
                change = max(change, abs(mean - out.mean[i, k]))
                out.mean[i, k], out.variance[i, k] = max(mean, 0.0), max(variance, 0.0)
                out.presence[i, k] = presence
                share = noise / (noise + blur)
                mean = seen + share * (mean - seen)
                variance = max(share * share * variance + noise * (1 - share), 1e-4 * noise)
                new_precision = max(1 / variance - sharpness, least[k])
                new_shift = mean * (new_precision + sharpness) - seen * sharpness
                step = 0.7 if sweep else 1.0
                added_precision = step * (new_precision - site_precision[k])
                added_shift = step * (new_shift - site_shift[k])
                site_precision[k] += added_precision
                site_shift[k] += added_shift
                _absorb(covariance, centre, column, k, added_precision, added_shift)
            if change < prior.blur / 2:
                break

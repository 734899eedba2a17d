"""Weighted EM for mixtures of Gaussian or Student-t components.

A point enters through its moments: 1, x, and the upper triangle of xx' + V, where V is the
covariance of the events that it stands for. Squared distances are linear in those, and so are the
sums of the M-step, so each step is one matrix product and the correction for V is exact in both.
Moments lose digits far from the origin: centre the data first.
"""

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.parallel.blocks import blocks_of, map_items

_BLOCK_VALUES = 1 << 20
_CACHED_VALUES = 1 << 25
_NEGLIGIBLE = -60.0  # smaller log ratios would give subnormal numbers, which are slow


def n_moments(n_features: int) -> int:
    return (n_features + 1) * (n_features + 2) // 2


def block_rows(n_features: int) -> int:
    return min(max(_BLOCK_VALUES // n_moments(n_features), 1024), 8192)


@cache
def _upper(n_features: int) -> tuple[Array, Array]:
    return np.triu_indices(n_features)


def moments(points: Array, covariances: Array | None = None) -> Array:
    """The moments of points (n, d), a column for each: shape (`n_moments(d)`, n)."""
    n, d = points.shape
    out = np.empty((n_moments(d), n), points.dtype)
    out[0], out[1 : d + 1] = 1, points.T
    row = d + 1
    for j in range(1, d + 1):
        np.multiply(out[j], out[j : d + 1], out=out[row : row + d + 1 - j])
        row += d + 1 - j
    if covariances is not None:
        out[d + 1 :] += covariances[:, *_upper(d)].T
    return out


def mean_and_scatter(sums: Array, n_features: int) -> tuple[Array, Array]:
    """The mean and the summed squared deviations of each row of summed moments."""
    d, upper = n_features, _upper(n_features)
    means = sums[:, 1 : d + 1] / np.maximum(sums[:, :1], np.finfo(float).tiny)
    second = np.empty((len(sums), d, d))
    second[:, *upper] = second[:, *upper[::-1]] = sums[:, d + 1 :]
    # The subtraction's rounding error must not make a variance negative.
    second[:, range(d), range(d)] *= 1 + 8 * d * np.finfo(float).eps
    return means, second - sums[:, 0, None, None] * means[:, :, None] * means[:, None, :]


def normalise(log_joint: Array) -> Array:
    """Turn log densities (components, n) into probabilities in place; return their log sums."""
    top = log_joint.max(axis=0)
    log_joint -= top
    np.maximum(log_joint, np.full_like(top, _NEGLIGIBLE), out=log_joint)
    np.exp(log_joint, out=log_joint)
    total = log_joint.sum(axis=0)
    log_joint *= 1 / total
    log_sums: Array = top + np.log(total)
    return log_sums


@dataclass(frozen=True)
class Mixture:
    """Weights (k,), means (k, d) and covariances (k, d, d); with a finite `dof`, scales."""

    weights: Array
    means: Array
    covariances: Array
    dof: float = math.inf

    @cached_property
    def _terms(self) -> tuple[Array, Array]:
        """Coefficients of the moments in each squared distance, and each log density's peak."""
        d = self.means.shape[1]
        factors = np.linalg.cholesky(self.covariances)
        precisions = np.linalg.inv(self.covariances)
        pulls = np.einsum("kij,kj->ki", precisions, self.means)
        squares = (precisions * (2 - np.eye(d)))[:, *_upper(d)]
        coefficients = np.column_stack([(pulls * self.means).sum(axis=1), -2 * pulls, squares])
        if math.isinf(self.dof):
            constant = -d / 2 * math.log(2 * math.pi)
        else:
            constant = math.lgamma((self.dof + d) / 2) - math.lgamma(self.dof / 2)
            constant -= d / 2 * math.log(self.dof * math.pi)
        log_volumes = np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1)
        return coefficients, np.log(np.maximum(self.weights, 1e-300)) + constant - log_volumes

    def reordered(self, features: Array) -> "Mixture":
        covariances = self.covariances[:, features[:, None], features]
        return replace(self, means=self.means[:, features], covariances=covariances)

    def distances(self, block: Array) -> Array:
        """Mean squared Mahalanobis distances (k, n) of a block of moments."""
        squares: Array = self._terms[0].astype(block.dtype) @ block
        return np.abs(squares, out=squares)  # rounding can leave a zero slightly negative

    def most_probable(self, block: Array) -> Array:
        """Each point's component. One product finds it, as a power of the density is linear too."""
        coefficients, peaks = self._terms[0].copy(), self._terms[1] - self._terms[1].max()
        if math.isinf(self.dof):
            coefficients[:, 0] -= 2 * peaks
        else:
            coefficients[:, 0] += self.dof
            power = (self.dof + self.means.shape[1]) / 2
            coefficients *= np.exp(-np.maximum(peaks / power, _NEGLIGIBLE / 2))[:, None]
        return np.asarray((block.T @ coefficients.T.astype(block.dtype)).argmin(axis=1))

    def log_joint(self, distances: Array) -> Array:
        """Log of weight times density, (k, n)."""
        if math.isinf(self.dof):
            out = distances * -0.5
        else:
            out = distances * (1 / self.dof)
            out += 1
            np.log(out, out=out)
            out *= -(self.dof + self.means.shape[1]) / 2
        out += self._terms[1].astype(out.dtype)[:, None]
        return out


@dataclass(frozen=True)
class Shrinkage:
    """Each covariance borrows `strength` events from the pooled one, and gains `floor` (d,)."""

    floor: Array
    strength: float = 0.0


@dataclass(frozen=True)
class MixtureFit:
    """`history` holds the mean log-likelihood before each M-step."""

    mixture: Mixture
    history: list[float]
    converged: bool


class Points:
    """Weighted points in fixed blocks, whose moments are kept if they are few."""

    def __init__(self, values: Array, weights: Array, covariances: Array | None = None) -> None:
        self.values, self.covariances = values, covariances
        self.weights = weights.astype(values.dtype)
        self.n_features = values.shape[1]
        count = math.ceil(len(values) / block_rows(self.n_features))
        self.blocks = blocks_of(len(values), math.ceil(len(values) / count))  # even, for threads
        self._kept: dict[int, Array] = {}

    def moments(self, rows: slice) -> Array:
        if rows.start in self._kept:
            return self._kept[rows.start]
        spread = None if self.covariances is None else self.covariances[rows]
        block = moments(self.values[rows], spread)
        if rows.stop * len(block) <= _CACHED_VALUES:
            self._kept[rows.start] = block
        return block

    def sums(self, labels: Array, n_groups: int) -> Array:
        """The weighted sum of the moments in each group. Negative labels belong to none."""
        order, d = (
            np.argsort(labels.astype(np.min_scalar_type(-n_groups)), kind="stable"),
            self.n_features,
        )
        bounds = np.searchsorted(labels[order], np.arange(n_groups + 1))
        extended = np.ones((len(order), d + 1))
        extended[:, 1:] = self.values.take(order, axis=0)
        weighted = extended * self.weights[order, None]
        products = np.array([weighted[a:b].T @ extended[a:b] for a, b in pairwise(bounds)])
        if self.covariances is not None:
            for product, (a, b) in zip(products, pairwise(bounds), strict=True):
                product[1:, 1:] += np.tensordot(weighted[a:b, 0], self.covariances[order[a:b]], 1)
        return products[:, *_upper(d + 1)]


def maximise(sums: Array, counts: Array, shrinkage: Shrinkage, dof: float = math.inf) -> Mixture:
    """The M-step. `counts` differ from the first column of `sums` for Student-t components."""
    means, scatters = mean_and_scatter(sums, len(shrinkage.floor))
    pooled = scatters.sum(axis=0) / counts.sum()
    strength = shrinkage.strength + 1e-14 * counts.sum()  # an empty component stays defined
    covariances = (scatters + strength * pooled) / (counts + strength)[:, None, None]
    return Mixture(counts / counts.sum(), means, covariances + np.diag(shrinkage.floor), dof)


def expect(points: Points, mixture: Mixture) -> tuple[Array, Array, float]:
    """The E-step: summed moments and counts for `maximise`, and the mean log-likelihood."""

    def work(rows: slice) -> tuple[Array, Array, float]:
        block, weights = points.moments(rows), points.weights[rows]
        distances = mixture.distances(block)
        shares = mixture.log_joint(distances)
        log_likelihood = float(normalise(shares).astype(float) @ weights)
        counts = shares @ weights
        shares *= weights
        if math.isfinite(mixture.dof):  # far points count for less
            distances += mixture.dof
            shares /= distances
        scale = mixture.dof + points.n_features if math.isfinite(mixture.dof) else 1
        return (shares @ block.T).astype(float) * scale, counts.astype(float), log_likelihood

    sums, counts, total = (
        np.sum(part, axis=0) for part in zip(*map_items(work, points.blocks), strict=True)
    )
    return sums, counts, float(total / points.weights.sum(dtype=float))


def fit_mixture(
    points: Points, start: Mixture, shrinkage: Shrinkage, *, max_iter: int, tol: float
) -> MixtureFit:
    """Run EM until the mean log-likelihood, whose changes have no units, moves by under `tol`."""
    mixture, history = start, []
    for _ in range(max_iter):
        sums, counts, log_likelihood = expect(points, mixture)
        mixture = maximise(sums, counts, shrinkage, start.dof)
        history.append(log_likelihood)
        if len(history) > 1 and abs(history[-1] - history[-2]) < tol:
            return MixtureFit(mixture, history, True)
    return MixtureFit(mixture, history, False)

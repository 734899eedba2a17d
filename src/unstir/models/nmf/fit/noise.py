"""Choose the noise family and its dispersion from the residuals of a fit."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize

from unstir.engine.arrays import Array, dense
from unstir.engine.jit import lean_kernel
from unstir.engine.likelihood.families import (
    Family,
    Gamma,
    Gaussian,
    NegativeBinomial,
    Poisson,
    QuasiPoisson,
)
from unstir.engine.matrices.passes import evenly_spaced
from unstir.models.nmf.data.factors import Factors
from unstir.models.nmf.data.observed import Observed
from unstir.models.nmf.data.weighted_rows import Rows

_SAMPLE_ENTRIES = 1 << 17
_LEAST_NOISE = 1e-3  # of the signal; exact data would else reward fitting the solver's own error
_LEAST_MEAN = 0.02  # of an entry's typical size
_LEAD = 0.01  # in score per entry, that a family needs over those listed before it
_OVERFITTED = 0.5  # least dispersion that overfitting explains; lower, counts have a gain


def steadied(mean: Array, row_level: Array, column_level: Array) -> Array:
    """Means from which to take variances. A fitted mean near zero is too uncertain for that."""
    down = (_LEAST_MEAN * row_level).astype(mean.dtype)
    out = np.empty_like(mean)
    _at_least_outer(mean, down, column_level.astype(mean.dtype), out)
    return out


@lean_kernel
def _at_least_outer(values: Array, down: Array, across: Array, out: Array) -> None:
    for i in range(len(down)):
        for j in range(len(across)):
            out[i, j] = max(values[i, j], down[i] * across[j])


def predictive_score(rows: Rows, factors: Factors, noise: Family, unit: float) -> float:
    """A row's mean log-likelihood, less its non-zero weights. `noise` describes values / `unit`."""
    weights, parts = factors
    step = unit * (noise.dispersion if isinstance(noise, QuasiPoisson) else 1)
    total = 0.0
    for block in rows.blocks():
        values, given = dense(rows.values[block]) / unit, rows.weights_of(block)
        predictor = weights[block] @ parts / unit
        if noise.power:  # a value in a column that the fit never saw filled is not impossible
            predictor = np.maximum(predictor, _LEAST_NOISE * predictor.mean(axis=1, keepdims=True))
        precisions = np.broadcast_to(1.0 if given is None else given, values.shape).astype(float)
        values, predictor, precisions = (x[precisions > 0] for x in (values, predictor, precisions))
        losses = precisions * noise.terms(values, predictor).loss + noise.constant(values)
        total -= np.sum(losses + np.log(step / np.sqrt(precisions)))
    return float(total - np.count_nonzero(weights)) / len(weights)


class _Sample(NamedTuple):
    """Some entries' squared residuals, enlarged by what the fit has absorbed, and their means."""

    squares: Array
    mean: Array
    steady_mean: Array

    def score(self, family: Family) -> float:
        """Likelihoods of counts and of continuous values cannot be compared; this score can."""
        variance = family.variance(self.steady_mean)
        unseen = variance - family.variance(self.mean)
        return float(np.mean((self.squares + unseen) / variance + np.log(variance)))


@dataclass(frozen=True)
class NoiseChoice:
    """The families to choose among, simplest first; `dispersion` is set if the user gave it."""

    families: tuple[type[Family], ...]
    link: str = "identity"
    dispersion: float | None = None

    @classmethod
    def automatic(cls, observed: Observed, link: str) -> "NoiseChoice":
        if observed.lowest < 0:
            return cls((Gaussian,), link)
        if observed.is_counts:
            return cls((Poisson, QuasiPoisson, NegativeBinomial, Gaussian), link)
        return cls((QuasiPoisson, Gaussian, Gamma)[: 3 if observed.lowest > 0 else 2], link)

    @property
    def first(self) -> Family:
        """What to assume before there is a fit."""
        return self.families[0](self.dispersion or 1.0, self.link)

    @property
    def is_open(self) -> bool:
        """Whether anything is left to estimate."""
        return self.dispersion is None and self.families[-1].has_dispersion()

    def estimate(self, observed: Observed, factors: Factors) -> Family:
        """The family whose variance best predicts the squared residuals."""
        if not self.is_open:
            return self.first
        sample = self._sample(observed, factors)
        best, best_score = self.first, np.inf
        for kind in self.families:
            family = self._fitted(kind, sample)
            if (
                kind is QuasiPoisson
                and Poisson in self.families
                and _OVERFITTED < family.dispersion < 1
            ):
                continue  # counts only seem to vary less than Poisson's when they are overfitted
            if (score := sample.score(family)) < best_score - _LEAD:
                best, best_score = family, score
        return best

    def _sample(self, observed: Observed, factors: Factors) -> _Sample:
        (n_rows, n_columns), rank = observed.shape, factors.rank
        rows = evenly_spaced(n_rows, max(_SAMPLE_ENTRIES // n_columns, 64))
        filled = min(observed.row_level.mean(), 1) if observed.is_counts else 1
        columns = evenly_spaced(n_columns, int(_SAMPLE_ENTRIES / filled / len(rows)) + 1)
        values = dense(observed.rows.values[rows][:, columns])
        mean = self.first.mean_of(factors.weights[rows] @ factors.parts[:, columns])
        n_free = np.count_nonzero(factors.weights) + np.count_nonzero(factors.parts) - rank
        left = observed.n_entries - min(int(n_free), rank * (n_rows + n_columns - rank))
        squares = (values - mean) ** 2 * (observed.n_entries / max(left, 1))
        steady = steadied(mean, observed.row_level[rows], observed.column_level[columns])
        weights = observed.rows.weights_of(rows)
        if weights is None or not (weights := weights[:, columns]).any():
            return _Sample(squares, mean, steady)
        used = weights > 0
        return _Sample((squares * weights)[used], mean[used], steady[used])

    def _fitted(self, kind: type[Family], sample: _Sample) -> Family:
        if not kind.has_dispersion():
            return kind(link=self.link)
        if not kind.is_scale_free():
            found = optimize.minimize_scalar(
                lambda log_dispersion: sample.score(kind(np.exp(log_dispersion))),
                bounds=np.log(kind.dispersion_range),
                options={"xatol": 0.02},
            )
            return kind(float(np.exp(found.x)), self.link)
        shape = kind().variance(sample.steady_mean)
        expected = max(float(np.sum(kind().variance(sample.mean) / shape)), 1.0)
        least = _LEAST_NOISE**2 * np.sum(sample.steady_mean**2 / shape)
        return kind(float(max(np.sum(sample.squares / shape), least)) / expected, self.link)

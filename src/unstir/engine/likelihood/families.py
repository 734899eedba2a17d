"""Noise families: how an observation scatters around its mean."""

from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy import optimize, special

from unstir.engine.arrays import Array
from unstir.engine.likelihood.family_kernels import (
    BINOMIAL,
    GAMMA,
    GAUSSIAN,
    INVERSE_GAUSSIAN,
    NEGATIVE_BINOMIAL,
    POISSON,
    POISSON_LOGNORMAL,
    PackedFamily,
    evaluate,
    new_entries,
)
from unstir.engine.likelihood.links import LINKS, link_of, mean_of
from unstir.engine.likelihood.lognormal import LognormalTable, build_table, row_of
from unstir.errors import InputError

_NO_TABLE = LognormalTable(np.zeros(0, np.float32), 0, 0, 0.0)


class EntryTerms(NamedTuple):
    """Per entry: loss, its slope and curvature in the mean, and the expected curvature."""

    loss: Array
    slope: Array
    curvature: Array
    information: Array


@dataclass(frozen=True)
class Family:
    """A noise model with one dispersion parameter, whose meaning each family states.

    Under a link other than the identity, `terms` and the solvers take the link of the mean (the
    linear predictor) wherever they speak of the mean.
    """

    dispersion: float = 1.0
    link: str = "identity"

    name: ClassVar[str]
    kind: ClassVar[int]
    lowest: ClassVar[float] = 0.0
    highest: ClassVar[float] = np.inf
    allows_zero: ClassVar[bool] = True
    power: ClassVar[int] = 1  # of the mean, in the variance of small means
    dispersion_range: ClassVar[tuple[float, float]] = (0.0, np.inf)

    def __post_init__(self) -> None:
        if self.link not in LINKS:
            raise InputError(f"The link must be one of {', '.join(LINKS)}, not {self.link!r}.")
        low, high = self.dispersion_range
        if not (self.dispersion > 0 and low <= self.dispersion <= high):
            raise InputError(
                f"The dispersion of {type(self).__name__} must be positive and lie between "
                f"{low:g} and {high:g}, not {self.dispersion:g}."
            )

    @classmethod
    def has_dispersion(cls) -> bool:
        return cls.dispersion_range[0] < cls.dispersion_range[1]

    @classmethod
    def is_scale_free(cls) -> bool:
        """Whether the dispersion just multiplies the variance, and so can absorb a unit."""
        return cls.dispersion_range[1] == np.inf

    @property
    def is_linear(self) -> bool:
        """Whether the fit is plain least squares."""
        return self.kind == GAUSSIAN and self.link == "identity"

    def packed(self, observed: Array) -> PackedFamily:
        """The form that kernels take, once `observed` is found to be in the valid range."""
        low, high = (float(observed.min()), float(observed.max())) if observed.size else (0, 0)
        if not np.isfinite([low, high]).all():
            raise InputError("The data hold missing or infinite values.")
        if low < self.lowest or high > self.highest:
            value = low if low < self.lowest else high
            raise InputError(f"{type(self).__name__} noise does not allow the value {value:g}.")
        link = LINKS.index(self.link)
        return PackedFamily(self.kind, float(self.dispersion), self._table(high), link)

    def check(self, observed: Array) -> None:
        """Refuse values out of range. Unlike `packed`, it knows that no zero is a blanked entry."""
        self.packed(observed)
        if not (self.allows_zero or observed.all()):
            raise InputError(f"{type(self).__name__} noise does not allow the value 0.")

    def variance(self, mean: Array) -> Array:
        return np.asarray(self.dispersion * mean**self.power)

    def link_of(self, mean: Array) -> Array:
        return link_of(self.link, mean)

    def mean_of(self, predictor: Array) -> Array:
        return mean_of(self.link, predictor)

    def safe_mean(self, observed: Array) -> Array:
        """The observations, drawn in from the edges where the link is infinite."""
        if self.link == "logit":
            return np.asarray(0.1 + 0.8 * np.clip(observed, 0, 1))
        return np.asarray(np.maximum(observed, 0.05 * (np.abs(observed).mean() or 1.0)))

    def _table(self, largest: float) -> LognormalTable:
        return _NO_TABLE

    def constant(self, observed: Array) -> Array:
        """What must be added to the loss to give the negative log-likelihood."""
        raise NotImplementedError

    def terms(self, observed: Array, mean: Array) -> EntryTerms:
        """Loss and derivatives of each entry, in float32 if both inputs are."""
        observed, mean = np.broadcast_arrays(observed, mean)
        entries = new_entries(mean.size, np.result_type(observed, mean, np.float32))
        entries.observed[:], entries.mean[:], entries.weight[:] = observed.ravel(), mean.ravel(), 1
        evaluate(self.packed(entries.observed), entries, mean.size)
        return EntryTerms(*(getattr(entries, x).reshape(mean.shape) for x in EntryTerms._fields))

    def log_likelihood(self, observed: Array, mean: Array) -> Array:
        return np.asarray(-self.terms(observed, mean).loss - self.constant(observed))

    @classmethod
    def estimated(cls, observed: Array, mean: Array, tolerance: float = 1e-3) -> Self:
        """The member of the family of highest likelihood, to a relative `tolerance`."""
        if not cls.has_dispersion():
            return cls()
        if cls.is_scale_free():  # Pearson's estimate
            scale = np.mean((observed - mean) ** 2 / cls().variance(mean))
            return cls(max(float(scale), np.finfo(float).tiny))

        def loss(log_dispersion: float) -> float:
            family = cls(float(np.exp(log_dispersion)))
            return -float(family.log_likelihood(observed, mean).sum(dtype=np.float64))

        bounds = np.log(cls.dispersion_range)
        best = optimize.minimize_scalar(loss, bounds=bounds, options={"xatol": tolerance})
        return cls(float(np.exp(best.x)))


class Gaussian(Family):
    """Constant noise. The dispersion is the variance."""

    name = "gaussian"
    kind = GAUSSIAN
    lowest = -np.inf
    power = 0

    def constant(self, observed: Array) -> Array:
        return np.full(np.shape(observed), 0.5 * np.log(2 * np.pi * self.dispersion))


class Poisson(Family):
    """Counting noise. The dispersion is 1."""

    name = "poisson"
    kind = POISSON
    dispersion_range = (1.0, 1.0)

    def constant(self, observed: Array) -> Array:
        y = np.asarray(observed, float)
        return np.asarray(y - special.xlogy(y, y) + special.gammaln(y + 1))


class QuasiPoisson(Family):
    """Counts times a gain, which is the dispersion: the variance is dispersion * mean."""

    name = "quasipoisson"
    kind = POISSON

    def constant(self, observed: Array) -> Array:
        return Poisson().constant(np.asarray(observed) / self.dispersion)


class Gamma(Family):
    """Noise in proportion to the mean. The dispersion is the squared coefficient of variation."""

    name = "gamma"
    kind = GAMMA
    allows_zero = False
    power = 2

    def constant(self, observed: Array) -> Array:
        shape = 1 / self.dispersion
        return np.asarray(np.log(observed) + shape * (1 - np.log(shape)) + special.gammaln(shape))


class InverseGaussian(Family):
    """Positive values whose variance is dispersion * mean^3."""

    name = "inverse_gaussian"
    kind = INVERSE_GAUSSIAN
    allows_zero = False
    power = 3

    def constant(self, observed: Array) -> Array:
        return np.asarray(0.5 * np.log(2 * np.pi * self.dispersion * np.asarray(observed) ** 3))


class Binomial(Family):
    """The share of trials that succeeded. An entry's weight is its number of trials."""

    name = "binomial"
    kind = BINOMIAL
    highest = 1.0
    dispersion_range = (1.0, 1.0)

    def variance(self, mean: Array) -> Array:
        return np.asarray(mean * np.maximum(1 - mean, 1e-6))

    def constant(self, observed: Array) -> Array:
        return np.asarray(special.entr(observed) + special.entr(1 - np.asarray(observed)))


class NegativeBinomial(Family):
    """Counts whose variance is mean + dispersion * mean^2."""

    name = "negative_binomial"
    kind = NEGATIVE_BINOMIAL
    dispersion_range = (1e-6, 1e3)

    def variance(self, mean: Array) -> Array:
        return np.asarray(mean + self.dispersion * mean**2)

    def constant(self, observed: Array) -> Array:
        y, size = np.asarray(observed, float), 1 / self.dispersion
        ways = special.gammaln(y + size) - special.gammaln(size) - special.gammaln(y + 1)
        return np.asarray(size * np.log1p(y / size) - special.xlogy(y, y / (y + size)) - ways)


@dataclass(frozen=True)
class PoissonLognormal(Family):
    """Counts whose rate scatters log-normally, with heavy tails. The dispersion is sigma."""

    _tables: list[LognormalTable] = field(
        default_factory=list, init=False, repr=False, compare=False
    )

    name = "poisson_lognormal"
    kind = POISSON_LOGNORMAL
    dispersion_range = (0.05, 2.0)

    def variance(self, mean: Array) -> Array:
        """That of the body of the distribution; the tails have none."""
        return np.asarray(mean + (self.dispersion * mean) ** 2)

    def _table(self, largest: float) -> LognormalTable:
        for table in self._tables:
            n_rows = len(table.coefficients) // (4 * table.n_cells)
            if row_of(largest, table.n_exact) < n_rows - 1:
                return table
        self._tables.append(table := build_table(self.dispersion, largest))
        return table

    def constant(self, observed: Array) -> Array:
        return np.asarray(np.log(np.maximum(observed, 1)))


FAMILIES: dict[str, type[Family]] = {
    family.name: family
    for family in (
        Gaussian,
        Poisson,
        QuasiPoisson,
        NegativeBinomial,
        PoissonLognormal,
        Gamma,
        InverseGaussian,
        Binomial,
    )
}


def family_named(name: str) -> type[Family]:
    """Letter case and separators do not matter, so R's "inverse.gaussian" is understood."""
    for known, family in FAMILIES.items():
        if known.replace("_", "") == "".join(filter(str.isalpha, str(name).lower())):
            return family
    raise InputError(f"The family must be one of {', '.join(FAMILIES)}, not {name!r}.")

"""Noise families: how an observation scatters around its mean."""

from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy import optimize, special

from unstir.engine.arrays import Array
from unstir.engine.family_kernels import (
    GAUSSIAN,
    NEGATIVE_BINOMIAL,
    POISSON,
    POISSON_LOGNORMAL,
    Entries,
    PackedFamily,
    evaluate,
    new_entries,
)
from unstir.engine.lognormal import LognormalTable, build_table, row_of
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
    """A noise model with one dispersion parameter, whose meaning each family states."""

    dispersion: float = 1.0

    kind: ClassVar[int]
    lowest: ClassVar[float] = 0.0
    dispersion_range: ClassVar[tuple[float, float]] = (0.0, np.inf)

    def __post_init__(self) -> None:
        low, high = self.dispersion_range
        if not (self.dispersion > 0 and low <= self.dispersion <= high):
            raise InputError(
                f"The dispersion of {type(self).__name__} must be positive and lie between "
                f"{low:g} and {high:g}, not {self.dispersion:g}."
            )

    def packed(self, observed: Array) -> PackedFamily:
        """The form that kernels take, once `observed` is found to be in the valid range."""
        low, high = (float(observed.min()), float(observed.max())) if observed.size else (0, 0)
        if not np.isfinite([low, high]).all():
            raise InputError("The data hold missing or infinite values.")
        if low < self.lowest:
            raise InputError(f"{type(self).__name__} noise does not allow the value {low:g}.")
        return PackedFamily(self.kind, float(self.dispersion), self._table(high))

    def _table(self, largest: float) -> LognormalTable:
        return _NO_TABLE

    def constant(self, observed: Array) -> Array:
        """What must be added to the loss to give the negative log-likelihood."""
        raise NotImplementedError

    def terms(self, observed: Array, mean: Array) -> EntryTerms:
        """Loss and derivatives of each entry, in float32 if both inputs are."""
        observed, mean = np.broadcast_arrays(observed, mean)
        entries: Entries = new_entries(mean.size, np.result_type(observed, mean, np.float32))
        entries.observed[:], entries.mean[:], entries.weight[:] = observed.ravel(), mean.ravel(), 1
        evaluate(self.packed(entries.observed), entries, mean.size)
        return EntryTerms(*(getattr(entries, x).reshape(mean.shape) for x in EntryTerms._fields))

    def log_likelihood(self, observed: Array, mean: Array) -> Array:
        return np.asarray(-self.terms(observed, mean).loss - self.constant(observed))

    @classmethod
    def estimated(cls, observed: Array, mean: Array, tolerance: float = 1e-3) -> Self:
        """The member of the family of highest likelihood, to a relative `tolerance`."""

        def loss(log_dispersion: float) -> float:
            family = cls(float(np.exp(log_dispersion)))
            return -float(family.log_likelihood(observed, mean).sum(dtype=np.float64))

        bounds = np.log(cls.dispersion_range)
        best = optimize.minimize_scalar(loss, bounds=bounds, options={"xatol": tolerance})
        return cls(float(np.exp(best.x)))


class Gaussian(Family):
    """Constant noise. The dispersion is the variance."""

    kind = GAUSSIAN
    lowest = -np.inf

    def constant(self, observed: Array) -> Array:
        return np.full(np.shape(observed), 0.5 * np.log(2 * np.pi * self.dispersion))

    @classmethod
    def estimated(cls, observed: Array, mean: Array, tolerance: float = 1e-3) -> Self:
        return cls(max(float(np.mean((observed - mean) ** 2)), np.finfo(float).tiny))


class Poisson(Family):
    """Counting noise. The dispersion is 1."""

    kind = POISSON
    dispersion_range = (1.0, 1.0)

    def constant(self, observed: Array) -> Array:
        y = np.asarray(observed, float)
        return np.asarray(y - special.xlogy(y, y) + special.gammaln(y + 1))

    @classmethod
    def estimated(cls, observed: Array, mean: Array, tolerance: float = 1e-3) -> Self:
        return cls()


class NegativeBinomial(Family):
    """Counts whose variance is mean + dispersion * mean^2."""

    kind = NEGATIVE_BINOMIAL
    dispersion_range = (1e-6, 1e3)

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

    kind = POISSON_LOGNORMAL
    dispersion_range = (0.05, 2.0)

    def _table(self, largest: float) -> LognormalTable:
        for table in self._tables:
            n_rows = len(table.coefficients) // (4 * table.n_cells)
            if row_of(largest, table.n_exact) < n_rows - 1:
                return table
        self._tables.append(table := build_table(self.dispersion, largest))
        return table

    def constant(self, observed: Array) -> Array:
        return np.asarray(np.log(np.maximum(observed, 1)))

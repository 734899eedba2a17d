"""The arithmetic of each noise family, and the loops that apply it to a row.

Each `*_terms` function takes an observation and its mean, and returns the loss (the negative
log-likelihood less a term that is free of the mean), its slope and curvature in the mean, and
the information: the curvature's expectation, which is always positive.

`real(...)` keeps constants in the precision of the data; a bare one would force float64.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array, aligned_zeros
from unstir.engine.jit import inline, lean_kernel, routine
from unstir.engine.lognormal import LognormalTable, column_of, row_of
from unstir.engine.vector import at_least, at_most, log

GAUSSIAN, POISSON, NEGATIVE_BINOMIAL, POISSON_LOGNORMAL = range(4)
SMALLEST_MEAN = 1e-10

Terms = tuple[float, float, float, float]


class PackedFamily(NamedTuple):
    """A family as kernels see it."""

    kind: int
    dispersion: float
    table: LognormalTable


class Entries(NamedTuple):
    """One row's entries: three inputs, their weighted terms, and scratch space."""

    observed: Array
    weight: Array
    mean: Array
    loss: Array
    slope: Array
    curvature: Array
    information: Array
    cell: Array
    cubics: Array


def new_entries(length: int, dtype: np.dtype) -> Entries:
    values = [aligned_zeros((length,), dtype) for _ in range(7)]
    cell, cubics = aligned_zeros((length,), np.uint32), aligned_zeros((4 * length,), np.float32)
    return Entries._make([*values, cell, cubics])


@inline
def gaussian_terms(y: float, mean: float, variance: float) -> Terms:
    real = type(mean)
    precision = real(1) / variance
    return (
        real(0.5) * precision * (mean - y) * (mean - y),
        precision * (mean - y),
        precision,
        precision,
    )


@inline
def poisson_terms(y: float, mean: float, _dispersion: float) -> Terms:
    real = type(mean)
    mean = at_least(mean, real(SMALLEST_MEAN))
    inverse = real(1) / mean
    ratio = y * inverse
    loss = mean - y + y * log(at_least(ratio, real(1e-30)))
    return loss, real(1) - ratio, ratio * inverse, inverse


@inline
def negative_binomial_terms(y: float, mean: float, dispersion: float) -> Terms:
    """The variance is mean + dispersion * mean^2."""
    real = type(mean)
    mean = at_least(mean, real(SMALLEST_MEAN))
    size = real(1) / dispersion
    ratio, damped = y / mean, (y + size) / (mean + size)
    loss = y * log(at_least(ratio, real(1e-30))) - (y + size) * log(damped)
    information = real(1) / (mean + dispersion * mean * mean)
    return loss, (mean - y) * information, ratio / mean - damped / (mean + size), information


@inline
def lognormal_terms(
    cubic: tuple[float, float, float, float], t: float, mean: float, family: PackedFamily
) -> Terms:
    """From the cubic of the mean's cell, at place `t`. The information is a close stand-in."""
    real = type(mean)
    mean = at_least(mean, real(SMALLEST_MEAN))
    a, b, c, d = cubic
    scale, inverse = real(family.table.cells_per_unit), real(1) / mean
    log_slope = scale * (b + t * (real(2) * c + real(3) * t * d))
    log_curvature = scale * scale * (real(2) * c + real(6) * t * d)
    return (
        a + t * (b + t * (c + t * d)),
        log_slope * inverse,
        (log_curvature - log_slope) * inverse * inverse,
        inverse / (real(1) + real(family.dispersion * family.dispersion) * mean),
    )


@inline
def _store(terms: Terms, entries: Entries, i: int) -> None:
    weight = entries.weight[i]
    entries.loss[i] = weight * terms[0]
    entries.slope[i] = weight * terms[1]
    entries.curvature[i] = weight * terms[2]
    entries.information[i] = weight * terms[3]


def _loop_over(terms: Callable[[float, float, float], Terms]) -> Callable[..., None]:
    """Give each family its own loop, as a branch inside one would stop vectorisation."""

    def loop(dispersion: float, entries: Entries, n: int) -> None:
        dispersion = entries.mean.dtype.type(dispersion)
        for i in range(n):
            _store(terms(entries.observed[i], entries.mean[i], dispersion), entries, i)

    loop.__qualname__ = f"{terms.__name__}_loop"
    return inline(loop)


_gaussian_loop = _loop_over(gaussian_terms)
_poisson_loop = _loop_over(poisson_terms)
_negative_binomial_loop = _loop_over(negative_binomial_terms)


@inline
def _lognormal_loop(family: PackedFamily, entries: Entries, n: int) -> None:
    """Locate, fetch, evaluate: apart, the first and last pass vectorise."""
    real, table = entries.mean.dtype.type, family.table
    place, cubics = entries.loss, entries.cubics
    n_between = np.int32(0)
    for i in range(n):
        count = entries.observed[i]
        column = column_of(count, at_least(entries.mean[i], real(SMALLEST_MEAN)), table)
        row, cell = np.int32(at_most(count, real(table.n_exact))), np.int32(column)
        entries.cell[i] = row * np.int32(table.n_cells) + cell
        place[i] = column - real(cell)
        n_between = np.int32(n_between + (real(row) != count))
    # A complex number is just a way to move four coefficients in one instruction.
    source, target = table.coefficients.view(np.complex128), cubics.view(np.complex128)
    for i in range(n):
        target[i] = source[entries.cell[i]]
    if n_between:
        _blend_rows(table, entries.observed[:n], entries.cell, cubics)
    for i in range(n):
        cubic = cubics[4 * i], cubics[4 * i + 1], cubics[4 * i + 2], cubics[4 * i + 3]
        _store(lognormal_terms(cubic, place[i], entries.mean[i], family), entries, i)


@routine
def _blend_rows(table: LognormalTable, counts: Array, cell: Array, cubics: Array) -> None:
    for i in range(len(counts)):
        if counts[i] > table.n_exact or counts[i] != np.floor(counts[i]):
            row = row_of(float(counts[i]), table.n_exact)
            lower = 4 * (cell[i] + (int(row) - min(int(row), table.n_exact)) * table.n_cells)
            share = row - int(row)
            for term in range(4):
                below = table.coefficients[lower + term]
                above = table.coefficients[lower + term + 4 * table.n_cells]
                cubics[4 * i + term] = below + share * (above - below)


@lean_kernel
def evaluate(family: PackedFamily, entries: Entries, n: int) -> float:
    """Fill in the terms of the first `n` entries, and return their total loss."""
    if family.kind == GAUSSIAN:
        _gaussian_loop(family.dispersion, entries, n)
    elif family.kind == POISSON:
        _poisson_loop(family.dispersion, entries, n)
    elif family.kind == NEGATIVE_BINOMIAL:
        _negative_binomial_loop(family.dispersion, entries, n)
    else:
        _lognormal_loop(family, entries, n)
    total = 0.0
    for i in range(n):
        total += entries.loss[i]
    return total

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
from unstir.engine.likelihood.links import IDENTITY, inverse_link
from unstir.engine.likelihood.lognormal import LognormalTable, column_of, row_of
from unstir.engine.vector import at_least, at_most, log

GAUSSIAN, POISSON, NEGATIVE_BINOMIAL, POISSON_LOGNORMAL = range(4)
GAMMA, INVERSE_GAUSSIAN, BINOMIAL = range(4, 7)
SMALLEST_MEAN = 1e-10

Terms = tuple[float, float, float, float]


class PackedFamily(NamedTuple):
    """A family as kernels see it."""

    kind: int
    dispersion: float
    table: LognormalTable
    link: int


class Entries(NamedTuple):
    """One row's entries: three inputs, their weighted terms, and scratch space.

    Under a link, `mean` comes in holding the linear predictor, and derivatives are taken in that.
    """

    observed: Array
    weight: Array
    mean: Array
    loss: Array
    slope: Array
    curvature: Array
    information: Array
    cell: Array
    cubics: Array
    link_slope: Array
    link_curvature: Array


def new_entries(length: int, dtype: np.dtype) -> Entries:
    values = [aligned_zeros((length,), dtype) for _ in range(9)]
    cell, cubics = aligned_zeros((length,), np.uint32), aligned_zeros((4 * length,), np.float32)
    return Entries._make([*values[:7], cell, cubics, *values[7:]])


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
def poisson_terms(y: float, mean: float, dispersion: float) -> Terms:
    """The variance is dispersion * mean."""
    real = type(mean)
    mean = at_least(mean, real(SMALLEST_MEAN))
    inverse = real(1) / mean
    ratio = y * inverse
    loss = mean - y + y * log(at_least(ratio, real(1e-30)))
    scale = real(1) / dispersion
    return scale * loss, scale * (real(1) - ratio), scale * ratio * inverse, scale * inverse


@inline
def gamma_terms(y: float, mean: float, dispersion: float) -> Terms:
    """The variance is dispersion * mean^2."""
    real = type(mean)
    inverse = real(1) / at_least(mean, real(SMALLEST_MEAN))
    ratio, scale = y * inverse, real(1) / dispersion
    loss = scale * (ratio - real(1) - log(at_least(ratio, real(1e-30))))
    information = scale * inverse * inverse
    slope = scale * inverse * (real(1) - ratio)
    return loss, slope, (real(2) * ratio - real(1)) * information, information


@inline
def inverse_gaussian_terms(y: float, mean: float, dispersion: float) -> Terms:
    """The variance is dispersion * mean^3."""
    real = type(mean)
    mean = at_least(mean, real(SMALLEST_MEAN))
    ratio, information = y / mean, real(1) / (dispersion * mean * mean * mean)
    spread = real(2) * dispersion * at_least(y, real(SMALLEST_MEAN))
    loss = (ratio - real(1)) * (ratio - real(1)) / spread
    return loss, (mean - y) * information, (real(3) * ratio - real(2)) * information, information


@inline
def binomial_terms(y: float, mean: float, dispersion: float) -> Terms:
    """Successes and failures are each Poisson. An entry's weight is its number of trials."""
    real = type(mean)
    hit = poisson_terms(y, mean, dispersion)
    miss = poisson_terms(real(1) - y, real(1) - mean, dispersion)
    # A mean past 1 has no failures left to lose, so it pays for the excess instead.
    slope = hit[1] - miss[1] if mean <= real(1) or y < real(1) else hit[1] + real(1)
    excess = at_least(mean - real(1), real(0))
    return hit[0] + miss[0] + excess, slope, hit[2] + miss[2], hit[3] + miss[3]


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
_gamma_loop = _loop_over(gamma_terms)
_inverse_gaussian_loop = _loop_over(inverse_gaussian_terms)
_binomial_loop = _loop_over(binomial_terms)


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


@inline
def _apply_link(link: int, entries: Entries, n: int) -> None:
    for i in range(n):
        mean, slope, curvature = inverse_link(link, float(entries.mean[i]))
        entries.mean[i], entries.link_slope[i], entries.link_curvature[i] = mean, slope, curvature


@inline
def _chain_rule(entries: Entries, n: int) -> None:
    for i in range(n):
        stretch, bend = entries.link_slope[i], entries.link_curvature[i]
        entries.curvature[i] = entries.curvature[i] * stretch * stretch + entries.slope[i] * bend
        entries.information[i] = entries.information[i] * stretch * stretch
        entries.slope[i] *= stretch


@lean_kernel
def evaluate(family: PackedFamily, entries: Entries, n: int) -> float:
    """Fill in the terms of the first `n` entries, and return their total loss."""
    if family.link != IDENTITY:
        _apply_link(family.link, entries, n)
    if family.kind == GAUSSIAN:
        _gaussian_loop(family.dispersion, entries, n)
    elif family.kind == POISSON:
        _poisson_loop(family.dispersion, entries, n)
    elif family.kind == NEGATIVE_BINOMIAL:
        _negative_binomial_loop(family.dispersion, entries, n)
    elif family.kind == GAMMA:
        _gamma_loop(family.dispersion, entries, n)
    elif family.kind == INVERSE_GAUSSIAN:
        _inverse_gaussian_loop(family.dispersion, entries, n)
    elif family.kind == BINOMIAL:
        _binomial_loop(family.dispersion, entries, n)
    else:
        _lognormal_loop(family, entries, n)
    if family.link != IDENTITY:
        _chain_rule(entries, n)
    total = 0.0
    for i in range(n):
        total += entries.loss[i]
    return total

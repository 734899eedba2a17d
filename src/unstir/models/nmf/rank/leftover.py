"""What a fit leaves over, and whether that holds more than noise."""

from collections.abc import Callable
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.likelihood.families import Family
from unstir.engine.matrices.products import leading_directions
from unstir.engine.parallel.blocks import map_items
from unstir.models.nmf.data.factors import Factors
from unstir.models.nmf.data.matrices import BLOCK_ENTRIES
from unstir.models.nmf.data.observed import Observed
from unstir.models.nmf.rank.residuals import Residuals, ThinResiduals, residuals_of

_NO_FLOOR = 8  # the median energy over the lowest sixth's; independent noise gives up to 3.5
_SHORTEST = 16  # rows along which a correlation can be measured
_SMOOTHED = 0.1  # correlation of neighbours, beyond three standard errors, that means smoothing
_FADED, _MOST_LAGS = 0.02, 40  # where the sum of correlations ends; further terms are noise
_MOST_SQUARED = 512  # columns; with fewer, one pass for the Gram matrix beats a pass for each step


class Leftover(NamedTuple):
    """The leading singular pairs of the standardised residuals. The vectors have any length."""

    energies: Array  # squared singular values: what a free rank-one term would gain
    left: Array  # (n_rows, count)
    right: Array  # (n_columns, count)
    total: float  # the energy of all residuals
    scrambled: float  # the leading energy once each residual has been given a random sign
    spans: tuple[float, float]  # over how many neighbouring rows and columns the noise is shared
    margins: tuple[Array, Array]  # the energy of each row and of each column


def leftover(
    observed: Observed, noise: Family, factors: Factors, count: int, rng: np.random.Generator
) -> Leftover:
    """The `count` leading directions of the residuals.

    Random signs destroy structure but keep each entry's size. So they show how large a singular
    value this noise makes by itself, even where the family describes it badly.
    """
    if observed.is_wide:
        rest = leftover(observed.transposed(), noise, factors.transposed(), count, rng)
        return rest._replace(
            left=rest.right, right=rest.left, spans=rest.spans[::-1], margins=rest.margins[::-1]
        )
    residuals = residuals_of(observed, noise, factors)
    energies, vectors, total = _spectra(residuals, count, rng)
    right = vectors[0].astype(np.float32)
    left = np.vstack(map_items(lambda i: residuals[i] @ right, range(len(residuals.blocks))))
    spans = 1.0, 1.0
    if not (observed.is_counts and noise.power):  # counts are drawn independently
        spans = _spans(observed, residuals, left, right)
    left /= residuals.down[:, None]
    right /= residuals.across[:, None]
    return Leftover(
        energies[0], left, right, total, float(energies[1, 0]), spans, residuals.margins
    )


def _spectra(
    residuals: Residuals, count: int, rng: np.random.Generator
) -> tuple[Array, Array, float]:
    """The energies and right vectors of the residuals and of their scrambled twin; the total."""
    n_columns, n_blocks = len(residuals.across), len(residuals.blocks)
    signs = rng.integers(2, size=2 * residuals.most_entries + 1, dtype=np.int8) * np.float32(2) - 1
    offsets, totals = rng.integers(len(signs) // 2 + 1, size=n_blocks), np.zeros(n_blocks)

    def twins(i: int) -> list[Array]:
        *pair, totals[i] = residuals.with_flipped(i, signs[offsets[i] :])
        return pair

    def by_passes(stack: Array) -> Array:
        stack = stack.astype(np.float32)
        return residuals.summed(
            lambda i: np.array([r.T @ (r @ v) for r, v in zip(twins(i), stack, strict=True)]),
            stack.size,
        )

    apply: Callable[[Array], Array] = by_passes
    if n_columns <= _MOST_SQUARED and not isinstance(residuals, ThinResiduals):
        grams = residuals.summed(lambda i: np.array([r.T @ r for r in twins(i)]), n_columns**2)
        apply = grams.__matmul__
    return *leading_directions(apply, n_columns, count, rng, copies=2), float(totals.sum())


def _spans(
    observed: Observed, residuals: Residuals, left: Array, right: Array
) -> tuple[float, float]:
    """From the first rows, with rows and columns back in the order in which they were measured."""
    n_rows, most = max(BLOCK_ENTRIES // observed.shape[1], 1), min(observed.shape) // 3
    rows, columns = np.argsort(observed.used_rows)[:n_rows], np.argsort(observed.used_columns)
    first = np.take(residuals.of_rows(rows), columns, axis=1)
    left, right = left[rows, :most], right[columns, :most]
    return _span(first, _rest(first, left, right)), _span(first.T, _rest(first.T, right, left))


def _rest(residuals: Array, left: Array, right: Array) -> Array:
    """Without the leading directions, or just a few if the others could hold all of the noise.

    Noise smoothed down a few rows has few directions, and no floor under its singular values.
    """
    n_rows, n_columns = residuals.shape
    if _SHORTEST <= n_rows <= min(8 * left.shape[1], n_columns // 2):
        energies = np.linalg.eigvalsh(residuals.astype(float) @ residuals.T)
        if energies[n_rows // 2] > _NO_FLOOR * max(energies[n_rows // 6], 1e-12 * energies[-1]):
            left, right = left[:, : n_rows // 8], right[:, : n_rows // 8]
    return np.asarray(residuals - left @ right.T)


def _span(residuals: Array, rest: Array) -> float:
    """The sum of correlations over all lags down the rows, as smoothing leaves them.

    Missing components correlate the residuals too, but not the `rest` that is left without their
    leading directions. So that sets the limit.
    """

    def correlation(values: Array, lag: int) -> float:
        product = np.einsum("ij,ij->", values[lag:], values[:-lag])
        return float(product / (np.einsum("ij,ij->", values, values) + 1e-30))

    if len(rest) < _SHORTEST or (nearest := correlation(rest, 1)) < _SMOOTHED + 3 / np.sqrt(
        rest.size
    ):
        return 1.0
    lags = (correlation(residuals, lag) for lag in range(1, min(len(rest) // 4, _MOST_LAGS)))
    return min(
        1 + 2 * sum(takewhile(lambda value: value > _FADED, lags)), (1 + nearest) / (1 - nearest)
    )

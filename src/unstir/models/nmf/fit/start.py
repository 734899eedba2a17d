"""Starting factors: NNDSVD, improved by least squares, which is far cheaper than any likelihood."""

import numpy as np

from unstir.engine.arrays import Array, Matrix, dense
from unstir.engine.likelihood.families import Family, Gaussian
from unstir.engine.matrices.products import leading_directions, times
from unstir.models.nmf.data.factors import Factors, unit_rows
from unstir.models.nmf.data.observed import Observed
from unstir.models.nmf.data.weighted_rows import Rows
from unstir.models.nmf.fit.descent import alternate, least_squares_steps

_MOST_SWEEPS = 200
_SETTLED = 0.02  # of what the parameters could fit of noise, gained in three sweeps
_LIFT = 0.02  # of the typical mean, spread over all components


def fresh_start(
    observed: Observed, noise: Family, rank: int, fixed: Array, rng: np.random.Generator
) -> Factors:
    """Factors of this rank whose first parts are the `fixed` ones."""
    if noise.link != "identity":
        return _linked_start(observed, noise, rank, fixed, rng)
    matrices, scales = observed.both_ways(rough=True), observed.scales(noise.power)
    factors = least_squares_fit(matrices, scales, rank, fixed, rng)
    return lifted(observed, noise, factors, len(fixed))


def least_squares_fit(
    both_ways: tuple[Matrix, Matrix],
    scales: tuple[Array, Array],
    rank: int,
    fixed: Array,
    rng: np.random.Generator,
) -> Factors:
    factors = _nndsvd(both_ways, scales, rank, rng)
    if len(fixed):
        factors = _with_fixed(factors, fixed, scales[1])
    share = _SETTLED * rank * sum(1 / len(scale) for scale in scales)

    def enough(trace: list[float]) -> bool:
        return len(trace) > 5 and trace[-4] - trace[-1] <= share * abs(trace[-1])

    steps = least_squares_steps(both_ways, scales, len(fixed))
    return alternate(steps, factors, enough, _MOST_SWEEPS).factors


def _linked_start(
    observed: Observed, noise: Family, rank: int, fixed: Array, rng: np.random.Generator
) -> Factors:
    """A Gaussian start on the scale of the link."""
    values = np.maximum(noise.link_of(noise.safe_mean(dense(observed.rows.values))), 1e-3)
    linked = Observed(Rows(values), rescale=False, drop_empty=False)
    factors = fresh_start(linked, Gaussian(), rank, fixed[:, linked.used_columns], rng)
    return linked.restored(lifted(linked, noise, factors, len(fixed)))


def _nndsvd(
    both_ways: tuple[Matrix, Matrix],
    scales: tuple[Array, Array],
    rank: int,
    rng: np.random.Generator,
) -> Factors:
    """The larger nonnegative half of each singular pair. Past the last pair, random parts."""
    sizes, left, right = decomposed(both_ways, scales, rank, rng)
    spare = rng.random((len(right), rank - len(sizes)))
    left = np.hstack([left * sizes, (left * sizes) @ (right.T @ spare)])
    left, right = larger_halves(left, np.hstack([right, spare]))
    return Factors(left / scales[0][:, None], right.T / scales[1])


def decomposed(
    both_ways: tuple[Matrix, Matrix],
    scales: tuple[Array, Array],
    count: int,
    rng: np.random.Generator | None = None,
) -> tuple[Array, Array, Array]:
    """The leading singular values and vectors, as columns, with rows and columns scaled."""
    if len(scales[1]) > 2 * len(scales[0]):
        sizes, right, left = decomposed(both_ways[::-1], scales[::-1], count, rng)
        return sizes, left, right
    down, across = scales[0][:, None], scales[1][:, None]

    def forward(vectors: Array) -> Array:
        return np.asarray(down * times(both_ways[0], across * vectors))

    def apply(stack: Array) -> Array:
        return np.asarray(across * times(both_ways[1], down * forward(stack[0])))[None]

    energies, right = leading_directions(apply, len(across), count, rng or np.random.default_rng(0))
    sizes = np.sqrt(energies[0])
    return sizes, forward(right[0]) / np.where(sizes > 0, sizes, np.inf), right[0]


def larger_halves(left: Array, right: Array) -> tuple[Array, Array]:
    """Of each pair of columns, the positive or the negative entries, whichever carry more."""

    def mass(sign: int) -> Array:
        norms = [np.linalg.norm(np.maximum(sign * side, 0), axis=0) for side in (left, right)]
        return np.asarray(norms[0] * norms[1])

    signs = np.where(mass(1) >= mass(-1), 1, -1)
    return np.maximum(signs * left, 0), np.maximum(signs * right, 0)


def _with_fixed(factors: Factors, fixed: Array, scale: Array) -> Factors:
    """Each fixed part takes the place of the free one that is most like it."""
    likeness = unit_rows(fixed * scale) @ unit_rows(factors.parts * scale).T
    free = list(range(factors.rank))
    for row in likeness:
        free.pop(int(row[free].argmax()))
    weights = np.hstack([np.zeros((len(factors.weights), len(fixed))), factors.weights[:, free]])
    return Factors(weights, np.vstack([fixed, factors.parts[free]]))


def lifted(observed: Observed, noise: Family, factors: Factors, n_fixed: int) -> Factors:
    """Raise zeros a little: Newton steps leave a mean of zero under a count only slowly."""
    if noise.link not in ("sqrt", "inverse") and (noise.link != "identity" or not noise.power):
        return factors
    weights, parts = factors.weights, factors.parts.copy()
    sizes = parts.mean(axis=1)
    sizes[sizes == 0] = 1
    parts[n_fixed:] = np.maximum(parts, _LIFT * np.outer(sizes, observed.column_level))[n_fixed:]
    level = observed.row_level if noise.link == "identity" else weights @ sizes
    weights = np.maximum(weights, _LIFT / factors.rank * np.outer(level, 1 / sizes))
    return Factors(observed.rows.below(weights, parts, noise), parts)


def given_start(
    observed: Observed, noise: Family, weights: Array | None, parts: Array | None, fixed: Array
) -> Factors:
    """Complete the user's W or H, which describe the components after the fixed ones."""
    if parts is None:
        assert weights is not None
        parts = observed.columns.solve(weights.T, noise, None).weights.T
    parts = np.vstack([fixed, parts])
    if weights is None or len(fixed):
        weights = observed.rows.solve(parts, noise, None).weights
    return lifted(observed, noise, Factors(weights, parts), len(fixed))

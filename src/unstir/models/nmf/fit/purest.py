"""Among fits that differ by less than their misfit: the purest parts, and how far each can turn.

Where a part varies from row to row, a plain fit widens its cone to take the variation in. Its parts
are then more extreme than any row.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from unstir.engine.arrays import Array, dense
from unstir.engine.likelihood.families import Family, Gaussian
from unstir.engine.matrices.passes import evenly_spaced
from unstir.engine.row_solver.rows import proportions_of, solve_rows
from unstir.models.nmf.data.factors import Factors, unit_rows
from unstir.models.nmf.data.observed import Observed
from unstir.models.nmf.fit.start import decomposed

TIE = 0.5  # of the gain of one more component: fits that differ by less are equal
_FEWEST_PURE = 5  # rows; fewer are the extremes of any cloud, or replicates of one mixture
_SHARES = (0.125, 0.25, 0.5, 0.75, 1.0)  # of the signal of the rows that a part leads
_SAMPLE_ENTRIES, _FEWEST_SAMPLED = 1 << 20, 300
_NEWTON_STEPS = 12


class Room(NamedTuple):
    """How far each part can turn, while the others stay and the fit remains as good.

    Attributes
    ----------
    degrees : (rank,)
        The largest angle from the part as fitted.
    lowest, highest : (rank, n_columns)
        The band that the turned parts fill, each of unit length.
    """

    degrees: Array
    lowest: Array
    highest: Array


class _Evened(NamedTuple):
    """Factors on the scale that evens out the noise, and the misfit that counts as a tie there."""

    weights: Array  # of a sample of the rows
    parts: Array
    tie: float


def purity(factors: Factors) -> float:
    """The share of a row that its largest component makes up, on average."""
    return float(_shares(factors).max(axis=1).mean())


def _shares(factors: Factors) -> Array:
    return proportions_of(factors.weights * factors.parts.sum(axis=1))


def _evened(observed: Observed, noise: Family, power: int, factors: Factors) -> _Evened:
    n_rows, n_columns = observed.shape
    rows = evenly_spaced(n_rows, max(_SAMPLE_ENTRIES // n_columns, _FEWEST_SAMPLED))
    down, across = observed.scales(power)
    values = dense(observed.rows.values[rows])
    if noise.link != "identity":
        values, (down, across) = noise.link_of(noise.safe_mean(values)), observed.scales(0)
    residuals = values - factors.weights[rows] @ factors.parts
    if observed.rows.missing is not None:
        residuals[dense(observed.rows.missing[rows])] = 0
    size = decomposed((residuals, residuals.T), (down[rows], across), 1)[0][0]
    return _Evened(factors.weights[rows] * down[rows, None], factors.parts * across, TIE * size**2)


def purified(observed: Observed, noise: Family, factors: Factors, n_fixed: int) -> Array:
    """Each part moved to the mean of its purest rows: as many as still leave an equal fit."""
    weights, parts, tie = _evened(observed, noise, min(noise.power, 1), factors)
    root = linalg.qr(parts.T, mode="economic")[1].T
    points, shares = weights @ root, _shares(factors)
    signal = factors.weights @ factors.parts.sum(axis=1)
    turn = np.eye(factors.rank)
    for part in range(n_fixed, factors.rank):
        led = np.flatnonzero((shares.argmax(axis=1) == part) & (signal > 0))
        led = led[np.argsort(-shares[led, part], kind="stable")]
        ends = np.cumsum(signal[led])
        counts = np.searchsorted(ends, np.multiply(_SHARES, ends.max(initial=0)), "right")
        for count in counts[counts >= _FEWEST_PURE]:
            trial = np.eye(factors.rank)
            trial[part] = factors.weights[led[:count]].mean(axis=0)
            corners = trial @ root
            fitted = solve_rows(points, corners, Gaussian(), tolerance=1e-9 * tie).weights
            if np.sum((points - fitted @ corners) ** 2) > tie:
                break
            turn[part] = trial[part]
    return np.asarray(turn @ factors.parts)


def room(observed: Observed, noise: Family, factors: Factors, n_fixed: int) -> Room:
    """A part may take in others until their weights would be negative, or shed them until it is."""
    weights, parts, tie = _evened(observed, noise, noise.power, factors)
    # What a negative weight costs once the other parts have made up for it, and likewise an entry.
    costs = [1 / (np.diag(linalg.pinvh(side @ side.T)) + 1e-300) for side in (parts, weights.T)]
    fitted = unit_rows(factors.parts)
    found = Room(np.zeros(factors.rank), fitted.copy(), fitted.copy())
    for part in range(n_fixed, factors.rank):
        others = np.delete(np.eye(factors.rank), part, axis=0)
        taken = _longest_steps(others @ weights.T, weights[:, part], tie / (others @ costs[0]))
        shed = _longest_steps(parts[part], others @ parts, tie / costs[1][part])
        steps = np.vstack([taken[:, None] * others, -shed[:, None] * others, taken @ others])
        turned = unit_rows(np.maximum(factors.parts[part] + steps @ factors.parts, 0))
        turned = np.vstack([fitted[part], turned[turned.any(axis=1)]])
        found.degrees[part] = np.degrees(np.arccos(min((turned @ fitted[part]).min(), 1)))
        found.lowest[part], found.highest[part] = turned.min(axis=0), turned.max(axis=0)
    return found


def _longest_steps(values: Array, slopes: Array, allowed: Array | float) -> Array:
    """For each row, the t at which the negative entries of values - t slopes reach this energy."""
    values, slopes = np.broadcast_arrays(values, slopes)
    # Newton's method on a convex function, from a step that is surely too long.
    lengths = np.linalg.norm(slopes, axis=1)
    steps = (np.linalg.norm(values, axis=1) + np.sqrt(allowed)) / np.where(lengths, lengths, np.inf)
    for _ in range(_NEWTON_STEPS):
        below = np.maximum(steps[:, None] * slopes - values, 0)
        size = np.linalg.norm(below, axis=1)
        steps -= (size - np.sqrt(allowed)) * size / ((below * slopes).sum(axis=1) + 1e-300)
    return np.asarray(steps)

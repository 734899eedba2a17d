"""Tell from a sample's values whether they were compensated before.

The standard has files store raw values beside the matrix. But programs that export compensated
values often keep the keyword, and no other keyword says so reliably.
"""

from enum import Enum

import numpy as np

from unstir.engine.arrays import Array

_FEWEST_EVENTS = 20
SPILLS = 0.005  # a channel that receives less than this share hardly changes
_ROUNDING = 2e-7  # of an event's largest value, in single precision
_TIE_EVENTS, _CHANCE_TIES, _SIGMAS = 1000, 10, 6
_NEAR_STEPS, _ON_A_STEP = 10, 0.05  # gaps of up to so many steps are whole ones, to within this
_BRIGHTEST = 50  # one event in this many
_STAINED, _VISIBLE = 8.0, 2.5  # a dye's own light and its spill, in times the background
_MISSING, _PRESENT, _TOLERANCE = 0.5, 0.25, 0.45  # of the spilled light


class Form(Enum):
    """What a sample's values are."""

    RAW = "raw"
    COMPENSATED = "compensated"
    UNKNOWN = "unknown"


def form_of(values: Array, spillover: Array) -> Form:
    """Judge linear values (n, dyes) by their spillover matrix."""
    values = values[np.isfinite(values).all(axis=1)].astype(float)
    spilling = np.abs(spillover - np.diag(np.diag(spillover)))
    receives = spilling.max(axis=0) > SPILLS
    if not receives.any():
        return Form.RAW
    if len(values) < _FEWEST_EVENTS:
        return Form.UNKNOWN
    rounding = _ROUNDING * np.median(np.abs(values).max(axis=1))
    ties, ties_if_undone = (
        _ties(form[:, receives], rounding) for form in (values, values @ spillover)
    )
    missing, present = _spilled_light(values, spillover, spilling)
    if np.mean([_counts_in_steps(column) for column in values[:, receives].T]) > 0.5:
        return Form.RAW  # even if the matrix then takes out too much
    if ties_if_undone > 2 * ties + _CHANCE_TIES or missing > _MISSING:
        return Form.COMPENSATED
    if ties > 2 * ties_if_undone + _CHANCE_TIES or present > _PRESENT:
        return Form.RAW
    return Form.UNKNOWN


def leftover_spill(values: Array, spillover: Array) -> tuple[Array, Array]:
    """What each dye's brightest cells keep in each other channel, as a share of their light.

    Both the lower end and the middle of those cells are given. NaN where the dye is not seen.
    """
    values = values[np.isfinite(values).all(axis=1)].astype(float)
    if len(values) < _FEWEST_EVENTS:
        return np.full_like(spillover, np.nan), np.full_like(spillover, np.nan)
    floors, levels, background = _brightest(values, spillover)
    dyes = np.where(np.diag(levels) > _STAINED * background, np.diag(levels), np.nan)[:, None]
    return floors / dyes, np.where(np.abs(levels) > _VISIBLE * background, levels, 0) / dyes


def _counts_in_steps(column: Array) -> bool:
    """Whether values lie at even steps that rounding to some decimal place would not give."""
    gaps = np.diff(np.unique(column))
    if len(gaps) < _FEWEST_EVENTS or len(column) - len(gaps) < _CHANCE_TIES:
        return False
    step = gaps.min()
    near = gaps[gaps < _NEAR_STEPS * step] / step
    is_even = len(near) > len(gaps) / 4 and np.abs(near - np.rint(near)).max() < _ON_A_STEP
    return bool(is_even and abs(np.log10(step) - np.rint(np.log10(step))) > 0.005)


def _ties(values: Array, rounding: float) -> int:
    """How many more pairs of equal values the channels hold than chance explains.

    A detector counts in steps, so its values recur. Compensation mixes them and blurs the steps.
    """
    equal = by_chance = 0
    for column in np.sort(values[:_TIE_EVENTS].T, axis=1):
        inner = column[(column > column[0]) & (column < column[-1]) & (column != 0)]  # no piles
        near, far = (inner.searchsorted(inner + gap, "right") for gap in (rounding, 2 * rounding))
        equal += (near - np.arange(len(inner)) - 1).sum()
        by_chance += (far - near).sum()
    return max(int(equal - by_chance - _SIGMAS * (2 * by_chance) ** 0.5), 0)


def _spilled_light(values: Array, spillover: Array, spilling: Array) -> tuple[float, float]:
    """The shares of the brightest cells' spill that are missing, and that are there as expected.

    Only light far above a channel's background counts: autofluorescence can pass for any less.
    """
    floors, levels, background = _brightest(values, spillover)
    dyes = np.where(np.diag(levels) > _STAINED * background, np.diag(levels), 0)
    spilled = dyes[:, None] * spilling
    spilled[spilled < _VISIBLE * background] = 0
    total = spilled.sum() or 1.0
    is_as_expected = np.abs(floors) < _TOLERANCE * spilled
    return np.clip(-floors, 0, spilled).sum() / total, spilled[is_as_expected].sum() / total


def _brightest(values: Array, spillover: Array) -> tuple[Array, Array, Array]:
    """The 20% and 50% quantiles of each dye's brightest cells, compensated; and the background."""
    n, compensated = len(values), values @ np.linalg.inv(spillover)
    count = max(n // _BRIGHTEST, 5)
    brightest = np.argpartition(compensated.T, -count, axis=1)[:, -count:]
    ordered = np.sort(compensated[brightest], axis=1)
    low, usual = np.sort(values.T, axis=1)[:, [n // 20, n // 4]].T
    return ordered[:, count // 5], ordered[:, count // 2], np.maximum(np.abs(usual), usual - low)

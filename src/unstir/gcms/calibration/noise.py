"""The detector, as the run itself shows it: gain, noise floor, threshold and ceiling."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.jit import lean_kernel
from unstir.engine.parallel.blocks import map_blocks
from unstir.engine.row_solver.quadratic import minimise_quadratic, new_factor
from unstir.engine.vector import at_least, at_most
from unstir.gcms.reading.run import SCANS_PER_BLOCK

MEDIAN_SQUARE = 0.455  # of a standard normal
LEAST_ERROR, MOST_ERROR = 0.008, 0.05
_LEAST_FLOOR = 0.5  # keeps a lone count from being infinitely surprising
_MOST_FLOOR = 400
_MOST_SAMPLED = 100_000
_SPIKE_RATIO, _SPIKE_REACH = 30, 10
_CLEAR_OF_THRESHOLD = 2.5  # times the lowest reading, below which noise is cut off
_UNEQUAL_PULSES = 1.3  # lone readings of equal pulses stay within this many gains
_SPARSE = 0.05  # the share of readings that must be lone, for them to be ions and not hiss
_MOST_ION_SCANS = 600  # that show each ion's own noise
_NOISY_QUANTILE, _NOISY_SQUARE = (
    0.7,
    1.07,
)  # clear of the zeros; and a standard normal's square there
_JUMP = 4.0  # times both neighbours, which no peak's top is
_NOISIER = 2.0  # times its expected variance, within which an ion is ordinary
_BINS_PER_OCTAVE, _FEWEST_IN_BIN = 1.5, 15  # of levels, in each of which a median is taken


class Scans(NamedTuple):
    """Of each scan's positive readings: their sum, the highest, the lowest and their number."""

    totals: Array
    tallest: Array
    lowest: Array
    n_recorded: Array

    @classmethod
    def of(cls, intensities: Array) -> Self:
        table = np.empty((len(intensities), 4))
        map_blocks(lambda s: _summarise(intensities[s], table[s]), len(table), SCANS_PER_BLOCK)
        return cls(*table.T)


@lean_kernel
def _summarise(intensities: Array, table: Array) -> None:
    for t in range(len(table)):
        total, tallest, lowest, n_recorded = 0.0, 0.0, np.inf, 0
        for m in range(intensities.shape[1]):
            value = intensities[t, m]
            total, tallest = total + value, at_least(value, tallest)
            lowest = at_most(value if value > 0 else np.inf, lowest)
            n_recorded += value > 0
        table[t, 0], table[t, 1], table[t, 2], table[t, 3] = total, tallest, lowest, n_recorded


@dataclass(frozen=True)
class Noise:
    """A reading over `gain` is a count, whose variance is its mean plus `floor`.

    An ion's trace may also stray from its compound's profile by `error` of its height. Readings
    under `threshold` were recorded as zero, and those at `ceiling` are saturated.
    """

    gain: float
    floor: float = _LEAST_FLOOR
    error: float = 0.04
    threshold: float = 0.0
    ceiling: float = np.inf

    @classmethod
    def estimated(cls, intensities: Array, scans: Scans) -> Self:
        """From fourth differences in time, which smooth peaks hardly reach."""
        least, most = float(scans.lowest.min()), float(scans.tallest.max())
        if not most:
            return cls(1.0)
        readings = _sampled(intensities, scans)
        constant, gain = _variance_law(readings, max(least, most * 1e-9))
        # The bounds matter for runs without noise, and for noise that does not grow with the level.
        threshold = least if least > 2 * gain else 0.0
        # Ions of unequal pulses, less a background that was subtracted, look quiet in medians.
        is_sparse = (np.count_nonzero(readings, axis=0) == 1).sum() > _SPARSE * readings.shape[1]
        if is_sparse and least < gain and (lone := _lone(readings, least)) > _UNEQUAL_PULSES * gain:
            gain = lone
        constant += threshold**2 / 6
        gain = max(gain, most * 1e-7, np.sqrt(constant / _MOST_FLOOR))
        floor = max(constant / gain**2, _LEAST_FLOOR)
        return cls(gain, floor, threshold=threshold, ceiling=_ceiling(intensities, scans))


def remove_spikes(intensities: Array, scans: Scans, noise: Noise) -> int:
    """Replace, in place, readings that outweigh their scan and tower over their ion nearby.

    They are electrical. Ions that flicker beside a tall neighbour in mass are real, and stay.
    """
    quiet, n_spikes = noise.threshold + 3 * noise.gain * np.sqrt(noise.floor), 0
    for scan in np.flatnonzero(2 * scans.tallest > scans.totals).tolist():
        ion, first = intensities[scan].argmax(), max(scan - _SPIKE_REACH, 0)
        nearby = np.delete(intensities[first : scan + _SPIKE_REACH + 1, ion], scan - first)
        if scans.tallest[scan] > _SPIKE_RATIO * (nearby.max() + quiet):
            intensities[scan, ion] = nearby[max(scan - first - 1, 0) : scan - first + 1].mean()
            n_spikes += 1
    return n_spikes


def excess_variances(intensities: Array, noise: Noise) -> Array:
    """How much noisier each ion is than its level says.

    An ion whose background was subtracted keeps that background's noise, and a strong ion of the
    background may jump to the next mass for one scan.
    """
    scans = np.arange(2, len(intensities) - 2, len(intensities) // _MOST_ION_SCANS + 1)
    far, before, at, after, beyond = (intensities[scans + offset] for offset in range(-2, 3))
    squares = (far + beyond - 4 * (before + after) + 6 * at) ** 2 / 70
    rank = int(_NOISY_QUANTILE * (len(scans) - 1))
    square, level = (np.partition(x, rank, axis=0)[rank] for x in (squares, before + at + after))
    expected = noise.gain * (level / 3 + noise.gain * noise.floor) + (MOST_ERROR * level / 3) ** 2
    jumps = (np.maximum(at - _JUMP * np.maximum(before, after), 0) ** 2).mean(axis=0)
    return np.maximum(np.maximum(square / _NOISY_SQUARE, jumps) - _NOISIER * expected, 0)  # type: ignore[no-any-return]


def _sampled(intensities: Array, scans: Scans) -> Array:
    """Evenly spaced positive readings, each in a column with the two scans before and after it."""
    n_before = np.concatenate([[0], np.cumsum(scans.n_recorded[2:-2], dtype=np.int64)])
    stride, n_masses = n_before[-1] // _MOST_SAMPLED + 1, intensities.shape[1]

    def sample(block: slice) -> Array:
        cells = np.flatnonzero(intensities[2:][block] > 0) + block.start * n_masses
        chosen = cells[-n_before[block.start] % stride :: stride]
        return np.asarray(intensities.take(chosen + n_masses * np.arange(5)[:, None]))

    return np.hstack(map_blocks(sample, len(n_before) - 1, SCANS_PER_BLOCK))


def _variance_law(readings: Array, least: float) -> tuple[float, float]:
    """The first two terms of a + b * mean + c * mean^2. Narrow peaks inflate the third."""
    levels = readings.mean(axis=0)
    squares = (np.array([1, -4, 6, -4, 1]) @ readings) ** 2 / 70
    usable = (readings.min(axis=0) > 0) & (levels > _CLEAR_OF_THRESHOLD * least)
    bins = np.floor(_BINS_PER_OCTAVE * np.log2(levels)).astype(np.int64)
    groups = [np.flatnonzero(usable & (bins == label)) for label in np.unique(bins[usable])]
    law = np.array(
        [
            (np.median(levels[group]), np.median(squares[group]) / MEDIAN_SQUARE, len(group))
            for group in groups
            if len(group) >= _FEWEST_IN_BIN
        ]
    ).reshape(-1, 3)
    level, variance, size = law[law[:, 1] > 0].T
    if len(level) < 4:
        return 0.0, float(np.median(variance / level)) if len(level) else _lone(readings, least)
    design = np.vander(level, 3, increasing=True) / variance[:, None]
    design *= (root := np.minimum(size, 2000) ** 0.25)[:, None]
    terms = np.zeros(3)
    minimise_quadratic(design.T @ design, -root @ design, np.arange(3), 1e-12, new_factor(3), terms)
    # Where the level's own square explains everything, the quietest level still bounds the gain.
    return float(terms[0]), max(terms[1], 0.5 * float(np.min((variance - terms[0]) / level)))


def _lone(readings: Array, least: float) -> float:
    """The gain as single ions show it: the mean square of lone readings over their mean."""
    lone = readings[2, np.count_nonzero(readings, axis=0) == 1]
    if len(lone) < _FEWEST_IN_BIN:
        return least
    lone = np.minimum(lone, np.quantile(lone, 0.99, method="lower"))  # spikes
    return float(lone @ lone / lone.sum())


def _ceiling(intensities: Array, scans: Scans) -> float:
    """A reading near the highest that repeats exactly, also from one scan to the next."""
    high = 0.98 * scans.tallest.max()
    tall = np.flatnonzero(scans.tallest > high)
    readings = intensities[tall]
    values, counts = np.unique(readings[readings > high], return_counts=True)
    flat = readings == values[counts.argmax()]
    is_clipped = counts.max() >= 3 and (flat[1:] & flat[:-1])[np.diff(tall) == 1].any()
    return float(values[counts.argmax()]) if is_clipped else np.inf

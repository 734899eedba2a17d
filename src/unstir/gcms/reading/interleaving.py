"""Find the scans of another kind that lie between a run's full scans, from the readings alone.

Most formats cannot say that a scan is of selected ions only, or of the other polarity.
"""

import logging

import numpy as np
from scipy.ndimage import grey_closing

from unstir.engine.arrays import Array

log = logging.getLogger(__name__)

_LONGEST_CYCLE = 5  # scans; with fewer full scans than one in five, peaks would have no shape
_FEWEST_CYCLES = 5  # that must show a pattern
_FEWEST_MISSED = 3  # tall ions; one or two may just end and begin again
_THIN = 0.6  # of its neighbours' number of ions, under which a scan may be a partial one
_REGULAR = 0.8  # the share of partial scans that must come again a cycle later
_DROPOUT = 10  # tall ions that an empty scan lacks, where it is in no pattern
_SAMPLED_SCANS = 500


def sort_scans(intensities: Array, name: str) -> tuple[Array, Array]:
    """Which scans are full ones of the main kind, and which are of selected ions."""
    is_full, is_sim = np.ones(len(intensities), bool), np.zeros(len(intensities), bool)
    if len(intensities) < 2 * _FEWEST_CYCLES:
        return is_full, is_sim
    counts = np.count_nonzero(intensities, axis=1)
    is_partial = _partial_scans(intensities, counts)
    if is_partial.any():
        is_full = ~is_partial
        # An empty scan among those of selected ions is a reading of nothing.
        is_sim = is_partial & (counts[is_partial] > 0).any()
        what = "of selected ions only, and were set apart" if is_sim.any() else "empty, and skipped"
        log.warning("%s: %d scans between the full ones are %s.", name, is_partial.sum(), what)
        intensities = intensities[is_full]
    if (is_main := _main_kind(intensities)) is not None:
        log.warning(
            "%s takes turns between kinds of scan, such as two polarities; only the %d scans of "
            "the kind with most signal were read.",
            name,
            is_main.sum(),
        )
        is_full[is_full] = is_main
    return is_full, is_sim


def _partial_scans(intensities: Array, counts: Array) -> Array:
    """Those under peaks show that they lack ions; the cycle that they follow tells the rest."""
    is_thin = counts < _THIN * grey_closing(counts, _LONGEST_CYCLE)
    if not is_thin.any():
        return np.asarray(is_thin)
    missed = _missed_ions(intensities, is_thin)
    is_sure = missed >= _FEWEST_MISSED
    most = np.quantile(counts[is_sure], 0.99, method="higher") if is_sure.any() else 0
    is_rich = counts > most
    cycle = _cycle(is_sure, is_rich)
    if not cycle:
        is_alone = np.r_[False, (counts[:-2] > 0) & (counts[2:] > 0), False]
        return np.asarray((counts == 0) & is_alone & (missed >= _DROPOUT))
    is_partial = is_sure.copy()
    for phase in range(cycle):
        scans = np.arange(phase, len(counts), cycle)
        known = scans[(is_sure | is_rich)[scans]]
        if len(known):  # each scan is of the kind of the nearest known one in its phase
            is_partial[scans] = np.interp(scans, known, is_sure[known]) > 0.5
    return np.asarray(is_partial)


def _missed_ions(intensities: Array, is_thin: Array) -> Array:
    """For each thin scan, how many ions it lacks that are far above the noise on both sides."""
    sample = intensities[:: len(intensities) // _SAMPLED_SCANS | 1]
    readings = sample[sample > 0]
    missed = np.zeros(len(intensities), np.int64)
    if len(readings):
        # Neither counting noise nor a threshold makes a zero of a reading this high.
        is_tall = intensities > max(5 * readings.min(), 2 * np.quantile(readings, 0.25))
        is_due = grey_closing(is_tall, (_LONGEST_CYCLE, 1))
        missed[is_thin] = (is_due[is_thin] & (intensities[is_thin] == 0)).sum(axis=1)
    return missed


def _cycle(is_sure: Array, is_rich: Array) -> int:
    """After how many scans a partial one comes again; 0 if they follow no pattern."""
    for cycle in range(2, _LONGEST_CYCLE + 1):
        again, not_again = ((is_sure[:-cycle] & x[cycle:]).sum() for x in (is_sure, is_rich))
        if again >= max(_FEWEST_CYCLES, _REGULAR * (again + not_again)):
            return cycle
    return 0


def _main_kind(intensities: Array) -> Array | None:
    """If scans are far more like those a cycle on than the next, the phase with most signal."""
    roots = np.sqrt(np.abs(intensities, dtype=np.float32))
    if len(roots) < 2 * _FEWEST_CYCLES:
        return None

    def change(lag: int) -> float:
        steps = roots[_LONGEST_CYCLE:] - roots[_LONGEST_CYCLE - lag : -lag]
        return float(np.einsum("ij,ij->i", steps, steps).sum(dtype=float))

    next_change = change(1)
    for cycle in (2, 3):
        if change(cycle) < 0.4 * next_change:  # in one kind of scan, it is 1 or more
            phases = np.arange(len(roots)) % cycle
            return np.asarray(phases == np.bincount(phases, intensities.sum(axis=1)).argmax())
    return None

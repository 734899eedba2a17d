"""A run's readings, freed of what is the instrument's doing."""

import logging

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.parallel.blocks import map_blocks
from unstir.gcms.calibration.dips import fill_dips
from unstir.gcms.calibration.noise import Noise, Scans, excess_variances, remove_spikes
from unstir.gcms.calibration.pilots import refined
from unstir.gcms.calibration.survey import remove_skew, survey
from unstir.gcms.calibration.windows import Calibration
from unstir.gcms.reading.run import SCANS_PER_BLOCK, Run

log = logging.getLogger(__name__)


def calibrated(run: Run) -> tuple[Array, Array, Calibration]:
    """A copy of the intensities without dips, spikes and skew, its totals, and what it shows."""
    intensities, n_negative = _copied(run)
    if n_negative:
        log.warning("%s: %d negative intensities were taken as zero.", run.name, n_negative)
    scans = Scans.of(intensities)
    noise = Noise.estimated(intensities, scans)
    if n_spikes := remove_spikes(intensities, scans, noise):
        log.warning("%s: %d spikes of one ion in one scan were left out.", run.name, n_spikes)
        scans = Scans.of(intensities)
        noise = Noise.estimated(intensities, scans)
    shape, skew = survey(intensities, run.masses, noise)
    excess = excess_variances(intensities, noise)
    if skew:
        remove_skew(intensities, run.masses, skew, noise)
        scans = Scans.of(intensities)
    known = refined(intensities, scans.totals, Calibration(noise, shape, skew, excess))
    return intensities, scans.totals, known


def prepared(run: Run, known: Calibration) -> Array:
    """The intensities of `calibrated` once more, for a run that was calibrated before."""
    intensities, _ = _copied(run)
    remove_spikes(intensities, Scans.of(intensities), known.noise)
    if known.skew:
        remove_skew(intensities, run.masses, known.skew, known.noise)
    return intensities


def _copied(run: Run) -> tuple[Array, int]:
    """Without dips and negative readings, which are counted."""

    def fill(scans: slice) -> int:
        np.maximum(run.intensities[scans], 0, out=intensities[scans])
        return int(np.count_nonzero(run.intensities[scans] < 0))

    intensities = np.empty(run.intensities.shape)
    n_negative = sum(map_blocks(fill, len(intensities), SCANS_PER_BLOCK))
    fill_dips(intensities)
    return intensities, n_negative

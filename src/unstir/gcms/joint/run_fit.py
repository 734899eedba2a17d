"""Fit the compounds of a catalogue to one run: its own heights, shifts, shapes and baseline."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from unstir.engine.arrays import Array
from unstir.gcms.calibration.windows import KNOT_SPACING
from unstir.gcms.compounds.deconvolution import Deconvolution
from unstir.gcms.joint.alignment import Warp, directions, partners, widths_of
from unstir.gcms.joint.catalogue import Catalogue
from unstir.gcms.joint.curves import (
    UNRECORDED,
    Curves,
    Detector,
    Residuals,
    add_signal,
    empty_curves,
    improved_spectra,
    scans_of,
    spectra_system,
    weigh,
)
from unstir.gcms.joint.profiles import (
    HEIGHT,
    SHIFT,
    STRETCH,
    best_step,
    drawn,
    peak_system,
    pulls_left,
)
from unstir.gcms.peaks.shapes import stiffness

# For the shift in widths, the log stretch and the lean: the least scale of a Student's t prior,
# the longest step, and the bound.
_SPREADS = np.array([0.1, 0.06, 0.06])
_LONGEST_STEPS = np.array([0.5, 0.2, 0.2])
_BOUNDS = np.array([3.0, 1.0, 0.7])
_DEVIATION = 2.0  # of a profile from its template at the top, in the run's errors of shape
_SURE = 30.0  # the signal to noise from which a run's own peak shows how far peaks stray
_BASELINE_SWEEPS = 3
_BASELINE_SPREAD = 0.15  # the scale of a Student's t for its change between knots, in its level
_FAINT_BASELINE = 3.0  # counts, added to that level
_SELECTED_SHARE = 0.9  # of readings that follow another, where a few ions are monitored
_OTHER_RANGE = 5  # m/z by which a run must start later, to have been scanned otherwise
_BLOCK = 40  # peaks whose errors are found together, with as many on either side


class Recording(NamedTuple):
    """A run, ready to be fitted: counts on the batch's masses, and what the run alone showed."""

    counts: Array
    alone: Deconvolution
    warp: Warp


def counts_of(intensities: Array, alone: Deconvolution, masses: Array) -> Array:
    """Masses below the run's scan are unrecorded; so is silence in a run of selected ions."""
    own, is_seen = alone.spectra.columns.to_numpy(), intensities > 0
    counts = np.zeros((len(intensities), len(masses)), np.float32)
    counts[:, masses < own[0] * (own[0] > masses[0] + _OTHER_RANGE)] = UNRECORDED
    values = (intensities / alone.calibration.noise.gain).astype(np.float32)
    is_few = 2 * len(own) < own[-1] - own[0]
    if is_few and (is_seen[1:] & is_seen[:-1]).sum() > _SELECTED_SHARE * is_seen.sum():
        counts[:], values[~is_seen] = UNRECORDED, UNRECORDED
    counts[:, np.searchsorted(masses, own)] = values
    return counts


class RunFit:
    """Spectra come in intensity, as the catalogue's do; a height of 1 gives just that spectrum."""

    def __init__(self, recording: Recording, catalogue: Catalogue) -> None:
        self.counts, alone, warp = recording
        noise = alone.calibration.noise
        self.gain, self.templates = noise.gain, catalogue.templates
        # Readings at the ceiling must still be there in single precision.
        limits = noise.threshold / noise.gain, noise.ceiling / noise.gain * (1 - 1e-6)
        floors = np.full(len(catalogue.masses), noise.floor, np.float32)
        columns = np.searchsorted(catalogue.masses, alone.spectra.columns)
        floors[columns] += alone.calibration.excess / noise.gain**2
        self.detector = Detector(floors, noise.error, *map(float, limits))
        self.times = warp.to_common(alone.minutes) / catalogue.step
        self.baseline, self.background = _baseline(self.times, alone, catalogue)
        self.peaks = empty_curves(self.times, *catalogue.spans)
        self.numbers, self.centre, self.spreads = _start(alone, warp, catalogue)
        self.slopes = drawn(self.templates, self.numbers, self.times, self.peaks)
        self.peaks.values[:] = self._regular()
        self.information = np.zeros((self.peaks.pairs[-1], 4, 4))

    def residuals(self, spectra: Array) -> Residuals:
        out = Residuals(np.empty_like(self.counts), np.zeros_like(self.counts))
        add_signal(self.baseline, self.background, out.miss)
        add_signal(self.peaks, self.in_counts(spectra), out.miss)
        weigh(self.counts, self.detector, out)
        return out

    def in_counts(self, spectra: Array) -> Array:
        return np.asarray(spectra / self.gain, np.float32)

    def step(self, spectra: Array, shared: Array) -> Residuals:
        """Improve the baseline, then the peaks, whose shapes lean to the `shared` ones."""
        residuals, before = self.residuals(spectra), self.background
        system, is_free = spectra_system(self.baseline, residuals), np.ones(len(before), bool)
        _stiffen(before, *system)
        self.background = improved_spectra(
            before, self.baseline.pairs, system, is_free, _BASELINE_SWEEPS
        )
        add_signal(self.baseline, before - self.background, residuals.miss)
        before = self.peaks.values.copy()
        self._move_peaks(counted := self.in_counts(spectra), residuals, shared)
        add_signal(self.peaks._replace(values=before - self.peaks.values), counted, residuals.miss)
        return residuals

    def prior(self, shared: Array) -> tuple[Array, Array]:
        """How far each shape is from the expected one, and the prior's curvature there."""
        departures = self.numbers[:, SHIFT:] - shared - self.centre
        return departures, np.asarray(stiffness(departures, self.spreads))  # type: ignore[arg-type]

    def own_information(self) -> Array:
        """Of each peak's four numbers, if no other could change."""
        return np.asarray(np.einsum("kpp->kp", self.information[self.peaks.pairs[:-1]]))

    def height_errors(self) -> Array:
        """Standard errors, given that neighbours' heights are uncertain too."""
        pairs, n = self.peaks.pairs, len(self.numbers)
        lows = np.repeat(np.arange(n), np.diff(pairs))
        highs = lows + np.arange(pairs[-1]) - pairs[lows]
        scales = (self.own_information()[:, HEIGHT].clip(0) + 1e-30) ** -0.5
        cosines = self.information[:, HEIGHT, HEIGHT] * scales[lows] * scales[highs]
        inflation = np.ones(n)
        for first in range(0, n, _BLOCK):
            low, high = max(first - _BLOCK, 0), min(first + 2 * _BLOCK, n)
            inside = pairs[low] + np.flatnonzero(highs[pairs[low] : pairs[high]] < high)
            block, i, j = (
                np.zeros((high - low, high - low)),
                lows[inside] - low,
                highs[inside] - low,
            )
            block[i, j] = block[j, i] = cosines[inside]
            np.fill_diagonal(block, 1 + 1e-4)
            inflation[first : first + _BLOCK] = np.linalg.inv(block).diagonal()[first - low :][
                :_BLOCK
            ]
        return np.asarray(scales * np.sqrt(np.maximum(inflation, 1)))

    def _regular(self) -> Array:
        """The peaks without their deviations."""
        return np.asarray(self.slopes[:, HEIGHT] * self.numbers[self.peaks.rows, HEIGHT])

    def _move_peaks(self, spectra: Array, residuals: Residuals, shared: Array) -> None:
        peaks, regular = self.peaks, self._regular()
        heights = self.numbers[peaks.rows, HEIGHT]
        variances = (_DEVIATION * self.detector.error) ** 2 * heights * regular
        deviations = np.array([peaks.values - regular, variances])
        system = peak_system(peaks, spectra, residuals, self.slopes, deviations)
        self.information = system.information.copy()
        departures, firmness = self.prior(shared)
        for p in range(SHIFT, 4):
            system.information[peaks.pairs[:-1], p, p] += firmness[:, p - 1]
        system.pull[:, SHIFT:] -= firmness * departures
        lowest, highest = -self.numbers, np.full(self.numbers.shape, np.inf)
        lowest[:, SHIFT:] = np.clip(-_BOUNDS - departures, -_LONGEST_STEPS, 0)
        highest[:, SHIFT:] = np.clip(_BOUNDS - departures, 0, _LONGEST_STEPS)
        self.numbers += best_step(peaks.pairs, system.information, system.pull, lowest, highest)
        self.slopes = drawn(self.templates, self.numbers, self.times, peaks)
        moved = self._regular()
        left = pulls_left(peaks.starts, system, moved - regular)
        peaks.values[:] = np.maximum(moved + variances * left, 0) * (moved > 0)


def _stiffen(knots: Array, gram: Array, pull: Array) -> None:
    """Add a prior that an ion's baseline changes little, or it would take up broad peaks."""
    rises = np.diff(knots, axis=0)
    lower = np.minimum(knots[1:], knots[:-1])
    firmness = stiffness(rises, _BASELINE_SPREAD * (lower + _FAINT_BASELINE))  # type: ignore[arg-type]
    gram[:-1:2] += firmness
    gram[2::2] += firmness
    gram[1::2] -= firmness
    pull[:-1] += firmness * rises
    pull[1:] -= firmness * rises


def _baseline(times: Array, alone: Deconvolution, catalogue: Catalogue) -> tuple[Curves, Array]:
    """Triangles, and their spectra from the background that the run showed alone."""
    widths = np.maximum(np.interp(times, *catalogue.usual), catalogue.scan)
    passed = np.concatenate([[0], np.cumsum(np.diff(times) / widths[1:])])
    n_spans = max(round(passed[-1] / KNOT_SPACING), 1)
    places, knots = passed * n_spans / (passed[-1] + 1e-9), np.arange(n_spans + 1.0)
    curves = empty_curves(places, knots - 1, knots + 1)
    curves.values[:] = 1 - np.abs(places[scans_of(curves)] - curves.rows)
    under = alone.background_curves[:, np.searchsorted(places[:-1], knots)]
    spectra = np.zeros((len(knots), len(catalogue.masses)), np.float32)
    columns = np.searchsorted(catalogue.masses, alone.spectra.columns)
    spectra[:, columns] = under.T @ alone.background_spectra / alone.calibration.noise.gain
    # From below: alone, the run may have taken a broad compound for background.
    return curves, ndimage.minimum_filter1d(spectra, 3, axis=0)


def _start(alone: Deconvolution, warp: Warp, catalogue: Catalogue) -> tuple[Array, Array, Array]:
    """Numbers from the peaks that the run showed alone, and their prior's centre and spreads."""
    templates, table, masses = catalogue.templates, alone.compounds, catalogue.masses
    apexes = warp.to_common(table["rt_min"].to_numpy()) / catalogue.step
    widths = widths_of(alone) / catalogue.step
    spectra = alone.spectra.reindex(columns=masses, fill_value=0).to_numpy()
    known = directions(catalogue.spectra, masses)
    rows = partners(directions(spectra, masses), apexes, widths, known, templates.apexes)
    own, rows = np.flatnonzero(rows >= 0), rows[rows >= 0]
    shifts = (apexes[own] - templates.apexes[rows]) / templates.widths[rows]
    stretches = np.log(widths[own] / templates.widths[rows])
    centre, spreads = np.zeros(3), _SPREADS.copy()
    if (is_sure := table["signal_to_noise"].to_numpy()[own] > _SURE).any():
        centre[STRETCH - 1] = np.median(stretches[is_sure]) * is_sure.sum() / (is_sure.sum() + 1)
        for p, strays in enumerate([shifts[is_sure], stretches[is_sure] - centre[STRETCH - 1]]):
            spreads[p] = max(spreads[p], 1.35 * np.median(np.abs(strays)))  # as for Student's t
    numbers = np.tile([0.0, *centre], (len(known), 1))
    numbers[rows, HEIGHT] = table["height"].to_numpy()[own] / catalogue.spectra[rows].sum(axis=1)
    shapes = np.column_stack([shifts, stretches]).clip(-_BOUNDS[:2], _BOUNDS[:2])
    numbers[rows[is_sure], SHIFT : STRETCH + 1] = shapes[is_sure]
    return numbers, centre, spreads

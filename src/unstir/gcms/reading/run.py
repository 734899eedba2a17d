"""A GC-MS run: intensities by scan and nominal mass."""

from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.parallel.blocks import map_blocks
from unstir.errors import InputError
from unstir.gcms.reading.interleaving import sort_scans

HIGHEST_MASS = 5000
HIGHEST_INTENSITY = 1e30  # far above any detector's, and safe to square
MOST_SCANS, MOST_READINGS = 1_000_000, 250_000_000
SCANS_PER_BLOCK = 1000


def check_run_size(name: object, n_scans: int, n_masses: int) -> None:
    if n_scans > MOST_SCANS or n_scans * n_masses > MOST_READINGS:
        raise InputError(
            f"{name} has {n_scans:,} scans of {n_masses:,} masses, over the limit of "
            f"{MOST_SCANS:,} scans or {MOST_READINGS:,} readings; export a part of it."
        )


def extremes_of(intensities: Array) -> tuple[float, float]:
    """The lowest and the highest reading; NaN if any is missing."""

    def of_block(scans: slice) -> tuple[float, float]:
        return intensities[scans].min(), intensities[scans].max()

    found = np.array(map_blocks(of_block, len(intensities), SCANS_PER_BLOCK))
    return found.min(), found.max()


def _check_masses(name: str, mz: Array) -> None:
    if not len(mz):
        raise InputError(f"{name} holds no mass spectra.")
    if not (mz.min() > 0 and mz.max() < HIGHEST_MASS):
        raise InputError(f"{name} holds an m/z outside 0 to {HIGHEST_MASS}.")


def nominal_mass(mz: Array) -> Array:
    """Whole masses. Hydrogen makes organic ions heavy, so m runs from m - 0.3 to m + 0.7.

    Past m/z 600, where a hydrocarbon's excess nears 0.7, the bounds rise with the mass.
    """
    mz = np.asarray(mz, float)
    return np.asarray(np.floor(mz + 0.3 - 0.001 * np.clip(mz - 600, 0, 200)), np.int64)


@dataclass(frozen=True)
class Run:
    """One injection.

    Attributes
    ----------
    minutes : (n_scans,), rising
    masses : (n_masses,), rising; rounded to nominal masses
    intensities : (n_scans, n_masses), with 0 where nothing was recorded
    selected_ions
        The SIM scans that were taken between the full ones, as a run of their own; else None.
    """

    minutes: Array
    masses: Array
    intensities: Array
    name: str = "run"
    selected_ions: "Run | None" = None

    def __post_init__(self) -> None:
        for field in ("minutes", "intensities"):
            object.__setattr__(self, field, np.asarray(getattr(self, field), float))
        object.__setattr__(self, "masses", nominal_mass(self.masses))
        if self.intensities.shape != (len(self.minutes), len(self.masses)):
            raise InputError(f"{self.name} needs a row for each time and a column for each mass.")
        if not self.intensities.size:
            raise InputError(f"{self.name} holds no mass spectra.")
        check_run_size(self.name, *self.intensities.shape)
        extremes = [*extremes_of(self.intensities), *self.minutes[[0, -1]]]
        if not ((np.abs(extremes) < HIGHEST_INTENSITY).all() and np.isfinite(self.minutes).all()):
            raise InputError(f"{self.name} holds missing, infinite or absurdly large values.")
        for values, what in ((self.minutes, "retention time"), (self.masses, "m/z")):
            stalls = np.flatnonzero(np.diff(values) <= 0)
            if len(stalls):
                before, after = values[stalls[0] : stalls[0] + 2]
                raise InputError(
                    f"{self.name}: the {what} must rise, but {after:g} follows {before:g}."
                )

    @property
    def total_ion(self) -> Array:
        return np.concatenate(
            map_blocks(
                lambda scans: self.intensities[scans].sum(axis=1),
                len(self.minutes),
                SCANS_PER_BLOCK,
            )
        )

    def named(self, name: str) -> Self:
        """Like `dataclasses.replace`, without checking every reading again."""
        object.__setattr__(renamed := copy(self), "name", name)
        return renamed

    def with_selected_ions(self, selected: "Run") -> Self:
        object.__setattr__(joined := copy(self), "selected_ions", selected)
        return joined

    @classmethod
    def _of_scans(cls, minutes: Array, masses: Array, intensities: Array, name: str) -> Self:
        """The run of the full scans, where scans of other kinds may lie between them."""
        minutes = np.asarray(minutes)
        with np.errstate(all="ignore"):  # absurd readings are refused below
            is_full, is_sim = sort_scans(intensities, name)
        if is_full.all() or len(minutes) != len(intensities):
            return cls(minutes, masses, intensities, name)
        selected = None
        if is_sim.any():
            is_watched = intensities[is_sim].any(axis=0)
            readings = intensities[np.ix_(is_sim, is_watched)]
            selected = cls(minutes[is_sim], masses[is_watched], readings, name)
        return cls(minutes[is_full], masses, intensities[is_full], name, selected)

    @classmethod
    def from_columns(cls, minutes: Array, mz: Array, intensities: Array, name: str = "run") -> Self:
        """Bin the columns of a table, whose `mz` may be exact and in any order."""
        _check_masses(name, mz)
        order = np.argsort(mz, kind="stable")
        masses, firsts = np.unique(nominal_mass(mz[order]), return_index=True)
        check_run_size(name, len(intensities), len(masses))
        if (np.diff(order) < 0).any():
            intensities = intensities.take(order, axis=1)
        if len(masses) < len(mz):  # by blocks, as numpy would make floats of all columns at once
            blocks = np.array_split(intensities, len(intensities) // 500 + 1)
            intensities = np.vstack([np.add.reduceat(x, firsts, 1, float) for x in blocks])
        return cls._of_scans(minutes, masses, intensities, name)

    @classmethod
    def from_peaks(
        cls, minutes: Array, counts: Array, mz: Array, intensities: Array, name: str = "run"
    ) -> Self:
        """Bin the peak lists of all scans, laid end to end; `counts` gives each list's length."""
        _check_masses(name, mz)
        nominal = nominal_mass(mz)
        is_recorded = np.bincount(nominal) > 0
        masses = np.flatnonzero(is_recorded)
        check_run_size(name, len(counts), len(masses))
        cells = np.repeat(np.arange(len(counts)) * len(masses), counts)
        cells += (np.cumsum(is_recorded) - 1)[nominal]
        binned = np.bincount(cells, intensities, len(counts) * len(masses))
        return cls._of_scans(minutes, masses, binned.reshape(len(counts), -1), name)

"""A GC-MS run: intensities by scan and nominal mass."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from unstir.engine.arrays import Array
from unstir.errors import InputError

HIGHEST_MASS = 5000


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
    """

    minutes: Array
    masses: Array
    intensities: Array
    name: str = "run"

    def __post_init__(self) -> None:
        for field in ("minutes", "intensities"):
            object.__setattr__(self, field, np.asarray(getattr(self, field), float))
        object.__setattr__(self, "masses", nominal_mass(self.masses))
        if self.intensities.shape != (len(self.minutes), len(self.masses)):
            raise InputError(f"{self.name} needs a row for each time and a column for each mass.")
        if not self.intensities.size:
            raise InputError(f"{self.name} holds no mass spectra.")
        if not (np.isfinite(self.intensities).all() and np.isfinite(self.minutes).all()):
            raise InputError(f"{self.name} holds missing or infinite values.")
        for values, what in ((self.minutes, "retention time"), (self.masses, "m/z")):
            stalls = np.flatnonzero(np.diff(values) <= 0)
            if len(stalls):
                before, after = values[stalls[0] : stalls[0] + 2]
                raise InputError(
                    f"{self.name}: the {what} must rise, but {after:g} follows {before:g}."
                )

    @property
    def total_ion(self) -> Array:
        return np.asarray(self.intensities.sum(axis=1))

    @classmethod
    def from_peaks(
        cls, minutes: Array, counts: Array, mz: Array, intensities: Array, name: str = "run"
    ) -> Self:
        """Bin the peak lists of all scans, laid end to end; `counts` gives each list's length."""
        if not len(mz):
            raise InputError(f"{name} holds no mass spectra.")
        if not (mz.min() > 0 and mz.max() < HIGHEST_MASS):
            raise InputError(f"{name} holds an m/z outside 0 to {HIGHEST_MASS}.")
        nominal = nominal_mass(mz)
        masses = np.flatnonzero(np.bincount(nominal))
        cells = np.repeat(np.arange(len(counts)) * len(masses), counts)
        cells += np.searchsorted(masses, nominal)
        binned = np.bincount(cells, intensities, len(counts) * len(masses))
        return cls(minutes, masses, binned.reshape(len(counts), -1), name)

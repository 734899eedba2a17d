"""Runs with a known answer, for the demo, the tests and the benchmarks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from unstir.engine.arrays import Array
from unstir.gcms.reading.run import Run

_MASSES = np.arange(40, 401)
_BLEED = {73: 0.1, 96: 0.05, 133: 0.06, 191: 0.07, 207: 0.42, 208: 0.09, 281: 0.17, 355: 0.04}
SECONDS_PER_SCAN = 0.3
_FIRST_MINUTE = 5.0


@dataclass(frozen=True)
class Simulation:
    """A run, each compound's `rt_min` and `area` (intensity times seconds), and its spectrum."""

    run: Run
    compounds: pd.DataFrame
    spectra: pd.DataFrame


def random_spectra(n: int, seed: int = 0) -> pd.DataFrame:
    """Made-up spectra that sum to 1, with isotope ions and with fragments that many share."""
    rng = np.random.default_rng(seed)
    popularity = rng.lognormal(0, 1, len(_MASSES)) * np.exp(-_MASSES / 90)
    spectra = np.zeros((n, len(_MASSES)))
    for spectrum in spectra:
        heaviest = rng.integers(110, len(_MASSES) - 2)
        odds = popularity[:heaviest] / popularity[:heaviest].sum()
        ions = [heaviest, *rng.choice(heaviest, 35, replace=False, p=odds)]
        spectrum[ions] = rng.lognormal(0, 1.3, len(ions))
        spectrum[1:] += spectrum[:-1] * _MASSES[:-1] / 1400
    names = pd.Index([f"compound {k + 1}" for k in range(n)], name="compound")
    return pd.DataFrame(spectra / spectra.sum(axis=1, keepdims=True), names, _MASSES)


def alkane_spectra(carbons: Sequence[int]) -> pd.DataFrame:
    """Rough spectra of n-alkanes, which differ in little but their molecular ions."""
    spectra = pd.DataFrame(0.0, [f"C{n}" for n in carbons], _MASSES)
    for name, n in zip(spectra.index, carbons, strict=True):
        for length in range(3, n - 1):
            height = 0.7 if length == 3 else (length - 3.0) ** -1.2
            spectra.loc[name, 14 * length + np.array([-1, 0, 1])] = height * np.array(
                [0.25, 0.12, 1]
            )
        spectra.loc[name, 14 * n + 2] = 0.06
    return spectra.div(spectra.sum(axis=1), axis=0)


def simulate(
    spectra: pd.DataFrame | int = 30,
    *,
    n_scans: int = 900,
    apexes: Array | None = None,
    areas: Array | None = None,
    width: float = 3.0,
    tailing: float = 0.5,
    bleed: float = 3e4,
    gain: float = 20.0,
    threshold: float = 0.0,
    ceiling: float = np.inf,
    skew: float = 0.0,
    name: str = "simulated",
    seed: int = 0,
) -> Simulation:
    """Peaks that widen along the run, over rising column bleed, with counting noise.

    The peaks are skew-normal, a shape that the deconvolution does not assume.

    Parameters
    ----------
    spectra
        A row for each compound and a column for each m/z, or a number of random ones.
    n_scans
        The length of the run, at 0.3 seconds a scan.
    apexes, areas
        In scans, and in intensity summed over scans and ions. By default they are random.
    width
        The peaks' sigma in scans at the start; it grows by half.
    tailing
        From -1 to 1; negative for fronting.
    bleed
        The background's total intensity at the end of the run.
    gain
        The intensity of one count.
    threshold, ceiling
        Lower readings are recorded as zero, and higher ones as the ceiling.
    skew
        The delay, in scans, of the highest mass against the lowest.
    name, seed
        The run's name, and the seed of all that is random.

    Returns
    -------
    Simulation
        The run, with its true compounds and spectra.
    """
    rng = np.random.default_rng([seed, 1])
    table = random_spectra(spectra, seed) if isinstance(spectra, int) else spectra
    n, masses = len(table), table.columns.to_numpy()
    if apexes is None:
        apexes = np.sort(rng.uniform(6 * width, n_scans - 9 * width, n))
    if areas is None:
        areas = rng.lognormal(np.log(1e5 * gain), 1.2, n)
    widths = width * (1 + 0.5 * np.asarray(apexes) / n_scans) * rng.lognormal(0, 0.05, n)
    background = np.array([_BLEED.get(mass, 0) + 0.02 / mass for mass in masses])
    rise = 0.15 + 0.85 * np.linspace(0, 1, n_scans) ** 3
    mean = np.outer(bleed * rise, background / background.sum())
    delays = skew * ((masses - masses[0]) / max(np.ptp(masses), 1) - 0.25)
    for apex, area, sigma, spectrum in zip(apexes, areas, widths, table.to_numpy(), strict=True):
        scans = np.arange(max(int(apex - 10 * sigma), 0), min(int(apex + 10 * sigma) + 1, n_scans))
        z = (scans[:, None] - delays - apex) / sigma
        mean[scans] += area * spectrum * _skew_normal(z, 3 * tailing) / sigma
    readings = gain * rng.poisson(mean / gain)
    readings = np.minimum(readings * (readings >= threshold), ceiling)
    minutes = _FIRST_MINUTE + np.arange(n_scans) * SECONDS_PER_SCAN / 60
    truth = {
        "rt_min": np.interp(apexes, np.arange(n_scans), minutes),
        "area": np.multiply(areas, SECONDS_PER_SCAN),
    }
    return Simulation(Run(minutes, masses, readings, name), pd.DataFrame(truth, table.index), table)


def _skew_normal(z: Array, slant: float) -> Array:
    """A density with its mode at 0 and a standard deviation of 1."""

    def density(x: Array) -> Array:
        return np.asarray(np.exp(-0.5 * x * x) * special.ndtr(slant * x) * np.sqrt(2 / np.pi))

    grid = np.linspace(-1, 1, 401)
    deviation = np.sqrt(1 - 2 / np.pi * slant**2 / (1 + slant**2))
    return np.asarray(density(z * deviation + grid[density(grid).argmax()]) * deviation)

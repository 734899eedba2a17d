"""Mixtures with a known answer."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array


class Mixtures(NamedTuple):
    """A matrix, and the factors whose product is its mean."""

    matrix: pd.DataFrame
    weights: pd.DataFrame
    components: pd.DataFrame


def simulate(
    n_samples: int = 150, n_channels: int = 240, rank: int = 5, *, seed: int = 0
) -> Mixtures:
    """Photon counts of mixed spectra. Each spectrum is a few bands; each sample lacks some.

    Parameters
    ----------
    n_samples, n_channels
        The matrix's rows and columns.
    rank
        The number of spectra.
    seed
        Of the random draws.

    Returns
    -------
    Mixtures
        The `matrix`, with its true `weights` and `components`.
    """
    rng = np.random.default_rng(seed)
    place = np.linspace(0, 1, n_channels)[:, None, None]
    centres, widths = rng.random((rank, 6)), rng.uniform(0.008, 0.04, (rank, 6))
    bands = rng.exponential(size=(rank, 6)) * np.exp(-0.5 * ((place - centres) / widths) ** 2)
    spectra = bands.sum(axis=2).T + 0.01
    spectra /= np.linalg.norm(spectra, axis=1, keepdims=True)
    amounts = rng.gamma(2, 100, (n_samples, rank)) * (rng.random((n_samples, rank)) < 0.7)
    samples = pd.Index([f"sample {i + 1}" for i in range(n_samples)], name="sample")
    channels = pd.Index(400 + 2 * np.arange(n_channels)).astype(str)
    names = pd.Index([f"T{k + 1}" for k in range(rank)], name="component")
    return Mixtures(
        pd.DataFrame(rng.poisson(amounts @ spectra), samples, channels),
        pd.DataFrame(amounts, samples, names),
        pd.DataFrame(spectra, names, channels),
    )


class SpikeTrain(NamedTuple):
    """Counts (n_scans, n_channels) whose mean is shapes[:, apexes] @ spectra."""

    counts: Array
    shapes: Array  # (n_scans, n_scans): a peak at every scan
    apexes: Array
    spectra: Array  # each sums to its peak's height


def simulate_spike_train(
    n_scans: int = 100, n_peaks: int = 10, n_channels: int = 100, *, seed: int = 0
) -> SpikeTrain:
    """Gaussian peaks 2.5 scans wide, of median height 10,000, each with a sparse spectrum.

    Parameters
    ----------
    n_scans, n_channels
        The matrix's rows and columns.
    n_peaks
        Each has its apex at another scan.
    seed
        Of the random draws.

    Returns
    -------
    SpikeTrain
        The `counts`, the `shapes` of a peak at every scan, and the true `apexes` and `spectra`.
    """
    rng = np.random.default_rng(seed)
    scans = np.arange(n_scans)
    shapes = np.exp(-0.5 * ((scans[:, None] - scans) / 2.5) ** 2)
    shapes[shapes < 1e-5] = 0
    apexes = np.sort(rng.choice(n_scans, n_peaks, replace=False))
    spectra = rng.exponential(size=(n_peaks, n_channels)) * (
        rng.random((n_peaks, n_channels)) < 0.3
    )
    spectra[~spectra.any(axis=1), 0] = 1
    spectra *= rng.lognormal(np.log(1e4), 1, (n_peaks, 1)) / spectra.sum(axis=1, keepdims=True)
    return SpikeTrain(rng.poisson(shapes[:, apexes] @ spectra), shapes, apexes, spectra)

"""Learn the spectra and shapes that the runs share, from a few of them at once."""

from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.parallel.blocks import map_items
from unstir.gcms.compounds.pieces import Piece
from unstir.gcms.joint.candidates import PRICE, trimmed
from unstir.gcms.joint.catalogue import Catalogue, width_of
from unstir.gcms.joint.curves import improved_spectra, pairs_of, spectra_system
from unstir.gcms.joint.profiles import HEIGHT, SHIFT
from unstir.gcms.joint.run_fit import Recording, RunFit
from unstir.gcms.joint.splitting import halves, purified

_MOST_RUNS, _MOST_READINGS = 8, 40_000_000  # that are held at once
_WELL_SEEN = 0.3  # of its greatest height; fainter in all those runs, a compound is left as it is
_ROUNDS, _STEPS, _FIRST_STEPS = 3, 10, 2  # in the first steps of a round the spectra are held
_SWEEPS = 8


class _Lesson(NamedTuple):
    """One run's normal equations for the spectra."""

    gram: Array
    pull: Array


def telling_runs(catalogue: Catalogue, n_scans: list[int]) -> list[int]:
    """A bounded choice of runs, each of which adds most to how well the compounds are seen."""
    amounts = np.array([piece.amounts for piece in catalogue.pieces]).reshape(-1, len(n_scans))
    most = np.clip(_MOST_READINGS // (max(n_scans) * len(catalogue.masses)), 2, _MOST_RUNS)
    chosen: list[int] = []
    for _ in range(min(most, len(n_scans))):
        merits = np.sqrt(amounts[:, chosen].sum(axis=1, keepdims=True) + amounts).sum(axis=0)
        merits[chosen] = -1
        chosen.append(int(merits.argmax()))
    return sorted(chosen)


def learnt(catalogue: Catalogue, recordings: dict[int, Recording]) -> Catalogue:
    """Fit, split the compounds whose spectra vary between runs, and drop the needless ones."""
    for turn in range(_ROUNDS):
        if catalogue.pieces:
            catalogue = _refitted(catalogue, recordings, may_split=turn < _ROUNDS - 1)
    return catalogue


def _refitted(catalogue: Catalogue, recordings: dict[int, Recording], may_split: bool) -> Catalogue:
    runs, pairs = list(recordings), pairs_of(*catalogue.spans)
    fits = map_items(lambda run: RunFit(recordings[run], catalogue), runs)
    is_free = np.array([piece.amounts[runs].max() >= _WELL_SEEN for piece in catalogue.pieces])
    spectra, shared = catalogue.spectra.astype(np.float32), np.zeros((len(is_free), 3))

    def lesson(fit: RunFit) -> _Lesson:
        residuals = fit.step(spectra, shared)
        in_counts = fit.peaks._replace(values=fit.peaks.values / fit.gain)
        return _Lesson(*spectra_system(in_counts, residuals))

    for _ in range(_FIRST_STEPS):
        map_items(lambda fit: fit.step(spectra, shared) and None, fits)
    for _ in range(_STEPS):
        gram, by_run = np.zeros((pairs[-1], spectra.shape[1]), np.float32), []
        for first in range(0, len(fits), 2):  # as each run's equations are large
            for one in map_items(lesson, fits[first : first + 2]):
                gram += one.gram
                by_run.append(_Lesson(one.gram[pairs[:-1]], one.pull))
        pull = sum(one.pull for one in by_run)
        spectra = improved_spectra(spectra, pairs, (gram, pull), is_free, _SWEEPS)
        shared += _shared_step(fits, shared) * is_free[:, None]
    heights = np.array([fit.numbers[:, HEIGHT] for fit in fits]).T
    worth = ((heights / np.array([fit.height_errors() for fit in fits]).T) ** 2).sum(axis=1)
    kept, new = [], []
    for k, piece in enumerate(catalogue.pieces):
        if not is_free[k]:
            kept.append(piece)
        elif worth[k] > PRICE and spectra[k].any():
            amounts = np.zeros(len(piece.amounts))
            amounts[runs] = heights[k] / heights[k].max()
            spectrum = spectra[k].astype(float) * heights[k].max()
            piece = _reshaped(piece, shared[k])._replace(spectrum=spectrum, amounts=amounts)
            information, pulls = (
                np.array([x[k] for x in field], float) for field in zip(*by_run, strict=True)
            )
            scale = heights[k].max()
            parts = halves(piece, runs, information / scale**2, pulls / scale) if may_split else []
            kept += [] if parts else [piece]
            new += parts
    gathered = catalogue.holding(kept).gathered()
    return gathered.holding(purified(gathered.pieces) + new) if may_split else gathered


def _shared_step(fits: list[RunFit], shared: Array) -> Array:
    """Newton's step for the centre of the runs' shapes."""
    pull, curvature = np.zeros(shared.shape), np.zeros(shared.shape)
    for fit in fits:
        (departures, firmness), own = fit.prior(shared), fit.own_information()[:, SHIFT:].clip(0)
        pull += firmness * departures
        curvature += firmness * own / (firmness + own)
    # The first template is worth about as much as one more run.
    doubt = np.mean([fit.spreads for fit in fits], axis=0) ** -2 / 4
    return np.asarray((pull - doubt * shared) / (curvature + doubt))


def _reshaped(piece: Piece, shape: Array) -> Piece:
    """With this shift, stretch and lean built into its template."""
    (shift, stretch, lean), top = shape, piece.top
    after = np.arange(piece.first, piece.end) - top
    times = top + shift * width_of(piece.curve) + after * np.exp(stretch + np.sign(after) * lean)
    grid = np.arange(np.floor(times[0]), np.ceil(times[-1]) + 1)
    first, curve = trimmed(int(grid[0]), np.interp(grid, times, piece.curve, 0, 0))
    return piece._replace(first=first, curve=curve)

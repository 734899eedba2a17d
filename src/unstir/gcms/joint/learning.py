"""Learn the spectra and shapes that the runs share, from a few of them at once."""

from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.parallel.blocks import map_items
from unstir.gcms.compounds.pieces import Piece
from unstir.gcms.joint.candidates import PRICE, trimmed
from unstir.gcms.joint.catalogue import Catalogue, width_of
from unstir.gcms.joint.curves import improved_spectra, spectra_system
from unstir.gcms.joint.profiles import HEIGHT, SHIFT
from unstir.gcms.joint.run_fit import Recording, RunFit
from unstir.gcms.joint.splitting import halves, purified

_MOST_RUNS, _MOST_READINGS = 8, 40_000_000  # that are held at once
_WELL_SEEN = 0.3  # of its greatest height; fainter in all those runs, a compound is left as it is
_FIRST_STEPS = 2  # of a round, in which the spectra are held
_STEPS, _LAST_STEPS = 7, 4  # that follow them
_SPLITTING_ROUNDS = 2
_AT_ONCE = 4  # runs whose equations are in memory
_SWEEPS = 8  # over the spectra in one step


class _Lessons(NamedTuple):
    """By compound, run and ion: the normal equation for a change of one spectrum alone."""

    information: Array
    pulls: Array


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
    runs = list(recordings)
    for _ in range(_SPLITTING_ROUNDS):
        pieces, lessons = _refitted(catalogue, recordings, _STEPS)
        parts = [
            halves(piece, runs, *lesson) for piece, lesson in zip(pieces, lessons, strict=True)
        ]
        whole = catalogue.holding([x for x, split in zip(pieces, parts, strict=True) if not split])
        new = [half for split in parts for half in split]
        catalogue = catalogue.holding(purified(whole.gathered().pieces) + new)
    catalogue = catalogue.holding(_refitted(catalogue, recordings, _STEPS)[0]).gathered()
    return catalogue.holding(_refitted(catalogue, recordings, _LAST_STEPS)[0]).gathered()


def _refitted(
    catalogue: Catalogue, recordings: dict[int, Recording], n_steps: int
) -> tuple[list[Piece], list[tuple[Array, Array]]]:
    """The compounds that are worth their price, each with its `_Lessons`."""
    if not catalogue.pieces:
        return [], []
    runs = list(recordings)
    fits = map_items(lambda run: RunFit(recordings[run], catalogue), runs)
    is_free = np.array([piece.amounts[runs].max() >= _WELL_SEEN for piece in catalogue.pieces])
    spectra, shared = catalogue.spectra.astype(np.float32), np.zeros((len(is_free), 3))
    for _ in range(_FIRST_STEPS):
        map_items(lambda fit: fit.step(spectra, shared) and None, fits)
    for _ in range(n_steps):
        lessons = _step(fits, is_free, spectra, shared)
    heights = np.array([fit.numbers[:, HEIGHT] for fit in fits]).T
    worth = ((heights / np.array([fit.height_errors() for fit in fits]).T) ** 2).sum(axis=1)
    pieces, equations = [], []
    for k in np.flatnonzero(~is_free | ((worth > PRICE) & spectra.any(axis=1))):
        piece, scale = catalogue.pieces[k], heights[k].max() if is_free[k] else np.inf
        if is_free[k]:
            amounts = np.zeros(len(piece.amounts))
            amounts[runs], spectrum = heights[k] / scale, spectra[k].astype(float) * scale
            piece = _reshaped(piece, shared[k])._replace(spectrum=spectrum, amounts=amounts)
        pieces.append(piece)
        equations.append((lessons.information[k] / scale**2, lessons.pulls[k] / scale))
    return pieces, equations


def _step(fits: list[RunFit], is_free: Array, spectra: Array, shared: Array) -> _Lessons:
    """Improve each run's own part, and then, in place, the `spectra` and the `shared` shapes."""

    def system_of(fit: RunFit) -> tuple[Array, Array]:
        residuals = fit.step(spectra, shared)
        return spectra_system(fit.peaks._replace(values=fit.peaks.values / fit.gain), residuals)

    pairs, size = fits[0].peaks.pairs, (len(spectra), len(fits), spectra.shape[1])
    gram = np.zeros((pairs[-1], spectra.shape[1]), np.float32)
    lessons = _Lessons(np.zeros(size, np.float32), np.zeros(size, np.float32))
    for first in range(0, len(fits), _AT_ONCE):
        for r, (own, pull) in enumerate(map_items(system_of, fits[first:][:_AT_ONCE]), first):
            gram += own
            lessons.information[:, r], lessons.pulls[:, r] = own[pairs[:-1]], pull
    system = gram, lessons.pulls.sum(axis=1)
    spectra[:] = improved_spectra(spectra, pairs, system, is_free, _SWEEPS)
    shared += _shared_step(fits, shared) * is_free[:, None]
    return lessons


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

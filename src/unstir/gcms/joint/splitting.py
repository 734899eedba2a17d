"""Two compounds under one peak show by a spectrum that changes from run to run."""

import numpy as np

from unstir.engine.arrays import Array
from unstir.gcms.compounds.pieces import Piece
from unstir.gcms.joint.catalogue import width_of

_TOLERANCE = 0.07  # by which an ion's share may differ between runs of one compound
_LEAST_CHANGE = 0.04  # of the signal, that must move between ions in a typical run
_LEAST_IONS = 3  # that clearly change
_CLOSE = 1.0  # widths, within which two peaks are under one
_CLEAR = 3.0  # standard errors
_BEYOND_ZERO = 0.1  # the share of the falling signal that may reach zero before a half is pure


def halves(piece: Piece, runs: list[int], information: Array, pulls: Array) -> list[Piece]:
    """The two purest spectra on the line along which the runs differ; none if they do not.

    `information` and `pulls` are by run and ion, for a change of the piece's spectrum.
    """
    ions = np.flatnonzero(piece.spectrum)
    spectrum, information = piece.spectrum[ions], information[:, ions].astype(float) + 1e-30
    changes = pulls[:, ions] / information
    weights = 1 / (1 / information + (_TOLERANCE * spectrum) ** 2)
    if (weights * changes**2).sum() < weights.size + piece.price:
        return []
    places, direction = _main_change(changes, weights)
    firmness = places**2 @ weights
    is_clear = direction**2 * firmness > _CLEAR**2
    # What the best such line explains of pure noise (Marchenko and Pastur).
    chance = (np.sqrt(len(runs)) + np.sqrt(len(ions))) ** 2
    amounts = piece.amounts[runs]
    if direction**2 @ firmness < 2 * chance + piece.price or is_clear.sum() < _LEAST_IONS:
        return []
    # The fit follows whichever compound has more ions; so the change is taken against the total.
    places -= amounts @ places / amounts.sum()
    direction = direction - direction.sum() / spectrum.sum() * spectrum
    is_clear = direction**2 * firmness > _CLEAR**2
    rises, falls = (np.maximum(sign * direction[is_clear], 0).sum() for sign in (1, -1))
    spread = np.sqrt(amounts @ places**2 / amounts.sum())
    if spread * min(rises, falls) < _LEAST_CHANGE * spectrum.sum():
        return []
    high, low = (s * _reach(spectrum[is_clear], s * direction[is_clear]) for s in (1, -1))
    shares, parts = np.clip((places - low) / (high - low), 0.01, 0.99), []
    for end, share in ((high, shares), (low, 1 - shares)):
        pure, heights = np.zeros(len(piece.spectrum)), np.zeros(len(piece.amounts))
        pure[ions], heights[runs] = np.maximum(spectrum + end * direction, 0), amounts * share
        parts.append(piece._replace(spectrum=pure * heights.max(), amounts=heights / heights.max()))
    return parts


def purified(pieces: list[Piece]) -> list[Piece]:
    """Take out of each spectrum what it holds of a whole other one under the same peak.

    The fit is nearly as good with such a mixture, so it would not leave it by itself.
    """
    pieces, tops = list(pieces), np.array([piece.top for piece in pieces])
    widths = np.array([width_of(piece.curve) for piece in pieces])
    for k in range(len(pieces)):
        is_close = np.abs(tops - tops[k]) + np.abs(widths - widths[k]) < _CLOSE * widths[k]
        for j in np.flatnonzero(is_close & (np.arange(len(pieces)) != k)).tolist():
            ours, theirs = pieces[k].spectrum, pieces[j].spectrum
            rest = np.maximum(ours - _reach(ours, -theirs) * theirs, 0)
            pieces[k] = pieces[k]._replace(spectrum=rest) if rest.any() else pieces[k]
    return pieces


def _main_change(changes: Array, weights: Array) -> tuple[Array, Array]:
    """The weighted fit of rank one: a place for each run, and a direction over the ions."""
    places = np.linalg.svd(changes * np.sqrt(weights), full_matrices=False)[0][:, 0]
    for _ in range(5):
        direction = places @ (weights * changes) / (places**2 @ weights + 1e-300)
        places = (weights * changes) @ direction / (weights @ direction**2 + 1e-300)
    return places, direction


def _reach(spectrum: Array, direction: Array) -> float:
    """How far along the direction the falling ions last."""
    falls = direction < 0
    lasts, weights = -spectrum[falls] / direction[falls], -direction[falls]
    return float(np.quantile(lasts, _BEYOND_ZERO, weights=weights, method="inverted_cdf"))

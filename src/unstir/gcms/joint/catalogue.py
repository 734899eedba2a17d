"""What the runs of a batch share: each compound's spectrum, time and shape."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from unstir.engine.arrays import Array
from unstir.gcms.calibration.noise import Noise
from unstir.gcms.compounds.patches import gather
from unstir.gcms.compounds.pieces import Piece
from unstir.gcms.joint.profiles import Templates
from unstir.gcms.peaks.shapes import HALF_HEIGHT_WIDTH

_BROAD = 30.0  # usual widths, times its height: a peak of more area is no rival to the baseline
_ROOM = 2.0  # widths that a peak may move or spread beyond its template
_MOST_STRETCH = 1.3  # and the factor by which its tails may


@dataclass(frozen=True)
class Catalogue:
    """Compounds as pieces on a grid of `step` minutes, in order of where they may begin.

    A piece's spectrum is its height in the run where it is tallest, and its `amounts` are its
    heights in all runs against that. `usual` holds times and the usual widths there, and `scan` is
    the time of one scan, all in points of the grid.
    """

    pieces: list[Piece]
    masses: Array
    step: float
    usual: Array
    scan: float
    noise: Noise

    def holding(self, pieces: list[Piece]) -> Self:
        return replace(self, pieces=sorted(pieces, key=lambda piece: _span(piece)[0]))

    @cached_property
    def spectra(self) -> Array:
        return self._stacked([piece.spectrum for piece in self.pieces])

    @cached_property
    def spans(self) -> Array:
        """Two rows: where each compound may begin, and end."""
        return np.array([_span(piece) for piece in self.pieces]).reshape(-1, 2).T.copy()

    @cached_property
    def templates(self) -> Templates:
        curves = [piece.curve for piece in self.pieces]
        return Templates(
            np.concatenate([np.zeros(0), *curves]),
            np.cumsum([0, *map(len, curves)]),
            np.array([piece.first for piece in self.pieces], float),
            np.array([piece.top for piece in self.pieces], float),
            np.array([width_of(curve) for curve in curves], float),
        )

    def levels(self) -> Array:
        """All the signal under each compound's top, in the run where it is tallest."""
        levels = self._stacked([piece.background for piece in self.pieces])
        firsts = self.templates.firsts
        ends = firsts + np.diff(self.templates.starts)
        for level, piece in zip(levels, self.pieces, strict=True):
            top, run = piece.top, piece.amounts.argmax()
            for j in np.flatnonzero((firsts <= top) & (top < ends)).tolist():
                other = self.pieces[j]
                level += other.amounts[run] * other.curve[top - other.first] * other.spectrum
        return levels

    def gathered(self) -> Self:
        """Without the compounds that their neighbours explain, as one run's patches are."""
        noise, pieces = self.noise, []
        for piece, level in zip(self.pieces, self.levels(), strict=True):
            n_scans = max(piece.curve @ piece.curve / self.scan, 1.0)
            counting = noise.gain * (level + noise.gain * noise.floor) / n_scans
            counting /= piece.amounts @ piece.amounts  # every run adds to what is known
            errors = np.sqrt(counting + (noise.error / 2 * level) ** 2)
            is_broad = piece.curve.sum() > _BROAD * np.interp(piece.top, *self.usual)
            # Under the threshold or the noise, a baseline may be higher than it seems.
            under = piece.background + is_broad * max(noise.threshold, noise.gain)
            pieces.append(piece._replace(errors=errors, is_broad=bool(is_broad), background=under))
        return self.holding(gather(pieces, noise.error)[0])

    def _stacked(self, rows: list[Array]) -> Array:
        return np.array(rows, float).reshape(-1, len(self.masses))


def width_of(curve: Array) -> float:
    """The sigma of a Gaussian that is as wide at half height."""
    return float(np.count_nonzero(curve >= curve.max() / 2) / HALF_HEIGHT_WIDTH)


def _span(piece: Piece) -> tuple[float, float]:
    top, room = piece.top, _ROOM * width_of(piece.curve)
    front, back = top - piece.first, piece.end - top
    return top - _MOST_STRETCH * front - room, top + _MOST_STRETCH * back + room

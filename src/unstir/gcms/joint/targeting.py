"""Find the compounds that were asked for in a catalogue, and add those that it lacks."""

from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.gcms.compounds.pieces import Piece
from unstir.gcms.joint.alignment import Warp, directions
from unstir.gcms.joint.candidates import new_piece, trimmed
from unstir.gcms.joint.catalogue import Catalogue

_REACH_MINUTES, _REACH_WIDTHS = 0.1, 5.0  # by the greater of which a given time may be off
_LEAST_SIMILARITY = 0.75
_FEWEST_FOR_WHOLE = 8  # ions; a shorter spectrum is taken to be a choice of the compound's
_LEAST_ION = 0.02  # of the base peak, that a compound must have of the first of such a choice
_TEMPLATE_REACH = 4  # widths


class Target(NamedTuple):
    """A compound to be measured. The first ion is its quantifier; `heights` may be unknown."""

    name: str
    minutes: float
    masses: Array
    heights: Array | None


def with_targets(
    catalogue: Catalogue, targets: list[Target], warps: list[Warp]
) -> tuple[Catalogue, list[int]]:
    """The catalogue, and each target's row in it. A target's time may be on any run's clock."""
    offers = []
    for i, target in enumerate(targets):
        times = np.array([warp.to_common(np.array(target.minutes)) for warp in warps])
        offers += [
            (-merit, i, k) for k, merit in _offers(catalogue, target, times / catalogue.step)
        ]
    rows: dict[int, int] = {}
    for _, i, k in sorted(offers):
        if i not in rows and k not in rows.values():
            rows[i] = k
    pieces = [
        catalogue.pieces[rows[i]] if i in rows else _piece(catalogue, target, warps)
        for i, target in enumerate(targets)
    ]
    added = [piece for i, piece in enumerate(pieces) if i not in rows]
    catalogue = catalogue.holding(catalogue.pieces + added)
    places = {id(piece): k for k, piece in enumerate(catalogue.pieces)}
    return catalogue, [places[id(piece)] for piece in pieces]


def _offers(catalogue: Catalogue, target: Target, times: Array) -> list[tuple[int, float]]:
    """The rows that may be the target, with the log of how likely each is."""
    apexes, usual = catalogue.templates.apexes, np.interp(times[0], *catalogue.usual)
    reach = max(_REACH_MINUTES / catalogue.step, _REACH_WIDTHS * usual)
    offsets = np.abs(apexes[:, None] - times).min(axis=1) / reach
    near, wanted = np.flatnonzero(offsets < 1), _spectrum(catalogue, target)
    spectra, merits = catalogue.spectra[near], np.zeros(len(near))
    is_likely = np.ones(len(near), bool)
    if target.heights is None or len(target.masses) < _FEWEST_FOR_WHOLE:
        first = spectra[:, np.searchsorted(catalogue.masses, target.masses[0])]
        is_likely = first > _LEAST_ION * spectra.max(axis=1)
        spectra = spectra * (wanted > 0)
    if target.heights is None:
        is_likely &= (spectra[:, wanted > 0] > 0).all(axis=1)
        merits = np.log(spectra[:, wanted > 0] + 1e-300).mean(axis=1)
    else:
        masses = catalogue.masses
        similarity = directions(spectra, masses) @ directions(wanted[None], masses)[0]
        is_likely &= similarity > _LEAST_SIMILARITY
        merits = -np.log(1.02 - similarity)
    merits -= 4 * offsets[near] ** 2  # a normal error of time, within three sigmas
    return list(zip(near[is_likely].tolist(), merits[is_likely].tolist(), strict=True))


def _spectrum(catalogue: Catalogue, target: Target) -> Array:
    """Over the masses that the runs hold."""
    is_held, spectrum = np.isin(target.masses, catalogue.masses), np.zeros(len(catalogue.masses))
    heights = np.ones(len(is_held)) if target.heights is None else target.heights
    spectrum[np.searchsorted(catalogue.masses, target.masses[is_held])] = heights[is_held]
    return spectrum / spectrum.max()  # type: ignore[no-any-return]


def _piece(catalogue: Catalogue, target: Target, warps: list[Warp]) -> Piece:
    """A usual peak of one count, at the target's time in a typical run."""
    times = [warp.to_common(np.array(target.minutes)) for warp in warps]
    apex = round(float(np.median(times)) / catalogue.step)
    width = np.interp(apex, *catalogue.usual)
    reach = int(_TEMPLATE_REACH * width)
    curve = np.exp(-0.5 * (np.arange(-reach, reach + 1) / width) ** 2)
    spectrum = _spectrum(catalogue, target) * catalogue.noise.gain
    return new_piece(*trimmed(apex - reach, curve), spectrum, 0 * spectrum, np.ones(len(warps)))

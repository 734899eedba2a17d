"""Starting weights that are taken at their word, such as the shapes of chromatographic peaks.

A free descent lets overlapping profiles trade their shapes for noise, which mixes their spectra.
So the start's columns are first held as they are, and only chosen among.
"""

import numpy as np

from unstir.engine.arrays import Array, dense
from unstir.engine.likelihood.families import Gaussian
from unstir.engine.row_solver.rows import solve_rows
from unstir.models.nmf.data.factors import unit_rows
from unstir.models.nmf.data.observed import Observed

_SAME_SHAPE = 1e-3  # of the height
_MOST_SHIFTS = 2000  # rows; the choice costs about their cube
_SCATTERS = 3  # by which a shape's gain must exceed that on noise
_INDEPENDENT = 1e-9  # share of a shape's energy that the others must leave


def with_all_shifts(start: Array) -> Array:
    """If the columns are shifts of one peak, that peak at every row; else the start as it is."""
    n_rows, apexes, heights = len(start), start.argmax(axis=0), start.max(axis=0)
    if n_rows > _MOST_SHIFTS or len(np.unique(apexes)) < 3 or not heights.all():
        return start
    places = np.arange(n_rows)[:, None] - np.arange(n_rows) + n_rows - 1
    shape = np.zeros(2 * n_rows - 1)
    shape[places[:, apexes]] = start / heights
    is_shifted = np.abs(shape[places[:, apexes]] - start / heights).max() < _SAME_SHAPE
    return shape[places] if is_shifted else start


def chosen_shapes(observed: Observed, power: int, shapes: Array) -> Array:
    """The columns that earn their place, by least squares on all channels at once."""
    down, across = observed.scales(power)
    values = dense(observed.rows.values)
    # Each channel is loud in a few rows only, so evening out the columns leaves the rows uneven.
    noise = np.abs(values) ** power @ across**2 * down**2
    likeness = shapes @ shapes.T + 1e-12 * np.max(shapes) ** 2
    down = down / np.sqrt(likeness @ noise / likeness.sum(axis=1) + 1e-3 * noise.mean())
    atoms = unit_rows(shapes.T * down)
    trace = solve_rows((values.sum(axis=1) * down)[None], atoms, Gaussian(), tolerance=1e-9)
    kept = _exchanged(atoms, values * down[:, None] * across, np.flatnonzero(trace.weights[0]))
    return shapes[:, kept]


def _exchanged(atoms: Array, values: Array, start: Array) -> list[int]:
    """Remove, swap and add atoms, each move forecast exactly, until none pays."""
    (n_rows, n_columns), kept = values.shape, list(start)
    gram, overlaps, total = atoms @ atoms.T, atoms @ values, np.vdot(values, values)
    scatter = 2 * np.log(len(atoms) + 1) / n_columns
    price = np.inf
    for _ in range(10 * len(atoms)):  # a guard against cycling by rounding
        inverse = np.linalg.pinv(gram[np.ix_(kept, kept)], hermitian=True)
        shares, parts = inverse @ gram[kept], inverse @ overlaps[kept]
        rest, own = overlaps - gram[:, kept] @ parts, np.diag(inverse)[:, None]
        noise = max(total - np.vdot(parts, overlaps[kept]), 1e-9 * total) / max(
            n_rows - len(kept), 1
        )
        price = min(price, noise * (1 + _SCATTERS * np.sqrt(scatter) + scatter))
        room = np.maximum(1 - (gram[kept] * shares).sum(axis=0), _INDEPENDENT)
        pulls, sizes = (rest**2).sum(axis=1), (parts**2).sum(axis=1, keepdims=True)
        freed = shares / own
        swaps = (pulls + 2 * freed * (parts @ rest.T) + freed**2 * sizes) / (room + shares * freed)
        losses, gains = sizes / own, pulls / room
        swaps[:, kept], gains[kept] = 0, 0
        if losses.min() < price and len(kept) > 1:
            del kept[losses.argmin()]
        elif (swaps - losses).max() > 1e-6 * price:
            old, new = np.unravel_index((swaps - losses).argmax(), swaps.shape)
            kept[old] = new
        elif gains.max() > price:
            kept.append(gains.argmax())
        else:
            break
    return sorted(kept)

"""Rows that repeat another, maybe at another scale. Their shared noise would pass for a part."""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from unstir.engine.arrays import Array, Matrix, dense
from unstir.engine.matrices.passes import evenly_spaced

_SAME = 1e-6  # relative; a copy may have passed through single precision
_SINGLE = 1e-7  # relative error of a decimal number that is held in single precision
_FEWEST_VALUES = 8  # distinct ones; rows with fewer may be equal by chance, or by design
_FEWEST_ROUNDED = 30  # distinct values; in so many, noise does not hide within the last digit
_MOST_PAIRED = 500  # rows; among more, a few copies' noise does not stand out from that of the rest
_DIGITS, _TELLING = 7, 200  # significant digits looked for, and the entries that tell them
_SLACK = 1.5  # times the rounding, as the ratio is estimated too


class Copies(NamedTuple):
    """Row `places[i]` is `ratios[i]` times row `originals[i]`."""

    places: Array = np.zeros(0, int)
    originals: Array = np.zeros(0, int)
    ratios: Array = np.zeros(0)

    def fill_in(self, factor: Array) -> None:
        factor[self.places] = factor[self.originals] * self.ratios[:, None]


def copies_in(matrix: Matrix, sums: Array, keys: Array) -> Copies:
    """Exact multiples, and along a short side those that are equal to their last digit."""
    is_used = (sums > 0) & (keys > 0)
    typical = np.median(sums[is_used]) if is_used.any() else 1  # another scale has other noise
    oddness = np.abs(np.log(np.where(is_used, sums, typical) / typical))
    originals = _exact(matrix, sums, keys, is_used, oddness)
    if not sparse.issparse(matrix) and len(sums) <= min(_MOST_PAIRED, matrix.shape[1]):
        originals = _rounded(np.asarray(matrix, float), originals, is_used, oddness)
    places = np.flatnonzero(originals != np.arange(len(sums)))
    return Copies(places, originals[places], sums[places] / sums[originals[places]])


def _exact(matrix: Matrix, sums: Array, keys: Array, is_used: Array, oddness: Array) -> Array:
    """Each row's original. `keys` are weighted sums; to the plain sum, a copy's stands alike."""
    if sparse.issparse(matrix) and is_used.any():  # nearly empty rows are alike by the thousand
        is_used = is_used & (matrix.astype(bool).sum(axis=1) >= _FEWEST_VALUES - 1)
    used = np.flatnonzero(is_used)
    marks = keys[used] / sums[used]
    order = used[np.argsort(marks, kind="stable")]
    is_alike = np.diff(np.log(np.sort(marks))) < _SAME / len(sums)
    edges = np.flatnonzero(np.diff(np.r_[False, is_alike, False])).reshape(-1, 2)
    originals = np.arange(len(sums))
    for first, last in edges:
        group = order[first : last + 1]
        original = group[oddness[group].argmin()]
        if len(np.unique(values := dense(matrix[[original]])[0])) >= _FEWEST_VALUES:
            for place in group[group != original]:
                ratio = sums[place] / sums[original]
                if np.allclose(dense(matrix[[place]])[0], ratio * values, _SAME, 0):
                    originals[place] = original
    return originals


def _rounded(values: Array, originals: Array, is_used: Array, oddness: Array) -> Array:
    """Join each row to the one most like it, if only rounding parts them, until none is left."""
    products = values @ values.T
    lengths = np.sqrt(np.diag(products)) + 1e-300
    cosines = products / lengths / lengths[:, None] - 2 * np.eye(len(values))
    last_digits = _LastDigits.of(values[:, evenly_spaced(values.shape[1], _TELLING)])

    def are_alike(one: int, other: int) -> bool:
        ratio = products[one, other] / lengths[other] ** 2
        room = last_digits.at(one, values[one]) + ratio * last_digits.at(other, values[other])
        if (np.abs(values[one] - ratio * values[other]) > _SLACK * room / 2).any():
            return False
        return all(len(np.unique(values[row])) >= _FEWEST_ROUNDED for row in (one, other))

    waiting = np.flatnonzero(is_used)[np.argsort(oddness[is_used], kind="stable")].tolist()
    while waiting:
        row, is_left = waiting.pop(), is_used & (originals == np.arange(len(values)))
        nearest = int(np.where(is_left, cosines[row], -np.inf).argmax())
        if is_left[row] and nearest != row and are_alike(row, nearest):
            kept, gone = sorted((nearest, row), key=oddness.__getitem__)
            originals = np.where(originals == gone, kept, originals)
            waiting.append(kept)
    return originals


class _LastDigits(NamedTuple):
    """By row, the finest decimal place in use: as it is, and over an entry's first place."""

    absolute: Array
    relative: Array

    @classmethod
    def of(cls, values: Array) -> Self:
        first = _first_place(values)
        relative = np.full(values.shape, 10.0**-_DIGITS)
        for place in 10.0 ** np.arange(1 - _DIGITS, 1):
            multiples = values / (first * place)
            is_whole = np.abs(multiples - np.rint(multiples)) <= _SINGLE * np.abs(multiples)
            relative[is_whole] = place
        return cls(
            np.where(values != 0, first * relative, np.inf).min(axis=1), relative.min(axis=1)
        )

    def at(self, row: int, values: Array) -> Array:
        """The value of each entry's last digit, whether decimals or significant ones were kept."""
        absolute = self.absolute[row] if np.isfinite(self.absolute[row]) else 0
        relative = self.relative[row] * _first_place(values) * (values != 0)
        return np.asarray(np.maximum(absolute, relative))


def _first_place(values: Array) -> Array:
    return np.asarray(10.0 ** np.floor(np.log10(np.where(values != 0, np.abs(values), 1))))

"""The sizes of a matrix's leading directions, and the gap that ends its main parts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from unstir.engine.arrays import Array, dense
from unstir.models.nmf.data.observed import Observed
from unstir.models.nmf.fit.start import decomposed

_COUNTS = (100, 40)  # directions of a small and of a large matrix; past them no gap is seen
_CONVINCING = 0.25  # weighted gap; parts of like size, and noise, leave gaps of up to about 0.15
_PLAIN, _ROOMY = 0.4, 10  # a log ratio that noise leaves only with fewer rows a part than this
_CLIFF, _FLOOR = 3, 4  # a cliff is this many times the whole fall over so many further values
_NOTHING = 1e-6  # of the largest singular value; smaller ones are rounding
_FILLINGS, _FILLING_RANK = 8, 20  # rounds of predicting the missing entries, and its directions


@dataclass(frozen=True)
class Spectrum:
    """The leading singular triplets of `down[:, None] * values * across`. Vectors are columns."""

    sizes: Array
    left: Array
    right: Array
    down: Array
    across: Array

    @cached_property
    def gaps(self) -> Array:
        """By rank from 1: the log ratio of a size to the next, times the root of the rank.

        A tail of minor components falls like a power of the rank, and so in ever smaller steps.
        The first gap says only that values are positive; the last third are those of a matrix
        that runs out of dimensions. Both count as 0.
        """
        falls = self._falls[: 2 * min(len(self.left), len(self.right), self._exact_rank) // 3]
        gaps = falls * np.sqrt(np.arange(1, len(falls) + 1))
        gaps[:1] = 0
        return np.asarray(gaps)

    def main(self, most: int | None = None) -> int:
        """The rank of the largest gap, up to `most`."""
        return int(self.gaps[:most].argmax()) + 1 if len(self.gaps) else 1

    @property
    def is_convincing(self) -> bool:
        """Whether the largest gap is more than parts of like size leave among themselves."""
        return bool(self.gaps.max(initial=0) > _CONVINCING)

    @property
    def is_plain(self) -> bool:
        """Whether it is more than noise could leave, too."""
        main, longer = self.main(), max(len(self.left), len(self.right))
        return main > 1 and self._falls[main - 1] > _PLAIN and longer >= _ROOMY * main

    @property
    def cliff(self) -> int:
        """The highest rank after which the sizes drop to a flat floor, as those of noise do."""
        falls = self._falls
        if self._exact_rank <= 2 * min(len(self.left), len(self.right)) // 3:
            return self._exact_rank
        for rank in range(len(falls) - 1, 0, -1):
            floor = _FLOOR * falls[rank : rank + _FLOOR].mean()
            if falls[rank - 1] > max(_CLIFF * floor, _CONVINCING / np.sqrt(rank)):
                return rank
        return 0

    def main_beside(self, fixed: Array, most: int | None = None) -> int:
        """The number of main parts that these known ones leave to be found."""
        main = self.main(most)
        if not len(fixed):
            return main
        known = linalg.orth((fixed * self.across).T)
        shared = linalg.svdvals(known.T @ self.right[:, :main]) ** 2
        return main - int((shared > 0.5).sum())

    @property
    def _exact_rank(self) -> int:
        is_real = self.sizes > _NOTHING * self.sizes[0]
        return len(self.left) if is_real.all() else int(is_real.sum())

    @property
    def _falls(self) -> Array:
        return -np.diff(np.log(self.sizes[: self._exact_rank]))


def spectrum_of(observed: Observed) -> Spectrum:
    """On the scale that evens out counting noise, unless negative values show it to be constant."""
    scales = observed.scales(0 if observed.lowest < 0 else 1)
    matrices = observed.both_ways(rough=False)
    if observed.rows.missing is not None and not observed.is_huge:
        matrices = (values := _filled(observed, scales)), values.T
    count = _COUNTS[observed.is_large]
    return Spectrum(*decomposed(matrices, scales, count), *scales)


def _filled(observed: Observed, scales: tuple[Array, Array]) -> Array:
    """Predict the missing entries. All directions are shrunk alike, so that none gains a gap."""
    values, gaps = dense(observed.rows.values).astype(float), dense(observed.rows.missing)
    count = min(_FILLING_RANK, max(min(observed.shape) // 2, 2))
    for _ in range(_FILLINGS):
        sizes, left, right = decomposed((values, values.T), scales, count)
        left *= (sizes - sizes[-1]) / scales[0][:, None]
        np.copyto(values, left @ (right.T / scales[1]), where=gaps)
    return values

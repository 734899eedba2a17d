"""The main parts of a matrix, as against all that stands above its noise.

A precise instrument shows drift, scatter and each part's own variability as a long tail of minor
components. If the search runs into such a tail, the rank is that of the largest gap instead.
"""

import math
from dataclasses import replace
from typing import Literal, NamedTuple

from unstir.engine.arrays import Array
from unstir.engine.likelihood.families import Family, NegativeBinomial, Poisson, QuasiPoisson
from unstir.models.nmf.fit.purest import purity
from unstir.models.nmf.rank.search import Search
from unstir.models.nmf.rank.shapes import chosen_shapes
from unstir.models.nmf.rank.spectrum import Spectrum

_REACH = 2  # times the main parts: so many are parts too, if only noise is left after them
_SPENT = 3  # past a third of the dimensions, too few are left to tell noise from a tail
_MISSED = 0.1  # directions left over for each held shape; freeing all would lose more than these
_PURER = 0.03  # of a row; families that find the same parts differ by about 0.01


class Decision(NamedTuple):
    """What set the rank, and how many components stand clear of the noise below those fitted."""

    rule: Literal["noise", "gap", "given", "shapes"]
    n_minor: int = 0
    last_gap: int | None = None  # the highest rank whose gap counted


def at_given_rank(search: Search, fixed: Array) -> tuple[Search, Decision]:
    search.begin(search.pilot(fixed))
    search.move()
    n_minor = search.count_left()
    return in_best_family(search, fixed) if n_minor else search, Decision("given", n_minor)


def holds_shapes(search: Search, shapes: Array) -> bool:
    """Whether some of these columns, as they are, leave next to nothing but noise."""
    weights = chosen_shapes(search.observed, search.objective.noise.power, shapes)
    if weights.shape[1] not in search.ranks:
        return False
    search.hold(weights)
    return bool(search.count_left() <= _MISSED * weights.shape[1])


def find_parts(
    search: Search, spectrum: Spectrum, fixed: Array, with_minor: bool
) -> tuple[Search, Decision]:
    """The search's own rank if it soon leaves only noise, and else that of the largest gap."""
    ranks, n_fixed = search.ranks, len(fixed)

    def main(most: int | None = None) -> int:
        return min(max(n_fixed + spectrum.main_beside(fixed, most), ranks[0]), ranks[-1])

    def reach(most: int | None = None) -> int:
        clear = max(spectrum.main(most), spectrum.cliff)
        return n_fixed + min(_REACH * clear, max(clear + 1, min(search.observed.shape) // _SPENT))

    if spectrum.is_plain:
        search.begin(search.start_of(main(), fixed))
    else:
        search.begin(search.pilot(fixed, main() if spectrum.is_convincing else None))
    first, most = search.saved(), None
    has_ended = search.move(reach() if spectrum.is_convincing else math.inf)
    if has_ended or (_is_clean(search) and search.move()):
        most = search.factors.rank  # a gap further down lies within the noise
        if _is_clean(search) or most <= reach(most) or most >= len(spectrum.gaps):
            return search, Decision("noise")
    first.objective.n_sweeps = search.objective.n_sweeps
    rank = main(most)
    search = first.at_rank(rank, fixed)
    n_minor = search.count_left()
    if with_minor and (n_added := min(n_minor, ranks[-1] - rank)):
        search, n_minor = search.at_rank(rank + n_added, fixed), n_minor - n_added
    return in_best_family(search, fixed), Decision("gap", n_minor, most)


def _is_clean(search: Search) -> bool:
    """Counts that vary no more than Poisson's have no variability to make a tail of."""
    return isinstance(search.objective.noise, Poisson) and search.choice.is_open


def in_best_family(search: Search, fixed: Array) -> Search:
    """For a fit that leaves more than noise, so that its residuals cannot tell the family.

    Quasi-Poisson parts are averages of the rows whatever the variance. Another family must earn
    its place by telling the rows apart more clearly.
    """
    families, found = search.choice.families, type(search.objective.noise)
    if len(families) == 1 or QuasiPoisson not in families:
        return search

    def fitted(kind: type[Family]) -> Search:
        choice = replace(search.choice, families=(kind,))
        if kind is found:
            search.choice = choice
            return search
        return search.at_rank(search.factors.rank, fixed, choice)

    rivals = [kind for kind in families if kind in (found, NegativeBinomial)]
    best = fitted(QuasiPoisson)
    least = purity(best.factors) + _PURER
    for kind in rivals if not search.observed.is_large else ():
        if kind is not QuasiPoisson and purity((rival := fitted(kind)).factors) > least:
            best, least = rival, purity(rival.factors)
    return best

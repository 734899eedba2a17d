"""Turn the estimator's parameters into the steps of a fit, and take them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from unstir.engine.arrays import Array
from unstir.engine.likelihood.families import Family, family_named
from unstir.engine.row_solver.criteria import price
from unstir.errors import InputError
from unstir.models.nmf.data.factors import Factors
from unstir.models.nmf.data.limits import MOST_COMPONENTS
from unstir.models.nmf.data.matrices import stored
from unstir.models.nmf.data.observed import Observed
from unstir.models.nmf.data.weighted_rows import Rows
from unstir.models.nmf.fit.constraints import Constraints
from unstir.models.nmf.fit.descent import Objective
from unstir.models.nmf.fit.noise import NoiseChoice
from unstir.models.nmf.fit.start import given_start
from unstir.models.nmf.inputs import checked_factor, refuse_centred, rows_by_run
from unstir.models.nmf.rank.main_parts import Decision, at_given_rank, find_parts, holds_shapes
from unstir.models.nmf.rank.price import RankPrice
from unstir.models.nmf.rank.search import Search
from unstir.models.nmf.rank.shapes import with_all_shifts
from unstir.models.nmf.rank.spectrum import Spectrum, spectrum_of
from unstir.models.nmf.rank.wild import wild_entries

_WILD_ROUNDS = 3  # the largest wild entries may hide smaller ones


class Outcome(NamedTuple):
    """A finished fit. The `rows` lack the entries at the `wild` places."""

    rows: Rows
    wild: Array
    spectrum: Spectrum | None
    search: Search
    decision: Decision


@dataclass(frozen=True)
class Plan:
    """`asked` has the parameters of `BestRankNMF`; `fixed` are its known rows of H, checked."""

    asked: Any
    fixed: Array

    def run(self, rows: Rows, W: Array | None, H: Array | None, runs: Array | None) -> Outcome:
        """Set wild entries aside, search the rank, and choose among the equal fits."""
        if (self.asked.sum_to_one or self.asked.one_peak) and (
            self.asked.penalty_w or self.asked.penalty_h
        ):
            raise InputError("Prices on entries cannot be combined with sum_to_one or one_peak.")
        rows, wild, observed, spectrum = self._cleaned(rows)
        constraints = self.constraints(runs, rows, observed.used_rows)
        search, decision = self._searched(observed, spectrum, W, H)
        if decision.rule != "shapes":
            search.break_ties()
        rank = search.factors.rank
        is_wanted = self.asked.purest or (
            self.asked.purest is None and decision.rule == "gap" and rows.given_weights is None
        )
        # Below the main rank, what is left over is no variability but missing parts.
        if is_wanted and decision.n_minor and spectrum and rank >= spectrum.main(2 * rank):
            search.purify()
        if constraints:
            descent = constraints.descend(search.objective, search.factors)
            search.adopt(descent.factors)
            search.converged = descent.converged
        n_rows, n_columns = observed.shape
        search.thin(
            (
                price(self.asked.penalty_w, n_columns, rank),
                price(self.asked.penalty_h, n_rows, rank),
            )
        )
        return Outcome(rows, wild, spectrum, search, decision)

    def generator(self) -> np.random.Generator:
        return np.random.default_rng(check_random_state(self.asked.random_state).randint(1 << 31))

    def observed(self, rows: Rows) -> Observed:
        refuse_centred(stored(rows.values))
        is_scale_free = True
        if self.asked.family != "auto":
            kind = family_named(self.asked.family)
            kind(link=self.asked.link).check(rows.present())
            is_scale_free = kind.is_scale_free()
        is_plain, fixed = self.asked.link == "identity", self.fixed
        is_searched = self.asked.n_components is None and self.asked.max_components != 1
        is_free = not (self.asked.sum_to_one or self.asked.one_peak)  # a background would not obey
        return Observed(
            rows,
            rescale=is_plain and is_scale_free,
            drop_empty=is_plain,
            drop_constant=is_plain and is_searched and is_free and not len(fixed),
            drop_copies=is_plain and is_searched and rows.given_weights is None,
            kept_columns=np.asarray(fixed.any(axis=0)),
        )

    def constraints(self, runs: Array | None, rows: Rows, used_rows: Array) -> Constraints | None:
        if runs is not None and not self.asked.one_peak:
            raise InputError("Runs matter only if each is to have one peak; ask for that too.")
        by_run = rows_by_run(runs, rows.values.shape[0], used_rows) if self.asked.one_peak else []
        return (
            Constraints(self.asked.sum_to_one, by_run) if self.asked.sum_to_one or by_run else None
        )

    def _cleaned(self, rows: Rows) -> tuple[Rows, Array, Observed, Spectrum | None]:
        """Without wild entries. A large matrix of given rank is spared the look at its spectrum."""
        observed, wild = self.observed(rows), np.zeros((0, 2), int)
        is_spared = (
            self.asked.n_components is not None and observed.is_large and not self.asked.purest
        )
        if self.asked.link != "identity" or is_spared:
            return rows, wild, observed, None
        spectrum = spectrum_of(observed)
        is_examined = not (observed.is_huge or observed.is_thin)
        for _ in range(_WILD_ROUNDS * is_examined):
            if not len(places := wild_entries(observed, spectrum)):
                break
            places = np.c_[observed.used_rows[places[:, 0]], observed.used_columns[places[:, 1]]]
            wild = np.vstack([wild, places])
            observed = self.observed(rows := rows.without(places))
            spectrum = spectrum_of(observed)
        return rows, wild, observed, spectrum

    def _searched(
        self, observed: Observed, spectrum: Spectrum | None, W: Array | None, H: Array | None
    ) -> tuple[Search, Decision]:
        choice, fixed = self._choice(observed), self.fixed[:, observed.used_columns]

        def new_search(n_started: int = 0) -> Search:
            objective = Objective(
                observed, choice.first, len(fixed), self.asked.tol, self.asked.max_iter
            )
            ranks = self._ranks(observed, len(fixed), n_started)
            rank_price = self._rank_price(observed, len(fixed))
            return Search(objective, choice, rank_price, ranks, self.generator())

        search = new_search()
        is_searched = len(search.ranks) > 1
        if spectrum and W is None and H is None and self.asked.component_penalty == "auto":
            if is_searched:
                return find_parts(search, spectrum, fixed, self.asked.minor)
            return at_given_rank(search, fixed)
        is_plain = spectrum and not (len(fixed) or observed.is_huge)
        if W is not None and H is None and is_searched and is_plain:
            shapes = with_all_shifts(checked_factor(W, "W", 0, observed.given_shape[0]))
            if holds_shapes(search, shapes[observed.used_rows]):
                return search, Decision("shapes")
        start = self._start(observed, choice.first, W, H, fixed)
        search = new_search(0 if start is None else start.rank)
        search.begin(search.pilot(fixed) if start is None else start)
        search.move()
        return search, Decision("noise" if is_searched else "given")

    def _choice(self, observed: Observed) -> NoiseChoice:
        if self.asked.family == "auto":
            if self.asked.dispersion is not None:
                raise InputError("A dispersion needs the name of its family.")
            return NoiseChoice.automatic(observed, self.asked.link)
        kind = family_named(self.asked.family)
        if self.asked.dispersion is None:
            return NoiseChoice((kind,), self.asked.link)
        in_units = kind(self.asked.dispersion).dispersion * observed.unit ** (kind.power - 2)
        return NoiseChoice((kind,), self.asked.link, in_units)

    def _ranks(self, observed: Observed, n_fixed: int, n_started: int) -> range:
        lowest = max(n_fixed, 1)
        for name in ("n_components", "max_components", "max_iter"):
            least, value = 1 if name == "max_iter" else lowest, getattr(self.asked, name)
            if value is not None and not (isinstance(value, int | np.integer) and value >= least):
                raise InputError(
                    f"{name} must be a whole number of at least {least}, not {value!r}."
                )
        if self.asked.n_components is not None:
            lowest = highest = self.asked.n_components
        elif self.asked.max_components is not None:
            highest = self.asked.max_components - int(observed.background.any())
        else:
            highest = max(min(observed.shape) + n_fixed, n_started)
        if lowest > MOST_COMPONENTS:
            raise InputError(f"The rank may be at most {MOST_COMPONENTS:,}, not {lowest:,}.")
        highest = min(highest, MOST_COMPONENTS)
        if n_started > highest:
            raise InputError(
                f"The start has {n_started} components, but at most {highest} are allowed."
            )
        if 0 < n_started < lowest:
            raise InputError(f"The start has {n_started} components, but {lowest} are asked for.")
        return range(lowest, highest + 1)

    def _rank_price(self, observed: Observed, n_fixed: int) -> RankPrice:
        if self.asked.component_penalty in ("auto", "noise"):
            return RankPrice(observed.shape, n_fixed)
        n_entries = sum(observed.shape) - 1
        each = price(self.asked.component_penalty, observed.n_entries, n_entries)
        return RankPrice(
            observed.shape,
            n_fixed,
            each * n_entries if isinstance(self.asked.component_penalty, str) else each,
        )

    def _start(
        self, observed: Observed, noise: Family, W: Array | None, H: Array | None, fixed: Array
    ) -> Factors | None:
        if W is not None:
            W = (
                checked_factor(W, "W", 0, observed.given_shape[0])[observed.used_rows]
                / observed.unit
            )
        if H is not None:
            H = checked_factor(H, "H", 1, observed.given_shape[1])[:, observed.used_columns]
        if W is not None and H is not None and W.shape[1] != len(H):
            raise InputError(f"W has {W.shape[1]} components, but H has {len(H)}.")
        return None if W is None and H is None else given_start(observed, noise, W, H, fixed)

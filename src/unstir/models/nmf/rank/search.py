"""Search the rank: keep each move that lowers the objective."""

import copy
import logging
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.models.nmf.data.factors import Factors
from unstir.models.nmf.data.observed import Observed
from unstir.models.nmf.fit.descent import Descent, Objective
from unstir.models.nmf.fit.noise import NoiseChoice
from unstir.models.nmf.fit.purest import TIE, purified
from unstir.models.nmf.fit.rotation import can_rotate, rotated
from unstir.models.nmf.fit.start import fresh_start, lifted
from unstir.models.nmf.rank import moves
from unstir.models.nmf.rank.leftover import Leftover, leftover
from unstir.models.nmf.rank.price import RankPrice

log = logging.getLogger(__name__)

_GAP = 4.0  # between successive energies, that marks the end of the signal in a small matrix
_QUIET = 0.25  # of the variance in the quietest rows or columns; above, they alone make a gap
_SETTLED = 0.05  # relative change of the dispersion that is not worth a new descent
_LEAST_FILL = 0.35  # a new component can always fit about this much of the noise
_SLOW = 60  # sweeps; a fit that needs more has directions in which it is nearly flat
_MOST_VISITS = 3  # to one rank from below; each new estimate of the noise could else undo a move
_MOST_SETTLINGS = 6  # descents in turn with estimates of the noise; two or three usually agree
_FIRST_DIRECTIONS, _LATER_DIRECTIONS = 40, 12  # of the residuals; more cost time, fewer cost rounds
_SMALL_SCATTER, _FEW = 0.1, 20  # a matrix is small past this scatter, or with fewer rows or columns
_FEWEST_CELLS = 9  # left over, from which to take a variance
_LEAST_GAP = 1e-3  # of the residuals' energy; gaps further down are those of rounding
_WORTH_EXCHANGE = 0.1  # of a price; a smaller gain is the same minimum, reached more closely


class Move(NamedTuple):
    """An accepted move, and the objective before and after it under the same noise model."""

    kind: str
    rank: int
    before: float
    after: float


class Search:
    """The best factors so far, and the moves that may improve on them.

    `trace` holds the objective after each sweep and move since the objective last changed, or a tie
    was broken.
    """

    def __init__(
        self,
        objective: Objective,
        choice: NoiseChoice,
        price: RankPrice,
        ranks: range,
        rng: np.random.Generator,
    ) -> None:
        self.objective, self.choice, self.price = objective, choice, price
        self.ranks, self.rng = ranks, rng
        self.observed: Observed = objective.observed
        self.moves: list[Move] = []
        self.trace: list[float] = []
        self.converged = True
        self._visits: Counter[int] = Counter()

    def pilot(self, fixed: Array, most: int | None = None) -> Factors:
        """A start with the components that stand clear of the noise in a first look."""
        observed, rank = self.observed, self.ranks[0]
        if len(self.ranks) > 1 and not len(fixed) and self.choice.link == "identity":
            level = Factors(observed.row_level[:, None], observed.column_level[None])
            if observed.lowest < 0:
                level = self.start_of(1, fixed)
            noise = self.choice.estimate(observed, level)
            count = min(_FIRST_DIRECTIONS, len(self.ranks))
            rest = leftover(observed, noise, level, count, self.rng)
            self._reprice(rest, (1.0, 1.0))
            rank += self._count_signal(rest, 1)
        return self.start_of(min(rank, most or rank, self.ranks[-1]), fixed)

    def start_of(self, rank: int, fixed: Array) -> Factors:
        return fresh_start(self.observed, self.objective.noise, rank, fixed, self.rng)

    def begin(self, start: Factors) -> None:
        self.factors = start
        if self.choice.first.name != "poisson":  # least squares says little of the noise of counts
            self._update_noise()
        self.settle()

    def move(self, reach: float = math.inf) -> bool:
        """Make moves until none pays. False if it is given up, as a rank past `reach` would."""
        if len(self.ranks) == 1 and self.observed.is_large and self._is_live().all():
            return True
        while True:
            rest, rank = self._leftover(), self.factors.rank
            if rank + self._count_signal(rest, rank) > reach:
                return False
            if not (self._grow(rest) or self._shrink() or self._exchange(rest)):
                return True
            self.settle()

    def saved(self) -> "Search":
        """The search as it stands, which further moves leave alone."""
        other = copy.copy(self)
        other.objective = copy.copy(self.objective)
        other.moves, other.trace = [*self.moves], [*self.trace]
        return other

    def at_rank(self, rank: int, fixed: Array, choice: NoiseChoice | None = None) -> "Search":
        """The fit of this rank, without moves; a fresh one unless this is it."""
        ranks = range(rank, rank + 1)
        if choice is None and rank == self.factors.rank:
            self.ranks = ranks
            return self
        choice = choice or self.choice
        objective = replace(self.objective, noise=choice.first)
        objective.n_sweeps = self.objective.n_sweeps
        other = Search(objective, choice, self.price, ranks, self.rng)
        other.begin(other.start_of(rank, fixed))
        return other

    def count_left(self) -> int:
        """How many directions of the residuals stand clear of the rest."""
        return self._count_signal(self._leftover(_FIRST_DIRECTIONS), self.factors.rank)

    def purify(self) -> None:
        """Move the parts to their purest rows. No descent follows, as it would undo that."""
        observed, noise, n_fixed = self.observed, self.objective.noise, self.objective.n_fixed
        if can_rotate(self.factors, n_fixed):
            parts = purified(observed, noise, self.factors, n_fixed)
            self.adopt(Factors(observed.rows.solve(parts, noise, None).weights, parts))

    def hold(self, weights: Array) -> None:
        """Fit the parts and the noise to these weights, which stay as they are."""
        parts: Any = None
        for _ in range(_MOST_SETTLINGS):
            parts = self.observed.columns.solve(weights.T, self.objective.noise, parts).weights
            self.factors = Factors(weights, parts.T)
            if not self._update_noise():
                break
        self.adopt(Factors(weights, parts.T))

    def adopt(self, factors: Factors) -> None:
        """Take factors that were not found by descent, and may have a higher objective."""
        self.factors = factors
        self._restart_trace()

    def break_ties(self) -> None:
        """Turn to the sparsest of the fits that are as good as this one."""
        objective, n_fixed = self.objective, self.objective.n_fixed
        if self.observed.is_large and objective.n_sweeps < _SLOW:
            return
        if can_rotate(self.factors, n_fixed):
            turned = rotated(self.observed, objective.noise, self.factors, n_fixed)
            trial = objective.descend(turned._replace(weights=self._usable(turned).weights))
            rank = self.factors.rank
            log.debug("rotation: %+.0f", trial.trace[-1] - self._goal(rank))
            if trial.trace[-1] < self._goal(rank) + TIE * self.price.edge(rank):
                self.factors, self.converged = trial.factors, trial.converged
                trace = [value + self.price.total(rank) for value in trial.trace]
                self.trace = [*self.trace, trace[-1]] if trace[-1] <= self.trace[-1] else trace

    def thin(self, entry_prices: tuple[float, float]) -> None:
        """Go on with a price on each entry of W and H. Subsets cost too much to search earlier."""
        if any(entry_prices):
            self.objective.entry_prices = entry_prices
            self._restart_trace()
            self.settle()
            if self._shrink():
                self.settle()

    def _restart_trace(self) -> None:
        self.trace = [self.objective.value(self.factors) + self.price.total(self.factors.rank)]

    def _reprice(self, rest: Leftover, fills: tuple[float, float]) -> None:
        old, new = self.price, replace(self.price, fills=fills, spans=rest.spans)
        if abs(np.log(new.edge(1) / old.edge(1))) > _SETTLED:
            self.price = new
            if self.trace:
                rank = self.factors.rank
                self.trace = [self.trace[-1] + new.total(rank) - old.total(rank)]

    def settle(self) -> None:
        """Descend and estimate the noise in turn, until they agree."""
        for attempt in range(1, _MOST_SETTLINGS + 1):
            descent = self.objective.descend(self.factors)
            charge = self.price.total(self.factors.rank)
            if not self.trace or descent.trace[-1] + charge <= self.trace[-1]:
                ceiling = self.trace[-1] if self.trace else np.inf
                self.trace += [
                    value + charge for value in descent.trace if value + charge <= ceiling
                ]
                self.factors = descent.factors
            self.converged = descent.converged
            if attempt == _MOST_SETTLINGS or not self._update_noise():
                return

    def _update_noise(self) -> bool:
        old, new = self.objective.noise, self.choice.estimate(self.observed, self.factors)
        typical = np.array(self.observed.row_level.max() * self.observed.column_level.max())
        if (
            old.name == new.name
            and abs(np.log(new.variance(typical) / old.variance(typical))) < _SETTLED
        ):
            return False
        log.debug("noise %s", new)
        self.objective.noise, self.trace = new, []
        if not old.power:
            self.factors = self._usable(self.factors)
        return True

    def _is_live(self) -> Array:
        is_fixed = np.arange(self.factors.rank) < self.objective.n_fixed
        return np.asarray(
            is_fixed | (self.factors.weights.any(axis=0) & self.factors.parts.any(axis=1))
        )

    def _leftover(self, count: int = _LATER_DIRECTIONS) -> Leftover:
        rest = leftover(self.observed, self.objective.noise, self.factors, count, self.rng)
        weights, parts = (max(float(np.mean(side > 0)), _LEAST_FILL) for side in self.factors)
        self._reprice(rest, (weights, parts))
        return rest

    def _count_signal(self, rest: Leftover, rank: int) -> int:
        """How many of the residual directions are worth trying as components."""
        energies = rest.energies[: max(min(self.observed.shape) - rank, 0)]
        least = self.price.bar(rank, rest.scrambled)
        log.debug("rank %d: energies %s against %.0f", rank, energies[:5].round(), least)
        count = int((energies > least).sum())
        # In a small matrix a few components make up most of the "noise", and hide each other.
        if self.price.scatter > _SMALL_SCATTER or min(self.observed.shape) < _FEW:
            gaps = (j + 1 for j in range(count, len(energies) - 1) if self._is_gap(rest, rank, j))
            count = max(gaps, default=count)
        return count

    def _is_gap(self, rest: Leftover, rank: int, j: int) -> bool:
        """Whether direction `j` stands far above the next, and above what is left without it."""
        energy, cells = rest.energies[j], np.prod(np.subtract(self.observed.shape, rank + j + 1))
        variance = (rest.total - rest.energies[: j + 1].sum()) / cells
        least = max(
            _GAP * rest.energies[j + 1],
            _GAP * variance * self.price.edge(rank + j + 1),
            _LEAST_GAP * rest.total,
            0 if self.choice.is_open else self.price.of(rank + 1),
        )
        is_clear = cells >= _FEWEST_CELLS and energy > least
        return bool(is_clear and variance < _QUIET * _quietest_variance(rest, rank + j + 1))

    def _enlargements(self, rest: Leftover, count: int) -> Iterator[tuple[str, Factors]]:
        observed, noise = self.observed, self.objective.noise
        for n_added in sorted({count, 1}, reverse=True):
            yield "add", moves.added(observed, noise, self.factors, rest, n_added)
        yield "split", moves.split(self.factors, rest, self.objective.n_fixed)

    def _grow(self, rest: Leftover) -> bool:
        rank = self.factors.rank
        count = min(self._count_signal(rest, rank), self.ranks[-1] - rank)
        if count < 1 or self._visits[rank] >= _MOST_VISITS:
            return False
        self._visits[rank] += 1
        for kind, proposal in self._enlargements(rest, count):
            trial = self.objective.descend(proposal, self._goal(proposal.rank))
            if self._accept(kind, trial) or self._accept_under_own_noise(kind, trial):
                return True
        return False

    def _accept_under_own_noise(self, kind: str, trial: Descent) -> bool:
        """A dispersion that still holds the missing components understates their worth."""
        old, trace = self.objective.noise, self.trace
        new = NoiseChoice((type(old),), old.link, self.choice.dispersion).estimate(
            self.observed, trial.factors
        )
        if new.dispersion > old.dispersion / 2:
            return False
        self.objective.noise = new
        self._restart_trace()
        if self._accept(kind, trial._replace(trace=[self.objective.value(trial.factors)])):
            return True
        self.objective.noise, self.trace = old, trace
        return False

    def _reductions(self, factors: Factors) -> list[tuple[str, Factors]]:
        most = 1 if self.observed.is_dear(factors.rank) else 3
        return moves.reductions(
            self.observed, self.objective.noise, factors, self.objective.n_fixed, most
        )

    def _shrink(self) -> bool:
        rank = self.factors.rank
        while self.factors.rank > self.ranks[0] and self._drop_one():
            pass
        return self.factors.rank < rank

    def _drop_one(self) -> bool:
        goal = self._goal(self.factors.rank - 1)
        return any(
            self._accept(kind, self.objective.descend(self._usable(proposal), goal))
            for kind, proposal in self._reductions(self.factors)
        )

    def _usable(self, proposal: Factors) -> Factors:
        return lifted(self.observed, self.objective.noise, proposal, self.objective.n_fixed)

    def _exchange(self, rest: Leftover) -> bool:
        """Leave a local minimum at the highest rank allowed, by way of the rank above."""
        rank = self.factors.rank
        is_wanted = rank == self.ranks[-1] and (
            self._count_signal(rest, rank) or not self._is_live().all()
        )
        if not is_wanted or self._visits[rank] >= _MOST_VISITS or rank == self.objective.n_fixed:
            return False
        self._visits[rank] += 1
        larger = self.objective.descend(
            moves.added(self.observed, self.objective.noise, self.factors, rest, 1)
        )
        goal = self._goal(rank) - _WORTH_EXCHANGE * self.price.of(rank)
        for _, proposal in self._reductions(larger.factors):
            trial = self.objective.descend(self._usable(proposal), goal)
            if trial.trace[-1] < goal:
                return self._accept("exchange", trial)
        return False

    def _goal(self, rank: int) -> float:
        return self.trace[-1] - self.price.total(rank)

    def _accept(self, kind: str, trial: Descent) -> bool:
        rank = trial.factors.rank
        value = trial.trace[-1] + self.price.total(rank)
        log.debug(
            "%s to %d: %+.0f in %d sweeps", kind, rank, value - self.trace[-1], len(trial.trace)
        )
        if not value < self.trace[-1]:
            return False
        self.moves.append(Move(kind, rank, self.trace[-1], value))
        self.factors = trial.factors
        self.trace.append(value)
        return True


def _quietest_variance(rest: Leftover, n_spent: int) -> float:
    """What is left if `n_spent` components merely copy the loudest rows, or the loudest columns."""
    sides = zip(rest.margins, reversed(rest.margins), strict=True)
    return min(float(np.sort(own)[:-n_spent].mean()) / len(other) for own, other in sides)

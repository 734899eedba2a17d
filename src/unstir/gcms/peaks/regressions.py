"""Regress each ion on the curves that it belongs to: add, drop and swap them from the last answer.

A search refits each ion thousands of times under shapes that barely move. So the inverse Gram
matrix of the few curves in use is kept, and every move is priced and made in closed form.
"""

from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.jit import inline, kernel, routine
from unstir.gcms.peaks.likelihood import Working
from unstir.gcms.peaks.scan_sums import add_scaled, number_pairs, shared_scans, sum_scans

_RIDGE = 1e-9


class Regressions(NamedTuple):
    """Every ion's fit: (n_curves, n_ions) heights and variances, and inverse Gram matrices."""

    heights: Array
    variances: Array
    inverses: Array  # end to end, each over the curves that its ion uses


class Equations(NamedTuple):
    """Every ion's normal equations. Curves i and j have row pairs[i, j] of `gram`; 0 if apart."""

    pairs: Array
    gram: Array  # (n_pairs, n_ions), whose row 0 is zero
    moments: Array  # (n_curves, n_ions)


class Support(NamedTuple):
    """Scratch space. The first n places describe the n curves in use."""

    used: Array
    heights: Array
    inverse: Array
    leaning: Array  # a newcomer's regression on the curves in use
    is_used: Array  # by curve


@kernel
def regress_ions(
    values: Array, bounds: Array, working: Working, start: Array, price: float
) -> Regressions:
    """Refit the heights `start`, keeping those worth `price`."""
    n, n_ions = start.shape
    pairs = np.zeros((n, n), np.int64)
    gram = np.zeros((number_pairs(bounds, n, True, pairs), n_ions))
    equations = Equations(pairs, gram, np.zeros((n, n_ions)))
    _fill_equations(values, bounds, working, np.zeros(n_ions), equations)
    used, is_used = np.zeros(n, np.int64), np.zeros(n, np.bool_)
    support = Support(used, np.zeros(n), np.zeros((n, n)), np.zeros(n), is_used)
    fits = Regressions(np.zeros((n, n_ions)), np.zeros((n, n_ions)), np.empty(n_ions * n * n))
    _regress(equations, start, price, support, np.zeros(n, np.int64), fits)
    return fits


@routine
def _fill_equations(
    values: Array, bounds: Array, working: Working, weighted: Array, out: Equations
) -> None:
    for t in range(len(working.weight)):
        weight, target = working.weight[t], working.target[t]
        for m in range(len(weighted)):
            weighted[m] = weight[m] * target[m]
        for k in range(len(values)):
            if bounds[k, 0] <= t < bounds[k, 1]:
                add_scaled(out.moments[k], values[k, t], weighted)
    for i in range(len(values)):
        for j in range(i + 1):
            first, end = shared_scans(bounds, i, j)
            if first < end:
                gram = out.gram[out.pairs[i, j]]
                sum_scans(values[i], values[j], first, end, working.weight, gram)


@routine
def _regress(
    equations: Equations,
    start: Array,
    price: float,
    support: Support,
    places: Array,
    out: Regressions,
) -> None:
    n_stored = 0
    for m in range(start.shape[1]):
        n = _choose_curves(equations, m, start, price, support)
        for a in range(n):
            places[support.used[a]] = a
        n = 0
        for k in range(len(places)):
            if support.is_used[k]:
                a = places[n] = places[k]
                out.heights[k, m], out.variances[k, m] = support.heights[a], support.inverse[a, a]
                n += 1
        for a in range(n):
            for b in range(n):
                out.inverses[n_stored + a * n + b] = support.inverse[places[a], places[b]]
        n_stored += n * n


@inline
def _choose_curves(
    equations: Equations, m: int, start: Array, price: float, support: Support
) -> int:
    """Fit ion `m`, with `price` for each positive height; return how many there are."""
    pairs, gram, moments = equations
    n, n_curves = 0, len(pairs)
    for k in range(n_curves):
        support.is_used[k] = False
        if start[k, m] > 0 and gram[pairs[k, k], m] > 0:
            pull = _pull(equations, m, k, support, n)
            n = _admit(k, pull, _lean(equations, m, k, support, n), support, n)
    n = _drop_weak(support, n, price)
    for _ in range(2 * n_curves):  # the bound only guards against cycling
        chosen, best = -1, 0.01
        for k in range(n_curves):
            if not support.is_used[k] and moments[k, m] ** 2 > price * gram[pairs[k, k], m]:
                pull = _pull(equations, m, k, support, n)
                if pull > 0:
                    gain = _net_gain(pull, _lean(equations, m, k, support, n), support, n, price)
                    if gain > best:
                        chosen, best = k, gain
        if chosen < 0:
            break
        pull = _pull(equations, m, chosen, support, n)
        before = n = _admit(chosen, pull, _lean(equations, m, chosen, support, n), support, n)
        n = _drop_weak(support, n, price)
        if n < before and not support.is_used[chosen]:
            break
    return n


@inline
def _pull(equations: Equations, m: int, k: int, support: Support, n: int) -> float:
    """The weighted product of curve k and the residual."""
    pull: float = equations.moments[k, m]
    for a in range(n):
        pull -= equations.gram[equations.pairs[k, support.used[a]], m] * support.heights[a]
    return pull


@inline
def _lean(equations: Equations, m: int, k: int, support: Support, n: int) -> float:
    """Fill `support.leaning` for curve k, and return the square length that it leaves over."""
    (pairs, gram, _), (used, _, inverse, leaning, _) = equations, support
    for a in range(n):
        leaning[a] = 0.0
    for b in range(n):
        if pairs[k, used[b]]:
            product = gram[pairs[k, used[b]], m]
            for a in range(n):
                leaning[a] += inverse[b, a] * product
    left: float = gram[pairs[k, k], m]
    least = _RIDGE * left
    for a in range(n):
        left -= leaning[a] * gram[pairs[k, used[a]], m]
    return max(left, 0.0) + least


@inline
def _net_gain(pull: float, left: float, support: Support, n: int, price: float) -> float:
    """Of admitting a curve: less its price, or less the loss of the curve that it displaces."""
    height, cheapest, forced = pull / left, price, 0.0
    for a in range(n):
        rest = support.heights[a] - support.leaning[a] * height
        loss = rest * rest / (support.inverse[a, a] + support.leaning[a] ** 2 / left)
        cheapest = min(cheapest, loss)
        if rest < 0:
            forced = max(forced, loss)
    return pull * height - (forced if forced > 0 else cheapest)


@inline
def _admit(k: int, pull: float, left: float, support: Support, n: int) -> int:
    used, heights, inverse, leaning, is_used = support
    used[n], heights[n], inverse[n, n], is_used[k] = k, pull / left, 1 / left, True
    for a in range(n):
        heights[a] -= leaning[a] * heights[n]
        scaled = leaning[a] * inverse[n, n]
        inverse[a, n] = inverse[n, a] = -scaled
        for b in range(n):
            inverse[a, b] += scaled * leaning[b]
    return n + 1


@routine
def _drop_weak(support: Support, n: int, price: float) -> int:
    """One by one, drop the heights that are negative or do not earn their price."""
    used, heights, inverse, column, is_used = support
    while True:
        weakest, least = -1, price
        for a in range(n):
            if heights[a] * abs(heights[a]) <= least * inverse[a, a]:
                weakest, least = a, heights[a] * abs(heights[a]) / inverse[a, a]
        if weakest < 0:
            return n
        for a in range(n):
            column[a] = inverse[weakest, a]
        height, n = heights[weakest], n - 1
        for a in range(n + 1):
            scaled = column[a] / column[weakest]
            heights[a] -= scaled * height
            for b in range(n + 1):
                inverse[a, b] -= scaled * column[b]
        is_used[used[weakest]] = False
        used[weakest], heights[weakest] = used[n], heights[n]  # the last takes its place
        for a in range(n):
            inverse[weakest, a] = inverse[a, weakest] = inverse[n, a]
        inverse[weakest, weakest] = inverse[n, n]

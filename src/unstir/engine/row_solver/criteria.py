"""Information criteria: the price of one more coefficient, on the scale of -2 log-likelihood."""

import math
from collections.abc import Callable

from unstir.errors import InputError

# Each takes the number of observations and the number of candidate coefficients.
_PRESETS: dict[str, Callable[[float, float], float]] = {
    "aic": lambda n, p: 2.0,
    "bic": lambda n, p: math.log(n),
    "gic": lambda n, p: math.log(p) * math.log(max(math.log(n), 1.0)),
    "ebic": lambda n, p: max(math.log(n), 2 * math.log(p)),
    "mbic": lambda n, p: max(math.log(n * p**2 / 16), 0.0),
}


def price(criterion: str | float, n_observations: float, n_candidates: int) -> float:
    """The price under a named criterion, or the number given. It is never negative."""
    if isinstance(criterion, str) and criterion.lower() in _PRESETS:
        return _PRESETS[criterion.lower()](max(n_observations, 1), max(n_candidates, 1))
    if isinstance(criterion, str) or not criterion >= 0:
        raise InputError(
            f"The criterion must be one of {', '.join(_PRESETS)} or a number of at least 0, "
            f"not {criterion!r}."
        )
    return float(criterion)

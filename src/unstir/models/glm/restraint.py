"""Hold back the coefficients that would run off to infinity.

That happens where predictors separate two classes, or single out counts that are all zero. Such
fits get a standard normal prior on each effect: a coefficient times its predictor's typical step.
"""

from dataclasses import dataclass, field

import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.likelihood.families import Family

_LARGE_EFFECT = 2.0  # sevenfold odds or counts in one step; the prior puts 5% beyond it
_AT_EDGE = 1e-6  # an observation with less information has a mean of 0, or of 1


def can_run_off(family: Family) -> bool:
    """Whether an observation can lie where the link is infinite."""
    is_counted = family.power > 0 and family.allows_zero
    return is_counted and family.link in ("log", "logit")


def has_run_off(values: Array, information: Array) -> bool:
    """Whether some direction of the coefficients moves only means that are at the edge."""
    is_inside = information > _AT_EDGE
    if is_inside.all() or not is_inside.any():
        return not is_inside.any()
    return bool(np.linalg.matrix_rank(values[:, is_inside]) < np.linalg.matrix_rank(values))


def is_running_off(effects: Array, information: Array) -> bool:
    """Whether large effects have driven some means to the edge. An outlier alone has not."""
    return bool(information.min() <= _AT_EDGE and np.abs(effects).max(initial=0) > _LARGE_EFFECT)


@dataclass
class Steps:
    """Each predictor's typical step: its median distance from its median, zeros aside.

    Unlike the standard deviation, that is 1 for an indicator however rare, and ignores outliers.
    """

    repeats: Array
    known: dict[int, float] = field(default_factory=dict)

    def of(self, chosen: Array, values: Array) -> Array:
        for j, row in zip(chosen, values, strict=True):
            if j not in self.known:
                distances = np.abs(row - _median(row, self.repeats))
                differs = distances > 0
                self.known[j] = (
                    _median(distances[differs], self.repeats[differs]) if differs.any() else 0.0
                )
        return np.array([self.known[j] for j in chosen])


def _median(values: Array, repeats: Array) -> float:
    return float(np.quantile(values, 0.5, weights=repeats, method="inverted_cdf"))

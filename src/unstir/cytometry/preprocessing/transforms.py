"""The transforms that put intensities on a scale where populations are compact."""

import math
from dataclasses import dataclass
from functools import cached_property

import flowutils
import numpy as np

from unstir.engine.arrays import Array

_USUAL_TOP, _USUAL_DECADES, _USUAL_WIDTH = 262144, 4.5, 0.5
_TRANSFORMED_BELOW = 20  # no logicle or arcsinh scale reaches this
MASS_COFACTOR, FLOW_COFACTOR = 5.0, 150.0  # the field's customs
BRIGHT = 100.0  # an intensity that is safely above any transformed value
_TABLE_STEPS, _TABLE_REACH = 256, 24  # steps per unit of arcsinh, and units each way


@dataclass(frozen=True)
class Transform:
    """`kind` is "none", "arcsinh" with `cofactor`, or "logicle" with `top`, `decades` and `width`.

    Logicle values are in decades, from 0 to `decades`.
    """

    kind: str = "none"
    cofactor: float = 0.0
    top: float = 0.0
    decades: float = 0.0
    width: float = 0.0

    def __call__(self, values: Array) -> Array:
        if self.kind == "arcsinh":
            return np.asarray(np.arcsinh(values * (1 / self.cofactor)))
        return self._logicle(values) if self.kind == "logicle" else values

    def __str__(self) -> str:
        if self.kind == "logicle":
            return f"logicle, T = {self.top:,.0f}, M = {self.decades:.3g}, W = {self.width:.2f}"
        return f"arcsinh, cofactor {self.cofactor:g}" if self.kind == "arcsinh" else "none"

    @cached_property
    def _table(self) -> tuple[float, Array, Array]:
        """Logicle has no closed form, but is nearly a straight line against this arcsinh."""
        unit = self.top * 10 ** (self.width - self.decades)
        knots = np.linspace(-_TABLE_REACH, _TABLE_REACH, 2 * _TABLE_REACH * _TABLE_STEPS + 1)
        exact = self.decades * flowutils.transforms.logicle(
            unit * np.sinh(knots), None, t=self.top, m=self.decades, w=self.width
        )
        return 1 / unit, exact.astype(np.float32), np.gradient(exact).astype(np.float32)

    def _logicle(self, values: Array) -> Array:
        per_unit, heights, slopes = self._table
        places = np.arcsinh(values * per_unit)
        places += _TABLE_REACH
        places *= _TABLE_STEPS
        with np.errstate(invalid="ignore"):
            knots = places.astype(np.int32)
        places -= knots
        places *= slopes.take(knots, mode="clip")
        places += heights.take(knots, mode="clip")
        return np.asarray(places)


def fit_logicle(values: Array, top: float, *, log_amplified: bool = False) -> Transform:
    """A logicle whose linear part spans the negative values, so that they do not split in two."""
    values = values[np.isfinite(values)]
    top = top if top > 0 else float(_USUAL_TOP)
    decades = _USUAL_DECADES + max(math.log10(top / _USUAL_TOP), 0)
    width = 0.0 if log_amplified else _USUAL_WIDTH
    if len(negative := values[values < 0]) >= max(10, 0.005 * len(values)):
        spanned = (decades - math.log10(top / -np.quantile(negative, 0.05))) / 2
        width = min(max(spanned, width), decades / 2.5)
    return Transform("logicle", top=top, decades=decades, width=round(width, 3))


def look_transformed(values: Array) -> bool:
    """Whether three quarters of these markers (events, markers) stay on a transformed scale."""
    tops = np.abs(np.nan_to_num(values, posinf=0, neginf=0)).max(axis=0, initial=0)
    tops = tops[tops > 0]
    return bool(np.sum(tops < _TRANSFORMED_BELOW) >= 0.75 * max(len(tops), 1))


def look_like_intensities(values: Array) -> bool:
    """Whether one marker's values are large, and spread over more than a decade."""
    sizes = np.abs(values[np.isfinite(values)])
    usual, top = np.quantile(sizes, [0.5, 0.995]) if len(sizes) else (0, 0)
    return bool(top > max(BRIGHT, 10 * usual))

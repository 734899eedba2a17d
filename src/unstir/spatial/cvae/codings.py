"""The two ways in which rows enter and leave the network: as counts, and as SDePER scales them."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from unstir.engine.arrays import Array
from unstir.engine.row_solver.rows import proportions_of

_SHAPE = 5.0  # of the negative binomial


class CountCoding(NamedTuple):
    """Counts go in, and each gene's expected share of them comes out. All are (2, n_genes)."""

    overall: Array
    centre: Array
    spread: Array

    @classmethod
    def of(cls, sides: tuple[Array, Array]) -> Self:
        overall = np.array([proportions_of(side.sum(axis=0) + 0.5) for side in sides], np.float32)
        logged = [np.asarray(jax.jit(_logged)(*pair)) for pair in zip(sides, overall, strict=True)]
        centre, spread = (np.array([f(x, axis=0) for x in logged]) for f in (np.mean, np.std))
        return cls(overall, centre, spread + 0.1)

    def inputs(self, rows: Any, platform: int) -> Any:
        logged = _logged(rows, self.overall[platform])
        return (logged - self.centre[platform]) / self.spread[platform]

    def condition(self, platform: int) -> Any:
        return platform - 0.5

    def outputs(self, last_layer: Any, platform: int) -> Any:
        return jnp.exp(self._log_shares(last_layer, platform))

    def misfit(self, rows: Any, last_layer: Any, platform: int) -> Any:
        depth = rows.sum(axis=1, keepdims=True)
        log_rate = self._log_shares(last_layer, platform) + jnp.log(depth)
        misfit = (rows + _SHAPE) * jnp.log((jnp.exp(log_rate) + _SHAPE) / (rows + _SHAPE))
        return (misfit + rows * (jnp.log(jnp.maximum(rows, 1)) - log_rate)).sum()

    def _log_shares(self, last_layer: Any, platform: int) -> Any:
        return jax.nn.log_softmax(last_layer + jnp.log(self.overall[platform]))


def _logged(counts: Any, overall: Any) -> jax.Array:
    """In units of the gene's mean, where the logarithm does its work and a gain cancels."""
    return jnp.log1p(counts / (counts.sum(axis=1, keepdims=True) * overall + 0.1))


class RangeCoding(NamedTuple):
    """Logged rows go in and come out. Within, each platform's range of a gene is 0 to `top`."""

    low: Array  # (2, n_genes)
    width: Array
    top: float

    @classmethod
    def of(cls, sides: tuple[Array, Array], top: float) -> Self:
        low, high = (np.array([f(side, axis=0) for side in sides]) for f in (np.min, np.max))
        return cls(low, np.where(high > low, high - low, np.float32(1)), top)

    def inputs(self, rows: Any, platform: int) -> Any:
        return (rows - self.low[platform]) * (self.top / self.width[platform])

    def condition(self, platform: int) -> Any:
        return platform * self.top

    def outputs(self, last_layer: Any, platform: int) -> Any:
        return self._scaled(last_layer) * (self.width[platform] / self.top) + self.low[platform]

    def misfit(self, rows: Any, last_layer: Any, platform: int) -> Any:
        return jnp.square(self._scaled(last_layer) - self.inputs(rows, platform)).sum()

    def _scaled(self, last_layer: Any) -> Any:
        return jax.lax.cond(self.top == 1, jax.nn.sigmoid, jax.nn.relu, last_layer)

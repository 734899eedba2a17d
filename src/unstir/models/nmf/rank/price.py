"""What a component must gain to be kept."""

from dataclasses import dataclass

import numpy as np

_MARGIN = 1.2  # over what noise alone would gain
_LEAD = 1.04  # of a residual direction's energy over that of scrambled residuals
_SCATTERS = 2.5  # by which it must lead in a small matrix, as it varies between draws of noise
_PROMISING = 0.8  # of a price; refitting the other components adds to what a direction gains


@dataclass(frozen=True)
class RankPrice:
    """The price of each component: `flat` if given, or else from its effective parameters.

    Only non-zero entries are free to fit noise: `fills` are their shares in W and in H. `spans`
    are the numbers of neighbouring rows and columns that share their noise.
    """

    shape: tuple[int, int]
    n_fixed: int = 0
    flat: float | None = None
    fills: tuple[float, float] = (1.0, 1.0)
    spans: tuple[float, float] = (1.0, 1.0)

    def edge(self, rank: int) -> float:
        """What the component that brings a fit to `rank` would gain on pure noise."""
        n_rows = max(self.shape[0] - rank + 1 + self.n_fixed, 1)
        n_columns = max(self.shape[1] - rank + 1, 1)
        effective = np.multiply((n_rows, n_columns), self.fills) * self.spans[::-1]
        return float(np.sqrt(effective).sum() ** 2)

    @property
    def scatter(self) -> float:
        """Roughly how much that gain varies from one draw of noise to the next, as a share."""
        return float(np.prod(self.shape, dtype=float) ** -0.25)

    def crowding(self, rank: int) -> float:
        """How much a fit raises the residuals' leading energy, by leaving them fewer dimensions."""
        left = np.maximum(np.subtract(self.shape, rank * np.array(self.fills[::-1])), 1)
        return float((np.sum(left**-0.5) / np.sum(np.power(self.shape, -0.5))) ** 2)

    def of(self, rank: int) -> float:
        return (_MARGIN + self.scatter) * self.edge(rank) if self.flat is None else self.flat

    def bar(self, rank: int, scrambled: float) -> float:
        """The energy past which a direction of this rank's residuals is tried as a component."""
        lead = max(_LEAD + _SCATTERS * self.scatter, _LEAD * self.crowding(rank))
        return max(lead * scrambled, _PROMISING * self.of(rank + 1))

    def total(self, rank: int) -> float:
        return sum(self.of(k) for k in range(self.n_fixed + 1, rank + 1))

"""The gates that a flow or a mass cytometer's channels allow."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from unstir.cytometry.cleanup import limits
from unstir.cytometry.cleanup.gates import Gate, statuses
from unstir.cytometry.preprocessing.transforms import BRIGHT, MASS_COFACTOR, look_transformed
from unstir.cytometry.reading.channels import dna_channels, forward_scatter, isotope, role, spelling
from unstir.cytometry.reading.fcs import Channel
from unstir.engine.arrays import Array

log = logging.getLogger(__name__)

_LEAST_SHARE = 0.01  # fewer beyond a gate on size or shape are the tail of the cells themselves
_AT_THE_TOP = 0.99  # of the range; a log amplifier's last step is 1% wide
_STRAYS = 4  # so few events at the top are no population
_BEADS = [(140, 151, 153, 165, 175), (139, 141, 159, 169, 175)]  # the masses in EQ and older beads
_PULSES = ("eventlength", "celllength", "residual")
_DYE_DECADES = 3.25  # a dye's scale is linear this far below the top of its range
_DYE_SPAN = 7.0  # in arcsinh units, which a dye that was transformed before is stretched to


@dataclass
class GateFinder:
    """Sets gates in turn, each on the events that those before it keep.

    Attributes
    ----------
    events
        A sample (n, channels), linear, with the viability dye compensated.
    markers
        Their type markers, compensated.
    chosen
        The user's limits by status; None turns a gate off.
    """

    channels: Sequence[Channel]
    events: Array
    markers: Array
    chosen: Mapping[str, float | None]
    gates: list[Gate] = field(default_factory=list)

    def flow(self, detectors: Sequence[int]) -> None:
        area, height, width = (forward_scatter(self.channels, pulse) for pulse in "AHW")
        size = next((j for j in (area, height) if j is not None), None)
        if size is None or np.nanmax(self.events[:, size]) < BRIGHT:  # absent, or transformed
            self._saturated(detectors)
            return
        self._add("debris", [size], limits.debris_limit(self.events[:, size], self.markers), True)
        self._saturated([size, *detectors])
        if area is not None and height is not None:
            if trend := limits.singlet_trend(*self._kept[:, [area, height]].T):
                title = f"relative {self._title([area])} / {self._title([height])}"
                self._pulse(Gate("doublet", [area, height], title, 0, trend))
        elif width is not None:
            self._pulse(Gate("doublet", [width], self._title([width]), 0))

    def mass(self) -> None:
        isotopes = [isotope(channel) for channel in self.channels]
        by_mass = {int(name[-3:]): j for j, name in enumerate(isotopes) if name[-3:].isdecimal()}
        for masses in _BEADS:
            columns = [by_mass[mass] for mass in masses if mass in by_mass]
            if masses[0] in by_mass and len(columns) >= len(masses) - 1:
                limit = limits.bead_limit(self.events[:, columns].min(axis=1), MASS_COFACTOR)
                # Without cerium, which no antibody carries, they could be cells.
                if 140 in masses or self._lack_dna(columns, limit):
                    self._add("bead", columns, limit)
        for j in self._dna[:1]:
            low, high = limits.dna_limits(self._kept[:, j]) or (None, None)
            self._add("debris", [j], low, True)
            self._add("doublet", [j], high, True)
        for j, channel in enumerate(self.channels):
            if spelling(channel.name) in _PULSES and "doublet" not in self.chosen:
                self._pulse(Gate("doublet", [j], channel.name, 0))

    def dead(self, dye: int, *, is_mass: bool) -> None:
        values = self._kept[:, dye]
        values = values[np.isfinite(values)]
        if len(values) < limits.FEWEST_EVENTS or not np.ptp(values):
            limit = None
        elif look_transformed(self.markers):
            stretch = _DYE_SPAN / max(np.ptp(np.quantile(values, [0.001, 0.999])), 1e-9)
            limit = (dip := limits.valley(values * stretch)) and dip / stretch
        else:
            least = MASS_COFACTOR if is_mass else self.channels[dye].top / 10**_DYE_DECADES
            cofactor = max(least, -np.quantile(values, 0.01)) or MASS_COFACTOR
            limit = cofactor * np.sinh(limits.dye_limit(np.arcsinh(values / cofactor)))
        self._add("dead", [dye], limit)

    @property
    def _kept(self) -> Array:
        return np.asarray(self.events[statuses(self.events, self.gates) == 0])

    @property
    def _dna(self) -> list[int]:
        return dna_channels(self.channels)

    def _lack_dna(self, columns: list[int], limit: float | None) -> bool:
        if limit is None or not self._dna:
            return False
        dna = self.events[:, self._dna[0]]
        found = dna[self.events[:, columns].min(axis=1) > limit]
        return bool(np.quantile(found, 0.25) < np.median(dna) / 4)

    def _saturated(self, columns: Sequence[int]) -> None:
        for j, top, is_tail in self._ceilings(columns):
            if is_tail:
                self._add("saturated", [j], _AT_THE_TOP * top)
            elif "saturated" not in self.chosen and role(self.channels[j]) == "marker":
                log.warning(
                    "A whole population is off the scale of %s. It is kept, but its levels of "
                    "other markers may be wrong.",
                    self._title([j]),
                )

    def _ceilings(self, columns: Sequence[int]) -> Iterator[tuple[int, float, bool]]:
        """Each detector's top, and whether the events there are only the tip of a tail."""
        kept = self._kept
        for j in dict.fromkeys(columns):
            top, values = self.channels[j].top, kept[:, j]
            if top > BRIGHT and not (values > top / _AT_THE_TOP).any():  # else it is no ceiling
                n_off, n_high = (values > _AT_THE_TOP * top).sum(), (values > top / 2).sum()
                yield j, top, n_off <= max(n_high / 2, _STRAYS)

    def _pulse(self, gate: Gate) -> None:
        if len(kept := self._kept) >= limits.FEWEST_EVENTS:
            self._settle(gate, limits.pulse_limit(gate.measure(kept)), True)

    def _add(
        self, status: str, columns: list[int], limit: float | None, if_many: bool = False
    ) -> None:
        self._settle(Gate(status, columns, self._title(columns), 0), limit, if_many)

    def _settle(self, gate: Gate, limit: float | None, if_many: bool) -> None:
        if (limit := self.chosen.get(gate.status, limit)) is None:
            return
        gate = replace(gate, limit=float(limit))
        if if_many and gate.status not in self.chosen:
            kept = self._kept
            if gate.removes(kept).sum() < _LEAST_SHARE * len(kept):
                return
        self.gates.append(gate)

    def _title(self, columns: Sequence[int]) -> str:
        names = ", ".join(self.channels[j].name for j in columns)
        return f"the least of {names}" if columns[1:] else names

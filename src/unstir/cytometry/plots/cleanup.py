"""The gates of the cleanup, on the events that each of them saw."""

import numpy as np
from matplotlib.axes import Axes

from unstir.cytometry.cleanup.gates import Gate, Status
from unstir.cytometry.cohort.cleaning import evenly_drawn
from unstir.cytometry.cohort.pooling import Cohort
from unstir.cytometry.plots.tiles import Tiles
from unstir.cytometry.reading.channels import dna_channels, role
from unstir.engine.arrays import Array
from unstir.report.style import ACCENT, CONTRAST, plain

GATE_ASPECT = 0.85
_DOTS = 5000


def gates(cohort: Cohort, name: str, ax: Axes | None = None) -> Axes:
    """Each gate of a sample. Its measure runs across, and the events that it removes are red."""
    sample = cohort.samples[name]
    own, (linear, step) = cohort.gates[sample], evenly_drawn(sample, _DOTS)
    rows = step * np.arange(len(linear))
    status, events = own.status(sample, linear, rows), own.measured(sample, linear)
    scatter = [j for j, channel in enumerate(sample.channels) if role(channel) == "scatter"]
    side = [j for j in scatter if "SS" in sample.channels[j].name.upper()]
    upright = [*side, *dna_channels(sample.channels)[::-1], *scatter, 0][0]
    shown = drawn_gates(cohort, name)
    tiles = Tiles(ax, [gate.status for gate in shown], GATE_ASPECT)
    for i, gate in enumerate(shown):
        seen = (status == Status.kept) | (status >= Status[gate.status])
        if gate.status == "unstable":
            x, is_out = rows.astype(float), status == Status.unstable
        else:
            x, is_out = gate.measure(events), gate.removes(events)
        places = _spread(np.r_[x[seen], gate.limit], not scatter or gate.status == "dead", True)
        heights = _spread(events[seen, upright], not scatter, False)
        for chosen, colour in ((~is_out[seen], ACCENT), (is_out[seen], CONTRAST)):
            dots = tiles.place(i, places[:-1][chosen], heights[chosen])
            tiles.ax.plot(*dots.T, ".", color=colour, ms=2, mew=0)
        caption = f"{gate.title}, against {sample.channels[upright].name}"
        if gate.status != "unstable":
            tiles.ax.plot(*tiles.place(i, places[-1], np.array([0, 1])).T, color="#333333", lw=1)
            tiles.text(i, places[-1], 0.98, f" {gate.limit:.6g}", size=9, va="top")
        tiles.text(i, 0.5, -0.03, plain(caption, 44), size=8, ha="center", va="top")
    return tiles.ax


def drawn_gates(cohort: Cohort, name: str) -> list[Gate]:
    own = cohort.gates[cohort.samples[name]]
    flow = [Gate("unstable", [], "order of the events", 0)] * bool(own.unstable)
    return flow + [gate for gate in own.gates if gate.status != "saturated"]


def _spread(values: Array, is_wide: bool, shows_last: bool) -> Array:
    """From 0 to 1, on an arcsinh scale if the values span decades."""
    values = np.nan_to_num(values.astype(float), posinf=0, neginf=0)
    if is_wide:
        values = np.arcsinh(values / (np.quantile(np.abs(values), 0.3) or 1))
    low, high = np.quantile(values, [0.002, 0.995]) if len(values) else (0, 1)
    if shows_last:
        low, high = min(low, values[-1]), max(high, values[-1])
    return np.asarray(np.clip((values - low) / (high - low or 1), 0, 1))

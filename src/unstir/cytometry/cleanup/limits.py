"""Where gates belong, from a sample of events. Each gives None where there is nothing to remove."""

from typing import NamedTuple

import numpy as np

from unstir.engine.arrays import Array

FEWEST_EVENTS = 200
_POINTS = 200
_SURE = 3.0  # standard errors of counting noise
_MAD_TO_SD, _HALF_WIDTH = 1.4826, 1.1774  # the latter in SDs, at half height

_SIZE_BLUR = 0.05  # of a cell's forward scatter; a cell type's own SD is 10% or more
_TIGHT = 0.55  # a cell type's peak is narrower at half height than this share of its place
_AT_TRIGGER = 1.15  # a peak this close to the smallest event is cut off by the trigger
_SIZE_RANGE = 5.0  # the largest cells of a sample scatter at most this much more than the smallest
_DEBRIS_BELOW = (0.5, 0.8)  # of the smallest cells' peak, where the gate is looked for
_WIDER = 0.2  # two cells in a row give a pulse that is at least this much wider
_PULSE_SDS = 4.0
_DYE_BLUR = 0.2  # in arcsinh units, as is the next
_DYE_GAP = 2.0  # dead cells are over 7 times as bright; autofluorescent live ones are less so
_DYE_SDS = 5.0
_DIP = 0.85  # of the lower peak beside it
_BEAD_COUNTS = 50.0  # no cell has this many of every bead metal
_DNA_RANGE = (0.4, 1.75)  # of the main peak: half a genome is no cell, and two are a doublet
_DNA_SDS = 3.0  # a wider peak takes wider limits
_LEAST_DNA = 20.0  # counts; a peak below is the background
_RANK_SHIFT = 0.15  # of a stretch's mean rank; 5 standard errors for the events of the next line
STRETCH_EVENTS = 100


class _Density(NamedTuple):
    """Counts under a Gaussian window, on an even grid."""

    grid: Array
    counts: Array

    @classmethod
    def of(cls, values: Array, blur: float, ends: Array | None = None) -> "_Density":
        low, high = np.quantile(values, [0.001, 0.999]) if ends is None else ends
        counts, edges = np.histogram(values, _POINTS, (low - 3 * blur, high + 3 * blur))
        grid = (edges[1:] + edges[:-1]) / 2
        return cls(grid, np.exp(-0.5 * ((grid[:, None] - grid) / blur) ** 2) @ counts)

    @property
    def peaks(self) -> Array:
        counts = self.counts
        return np.flatnonzero((counts[1:-1] > counts[:-2]) & (counts[1:-1] >= counts[2:])) + 1

    def half_way(self, peak: int) -> tuple[int, int]:
        """Where the counts have halved, on either side."""
        low = np.flatnonzero(self.counts < self.counts[peak] / 2)
        return low[low < peak].max(initial=0), low[low > peak].min(initial=_POINTS - 1)

    def sds(self, peak: int) -> Array:
        """Of a Gaussian as wide as the peak's left side, and its right."""
        return np.asarray(abs(self.grid[[*self.half_way(peak)]] - self.grid[peak]) / _HALF_WIDTH)


def debris_limit(size: Array, markers: Array) -> float | None:
    """On forward scatter: the thinnest place below the smallest cells.

    Cells of one type have one size, and debris has all. A type that is hidden among debris still
    shows as a tight peak among the brightest events of its marker.
    """
    is_sized = np.isfinite(size) & (size > 0)
    logs, markers = np.log(size[is_sized]), markers[is_sized]
    if len(logs) < FEWEST_EVENTS:
        return None
    ends = np.quantile(logs, [0.002, 0.998])
    bright = [m > np.nanquantile(m, share) for m in markers.T for share in (0.75, 0.95)]
    cells = [peak for rows in [slice(None), *bright] for peak in _tight_peaks(logs[rows], ends)]
    if not cells:
        return None
    smallest = min(peak for peak in cells if peak * _SIZE_RANGE > np.median(cells))
    grid, counts = _Density.of(logs, _SIZE_BLUR, ends)
    places = smallest * np.linspace(*_DEBRIS_BELOW)
    return float(places[np.argmin(np.interp(np.log(places), grid, counts, left=0) / places)])


def _tight_peaks(logs: Array, ends: Array) -> list[float]:
    density = _Density.of(logs, _SIZE_BLUR, ends)
    sizes = np.exp(density.grid)
    heights, peaks = density.counts / sizes, []
    for i in _Density(sizes, heights).peaks:
        left, right = _Density(sizes, heights).half_way(i)
        n_inside = np.count_nonzero((logs > density.grid[left]) & (logs < density.grid[right]))
        if (
            sizes[right] - sizes[left] < _TIGHT * sizes[i]
            and heights[i] == heights[left:right].max()
            and n_inside > max(len(logs) / 10, 30)
            and _AT_TRIGGER * np.exp(ends[0]) < sizes[i] < np.exp(ends[1]) / _AT_TRIGGER
        ):
            peaks.append(float(sizes[i]))
    return peaks


def singlet_trend(area: Array, height: Array) -> tuple[float, float] | None:
    """Area over height as a line in the height, since a larger cell takes longer to pass."""
    is_pulse = (area > 0) & (height > 0) & np.isfinite(area + height)
    area, height = area[is_pulse].astype(float), height[is_pulse].astype(float)
    if len(area) < FEWEST_EVENTS:
        return None
    # Doublets gather among the high pulses, so a part's lower quartile stands for its singlets.
    parts = np.array_split(np.lexsort((area, height)), 10)
    heights = np.array([np.median(height[part]) for part in parts])
    ratios = np.array([np.quantile(area[part] / height[part], 0.25) for part in parts])
    slope = max(np.polyfit(heights, ratios, 1)[0], 0) if np.ptp(heights) else 0.0
    start = np.median(ratios - slope * heights)
    if start <= 0:
        slope, start = 0.0, np.median(ratios)
    centre = np.median(area / height / (start + slope * height))
    return float(start * centre), float(slope * centre)


def pulse_limit(widths: Array) -> float | None:
    """Above the pulses of single cells. Their spread is that of the lower half."""
    low, middle = np.nanquantile(widths, [0.16, 0.5])
    return float(middle * max(1 + _WIDER, (middle / low) ** _PULSE_SDS)) if low > 0 else None


def valley(values: Array) -> float | None:
    """The deepest dip between dim events and far brighter ones, on an arcsinh scale."""
    if len(values := values[np.isfinite(values)]) < FEWEST_EVENTS:
        return None
    grid, counts = density = _Density.of(values, _DYE_BLUR)
    best, depth = None, _DIP
    for i in _Density(grid, -counts).peaks:
        left, right = counts[:i].argmax(), i + counts[i:].argmax()
        rim = min(counts[left], counts[right])
        is_sure = rim - counts[i] > _SURE * np.sqrt((rim + counts[i]) / np.sqrt(2))
        if is_sure and grid[right] - grid[left] > _DYE_GAP and counts[i] < depth * rim:
            # Large live cells glow by themselves and fill the dip, so they get the doubt.
            foot = np.clip(grid[right] - 2 * density.sds(right)[1], grid[i], grid[i] + np.log(2))
            best, depth = float(foot), counts[i] / rim
    return best


def dye_limit(values: Array) -> float:
    """On an arcsinh scale. Without a valley, the dead are the few far above all others."""
    if (dip := valley(values)) is not None:
        return dip
    low, middle, high = np.quantile(values, [0.16, 0.5, 0.84])
    # Counts of metal pile up at zero, and show their spread only upwards.
    spread = middle - low if low > values.min() else high - middle
    return float(middle + max(_DYE_GAP, _DYE_SDS * spread))


def bead_limit(dimmest: Array, cofactor: float) -> float | None:
    """On the dimmest of a bead's metals."""
    dip = valley(np.arcsinh(dimmest / cofactor))
    if dip is None or np.median(dimmest[dimmest > cofactor * np.sinh(dip)]) < _BEAD_COUNTS:
        return None
    return float(cofactor * np.sinh(dip))


def dna_limits(dna: Array) -> tuple[float, float] | None:
    """Around the peak of cells with one genome."""
    if len(stained := dna[(dna > _LEAST_DNA) & np.isfinite(dna)]) < FEWEST_EVENTS:
        return None
    density = _Density.of(np.log(stained), 2 * _SIZE_BLUR)
    top = int(density.counts.argmax())
    peak, reach = np.exp(density.grid[top]), np.exp(_DNA_SDS * density.sds(top))
    return float(peak * min(_DNA_RANGE[0], 1 / reach[0])), float(
        peak * max(_DNA_RANGE[1], reach.min())
    )


def unstable_stretches(values: Array) -> Array:
    """For each `STRETCH_EVENTS` events in a row, whether some channel stands far from its usual.

    Ranks make that independent of the channels' scales and shapes.
    """
    n = len(values) // STRETCH_EVENTS
    if n < 10:
        return np.zeros(n, bool)
    columns = np.ascontiguousarray(values[: n * STRETCH_EVENTS].T)
    # Eight steps of rank serve as well as all, and equal values share theirs.
    steps = np.sort(columns)[:, (np.arange(1, 16, 2) * columns.shape[1]) // 16]
    ranks = sum((columns > step[:, None]).view(np.int8) for step in steps.T)
    means = np.reshape(ranks, (len(columns), n, STRETCH_EVENTS)).mean(axis=2) / steps.shape[1]
    shifts = np.abs(means - np.median(means, axis=1, keepdims=True))
    usual = _MAD_TO_SD * np.median(shifts, axis=1, keepdims=True)
    return np.asarray((shifts > np.maximum(_RANK_SHIFT, 5 * usual)).any(axis=0))

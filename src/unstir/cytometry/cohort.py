"""Many files as one set of events: the same markers, compensated and transformed alike."""

import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from unstir.cytometry.channels import (
    is_mass,
    reasons_to_leave_out,
    role,
)
from unstir.cytometry.compensation import read_spillover
from unstir.cytometry.fcs import Channel
from unstir.cytometry.panel import PanelMarker, named_panel, panel_columns, usual_panel
from unstir.cytometry.samples import Compensation, Sample, open_samples
from unstir.cytometry.transforms import (
    BRIGHT,
    FLOW_COFACTOR,
    MASS_COFACTOR,
    Transform,
    fit_logicle,
    look_like_intensities,
    look_transformed,
)
from unstir.engine.arrays import Array
from unstir.engine.blocks import map_items, use_threads
from unstir.errors import InputError, listing

log = logging.getLogger(__name__)

TRANSFORMS = ("auto", "logicle", "arcsinh", "none")
_POOL_EVENTS, _POOL_VALUES = 2_000_000, 40_000_000
_TRANSFORM_EVENTS = 50_000
_DISPLAY_RANGE = 4096  # linear channels up to this long hold values as they were plotted


class Cohort:
    """Files of events. FCS files stay on disk until their events are asked for.

    Parameters
    ----------
    paths
        FCS files, folders of them, tables (CSV, Excel, parquet) or h5ad files.
    markers
        Channel or antibody names. By default, all but time, scatter and bookkeeping channels.
    transform, cofactor
        "auto" follows the instrument, and leaves tables as they are. Or "logicle", "arcsinh"
        or "none". A cofactor alone asks for arcsinh.
    compensation
        "auto" applies each file's own matrix unless that has been done; "file" does so anyway.
        Or "none", or a spillover matrix as a data frame or a table's path.
    panel
        Markers and transforms to use as they are; `PopulationModel.open` gives its own.

    Attributes
    ----------
    samples
        By name, in the order given.
    panel
        A `PanelMarker` for each marker.
    left_out
        Why each other channel of the first file is not used.
    """

    def __init__(
        self,
        paths: str | Path | Iterable[str | Path],
        markers: Sequence[str] | None = None,
        *,
        transform: str = "auto",
        cofactor: float | None = None,
        compensation: Compensation | Path = "auto",
        panel: Sequence[PanelMarker] | None = None,
    ) -> None:
        _check_transform(transform, cofactor)
        if not isinstance(compensation, pd.DataFrame) and compensation not in (
            "auto",
            "file",
            "none",
        ):
            compensation = read_spillover(Path(compensation))
        self.compensation = compensation
        with use_threads():
            self.samples = open_samples(
                [paths] if isinstance(paths, str | Path) else paths, compensation
            )
        samples = [sample for sample in self.samples.values() if sample.n_events]
        has_table = not all(sample.file for sample in samples)
        if isinstance(compensation, pd.DataFrame) and has_table and panel is None:
            raise InputError("Only FCS files can be compensated; a table is taken as it is.")
        self.panel = list(
            panel or (named_panel(markers, samples[0]) if markers else usual_panel(samples))
        )
        self._columns = {sample: panel_columns(self.panel, sample) for sample in samples}
        channels, used = samples[0].channels, self._columns[samples[0]]
        reasons = enumerate(reasons_to_leave_out(channels))
        self.left_out = {
            channels[j].name: why or "not chosen" for j, why in reasons if j not in used
        }
        self._as_they_are: list[Sample] = []
        if panel is None:
            self._fit_transforms(samples, "arcsinh" if cofactor else transform, cofactor)

    def match_scale(self, tops: Array) -> None:
        """Suit a model in which the markers reach these transformed values, or refuse."""
        bright = [marker.transform(np.full(1, BRIGHT, np.float32))[0] for marker in self.panel]
        wants_intensities = np.mean(tops > bright) > 0.25
        transforms = any(marker.transform.kind != "none" for marker in self.panel)
        for sample, columns in self._columns.items():
            peek = sample.peek(columns)
            if wants_intensities and transforms and sample.is_transformed:
                _refuse_transformed([sample] if sample.file else [])
                self._as_they_are += [sample] if look_transformed(peek) else []
            elif not transforms and look_transformed(tops[None]) and _are_intensities(peek):
                raise InputError(
                    f"{sample.path} holds raw intensities, but the model was fitted to "
                    "transformed values; transform it alike, or fit the model to raw files."
                )

    @property
    def markers(self) -> list[str]:
        return [marker.name for marker in self.panel]

    @property
    def n_events(self) -> int:
        return sum(sample.n_events for sample in self.samples.values())

    def read(self, sample: Sample, rows: slice, picked: Array | None = None) -> Array:
        """Transformed events (n, markers) of one of the sample's `blocks`."""
        values = sample.read(self._columns[sample], rows, picked)
        if sample not in self._as_they_are:
            for row, marker in zip(values, self.panel, strict=True):
                row[:] = marker.transform(row)
        return values.T

    def events(self, most: int | None = None, random_state: int | None = 0) -> pd.DataFrame:
        """Transformed events in file order, with their samples' names as the index.

        With `most`, a random choice to which all samples give equally, as far as they can.
        """
        sizes = np.array([sample.n_events for sample in self.samples.values()])
        quotas = sizes if most is None else _quotas(sizes, most)
        rng, tasks, start = np.random.default_rng(random_state), [], 0
        for sample, quota in zip(self.samples.values(), quotas, strict=True):
            for rows in sample.blocks:
                count = quota * rows.stop // sample.n_events - quota * rows.start // sample.n_events
                tasks.append((sample, rows, slice(start, start + count), rng.integers(2**63)))
                start += count
        values = np.empty((start, len(self.panel)), np.float32)

        def fill(task: tuple[Sample, slice, slice, np.integer]) -> None:
            sample, rows, target, seed = task
            n, count = rows.stop - rows.start, target.stop - target.start
            draw = np.random.default_rng(seed).choice
            picked = None if count == n else np.sort(draw(n, count, replace=False))
            values[target] = self.read(sample, rows, picked)

        with use_threads():
            map_items(fill, tasks, "Reading")
        codes = np.repeat(np.arange(len(sizes), dtype=np.int32), quotas)
        index = pd.CategoricalIndex(
            pd.Categorical.from_codes(codes, list(self.samples)), name="sample"
        )
        return pd.DataFrame(values, index, self.markers, copy=False)

    def pool(self, random_state: int | None = 0) -> pd.DataFrame:
        """As many events as a model learns from."""
        return self.events(min(_POOL_EVENTS, _POOL_VALUES // len(self.panel)), random_state)

    def _fit_transforms(self, samples: list[Sample], kind: str, cofactor: float | None) -> None:
        first = samples[0]
        done = [sample for sample in samples if sample.is_transformed]
        if kind == "auto" and len(done) < len(samples):
            _refuse_transformed(done)
        if kind == "none":
            return
        # The start of each file is enough here, and spares a pass over the cohort.
        rows = slice(_TRANSFORM_EVENTS // len(samples) + 1)
        peek = np.hstack([sample.read(self._columns[sample], rows) for sample in samples])
        if kind == "auto" and not all(sample.file for sample in samples):
            if _are_intensities(peek.T):
                log.warning(
                    "Tables are taken as transformed, but the values of %s look like raw "
                    "intensities; if they are, add --transform logicle or --cofactor.",
                    listing(sample.path for sample in samples),
                )
            return
        mass = (
            is_mass(first.channels)
            or "cytof" in str(first.file and first.file.keywords.get("cyt")).lower()
        )
        for i, j in enumerate(self._columns[first]):
            channel = first.channels[j]
            # One bright channel among dim ones can make a raw file pass for transformed.
            is_done = kind == "auto" and done and not look_like_intensities(peek[i])
            if is_done or _stays_linear(channel, peek[i], first, kind):
                continue
            if kind == "arcsinh" or (kind == "auto" and mass):
                chosen = Transform(
                    "arcsinh", cofactor or (MASS_COFACTOR if mass else FLOW_COFACTOR)
                )
            else:
                chosen = fit_logicle(peek[i], channel.top, log_amplified=channel.decades > 0)
            self.panel[i] = replace(self.panel[i], transform=chosen)


def _check_transform(transform: str, cofactor: float | None) -> None:
    if transform not in TRANSFORMS:
        raise InputError(
            f"There is no transform {transform!r}; choose from {', '.join(TRANSFORMS)}."
        )
    if cofactor is not None and not (0 < cofactor < math.inf and transform in ("auto", "arcsinh")):
        raise InputError("The cofactor must be a positive number, and goes with arcsinh only.")


def _refuse_transformed(samples: list[Sample]) -> None:
    if samples:
        raise InputError(
            f"{samples[0].path} holds transformed values where raw intensities are expected; "
            "give all files in the same form."
        )


def _are_intensities(events: Array) -> bool:
    return 2 * sum(map(look_like_intensities, events.T)) > len(events.T)


def _stays_linear(channel: Channel, values: Array, sample: Sample, kind: str) -> bool:
    if channel.decades:
        return False
    is_display = 0 < channel.range <= _DISPLAY_RANGE and not is_mass(sample.channels)
    stored = values * channel.gain
    is_whole = bool(np.all(values >= 0)) and np.allclose(stored, np.rint(stored), atol=1e-2)
    return role(channel) != "marker" or (kind == "auto" and is_display and is_whole)


def _quotas(sizes: Array, most: int) -> Array:
    quotas = sizes.copy()
    for done, i in enumerate(np.argsort(sizes, kind="stable")):
        quotas[i] = min(sizes[i], most // (len(sizes) - done))
        most -= quotas[i]
    return quotas

"""Many files as one set of events: the same markers, compensated and transformed alike."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd

from unstir.cytometry.cohort.event_files import EventFile
from unstir.cytometry.cohort.opening import Sources, open_sample, settle_compensation, study_of
from unstir.cytometry.cohort.panel import (
    PanelMarker,
    named_panel,
    panel_columns,
    typical,
    usual_panel,
)
from unstir.cytometry.cohort.saturation import Brightest, brightest_events, clipped_tails
from unstir.cytometry.cohort.transform_choice import (
    check_form,
    choose_transforms,
    needs_transform,
    transform_kind,
)
from unstir.cytometry.preprocessing.compensation import Compensation, read_spillover, spillover_path
from unstir.cytometry.reading.channels import reasons_to_leave_out
from unstir.engine.arrays import Array
from unstir.engine.parallel.blocks import map_items, use_threads
from unstir.errors import InputError
from unstir.io.samples import Sheet

Result = TypeVar("Result")

_POOL_EVENTS, _POOL_VALUES = 2_000_000, 40_000_000  # the most that a model learns from


class Cohort:
    """Files of events. FCS files stay on disk until their events are asked for.

    Parameters
    ----------
    paths
        FCS files, folders of them, tables (CSV, Excel, parquet) or h5ad files; or data frames.
    markers
        Channel or antibody names. By default, all but time, scatter and bookkeeping channels.
    samples
        A sample sheet, whose first column names the files.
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
    study
        Their files and sheet, as `Samples`.
    panel
        A `PanelMarker` for each marker.
    left_out
        Why each other channel is not used.
    unusable
        Why each file that is not among the samples was left out, by its sample's name.
    """

    def __init__(
        self,
        paths: Sources,
        markers: Sequence[str] | None = None,
        *,
        samples: Sheet | None = None,
        transform: str = "auto",
        cofactor: float | None = None,
        compensation: Compensation | Path = "auto",
        panel: Sequence[PanelMarker] | None = None,
    ) -> None:
        kind, table = transform_kind(transform, cofactor), spillover_path(compensation)
        self.compensation = read_spillover(table) if table else compensation
        self._as_they_are: set[EventFile] = set()
        with use_threads():
            opened = partial(open_sample, compensation=self.compensation)
            self.study, self.samples = study_of(paths, samples).keep(opened)
            if not panel and kind == "auto":
                self._keep_the_usual_form()
            self.panel = list(panel or self._choose_markers(markers))
            self._columns = self._keep(partial(panel_columns, self.panel))
            settle_compensation(list(self.samples.values()))
            if not panel:
                self._choose_transforms(kind, cofactor)

    def match_scale(self, tops: Array) -> None:
        """Suit a model in which the markers reach these transformed values."""
        needs = self._keep(lambda s: needs_transform(s, self._columns[s], self.panel, tops))
        self._as_they_are = {sample for sample in needs if not needs[sample]}

    @property
    def markers(self) -> list[str]:
        return [marker.name for marker in self.panel]

    @property
    def unusable(self) -> dict[str, str]:
        return self.study.left_out

    @property
    def left_out(self) -> dict[str, str]:
        sample = typical(list(self.samples.values()))
        return {
            sample.channels[j].name: reason or "not chosen"
            for j, reason in enumerate(reasons_to_leave_out(sample.channels))
            if j not in self._columns[sample]
        }

    @property
    def n_events(self) -> int:
        return sum(sample.n_events for sample in self.samples.values())

    def transformed(self, sample: EventFile, linear: Array) -> Array:
        """The markers (n, markers) of a result of `sample.linear`."""
        values = sample.compensated(linear, self._columns[sample])
        if sample not in self._as_they_are:
            with np.errstate(over="ignore", invalid="ignore"):  # such values count as infinite
                for row, marker in zip(values, self.panel, strict=True):
                    row[:] = marker.transform(row)
        return values.T

    def events(self, most: int | None = None, random_state: int | None = 0) -> pd.DataFrame:
        """Transformed events in file order, with their samples' names as the index.

        With `most`, a random choice to which all samples give equally, as far as they can.
        """
        quotas = self._quotas(self.n_events if most is None else most)
        codes = np.repeat(np.arange(len(quotas), dtype=np.int32), quotas)
        names = pd.Categorical.from_codes(codes, list(self.samples))
        values = self._draw(quotas, random_state, lambda *block: [])[0]
        index = pd.CategoricalIndex(names, name="sample")
        return pd.DataFrame(values, index, self.markers, copy=False)

    def pool(self, random_state: int | None = 0) -> Array:
        """The events that a model learns from. Those of clipped tails are NaN."""
        quotas = self._quotas(min(_POOL_EVENTS, _POOL_VALUES // len(self.panel)))
        values, brightest = self._draw(quotas, random_state, brightest_events)
        values[clipped_tails(brightest, len(values))] = np.nan
        return values

    def _choose_markers(self, names: Sequence[str] | None) -> list[PanelMarker]:
        samples = list(self.samples.values())
        if isinstance(self.compensation, pd.DataFrame) and not all(s.file for s in samples):
            raise InputError("Only FCS files can be compensated; a table is taken as it is.")
        return named_panel(names, samples) if names else usual_panel(samples)

    def _keep(self, work: Callable[[EventFile], Result]) -> dict[EventFile, Result]:
        """Apply `work` to each sample, and go on without those that it refuses."""
        self.study, results = self.study.keep(lambda name, _: work(self.samples[name]))
        self.samples = {name: self.samples[name] for name in results}
        return {self.samples[name]: result for name, result in results.items()}

    def _keep_the_usual_form(self) -> None:
        """Raw and transformed files do not mix. Half of each leaves no way to choose."""
        done = [sample for sample in self.samples.values() if sample.is_transformed]
        if 2 * len(done) == len(self.samples):
            check_form(done[0], is_transformed=False)
        self._keep(partial(check_form, is_transformed=2 * len(done) > len(self.samples)))

    def _choose_transforms(self, kind: str, cofactor: float | None) -> None:
        columns = {sample: self._columns[sample] for sample in self.samples.values()}
        chosen = zip(self.panel, choose_transforms(columns, kind, cofactor), strict=True)
        self.panel = [replace(marker, transform=transform) for marker, transform in chosen]

    def _quotas(self, most: int) -> Array:
        """One cap for every sample, so that their order does not matter."""
        sizes = np.array([sample.n_events for sample in self.samples.values()])
        ordered = np.sort(sizes)
        caps = (most - ordered.cumsum() + ordered) // np.arange(len(sizes), 0, -1)
        return np.asarray(np.minimum(sizes, caps.max()))

    def _draw(
        self,
        quotas: Array,
        random_state: int | None,
        inspect: Callable[[EventFile, Array, int], list[Brightest]],
    ) -> tuple[Array, list[Brightest]]:
        """Random events of each sample, and what `inspect` finds in their linear values."""
        seed, tasks, start = int(np.random.default_rng(random_state).integers(2**63)), [], 0
        for sample, quota in zip(self.samples.values(), quotas, strict=True):
            for rows in sample.blocks:
                count = quota * rows.stop // sample.n_events - quota * rows.start // sample.n_events
                tasks += [(sample, rows, slice(start, start + count))] * bool(count)
                start += count
        values = np.empty((start, len(self.panel)), np.float32)

        def fill(task: tuple[EventFile, slice, slice]) -> list[Brightest]:
            sample, rows, target = task
            n, count = rows.stop - rows.start, target.stop - target.start
            draw = np.random.default_rng([seed, sample.n_events, rows.start]).choice
            picked = None if count == n else np.sort(draw(n, count, replace=False, shuffle=False))
            linear = sample.linear(rows, picked)
            values[target] = self.transformed(sample, linear)
            return inspect(sample, linear, target.start)

        with use_threads():
            return values, list(chain.from_iterable(map_items(fill, tasks, "Reading")))

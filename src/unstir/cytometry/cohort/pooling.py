"""Many files as one set of events: the same markers, compensated and transformed alike."""

import copy
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar, Unpack

import numpy as np
import pandas as pd

from unstir.cytometry.cleanup.gates import STATUSES
from unstir.cytometry.cohort.batches import Batches, align, batch_quotas
from unstir.cytometry.cohort.cleaning import Cleanup, FileGates, find_gates
from unstir.cytometry.cohort.event_files import EventFile
from unstir.cytometry.cohort.opening import Sources, open_sample, study_of
from unstir.cytometry.cohort.panel import (
    PanelMarker,
    named_panel,
    panel_columns,
    typical,
    usual_panel,
)
from unstir.cytometry.cohort.panel_table import PanelTable, read_panel
from unstir.cytometry.cohort.settling import settle_compensation
from unstir.cytometry.cohort.transform_choice import (
    check_form,
    check_scale,
    choose_transforms,
    needs_transform,
    transform_kind,
)
from unstir.cytometry.preprocessing.compensation import Compensation, read_spillover, spillover_path
from unstir.cytometry.reading.channels import reasons_to_leave_out
from unstir.engine.arrays import Array
from unstir.engine.parallel.blocks import map_items, use_threads
from unstir.errors import InputError, listing
from unstir.io.samples import Sheet
from unstir.io.tables import TableOptions

Result = TypeVar("Result")

log = logging.getLogger(__name__)

_SCALE_EVENTS = 10_000
_POOL_EVENTS, _POOL_VALUES = 2_000_000, 40_000_000  # the most that a model learns from


@dataclass(frozen=True)
class Recipe:
    """How a model's files were read, so that later ones can be read alike."""

    panel: list[PanelMarker]
    states: list[PanelMarker] = field(default_factory=list)
    cleanup: Cleanup | None = None
    batches: Batches | None = None


class Events(NamedTuple):
    """Some events: all channels as stored, type and state markers as analysed, and each status."""

    linear: Array
    values: Array
    status: Array


class Drawn(NamedTuple):
    """Events of all samples: their markers, their status, and their rows in their files."""

    values: pd.DataFrame
    status: pd.Categorical
    rows: Array


class Cohort:
    """Files of events. FCS files stay on disk until their events are asked for.

    Parameters
    ----------
    paths
        FCS files, folders of them, tables (CSV, Excel, parquet) or h5ad files; or data frames.
    markers
        Channel or antibody names. By default, all but time, scatter and bookkeeping channels.
    panel
        In place of `markers`: a table of each `channel`, its `marker` and its `role`.
    cleanup, gates
        Whether to gate out what is no single live cell, and your own limits for some gates:
        {"debris": 30_000, "dead": None}.
    samples
        A sample sheet, whose first column names the files.
    batch
        The column of the sheet that tells batches or instruments apart, to align them.
    transform, cofactor
        "auto" follows the instrument, and leaves tables as they are. Or "logicle", "arcsinh"
        or "none". A cofactor alone asks for arcsinh.
    compensation
        "auto" applies each file's own matrix unless that has been done; "file" does so anyway.
        Or "none", or a spillover matrix as a data frame or a table's path.
    recipe
        Markers, transforms and gates to use as they are; `PopulationModel.open` gives its own.
    **table
        `header`, `row_names`, `skip_rows`, `ignore` and `decimal`, for tables of events.

    Attributes
    ----------
    samples
        By name, in the order given.
    study
        Their files and sheet, as `Samples`.
    panel, states
        A `PanelMarker` for each marker that defines populations, and each that is only measured.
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
        panel: pd.DataFrame | str | Path | None = None,
        samples: Sheet | None = None,
        batch: str | None = None,
        cleanup: bool = True,
        gates: Mapping[str, float | None] | None = None,
        transform: str = "auto",
        cofactor: float | None = None,
        compensation: Compensation | Path = "auto",
        recipe: Recipe | None = None,
        **table: Unpack[TableOptions],
    ) -> None:
        kind, matrix = transform_kind(transform, cofactor), spillover_path(compensation)
        self.compensation = read_spillover(matrix, table.get("decimal")) if matrix else compensation
        self.table_options = table
        if unknown := table.keys() - TableOptions.__annotations__:
            raise TypeError(f"There is no option {listing(unknown)}.")
        self._as_they_are: set[EventFile] = set()
        if markers and panel is not None:
            raise InputError("Give either markers or a panel, which names them too.")
        if gates and not cleanup:
            raise InputError("Gates cannot be moved when the cleanup is off.")
        roles = None if panel is None else read_panel(panel)
        cleaning = recipe.cleanup if recipe else Cleanup(viability=roles.viability if roles else "")
        cleaning = (cleaning or Cleanup()).moved(gates) if gates else cleaning
        with use_threads():
            opened = partial(open_sample, compensation=self.compensation, table=table)
            self.study, self.samples = study_of(paths, samples).keep(opened)
            if not recipe and kind == "auto":
                self._keep_the_usual_form()
            self.recipe = recipe or self._choose_markers(markers, roles)
            self._columns = self._keep(partial(panel_columns, self.panel + self.states))
            settle_compensation(self._columns)
            if not recipe:
                self._choose_transforms(kind, cofactor)
            self._batches, self._shifts = self._batches_of(batch, recipe), dict[EventFile, Array]()
            self._clean(cleaning if cleanup else None)
            if not recipe:
                self._align()

    def match_scale(self, limits: Array) -> None:
        """Suit a model in which the markers keep within these transformed values, (2, markers)."""

        def is_as_it_is(sample: EventFile) -> bool:
            columns = self._types(sample)
            needs = needs_transform(sample, columns, self.panel, limits[1])
            is_bare = not needs or all(marker.transform.kind == "none" for marker in self.panel)
            if is_bare and not self.recipe.batches:
                check_scale(sample.head(columns).T, limits, str(sample.path))
            return not needs

        self._as_they_are = {sample for sample, flag in self._keep(is_as_it_is).items() if flag}
        with use_threads():
            self._align()

    def narrowed(self, names: list[str], limits: Array) -> "Cohort":
        """A copy with these markers alone, for a model that was fitted to bare values."""
        if absent := [name for name in names if name not in self.markers]:
            raise InputError(f"The events need one column for the marker {listing(absent)}.")
        order, cohort = [self.markers.index(name) for name in names], copy.copy(self)
        cohort.recipe = replace(self.recipe, panel=[self.panel[j] for j in order], states=[])
        if batches := self.recipe.batches:
            knots = replace(batches.reference, knots=batches.reference.knots[:, order])
            cohort.recipe = replace(cohort.recipe, batches=replace(batches, reference=knots))
            cohort._shifts = {sample: own[:, order] for sample, own in self._shifts.items()}
        cohort._columns = {s: [own[j] for j in order] for s, own in self._columns.items()}
        check_scale(cohort.cells(_SCALE_EVENTS).to_numpy(), limits, "The cohort")
        return cohort

    @property
    def panel(self) -> list[PanelMarker]:
        return self.recipe.panel

    @property
    def states(self) -> list[PanelMarker]:
        return self.recipe.states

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

    def read(self, sample: EventFile, rows: slice, picked: Array | None = None) -> Events:
        """A block of a sample's events, or those `picked` in it."""
        linear = sample.linear(rows, picked)
        values = sample.compensated(linear, self._columns[sample])
        if sample not in self._as_they_are:
            with np.errstate(over="ignore", invalid="ignore"):  # such values count as infinite
                for row, marker in zip(values, self.panel + self.states, strict=True):
                    row[:] = marker.transform(row)
        if sample in self._shifts and self.recipe.batches:
            values = self.recipe.batches.reference.shifted(values.T, self._shifts[sample]).T
        places = rows.start + (np.arange(len(linear)) if picked is None else picked)
        return Events(linear, values.T, self.gates[sample].status(sample, linear, places))

    def events(self, most: int | None = None, random_state: int | None = 0) -> pd.DataFrame:
        """Transformed events in file order, cleaned or not, with their samples' names as the index.

        With `most`, a random choice to which all samples give equally, as far as they can.
        """
        return self.table(most, random_state).values.iloc[:, : len(self.panel)]

    def table(self, most: int | None = None, random_state: int | None = 0) -> Drawn:
        """As `events`, with the state markers too."""
        return self._table(self._quotas(self.n_events if most is None else most), random_state)

    def _table(self, quotas: Array, random_state: int | None) -> Drawn:
        codes = np.repeat(np.arange(len(quotas), dtype=np.int32), quotas)
        names = pd.Categorical.from_codes(codes, list(self.samples))
        columns = [marker.name for marker in self.panel + self.states]
        values, status, rows = self._draw(quotas, random_state, len(columns))
        table = pd.DataFrame(values, pd.CategoricalIndex(names, name="sample"), columns, copy=False)
        return Drawn(table, pd.Categorical.from_codes(status, STATUSES), rows)

    def cells(self, most: int | None = None) -> pd.DataFrame:
        """Those of the events of `table` that the cleanup keeps."""
        table, status, _ = self.table(most)
        return table[status == "kept"]

    def pool(self, random_state: int | None = 0) -> Array:
        """The events that a model learns from. Those that the cleanup removes are NaN."""
        quotas = self._quotas(min(_POOL_EVENTS, _POOL_VALUES // len(self.panel)))
        values, status, _ = self._draw(quotas, random_state, len(self.panel))
        if status.all():
            raise InputError("The cleanup keeps no event; move its gates, or add --no-cleanup.")
        values[status > 0] = np.nan
        return values

    def _types(self, sample: EventFile) -> list[int]:
        return self._columns[sample][: len(self.panel)]

    def _choose_markers(self, names: Sequence[str] | None, roles: PanelTable | None) -> Recipe:
        samples = list(self.samples.values())
        if isinstance(self.compensation, pd.DataFrame) and not all(s.file for s in samples):
            raise InputError("Only FCS files can be compensated; a table is taken as it is.")
        if roles is None:
            return Recipe(named_panel(names, samples) if names else usual_panel(samples))
        if roles.viability:
            named_panel([roles.viability], samples)
        found = zip(named_panel(list(roles.names), samples), roles.names.items(), strict=True)
        panel = [m if name == channel else replace(m, name=name) for m, (channel, name) in found]
        return Recipe(panel[: roles.n_types], panel[roles.n_types :])

    def _batches_of(self, column: str | None, recipe: Recipe | None) -> pd.Series:
        """Each sample's batch; empty if there are none."""
        if recipe and not recipe.batches and column:
            raise InputError("The model knows no batches; give --batch to 'unstir cluster' first.")
        if recipe and recipe.batches and not column:
            column = recipe.batches.column
            if self.study.optional_column(column) is None:
                log.info("No sheet gives the samples' %r, so they are one new batch.", column)
                return pd.Series("", self.study.sheet.index)
        return self.study.column(column) if column else pd.Series(dtype=object)

    def _align(self) -> None:
        if self._batches.empty:
            return
        batches, sizes = (
            self._batches[list(self.samples)],
            [s.n_events for s in self.samples.values()],
        )
        table, status, _ = self._table(np.minimum(batch_quotas(batches), sizes), 0)
        cells, d = table[status == "kept"], len(self.panel)
        aligned = align(cells, d, batches, self.study.sheet, self.recipe.batches)
        self.recipe = replace(self.recipe, batches=aligned)
        self._shifts = {
            self.samples[str(name)]: aligned.shifts[own] for name, own in batches.items()
        }

    def _clean(self, cleanup: Cleanup | None) -> None:
        self.gates = dict.fromkeys(self.samples.values(), FileGates())
        if cleanup:
            columns = {sample: self._types(sample) for sample in self.samples.values()}
            batches = {self.samples[str(name)]: batch for name, batch in self._batches.items()}
            cleanup, self.gates = find_gates(cleanup, columns, batches)
        self.recipe = replace(self.recipe, cleanup=cleanup)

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
        chosen = zip(
            self.panel + self.states, choose_transforms(columns, kind, cofactor), strict=True
        )
        markers, d = [replace(m, transform=transform) for m, transform in chosen], len(self.panel)
        self.recipe = replace(self.recipe, panel=markers[:d], states=markers[d:])

    def _quotas(self, most: int) -> Array:
        """One cap for every sample, so that their order does not matter."""
        sizes = np.array([sample.n_events for sample in self.samples.values()])
        ordered = np.sort(sizes)
        caps = (most - ordered.cumsum() + ordered) // np.arange(len(sizes), 0, -1)
        return np.asarray(np.minimum(sizes, caps.max()))

    def _draw(self, quotas: Array, random_state: int | None, n_markers: int) -> tuple[Array, ...]:
        """The first markers of random events of each sample, their status and their rows."""
        seed, tasks, start = int(np.random.default_rng(random_state).integers(2**63)), [], 0
        for sample, quota in zip(self.samples.values(), quotas, strict=True):
            for rows in sample.blocks:
                count = quota * rows.stop // sample.n_events - quota * rows.start // sample.n_events
                tasks += [(sample, rows, slice(start, start + count))] * bool(count)
                start += count
        values, status = np.empty((start, n_markers), np.float32), np.empty(start, np.int8)
        places = np.empty(start, np.int64)

        def fill(task: tuple[EventFile, slice, slice]) -> None:
            sample, rows, target = task
            n, count = rows.stop - rows.start, target.stop - target.start
            draw = np.random.default_rng([seed, sample.n_events, rows.start]).choice
            picked = None if count == n else np.sort(draw(n, count, replace=False, shuffle=False))
            events = self.read(sample, rows, picked)
            values[target], status[target] = events.values[:, :n_markers], events.status
            places[target] = rows.start + (np.arange(n) if picked is None else picked)

        with use_threads():
            map_items(fill, tasks, "Reading")
        return values, status, places

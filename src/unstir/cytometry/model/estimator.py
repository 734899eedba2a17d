"""The estimator that finds, names and assigns cell populations."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from unstir.cytometry.cohort.opening import Sources
from unstir.cytometry.cohort.panel import PanelMarker
from unstir.cytometry.cohort.pooling import Cohort, Recipe
from unstir.cytometry.cohort.transform_choice import check_scale
from unstir.cytometry.fit.classifier import Classifier
from unstir.cytometry.fit.learning import Learned, learn
from unstir.cytometry.fit.markers import levels
from unstir.cytometry.model import naming, storage
from unstir.cytometry.model.event_arrays import (
    as_frame,
    as_matrix,
    check_some_are_complete,
    numbered,
)
from unstir.cytometry.model.labeller import EventLabels, Labeller
from unstir.cytometry.preprocessing.transforms import look_transformed
from unstir.cytometry.reading.channels import find_channels
from unstir.cytometry.reading.fcs import Channel
from unstir.engine.arrays import Array
from unstir.engine.parallel.blocks import use_threads
from unstir.errors import InputError, listing
from unstir.io.files import reading

MERGES = ("separation", "phenotype")
_MOST_COMPONENTS = 500


@dataclass(eq=False)
class PopulationModel:
    """Finds the cell populations in transformed events, without being told how many there are.

    Events are a data frame or array with a column per marker, or a `Cohort` of files.
    Populations are numbered from 0, the largest first. An event gets -1 if it lacks a value,
    is unlike every population, or is removed by a cohort's cleanup.

    Parameters
    ----------
    n_populations
        Where to cut the merge tree; by default, where the groups become distinct.
    merge
        "separation" uses the tree. "phenotype" joins the components whose means lie on the same
        side of every cutoff.
    cutoffs
        Your own cutoffs for some markers, on the transformed scale: {"CD4": [1.2, 3.0]}.
        They cut populations in two, and place each event for itself in the cell types.
    marker_components
        The size of some markers' mixtures, which then give the cutoffs: {"CD4": 3}.
    cell_types
        A data frame or file with a row per cell type and hi, lo, dim or dc for each marker.
    n_components
        The most components to merge from.
    n_fits
        The most fits that vote on the populations. By default 32, or 16 on over 15 markers.
    summary_size
        The most events in the weighted summary.
    random_state
        The same seed gives the same result, on any number of threads.

    Attributes
    ----------
    markers_, n_populations_
        The markers' names, and the number of populations.
    recipe_, compensation_
        How files were read.
    component_populations_
        The population of each component.
    """

    n_populations: int | None = None
    _: KW_ONLY
    merge: str = "separation"
    cutoffs: Mapping[str, float | Sequence[float]] | None = None
    marker_components: Mapping[str, int] | None = None
    cell_types: Any = None
    n_components: int = 80
    n_fits: int | None = None
    summary_size: int = 30_000
    random_state: int | None = 0

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def fit(self, X: Any, y: None = None) -> Self:
        self._check_settings()
        if isinstance(X, Cohort):
            self.recipe_, self.compensation_ = X.recipe, X.compensation
            events = X.pool(self.random_state)
        else:
            events, names = as_matrix(as_frame(X))
            self.recipe_ = Recipe([PanelMarker(name, name) for name in names])
            self.compensation_ = "auto"
        check_some_are_complete(events, self.markers_)
        cutoffs, d = self._own_cutoffs, len(self.panel_)
        _refuse_untransformed(cutoffs, self._measured)
        sizes = self._by_column(self.marker_components, self.panel_)
        self.cell_types_ = self._parsed(self.cell_types)
        with use_threads():
            self.learned_: Learned = learn(
                events,
                {j: given for j, given in cutoffs.items() if j < d},
                sizes,
                n_components=max(
                    self.n_components, min(2 * (self.n_populations or 0), _MOST_COMPONENTS)
                ),
                n_fits=self.n_fits,
                summary_size=self.summary_size,
                rng=np.random.default_rng(self.random_state),
            )
        self._cut()
        self._warn_of_untestable()
        return self

    def fit_predict(self, X: Any, y: None = None) -> Array:
        return self.fit(X).predict(X)

    def predict(self, X: Any) -> Array:
        """The population of each event."""
        return self._labels(X)[0].population

    def predict_proba(self, X: Any) -> Array:
        """The probability of each population, (events, populations)."""
        values, status, _ = self._events(X)
        with use_threads():
            probabilities = self.classifier().probabilities(values[:, : len(self.panel_)])
        probabilities[status > 0] = np.nan
        return probabilities

    def assign(self, X: Any) -> pd.DataFrame:
        """A table with the columns of events.csv, but for `sample`."""
        labels, index = self._labels(X, with_types=True)
        table = self.labeller().table(labels)
        return table if index is None else table.set_axis(index)

    def open(self, paths: Sources, compensation: Any = None, **options: Any) -> Cohort:
        """New files, read as the model's own were. `options` are those of a `Cohort`."""
        chosen = self.compensation_ if compensation is None else compensation
        cohort = Cohort(paths, compensation=chosen, recipe=self.recipe_, **options)
        cohort.match_scale(self._learned.scaling.limits)
        return cohort

    def suited(self, cohort: Cohort) -> Cohort:
        """The cohort, read anew if its markers or transforms are not the model's."""
        own, ours = cohort.recipe.batches, self.recipe_.batches
        is_aligned_alike = (own and own.reference) is (ours and ours.reference)
        if cohort.panel + cohort.states == self._measured and is_aligned_alike:
            return cohort
        if not ours and all(marker.transform.kind == "none" for marker in self._measured):
            return cohort.narrowed([m.name for m in self.panel_], self._learned.scaling.limits)
        return self.open(
            cohort.study.sources,
            cohort.compensation,
            samples=cohort.study.sheet,
            cleanup=bool(cohort.recipe.cleanup),
            **cohort.table_options,
        )

    def recut(self, n_populations: int | None = None, *, merge: str = "separation") -> Self:
        """A copy with other populations from the same components. Nothing is fitted again."""
        model = copy.copy(self)
        model.n_populations, model.merge = n_populations, merge
        model._check_settings()
        model._cut()
        model.cell_types_ = replace(self.cell_types_, by_hand={})  # the numbers have changed
        return model

    def with_cell_types(self, cell_types: Any) -> Self:
        """A copy whose populations are named by these definitions."""
        model = copy.copy(self)
        model.cell_types = cell_types
        model.cell_types_ = replace(self._parsed(cell_types), by_hand=self.cell_types_.by_hand)
        model._warn_of_untestable()
        return model

    def with_names(self, names: Any) -> Self:
        """A copy in which these populations have these cell types: {0: "B", 3: "B"}, or a table."""
        model = copy.copy(self)
        by_hand = naming.parse_names(names, self.n_populations_)
        model.cell_types_ = replace(self.cell_types_, by_hand=by_hand)
        return model

    def save(self, path: str | Path) -> None:
        """Write the model as versioned JSON."""
        settings = {k: v for k, v in self.get_params().items() if k != "cell_types"}
        fit = self._learned, self.component_populations_, self.cell_types_
        storage.write_model(
            Path(path), storage.Stored(settings, self.recipe_, self.compensation_, *fit)
        )

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a model.json, or that of a folder of results."""
        path = storage.model_file(path)
        stored = storage.read_model(path)
        with reading(path, "a population model"):
            model = cls(**stored.settings)
            model._check_settings()
            model.recipe_, model.compensation_ = stored.recipe, stored.compensation
            _refuse_untransformed(model._own_cutoffs, model._measured)
        model.learned_, model.cell_types_ = stored.learned, stored.cell_types
        model.component_populations_ = stored.populations
        return model

    @property
    def panel_(self) -> list[PanelMarker]:
        return self.recipe_.panel

    @property
    def markers_(self) -> list[str]:
        return [marker.name for marker in self.panel_]

    @property
    def n_populations_(self) -> int:
        return int(self.component_populations_.max()) + 1

    @property
    def cutoffs_(self) -> dict[str, Array]:
        """Each marker's cutoffs, on the transformed scale."""
        scaling, markers = self._learned.scaling, self._learned.markers
        parts = zip(self.markers_, markers, scaling.unit, scaling.centre, strict=True)
        found = {name: marker.cutoffs * unit + centre for name, marker, unit, centre in parts}
        return found | {self._measured[j].name: own for j, own in self._own_cutoffs.items()}

    @property
    def marker_mixtures_(self) -> pd.DataFrame:
        """The `weight`, `mean` and `sd` of the components of each marker's own mixture."""
        scaling, tables = self._learned.scaling, []
        for marker, unit, centre in zip(
            self._learned.markers, scaling.unit, scaling.centre, strict=True
        ):
            mixture = marker.mixture
            mean, sd = (
                mixture.means[:, 0] * unit + centre,
                mixture.covariances[:, 0, 0] ** 0.5 * unit,
            )
            tables.append(pd.DataFrame({"weight": mixture.weights, "mean": mean, "sd": sd}))
        return pd.concat(tables, keys=self.markers_, names=["marker", "component"])

    @property
    def means_(self) -> pd.DataFrame:
        """Populations by markers, on the transformed scale."""
        means = self._learned.pooled(self.component_populations_)[1]
        return pd.DataFrame(self._learned.scaling.restore(means), self._index, self.markers_)

    @property
    def sds_(self) -> pd.DataFrame:
        variances = self._learned.pooled(self.component_populations_)[2]
        return pd.DataFrame(variances**0.5 * self._learned.scaling.unit, self._index, self.markers_)

    @property
    def populations_(self) -> pd.DataFrame:
        """Each population's `phenotype`, its `cell_type` if defined, and its fitted `share`."""
        shares, calls = self._learned.pooled(self.component_populations_)[0], self.marker_levels()
        table = pd.DataFrame(
            {"phenotype": map(naming.phenotype, calls), "share": shares}, self._index
        )
        if self.cell_types_.all_names:
            table.insert(0, "cell_type", [self.cell_types_.name_of(*p) for p in enumerate(calls)])
        return table

    def marker_levels(self) -> list[dict[str, str]]:
        """For each population, whether each marker is "lo", "dim" or "hi"; "" without a cutoff."""
        means, markers = self._learned.pooled(self.component_populations_)[1], self._learned.markers
        counts = [len(marker.cutoffs) for marker in markers]
        return [
            dict(zip(self.markers_, map(naming.level_name, row, counts), strict=True))
            for row in levels(means, markers)
        ]

    def classifier(self) -> Classifier:
        return Classifier(self._learned, self.component_populations_)

    def labeller(self) -> Labeller:
        tested = {name for _, tests in self.cell_types_.definitions for name in tests}
        gated = {j: (self._measured[j].name, own) for j, own in self._own_cutoffs.items()}
        gated = {j: pair for j, pair in gated.items() if pair[0] in tested}
        return Labeller(self.classifier(), self.marker_levels(), self.cell_types_, gated)

    def marker_values(self, X: Any, n_markers: int | None = None) -> Array:
        """The model's markers in its order: by name from a data frame, by place from an array."""
        if isinstance(X, Cohort):
            return self.marker_values(self.suited(X).cells())
        X = as_frame(X)
        names = [marker.name for marker in self._measured][: n_markers or len(self.panel_)]
        if isinstance(X, pd.DataFrame) and names != numbered(len(names)):
            given = [str(name) for name in X.columns]
            if absent := [name for name in names if given.count(name) != 1]:
                raise InputError(f"The events need one column for the marker {listing(absent)}.")
            X = X if given == names else X.iloc[:, [given.index(name) for name in names]]
        events = as_matrix(X)[0]
        if events.shape[1] != len(names):
            raise InputError(
                f"The model has {len(names)} markers, and the events {events.shape[1]}."
            )
        return events

    def _events(self, X: Any, n_markers: int | None = None) -> tuple[Array, Array, pd.Index | None]:
        """Their markers, their status after any cleanup, and their names."""
        if isinstance(X, Cohort):
            table, status, _ = self.suited(X).table()
            return table.to_numpy(), status.codes, table.index
        limits, values = (
            self._learned.scaling.limits,
            self.marker_values(X := as_frame(X), n_markers),
        )
        check_scale(values[:, : len(self.panel_)], limits, "The events")
        index = X.index if isinstance(X, pd.DataFrame) else None
        return values, np.zeros(len(values), np.int8), index

    def _labels(self, X: Any, *, with_types: bool = False) -> tuple[EventLabels, pd.Index | None]:
        labeller = Labeller(self.classifier(), [], naming.CellTypes(), {})
        labeller = self.labeller() if with_types else labeller
        needs_states = max(labeller.gated, default=0) >= len(self.panel_)
        values, status, index = self._events(X, len(self._measured) if needs_states else None)
        with use_threads():
            return labeller(values, status), index

    @property
    def _learned(self) -> Learned:
        if not hasattr(self, "learned_"):
            raise InputError("The model has not been fitted; call fit first.")
        return self.learned_

    @property
    def _index(self) -> pd.Index:
        return pd.RangeIndex(self.n_populations_, name="population")

    @property
    def _measured(self) -> list[PanelMarker]:
        return self.panel_ + self.recipe_.states

    @property
    def _own_cutoffs(self) -> dict[int, Array]:
        given = self._by_column(self.cutoffs, self._measured)
        return {j: np.unique(np.asarray(values, float)) for j, values in given.items()}

    def _cut(self) -> None:
        learned = self._learned
        if (self.n_populations or 0) > len(learned.shares):
            raise InputError(
                f"The model has {len(learned.shares)} components, too few for "
                f"{self.n_populations} populations."
            )
        if self.merge == "phenotype":
            keys = levels(learned.means, learned.markers)
        else:
            keys = learned.tree.cut(self.n_populations or learned.tree.automatic_count)
        groups = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
        by_size = np.argsort(-np.bincount(groups, learned.shares), kind="stable")
        self.component_populations_: Array = np.argsort(by_size)[groups]

    @staticmethod
    def _by_column(by_name: Mapping[str, Any] | None, markers: list[PanelMarker]) -> dict[int, Any]:
        columns = {}
        for name, value in (by_name or {}).items():
            if len(found := find_channels(str(name), _channels(markers))) != 1:
                known = listing((marker.name for marker in markers), 60)
                raise InputError(f"{name!r} is not one of the markers {known}.")
            columns[found[0]] = value
        return columns

    def _parsed(self, cell_types: Any) -> naming.CellTypes:
        if cell_types is None:
            return naming.CellTypes()
        return naming.parse_definitions(cell_types, _channels(self._measured))

    def _warn_of_untestable(self) -> None:
        cut = [name for name, cutoffs in self.cutoffs_.items() if len(cutoffs)]
        naming.warn_of_untestable(self.cell_types_.definitions, cut)

    def _check_settings(self) -> None:
        sizes = {
            f"marker_components[{k!r}]": (v, 1, 8)
            for k, v in (self.marker_components or {}).items()
        }
        ranges = {
            "n_populations": (
                1 if self.n_populations is None else self.n_populations,
                1,
                _MOST_COMPONENTS,
            ),
            "n_components": (self.n_components, 1, _MOST_COMPONENTS),
            "n_fits": (1 if self.n_fits is None else self.n_fits, 1, 100),
            "summary_size": (self.summary_size, 100, 10**7),
        }
        for name, (value, least, most) in (ranges | sizes).items():
            if not isinstance(value, Integral) or not least <= value <= most:
                raise InputError(
                    f"{name} must be a whole number from {least} to {most:,}, not {value!r}."
                )
        if self.merge not in MERGES:
            raise InputError(f"There is no merge {self.merge!r}; choose from {', '.join(MERGES)}.")
        if self.merge == "phenotype" and self.n_populations:
            raise InputError("Merging by phenotype sets the number of populations itself.")
        if not all(np.isfinite(given).all() for given in (self.cutoffs or {}).values()):
            raise InputError("Cutoffs must be finite numbers.")


def _channels(markers: list[PanelMarker]) -> list[Channel]:
    return [Channel(marker.channel, marker.name) for marker in markers]


def _refuse_untransformed(cutoffs: Mapping[int, Array], panel: list[PanelMarker]) -> None:
    for j, given in cutoffs.items():
        transform = panel[j].transform
        if transform.kind != "none" and given.any() and not look_transformed(given[:, None]):
            raise InputError(
                f"Give the cutoffs of {panel[j].name!r} on the transformed scale, where an "
                f"intensity of {given[-1]:g} is {transform(given)[-1]:.2f}."
            )

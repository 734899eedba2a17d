"""The estimator that finds, names and assigns cell populations."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from unstir.cytometry.cohort.opening import Sources
from unstir.cytometry.cohort.panel import PanelMarker
from unstir.cytometry.cohort.pooling import Cohort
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
from unstir.cytometry.preprocessing.transforms import look_transformed
from unstir.cytometry.reading.channels import find_channels
from unstir.cytometry.reading.fcs import Channel
from unstir.engine.arrays import Array
from unstir.engine.parallel.blocks import use_threads
from unstir.errors import InputError, listing
from unstir.io.files import reading
from unstir.io.samples import Sheet

MERGES = ("separation", "phenotype")
_MOST_COMPONENTS = 500


@dataclass(eq=False)
class PopulationModel:
    """Finds the cell populations in transformed events, without being told how many there are.

    Events are a data frame or array with a column per marker, or a `Cohort` of files.
    Populations are numbered from 0, the largest first. An event with a missing value gets -1.

    Parameters
    ----------
    n_populations
        Where to cut the merge tree; by default, where the groups become distinct.
    merge
        "separation" uses the tree. "phenotype" joins the components whose means lie on the same
        side of every cutoff.
    cutoffs
        Your own cutoffs for some markers, on the transformed scale: {"CD4": [1.2, 3.0]}.
    marker_components
        The size of some markers' mixtures, which then give the cutoffs: {"CD4": 3}.
    cell_types
        A data frame or file with a row per cell type and hi, lo, dim or dc for each marker.
    n_components
        The most components to merge from.
    summary_size
        The most events in the weighted summary.
    random_state
        The same seed gives the same result, on any number of threads.

    Attributes
    ----------
    markers_, n_populations_
        The markers' names, and the number of populations.
    panel_, compensation_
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
    summary_size: int = 30_000
    random_state: int | None = 0

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def fit(self, X: Any, y: None = None) -> Self:
        self._check_settings()
        if isinstance(X, Cohort):
            self.panel_, self.compensation_ = list(X.panel), X.compensation
            events = X.pool(self.random_state)
        else:
            events, names = as_matrix(as_frame(X))
            self.panel_ = [PanelMarker(name, name) for name in names]
            self.compensation_ = "auto"
        check_some_are_complete(events, self.markers_)
        cutoffs = self._by_column(self.cutoffs)
        cutoffs = {j: np.unique(np.asarray(given, float)) for j, given in cutoffs.items()}
        _refuse_untransformed(cutoffs, self.panel_)
        sizes = self._by_column(self.marker_components)
        self.definitions_ = self._definitions(self.cell_types)
        with use_threads():
            self.learned_: Learned = learn(
                events,
                cutoffs,
                sizes,
                n_components=max(
                    self.n_components, min(2 * (self.n_populations or 0), _MOST_COMPONENTS)
                ),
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
        with use_threads():
            return self.classifier().labels(self.marker_values(X)).population

    def predict_proba(self, X: Any) -> Array:
        """The probability of each population, (events, populations)."""
        with use_threads():
            return self.classifier().probabilities(self.marker_values(X))

    def assign(self, X: Any) -> pd.DataFrame:
        """Each event's `population`, its `probability`, and whether it is an `outlier`."""
        events = as_frame(X)
        with use_threads():
            labels = self.classifier().labels(self.marker_values(events))._asdict()
        index = events.index if isinstance(events, pd.DataFrame) else None
        table = pd.DataFrame(labels, index).drop(columns="unusual")
        if self.definitions_:
            names = np.append(self.populations_["cell_type"].to_numpy(object), [None])
            table["cell_type"] = pd.Categorical(names)[labels["population"]]
        return table

    def open(
        self, paths: Sources, compensation: Any = None, *, samples: Sheet | None = None
    ) -> Cohort:
        """New files, with the markers, transforms and compensation of the model's own."""
        chosen = self.compensation_ if compensation is None else compensation
        cohort = Cohort(paths, samples=samples, compensation=chosen, panel=self.panel_)
        cohort.match_scale(self._learned.scaling.limits[1])
        return cohort

    def recut(self, n_populations: int | None = None, *, merge: str = "separation") -> Self:
        """A copy with other populations from the same components. Nothing is fitted again."""
        model = copy.copy(self)
        model.n_populations, model.merge = n_populations, merge
        model._check_settings()
        model._cut()
        return model

    def with_cell_types(self, cell_types: Any) -> Self:
        """A copy whose populations are named by these definitions."""
        model = copy.copy(self)
        model.cell_types, model.definitions_ = cell_types, self._definitions(cell_types)
        model._warn_of_untestable()
        return model

    def save(self, path: str | Path) -> None:
        """Write the model as versioned JSON."""
        settings = {k: v for k, v in self.get_params().items() if k != "cell_types"}
        fit = self._learned, self.component_populations_, self.definitions_
        storage.write_model(
            Path(path), storage.Stored(settings, self.panel_, self.compensation_, *fit)
        )

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a model.json, or that of a folder of results."""
        path = storage.model_file(path)
        stored = storage.read_model(path)
        with reading(path, "a population model"):
            model = cls(**stored.settings)
            model._check_settings()
        model.panel_, model.compensation_ = stored.panel, stored.compensation
        model.learned_, model.definitions_ = stored.learned, stored.definitions
        model.component_populations_ = stored.populations
        return model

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
        return {name: marker.cutoffs * unit + centre for name, marker, unit, centre in parts}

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
        if self.definitions_:
            table.insert(
                0, "cell_type", [naming.cell_type(call, self.definitions_) for call in calls]
            )
        return table

    def marker_levels(self) -> list[dict[str, str]]:
        """For each population, whether each marker is "lo", "dim" or "hi"; "" without a cutoff."""
        means, markers = self._learned.pooled(self.component_populations_)[1], self._learned.markers
        counts = [len(marker.cutoffs) for marker in markers]
        return [
            dict(zip(self.markers_, naming.level_names(row, counts), strict=True))
            for row in levels(means, markers)
        ]

    def classifier(self) -> Classifier:
        return Classifier(self._learned, self.component_populations_)

    def marker_values(self, X: Any) -> Array:
        """The model's markers in its order: by name from a data frame, by place from an array."""
        n_markers = len(self._learned.markers)
        X = as_frame(X)
        if isinstance(X, pd.DataFrame) and self.markers_ != numbered(n_markers):
            X = X.iloc[:, self.marker_columns(X.columns)]
        events = as_matrix(X)[0]
        if events.shape[1] != n_markers:
            raise InputError(
                f"The model has {n_markers} markers, and the events {events.shape[1]}."
            )
        return events

    def marker_columns(self, names: Iterable[object]) -> slice | list[int]:
        """Where the model's markers are among these names."""
        given = [str(name) for name in names]
        if absent := [name for name in self.markers_ if given.count(name) != 1]:
            raise InputError(f"The events need one column for the marker {listing(absent)}.")
        return slice(None) if given == self.markers_ else [given.index(n) for n in self.markers_]

    @property
    def _learned(self) -> Learned:
        if not hasattr(self, "learned_"):
            raise InputError("The model has not been fitted; call fit first.")
        return self.learned_

    @property
    def _index(self) -> pd.Index:
        return pd.RangeIndex(self.n_populations_, name="population")

    @property
    def _channels(self) -> list[Channel]:
        return [Channel(marker.channel, marker.name) for marker in self.panel_]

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

    def _by_column(self, by_name: Mapping[str, Any] | None) -> dict[int, Any]:
        columns = {}
        for name, value in (by_name or {}).items():
            if len(found := find_channels(str(name), self._channels)) != 1:
                raise InputError(
                    f"{name!r} is not one of the markers {listing(self.markers_, 60)}."
                )
            columns[found[0]] = value
        return columns

    def _definitions(self, cell_types: Any) -> naming.Definitions:
        return [] if cell_types is None else naming.parse_definitions(cell_types, self._channels)

    def _warn_of_untestable(self) -> None:
        cut = [name for name, cutoffs in self.cutoffs_.items() if len(cutoffs)]
        naming.warn_of_untestable(self.definitions_, cut)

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


def _refuse_untransformed(cutoffs: Mapping[int, Array], panel: list[PanelMarker]) -> None:
    for j, given in cutoffs.items():
        transform = panel[j].transform
        if transform.kind != "none" and given.any() and not look_transformed(given[:, None]):
            raise InputError(
                f"Give the cutoffs of {panel[j].name!r} on the transformed scale, where an "
                f"intensity of {given[-1]:g} is {transform(given)[-1]:.2f}."
            )

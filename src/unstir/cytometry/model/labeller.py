"""From events to all that events.csv says of them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from unstir.cytometry.cleanup.gates import STATUSES, Status
from unstir.cytometry.fit.classifier import MISSING, Classifier
from unstir.cytometry.model import naming
from unstir.engine.arrays import Array


class EventLabels(NamedTuple):
    """For each event. `cell_type` is a place in `Labeller.types`, or -1."""

    population: Array
    probability: Array
    outlier: Array
    unusual: Array
    status: Array
    cell_type: Array


@dataclass(frozen=True)
class Labeller:
    """Takes the type markers, followed by any state markers.

    Attributes
    ----------
    levels
        Of each population, by marker.
    gated
        By column, the name and the user's cutoffs of a marker that places each event by itself.
    """

    classifier: Classifier
    levels: list[dict[str, str]]
    cell_types: naming.CellTypes
    gated: dict[int, tuple[str, Array]]

    @property
    def types(self) -> list[str]:
        return self.cell_types.all_names

    def __call__(self, values: Array, status: Array) -> EventLabels:
        n, d = len(values), len(self.classifier.learned.markers)
        rows = np.flatnonzero(status == Status.kept) if status.any() else slice(None)
        labels = EventLabels(
            np.full(n, MISSING, np.int32), np.full(n, np.nan, np.float32),
            np.zeros(n, bool), np.zeros(n, bool), status.copy(), np.full(n, MISSING, np.int16),
        )  # fmt: skip
        found = self.classifier.labels(values[rows, :d])
        for whole, part in zip(labels, found, strict=False):
            whole[rows] = part
        labels.status[(labels.population == MISSING) & (status == Status.kept)] = Status.missing
        labels.status[labels.outlier] = Status.unlike
        if self.types:
            counted = labels.status == Status.kept
            labels.cell_type[counted] = self._types(labels.population[counted], values, counted)
        return labels

    def table(self, labels: EventLabels) -> pd.DataFrame:
        columns = {
            "population": labels.population,
            "probability": labels.probability,
            "outlier": labels.outlier,
            **(
                {"cell_type": pd.Categorical.from_codes(labels.cell_type, self.types)}
                if self.types
                else {}
            ),
            "status": pd.Categorical.from_codes(labels.status, STATUSES),
        }
        return pd.DataFrame(columns, copy=False)

    def _types(self, populations: Array, values: Array, rows: Array) -> Array:
        """Events of one population and with the same levels are named once."""
        kinds, sides = populations.astype(np.int64), {}
        for j, (name, cutoffs) in self.gated.items():
            column = values[rows, j]
            side = np.where(np.isnan(column), -1, cutoffs.searchsorted(column))
            kinds, sides[name] = (
                pd.factorize(kinds * (len(cutoffs) + 2) + side + 1)[0],
                (side, len(cutoffs)),
            )
        _, firsts, kinds = np.unique(kinds, return_index=True, return_inverse=True)
        names = []
        for i in firsts:
            own = {name: naming.level_name(side[i], n) for name, (side, n) in sides.items()}
            names.append(self.cell_types.name_of(populations[i], self.levels[populations[i]] | own))
        return np.asarray(pd.Index(self.types).get_indexer(names)[kinds])

"""The result of a factorisation, with all that its command writes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array, dense
from unstir.factor.reading import Labelled
from unstir.io.samples import Samples
from unstir.models.nmf.estimator import BestRankNMF
from unstir.results import BySample, Result, Writer, table_writer

if TYPE_CHECKING:
    from unstir.report.page import Page

FILES = ("components.csv", "weights.csv", "summary.csv", "rows.csv")


@dataclass(frozen=True)
class Factorisation(Result):
    """The result of `factorise`.

    Attributes
    ----------
    components, weights
        H and W. A row or column with no value at all has NaN.
    summary
        By component: its share of the signal, the share of rows of which it makes up over 5%, its
        worth in multiples of a component's price and, if asked for, its stability.
    ranks
        The objective at the chosen rank and its neighbours.
    samples
        The one matrix. In `by_sample()`, each of its rows is a sample.
    """

    command = "factor"
    abundance_file = "weights.csv"

    matrix: Labelled
    model: BestRankNMF
    components: pd.DataFrame
    weights: pd.DataFrame
    summary: pd.DataFrame
    ranks: pd.Series
    samples: Samples
    chosen: dict[str, Any]

    @property
    def rows(self) -> pd.DataFrame:
        """What the input says of each row: its columns of text, or an AnnData's `obs`."""
        described = self.matrix.described
        return pd.DataFrame(index=self.matrix.rows) if described is None else described

    def residuals(
        self, rows: Array | slice = slice(None), columns: Array | slice = slice(None)
    ) -> tuple[Array, Array]:
        """Some entries' fitted means, and their residuals in standard deviations of the noise."""
        model = self.model
        mean = model.noise_.mean_of(self.weights.to_numpy()[rows] @ model.components_[:, columns])
        spread = np.sqrt(model.variance(mean))
        values = dense(self.matrix.values[rows][:, columns])
        return mean, (values - mean) / np.where(spread > 0, spread, np.nan)

    def files(self) -> dict[str, Writer]:
        # As text, since a column of `obs` may hold objects of several kinds.
        tables = self.components, self.weights, self.summary, self.rows.astype("string")
        return {
            name: table_writer(table)
            for name, table in zip(FILES, tables, strict=True)
            if len(table.columns)
        }

    def by_sample(self) -> BySample:
        return BySample(self.weights, "amount", annotations=self.rows)

    def report(self) -> "Page":
        from unstir.factor.report import build_report

        return build_report(self)

"""The result of a factorisation, with all that its command writes."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array, dense
from unstir.factor.reading import Labelled
from unstir.factor.uncertainty import QStatistics
from unstir.io.anndata_files import write_h5ad
from unstir.io.samples import Samples
from unstir.models.nmf.estimator import BestRankNMF
from unstir.models.nmf.rank.survey import Survey
from unstir.results import BySample, Result, Writer, table_writer

if TYPE_CHECKING:
    from unstir.report.page import Page

FILES = (
    "components.csv",
    "weights.csv",
    "summary.csv",
    "survey.csv",
    "rows.csv",
    "q_by_row.csv",
    "q_by_column.csv",
    "top_genes.csv",
    "programmes.h5ad",
)


@dataclass(frozen=True)
class Factorisation(Result):
    """The result of `factorise`.

    Attributes
    ----------
    components, weights
        H and W. A row or column with no value at all has NaN.
    summary
        By component: its share of the signal, the share of rows of which it makes up over 5%, its
        worth in multiples of a component's price, the degrees by which it could turn and, if asked
        for, its stability and its match.
    ranks
        What set the rank, which is lowest there: the objective, or minus the gap in size.
    survey
        Quick fits at nearby ranks.
    band : (2, n_components, n_columns)
        The lowest and the highest values of the components as they turn.
    fitted_columns
        The places of the columns that `model` describes: all, or the variable genes.
    deviations, q
        Any given uncertainties, and the Q statistics under them.
    top_genes
        For an AnnData of counts, each programme's most telling genes.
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
    survey: Survey
    band: Array
    fitted_columns: Array
    samples: Samples
    chosen: dict[str, Any]
    deviations: Array | None = None
    q: QStatistics | None = None
    top_genes: pd.DataFrame | None = None

    @property
    def usages(self) -> pd.DataFrame:
        """Each component's share of each row's signal."""
        amounts = self.weights * self.components.sum(axis=1)
        return amounts.div(amounts.sum(axis=1), axis=0)

    @property
    def rows(self) -> pd.DataFrame:
        """What the input says of each row: its columns of text, or an AnnData's `obs`."""
        described = self.matrix.described
        return pd.DataFrame(index=self.matrix.rows) if described is None else described

    def residuals(
        self, rows: Array | slice = slice(None), columns: Array | slice = slice(None)
    ) -> tuple[Array, Array]:
        """Some entries' fitted means, and their residuals in standard deviations of the noise."""
        model, parts = self.model, np.nan_to_num(self.components.to_numpy()[:, columns])
        mean = model.noise_.mean_of(self.weights.to_numpy()[rows] @ parts)
        spread = np.sqrt(model.variance(mean))
        if self.deviations is not None:
            spread = self.deviations[rows][:, columns]
        values = dense(self.matrix.values[rows][:, columns])
        return mean, (values - mean) / np.where(spread > 0, spread, np.nan)

    def store(self, data: Any, key: str = "programmes") -> None:
        """Put the usages in `obsm[key]`, the components in `varm[key]` and a summary in `uns[key]`.

        The AnnData's cells and genes are matched by name; those that were not fitted get NaN.
        """
        names = self.components.index.str.replace("/", "_").rename(None)  # a folder, to HDF5

        def along(table: pd.DataFrame, index: pd.Index) -> pd.DataFrame:
            table = table if table.index.equals(index) else table.reindex(index)
            return pd.DataFrame(table.to_numpy(), index, names)

        data.obsm[key] = along(self.usages, data.obs_names)
        data.varm[key] = along(self.components.T, data.var_names)
        data.uns[key] = {"summary": self.summary.set_axis(names), "family": self.model.family_}
        if self.top_genes is not None:
            data.uns[key]["top_genes"] = self.top_genes.set_axis(names, axis=1)

    def files(self) -> dict[str, Writer]:
        survey = self.survey
        tables = {
            "components.csv": self.components,
            "weights.csv": self.weights,
            "summary.csv": self.summary,
            "survey.csv": pd.DataFrame(
                {"unexplained": survey.unexplained, "stability": survey.stability},
                pd.Index(survey.ranks, name="rank"),
            ),
        }
        if len(self.rows.columns):  # as text, since a column of `obs` may hold any objects
            tables["rows.csv"] = self.rows.astype("string")
        if self.q:
            tables |= {"q_by_row.csv": self.q.by_row, "q_by_column.csv": self.q.by_column}
        files = {name: table_writer(table) for name, table in tables.items()}
        if self.top_genes is not None:
            files["top_genes.csv"] = table_writer(self.top_genes)
            files["programmes.h5ad"] = self._write_programmes
        return files

    def _write_programmes(self, path: Path) -> None:
        import anndata

        with warnings.catch_warnings(action="ignore"):  # of repeated names, which are the input's
            data = anndata.AnnData(
                obs=self.rows.copy(), var=pd.DataFrame(index=self.matrix.columns)
            )
            data.var["fitted"] = np.isin(np.arange(data.n_vars), self.fitted_columns)
            self.store(data)
            write_h5ad(data, path)

    def by_sample(self) -> BySample:
        return BySample(self.weights, "amount", annotations=self.rows)

    def report(self) -> "Page":
        from unstir.factor.report import build_report

        return build_report(self)

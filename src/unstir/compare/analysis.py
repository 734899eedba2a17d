"""`compare`: what differs between groups of samples, and how surely."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Unpack

import pandas as pd

from unstir.compare import sentences
from unstir.compare.amounts import load_amounts
from unstir.compare.design import Design, design_of
from unstir.compare.measures import Measure, measures_of
from unstir.compare.study import study_of
from unstir.compare.testing import LEVEL, tested, with_drivers
from unstir.engine.parallel.blocks import use_threads
from unstir.errors import InputError
from unstir.io.samples import Samples, Sheet
from unstir.io.tables import TableOptions
from unstir.results import BySample, Result, Writer, recorded, stage, table_writer

if TYPE_CHECKING:
    from unstir.report.page import Page

log = logging.getLogger(__name__)

_COLUMNS = [
    *("measure", "part", "feature", "contrast", "effect", "lower", "upper", "p", "q"),
    *("baseline_mean", "mean", "detectable", "own_effect", "role", "label"),
]


@dataclass(repr=False)
class Comparison(Result):
    """What `compare` found.

    Attributes
    ----------
    differences
        A row for each measure, part, feature and contrast, the surest first.
    samples
        Those that were compared.
    """

    command = "compare"

    differences: pd.DataFrame
    samples: Samples
    chosen: dict[str, Any]
    amounts: BySample
    design: Design
    measures: dict[str, Measure]

    @property
    def findings(self) -> pd.DataFrame:
        """The differences with q below 0.05."""
        return self.differences[self.differences["q"] < LEVEL]

    @property
    def summary(self) -> list[str]:
        """The findings in sentences."""
        return sentences.summary(self)

    @property
    def methods(self) -> str:
        """A paragraph for a paper."""
        return sentences.methods(self)

    def __repr__(self) -> str:
        return "\n".join(self.summary)

    def files(self) -> dict[str, Writer]:
        return {"differences.csv": table_writer(self.differences, index=False)}

    def by_sample(self) -> BySample:
        return self.amounts

    def report(self) -> "Page":
        from unstir.compare.report import comparison_page

        return comparison_page(self)


@recorded
def compare(
    results: Any,
    samples: Sheet | None = None,
    *,
    by: str,
    baseline: object = None,
    paired: str | None = None,
    adjust: str | Iterable[str] = (),
    sample_column: str | None = None,
    unit: str | None = None,
    **table: Unpack[TableOptions],
) -> Comparison:
    """Find which parts, markers or genes differ between groups of samples.

    Parameters
    ----------
    results : a result, its output folder, or a table of samples by parts
        For genes within cell types, the result of `spatial.rates_by_type`.
    samples : path, DataFrame or Series
        The sample sheet; by default the one that the results were made with.
    by
        The sheet's column of groups, or of numbers for a trend.
    baseline
        The group that the others are compared with, matched as text. Without one, `by` is a trend.
    paired
        The column of blocks, such as patients, each of which has every group.
    adjust
        Columns to allow for, such as a batch or an age.
    sample_column
        Where rows, sections or runs belong to larger samples: the column that names those, among
        the rows' own or in the sheet. They are then merged.
    unit
        What the numbers are: "count", "share", "amount", or "signal" for amounts to normalise.
    **table
        How to read a table's file: `header`, `row_names`, `skip_rows`, `ignore` and `decimal`.

    Returns
    -------
    Comparison
    """
    adjust = [adjust] if isinstance(adjust, str) else [*adjust]
    named = [by, *([paired] if paired else []), *adjust]
    if twice := [name for i, name in enumerate(named) if name in named[:i]]:
        raise InputError(f"The column {twice[0]!r} is named twice in the comparison.")
    with stage("read"):
        known, amounts = load_amounts(results, unit, sample_column, named, **table)
        study, amounts, background = study_of(known, amounts, samples, sample_column, named)
    design = design_of(study, by, baseline, paired, adjust)
    with stage("fit"), use_threads():
        measures = {str(measure.name): measure for measure in measures_of(amounts)}
        tests = {name: tested(x, design) for name, x in measures.items() if len(x.keys)}
        tables = {name: test.table for name, test in tests.items()}
        if amounts.unit in ("count", "share"):
            tables["abundance"] = with_drivers(tables["abundance"], measures["abundance"], design)
    differences = pd.concat(tables.values()).reindex(columns=_COLUMNS)
    if differences["p"].isna().all():
        raise InputError("Nothing can be tested: no part varies among enough of the samples.")
    differences["role"] = differences["role"].astype(object).where(differences["role"].notna(), "")
    differences["label"] = differences["part"].map(lambda part: amounts.labels.get(part, ""))
    chosen = {
        "unit": amounts.unit,
        "parts_of_the_blanks": background,
        "left_out_before": study.left_out,
        "half_weight_count": {name: test.half_weight for name, test in tests.items()},
        "prior_freedom": {name: test.prior_freedom for name, test in tests.items()},
    }
    ordered = differences.sort_values(["q", "p"], kind="stable", ignore_index=True)
    result = Comparison(ordered, replace(study, left_out={}), chosen, amounts, design, measures)
    for caution in sentences.cautions(result):
        log.warning("%s", caution)
    return result

"""The amounts by sample, from a result, its folder, or a plain table of samples by parts."""

import logging
import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack, get_args

import numpy as np
import pandas as pd

from unstir.errors import InputError, listing
from unstir.io.samples import Samples
from unstir.io.tables import TableOptions, read_table
from unstir.results import BySample, Result, Unit, read_by_sample

log = logging.getLogger(__name__)


def load_amounts(
    source: Any,
    unit: Any,
    sample_column: str | None,
    of_design: Collection[str],
    **table: Unpack[TableOptions],
) -> tuple[Samples, BySample]:
    """The rows may be finer than the samples. A table's columns `of_design` are no parts."""
    if unit not in (None, *get_args(Unit)):
        raise InputError(f"The unit must be one of {listing(get_args(Unit))}, not {unit!r}.")
    if isinstance(source, Result):
        known, amounts = source.samples, source.by_sample()
    elif isinstance(source, str | os.PathLike) and Path(source).is_dir():
        known, amounts = read_by_sample(Path(source))
    else:
        numbers, text = _columns(source, sample_column, **table)
        numbers = numbers.loc[:, ~numbers.columns.isin([*of_design, sample_column])]
        known, amounts = Samples({}, pd.DataFrame()), _plain(numbers, text, unit)
    rows = amounts.abundance.rename(index=str)
    return known, replace(amounts, abundance=rows, unit=unit or amounts.unit)


def _columns(
    source: Any, sample_column: str | None, **options: Unpack[TableOptions]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    if isinstance(source, pd.DataFrame):
        numbers, text = source.select_dtypes("number"), source.select_dtypes(exclude="number")
        is_numbered = isinstance(source.index, pd.RangeIndex)
    elif isinstance(source, str | os.PathLike):
        if sample_column is None:  # samples must have names
            options["row_names"] = options.get("row_names") is not False
        numbers, text = read_table(Path(source), **options)[:2]
        rows, from_zero = numbers.index, pd.RangeIndex(len(numbers))  # as pandas and R count
        is_numbered = not rows.name and any(
            rows.equals((from_zero + i).astype(str)) for i in (0, 1)
        )
    else:
        raise InputError(
            f"A {type(source).__name__} cannot be compared; give a result, its folder, or a table "
            "of samples by parts."
        )
    if sample_column in numbers:
        text = text.assign(**{str(sample_column): numbers[sample_column].convert_dtypes()})
    if is_numbered and len(text.columns) and text.iloc[:, 0].is_unique:
        numbers, text = (frame.set_axis(text.iloc[:, 0]) for frame in (numbers, text))
    return numbers, text


def _plain(numbers: pd.DataFrame, text: pd.DataFrame, unit: Unit | None) -> BySample:
    if numbers.empty:
        raise InputError("The table has no numbers to compare.")
    if numbers.columns.has_duplicates:
        twice = listing(numbers.columns[numbers.columns.duplicated()])
        raise InputError(f"The table has several columns called {twice}.")
    values = numbers.to_numpy(float, na_value=np.nan)
    sums = np.nansum(values, axis=1)
    are_wholes = any(np.allclose(sums[sums != 0], whole, rtol=0.02) for whole in (1, 100))
    if unit is None:
        unit = "amount"
        if values.shape[1] > 1:  # one part alone is no share of anything
            unit = (
                "share"
                if are_wholes
                else "amount"
                if (values > np.floor(values)).any()
                else "count"
            )
        log.info("Unless --unit says otherwise, the table's numbers are taken for %ss.", unit)
    if unit == "share" and not are_wholes:
        raise InputError(
            f"Shares must sum to 1 or 100, but the rows sum to between {sums.min():.3g} and "
            f"{sums.max():.3g}; add a column for the rest, or give --unit amount."
        )
    # Without one count, a sample's total and so all its other shares would be wrong.
    if unit == "count" and len(gaps := np.argwhere(np.isnan(values) & (sums > 0)[:, None])):
        raise InputError(
            f"The count of {numbers.columns[gaps[0, 1]]!r} in {numbers.index[gaps[0, 0]]!r} is "
            "missing; write 0 for none, or give --unit amount if these are no parts of a whole."
        )
    return BySample(pd.DataFrame(values, *numbers.axes), unit, annotations=text)

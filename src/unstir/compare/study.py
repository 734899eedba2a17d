"""Gather what is compared: the amounts by sample, and each sample's row of the sheet."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack, get_args

import numpy as np
import pandas as pd

from unstir.errors import InputError, listing
from unstir.io.samples import Samples, Sheet
from unstir.io.tables import TableOptions, read_table
from unstir.results import BySample, Result, Unit, read_by_sample

log = logging.getLogger(__name__)

_SET_ASIDE = ("blank", "qc", "standard", "excluded")  # values of the sheet's `role`
BLANK_FOLD = 3  # a part must reach this many times its mean in the blanks


def load_amounts(
    source: Any, unit: str | None, **table: Unpack[TableOptions]
) -> tuple[Samples, BySample]:
    """With a sample for each row of the amounts, which may be finer than the result's files."""
    if unit not in (None, *get_args(Unit)):
        raise InputError(f"The unit must be one of {listing(get_args(Unit))}, not {unit!r}.")
    if isinstance(source, Result):
        known, amounts = source.samples, source.by_sample()
    elif isinstance(source, str | os.PathLike) and Path(source).is_dir():
        known, amounts = read_by_sample(Path(source))
    else:
        known, amounts = Samples({}, pd.DataFrame()), _plain_table(source, **table)
    names = amounts.abundance.index.astype(str)
    if names.has_duplicates:
        raise InputError(f"There are several rows for {listing(names[names.duplicated()])}.")
    amounts = replace(amounts, abundance=amounts.abundance.set_axis(names))
    sources = {name: known.sources.get(name) for name in names}
    sheet = known.sheet.reindex(names.rename("sample")).fillna("")
    given: Any = unit or amounts.unit
    return Samples(sources, sheet, known.left_out), replace(amounts, unit=given)


def _plain_table(source: Any, **options: Unpack[TableOptions]) -> BySample:
    if isinstance(source, pd.DataFrame):
        numbers, text = source.select_dtypes("number"), source.select_dtypes(exclude="number")
        if len(text.columns) and isinstance(source.index, pd.RangeIndex):
            numbers, text = (frame.set_axis(text.iloc[:, 0]) for frame in (numbers, text))
    elif isinstance(source, str | os.PathLike):
        options["row_names"] = options.get("row_names") is not False  # samples must have names
        numbers, text = read_table(Path(source), **options)[:2]
    else:
        raise InputError(
            f"A {type(source).__name__} cannot be compared; give a result, its folder, or a table "
            "of samples by parts."
        )
    if numbers.empty:
        raise InputError("The table has no numbers to compare.")
    values = numbers.to_numpy(float, na_value=np.nan)
    sums = np.nansum(values, axis=1)
    unit: Unit = "amount"
    if any(np.allclose(sums, whole, rtol=0.02) for whole in (1, 100)):
        unit = "share"
    elif not np.nansum(values % 1):
        unit = "count"
    log.info("Unless --unit says otherwise, the table's numbers are taken for %ss.", unit)
    return BySample(pd.DataFrame(values, *numbers.axes), unit, annotations=text)


def pooled(amounts: BySample, column: str) -> tuple[Samples, BySample]:
    """One row for each sample that the rows belong to, since they are no replicates."""
    annotations = pd.DataFrame() if amounts.annotations is None else amounts.annotations
    if column not in annotations:
        has = f"they have {listing(annotations, 8)}" if len(annotations.columns) else "or any other"
        raise InputError(f"The rows have no column {column!r} that names their sample; {has}.")
    owners = annotations[column].astype("string").fillna("").to_numpy(object)
    if (owners == "").any():
        raise InputError(f"{(owners == '').sum():,} rows have no {column!r}.")
    groups = amounts.abundance.groupby(owners, sort=False)
    table = groups.sum() if amounts.unit == "count" else groups.mean()
    # What all rows of a sample have in common can serve as its sheet.
    described = annotations.astype("string").fillna("").astype(object).groupby(owners, sort=False)
    sheet = described.first().loc[:, (described.nunique() == 1).all()].rename_axis("sample")
    totals = groups.size() if amounts.unit == "share" else None
    return Samples(dict.fromkeys(table.index), sheet), BySample(table, amounts.unit, totals)


def with_sheet(samples: Samples, sheet: Sheet | None) -> Samples:
    """Blanks and the like need no row. Any other mismatch is a slip that changes the answer."""
    if sheet is None:
        return samples
    roles = roles_of(samples)
    aside = dict.fromkeys(roles.index[roles != ""], "")
    kept = {name: source for name, source in samples.sources.items() if name not in aside}
    matched, spare = Samples(
        kept, samples.sheet.loc[list(kept)], samples.left_out | aside
    ).with_sheet(sheet)
    if spare:
        raise InputError(f"The sample sheet lists {spare}, which the results do not have.")
    rows = matched.sheet.reindex(samples.sheet.index).fillna("")
    if aside:
        column = matched.optional_column("role")
        name = "role" if column is None else column.name
        rows[name] = roles.where(roles != "", rows.get(name, ""))
    return replace(samples, sheet=rows)


def roles_of(samples: Samples) -> pd.Series:
    """Why each sample is set aside, or "" for those that are compared."""
    roles = samples.optional_column("role")
    if roles is None:
        return pd.Series("", samples.sheet.index, object)
    return roles.str.casefold().where(roles.str.casefold().isin(_SET_ASIDE), "")


def compared(samples: Samples, amounts: BySample) -> tuple[Samples, BySample, list[str]]:
    """Without the samples that are set aside, and without the parts of the blanks, named last."""
    roles, table = roles_of(samples), amounts.abundance
    names = roles.index[roles == ""]
    if not len(names):
        raise InputError("Every sample is a blank, a control or excluded; none is left to compare.")
    if len(names) < len(roles):
        log.info("Set aside by their role: %s.", listing(roles.index[roles != ""], 8))
    # The upper samples decide, so that a part of one group alone stays, without sight of groups.
    is_background = table.loc[names].quantile(0.9) < BLANK_FOLD * table[roles == "blank"].mean()
    is_background &= amounts.unit in ("amount", "signal")
    if is_background.all():
        raise InputError(f"No part reaches {BLANK_FOLD} times its amount in the blanks.")
    if is_background.any():
        log.info("Left out, as the blanks hold them too: %d parts.", is_background.sum())
    kept = replace(
        amounts,
        abundance=table.loc[names, ~is_background],
        totals=None if amounts.totals is None else amounts.totals[names],
    )
    sources = {name: samples.sources[name] for name in names}
    rest = Samples(sources, samples.sheet.loc[names], samples.left_out)
    return rest, kept, list(table.columns[is_background])

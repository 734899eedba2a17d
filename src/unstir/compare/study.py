"""Settle which samples are compared, each with its amounts and its row of the sheet."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from difflib import get_close_matches

import numpy as np
import pandas as pd

from unstir.errors import InputError, listing
from unstir.io.samples import Samples, Sheet, read_sheet
from unstir.results import BySample

log = logging.getLogger(__name__)

_SET_ASIDE = ("blank", "qc", "standard", "excluded")  # values of the sheet's `role`
BLANK_FOLD = 3  # a part must reach this many times its mean in the blanks


def study_of(
    known: Samples,
    amounts: BySample,
    sheet: Sheet | None,
    sample_column: str | None,
    of_design: Iterable[str],
) -> tuple[Samples, BySample, list[str]]:
    """The samples to compare, their amounts, and the parts that the blanks hold too."""
    rows = amounts.abundance.index
    described = pd.DataFrame(index=rows) if amounts.annotations is None else amounts.annotations
    described = described.set_axis(rows).astype("string").fillna("").astype(object)
    if rows.name is not None and rows.name == sample_column:
        described[sample_column] = rows
    if sample_column in described:
        samples, amounts = _pooled(amounts, described, described[sample_column])
        return _compared(_with_sheet(samples, sheet), amounts)
    if rows.has_duplicates:
        raise InputError(
            f"There are several rows for {listing(rows[rows.duplicated()])}; if rows belong to "
            "samples, name their column with --sample-column."
        )
    sources = {name: known.sources.get(name) for name in rows}
    samples = Samples(
        sources, known.sheet.reindex(rows.rename("sample")).fillna(""), known.left_out
    )
    if sample_column is None:
        return _compared(_with_sheet(samples, sheet), amounts)
    given = samples.sheet if sheet is None else read_sheet(sheet)[0]
    if sample_column.casefold() not in map(str.casefold, given):
        has = listing([*described, *given], 8) or "none"
        raise InputError(
            f"Neither the rows nor the sheet have a column {sample_column!r}; they have {has}."
        )
    samples, amounts, background = _compared(_with_sheet(samples, sheet), amounts)
    owners = samples.column(sample_column)
    for name in of_design:
        if (is_mixed := samples.column(name).groupby(owners).nunique() > 1).any():
            raise InputError(
                f"The samples of {sample_column} {listing(is_mixed.index[is_mixed])} differ in "
                f"{name!r}, so they cannot be merged; for blocks, use --paired."
            )
    merged, amounts = _pooled(amounts, samples.sheet, owners)
    return replace(merged, left_out=samples.left_out), amounts, background


def _pooled(amounts: BySample, described: pd.DataFrame, of: pd.Series) -> tuple[Samples, BySample]:
    """One row for each sample that the rows belong to, since they are no replicates."""
    if ((owners := of.to_numpy(object)) == "").any():
        raise InputError(f"{(owners == '').sum():,} rows have no {of.name!r}.")
    groups = amounts.abundance.groupby(owners, sort=False)
    table = groups.sum() if amounts.unit == "count" else groups.mean()
    totals = None if amounts.totals is None else amounts.totals.groupby(owners, sort=False).sum()
    features, exposures = amounts.features, amounts.exposures
    if features is not None:
        keys = pd.MultiIndex.from_product(amounts.abundance.axes)
        features = features.reindex(keys)
        events = amounts.abundance.to_numpy(float).reshape(-1, 1)
        weights = features.notna() * (events if exposures is None else exposures.reindex(keys))
        by = [np.repeat(owners, table.shape[1]), keys.get_level_values(1)]
        sums = weights.groupby(by).sum()
        features = (features * weights).groupby(by).sum() / sums
        exposures = None if exposures is None else sums
    # What all rows of a sample have in common can serve as its sheet.
    alike = described.groupby(owners, sort=False)
    sheet = alike.first().loc[:, (alike.nunique() == 1).all()].rename_axis("sample")
    return Samples(dict.fromkeys(table.index), sheet), replace(
        amounts, abundance=table, totals=totals, features=features, exposures=exposures
    )


def _with_sheet(samples: Samples, sheet: Sheet | None) -> Samples:
    """Blanks and the like need no row. Any other mismatch is a slip that changes the answer."""
    if sheet is None:
        return samples
    table, roles = read_sheet(sheet)[0], _roles(samples)
    listed = _roles(Samples({}, table))
    aside = dict.fromkeys(roles.index[(roles != "") & (roles != "excluded")], "")
    kept = {name: source for name, source in samples.sources.items() if name not in aside}
    matched, spare = Samples(
        kept, samples.sheet.loc[list(kept)], samples.left_out | aside
    ).with_sheet(sheet)
    if lacking := [cell for cell in spare if cell and cell not in listed.index[listed != ""]]:
        raise InputError(
            f"The sample sheet lists {listing(lacking)}, which the results do not have; to go on "
            "without, give those rows the role 'excluded'."
        )
    rows = matched.sheet.reindex(samples.sheet.index).fillna("")
    if aside:
        column = matched.optional_column("role")
        rows.loc[list(aside), "role" if column is None else column.name] = roles[list(aside)]
    return replace(samples, sheet=rows.fillna(""))


def _roles(samples: Samples) -> pd.Series:
    """Why each sample is set aside, or "" for those that are compared."""
    written = samples.optional_column("role")
    if written is None:
        return pd.Series("", samples.sheet.index, object)
    roles = written.str.casefold()
    for role in sorted({*roles} - {*_SET_ASIDE}):
        if meant := get_close_matches(role, _SET_ASIDE, 1, 0.75):
            raise InputError(
                f"The sample sheet has the role {role!r}; write {meant[0]!r} to set a sample "
                "aside, or 'sample' to compare it."
            )
    return roles.where(roles.isin(_SET_ASIDE), "")


def _compared(samples: Samples, amounts: BySample) -> tuple[Samples, BySample, list[str]]:
    """Without the samples that are set aside, and without the parts of the blanks, named last."""
    roles, table = _roles(samples), amounts.abundance
    names = roles.index[roles == ""]
    if not len(names):
        raise InputError("Every sample is a blank, a control or excluded; none is left to compare.")
    if len(names) < len(roles):
        log.info("Set aside by their role: %s.", listing(roles.index[roles != ""], 8))
    # An amount of zero is a measurement, but no share or normalised signal can be taken of nothing.
    is_measured = (table.notna() if amounts.unit == "amount" else table.fillna(0) != 0).any(axis=1)
    samples = samples.without(dict.fromkeys(names[~is_measured[names]], "It holds nothing."))
    names = names[is_measured[names]]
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

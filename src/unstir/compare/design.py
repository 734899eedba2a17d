"""From a sample sheet and a question to a linear model's columns, or why there is no answer."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from unstir.compare.linear import Fit, fit
from unstir.engine.arrays import Array
from unstir.errors import InputError, listing
from unstir.io.samples import Samples
from unstir.io.tables import MISSING, looks_numeric, numeric_columns

log = logging.getLogger(__name__)


class Design(NamedTuple):
    """The first columns are those of the `contrasts`; the others are adjustments."""

    by: pd.Series  # each sample's group, with the baseline first among the categories, or number
    contrasts: list[str]
    columns: Array  # (n_samples, n_columns)
    blocks: Array  # each sample's block; all 0 without any
    paired: pd.Series | None
    adjustments: dict[str, pd.Series]

    @property
    def is_trend(self) -> bool:
        return not isinstance(self.by.dtype, pd.CategoricalDtype)

    def fit(self, values: Array, weights: Array) -> Fit:
        return fit(values, weights, self.columns, self.blocks)


def design_of(
    samples: Samples, by: str, baseline: object, paired: str | None, adjust: Sequence[str]
) -> Design:
    if baseline is None:
        values = _trend(samples.column(by))
        contrasts, columns = [f"per unit of {by}"], _columns_of(values)
    else:
        values = _groups(samples.column(by), str(baseline).strip())
        first, *others = values.cat.categories
        contrasts, columns = [f"{level} vs {first}" for level in others], _columns_of(values)
    pairs = None if paired is None else _as_groups(samples.column(paired))
    blocks = np.zeros(len(values), int) if pairs is None else pairs.cat.codes.to_numpy(int)
    design = Design(values, contrasts, columns, blocks, pairs, {})
    if pairs is not None:
        _check_blocks(design, pairs, samples)
    for name in adjust:
        adjustment = _adjustment(samples.column(name))
        design = design._replace(
            columns=np.hstack([design.columns, _columns_of(adjustment)]),
            adjustments={**design.adjustments, name: adjustment},
        )
        _check_separable(design, name)
    _check_replicates(design)
    return design


def _numbers(column: pd.Series) -> pd.Series:
    """NaN for words."""
    cells = column.where(column.map(looks_numeric), "").to_frame()
    cells.attrs = column.attrs
    try:
        numbers = pd.Series(numeric_columns(cells, Path())[:, 0], column.index, name=column.name)
    except InputError as error:
        marked = listing(column[column.str.contains("[.,]")].unique())
        raise InputError(
            f"The column {column.name!r} has {marked}, whose decimal mark is in doubt; write "
            "decimals with a point, and no thousands marks."
        ) from error
    return numbers.where(np.isfinite(numbers))


def _trend(column: pd.Series) -> pd.Series:
    numbers = _numbers(column)
    if (is_missing := column.isin(MISSING)).any():
        raise InputError(f"{listing(column.index[is_missing])} has no number for {column.name!r}.")
    if numbers.isna().any():
        raise InputError(
            f"The column {column.name!r} holds groups ({listing(column.unique())}); "
            "name the one to compare with by --baseline."
        )
    if numbers.nunique() == 1:
        raise InputError(f"All samples have the same {column.name!r}, so it has no trend.")
    return numbers


def _as_groups(column: pd.Series) -> pd.Series:
    levels = pd.Series(column.unique())
    folded = levels.str.normalize("NFKC").str.casefold().str.replace(r" |\.$", "", regex=True)
    if (alike := folded.duplicated(keep=False)).any():
        spellings = levels[alike]
        if spellings.str.len().max() > 2:  # aa and Aa are genotypes
            raise InputError(
                f"The column {column.name!r} has {listing(spellings)}, which differ only in letter "
                "case, spaces or a stop; spell one group one way, and different groups differently."
            )
    return column.astype(pd.CategoricalDtype(levels))


def _groups(column: pd.Series, baseline: str) -> pd.Series:
    groups = _as_groups(column)
    levels = list(groups.cat.categories)
    if baseline not in levels:
        raise InputError(
            f"No sample has {baseline!r} as its {column.name!r}; "
            f"choose the baseline from {listing(levels, 8)}."
        )
    if len(levels) == 1:
        raise InputError(f"All samples have {baseline!r} as their {column.name!r}.")
    return groups.cat.reorder_categories([baseline, *(x for x in levels if x != baseline)])


def _adjustment(column: pd.Series) -> pd.Series:
    """Whole numbers that all repeat may be batches. As groups they allow for a trend as well."""
    numbers = _numbers(column)
    words = column[numbers.isna()]
    if len(words) and (numbers.nunique() > len(column) / 2 or words.isin(MISSING).all()):
        raise InputError(
            f"The column {column.name!r} holds numbers, but also "
            f"{listing(words.unique())}; give every sample a number."
        )
    is_coded = (numbers % 1 == 0).all() and column.duplicated(keep=False).mean() > 0.75
    if numbers.isna().any() or (is_coded and column.nunique() <= len(column) / 2):
        log.info("Adjusting for %s as %d groups.", column.name, column.nunique())
        return _as_groups(column)
    log.info("Adjusting for %s as a number.", column.name)
    return numbers


def _columns_of(values: pd.Series) -> Array:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return np.asarray(pd.get_dummies(values, drop_first=True), float)
    return np.asarray((values - values.mean()).to_numpy(float)[:, None])


def _plain_fit(design: Design) -> Fit:
    ones = np.ones((1, len(design.by)))
    return design.fit(ones, ones)


def _check_blocks(design: Design, pairs: pd.Series, samples: Samples) -> None:
    if design.is_trend:
        return _check_separable(design, str(pairs.name))
    present = pd.crosstab(pairs, design.by) > 0
    for block, row in present[~present.all(axis=1)].iterrows():
        cause = f" ({listing(samples.left_out)} was left out)" if samples.left_out else ""
        raise InputError(
            f"The block {block!r} of {pairs.name!r} is broken: it has no sample of "
            f"{listing(row.index[~row])}{cause}; give its other samples the role 'excluded', or "
            "use --adjust in place of --paired."
        )


def _check_separable(design: Design, name: str) -> None:
    if np.isnan(_plain_fit(design).coefficients[0, : len(design.contrasts)]).any():
        raise InputError(
            f"{design.by.name!r} is confounded with {name!r}: no samples tell their effects apart, "
            "so the comparison has no answer."
        )


def _check_replicates(design: Design) -> None:
    if _plain_fit(design).freedom[0] < 1:
        raise InputError(
            f"There are no replicates: {len(design.by)} samples leave nothing to measure their "
            "scatter by. Spots, events and scans are no replicates; add samples"
            + (", or adjust for less." if design.adjustments else ".")
        )
    sizes = design.by.value_counts()
    if not design.is_trend and (sizes == 1).any():
        log.warning(
            "The group %s has one sample, so it is taken to scatter as the others do.",
            listing(sizes.index[sizes == 1]),
        )

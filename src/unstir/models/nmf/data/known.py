"""Tables that the user gives beside a matrix, matched to it by their names."""

import logging

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.errors import InputError, listing

log = logging.getLogger(__name__)

_NOISE_SHARE = 0.05  # of a known component's sum of squares


def aligned(fixed: pd.DataFrame, columns: pd.Index, what: str = "fixed") -> pd.DataFrame:
    """A row for each component, under these columns."""
    wanted = keys_of(columns)
    if not wanted.isin(keys_of(fixed.columns)).all() and wanted.isin(keys_of(fixed.index)).all():
        fixed = fixed.T
    given = keys_of(fixed.columns)
    for side, names in (("names", fixed.index), ("columns", given)):
        if names.has_duplicates and not names.equals(wanted):
            raise InputError(
                f"The {what} components repeat the {side} {listing(names[names.duplicated()])}."
            )
    if given.equals(wanted):
        return fixed
    if len(absent := wanted.difference(given, sort=False)):
        raise InputError(
            f"The {what} components lack the columns {listing(absent)}; they need "
            "a row each, with the matrix's column names."
        )
    if len(extra := given.difference(wanted, sort=False)):
        log.warning(
            "Columns of the %s components that the matrix lacks were left out: %s.",
            what,
            listing(extra),
        )
    return fixed.set_axis(given, axis=1)[wanted]


def in_order(table: pd.DataFrame, names: pd.Index, what: str) -> pd.DataFrame:
    """The table's rows of these names. Repeated names must be in the same order."""
    given, wanted = keys_of(table.index), keys_of(names)
    if given.equals(wanted):
        return table
    if len(absent := wanted.difference(given, sort=False)):
        raise InputError(f"{what} lack {listing(absent)}; they need the matrix's names.")
    if given.has_duplicates:
        raise InputError(f"{what} repeat {listing(given[given.duplicated()])} in another order.")
    return table.iloc[given.get_indexer(wanted)]


def known_values(fixed: pd.DataFrame, empty_columns: Array) -> Array:
    """A measured spectrum dips below zero where it is only noise."""
    values = np.where(empty_columns, 0, fixed.to_numpy(float))
    for row, column in np.argwhere(~np.isfinite(values))[:1]:
        raise InputError(
            f"The fixed component {fixed.index[row]!r} has no finite value in column "
            f"{fixed.columns[column]!r}."
        )
    below = np.minimum(values, 0)
    if below.any() and ((below**2).sum(axis=1) <= _NOISE_SHARE * (values**2).sum(axis=1)).all():
        log.warning("Small negative values of the fixed components were taken as zero.")
        return np.asarray(values - below)
    return values


def keys_of(names: pd.Index) -> pd.Index:
    """Names for matching: 400 and 400.0 are one wavelength."""
    text = names.astype(str)
    numbers = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
    return numbers.astype(float).map("{:.12g}".format) if numbers.notna().all() else text

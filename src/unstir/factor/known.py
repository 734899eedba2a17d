"""Components that the user already knows, matched to a matrix by the names of its columns."""

import logging

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.errors import InputError, listing

log = logging.getLogger(__name__)

_NOISE_SHARE = 0.05  # of a known component's sum of squares


def aligned(fixed: pd.DataFrame, columns: pd.Index) -> pd.DataFrame:
    """A row for each component, under these columns."""
    wanted = _keys(columns)
    if not wanted.isin(_keys(fixed.columns)).all() and wanted.isin(_keys(fixed.index)).all():
        fixed = fixed.T
    given = _keys(fixed.columns)
    for what, names in (("names", fixed.index), ("columns", given)):
        if names.has_duplicates and not names.equals(wanted):
            raise InputError(
                f"The fixed components repeat the {what} {listing(names[names.duplicated()])}."
            )
    if given.equals(wanted):
        return fixed
    if len(absent := wanted.difference(given, sort=False)):
        raise InputError(
            f"The fixed components lack the columns {listing(absent)}; they need "
            "a row each, with the matrix's column names."
        )
    if len(extra := given.difference(wanted, sort=False)):
        log.warning(
            "Columns of the fixed components that the matrix lacks were left out: %s.",
            listing(extra),
        )
    return fixed.set_axis(given, axis=1)[wanted]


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


def _keys(names: pd.Index) -> pd.Index:
    """Names for matching: 400 and 400.0 are one wavelength."""
    text = names.astype(str)
    numbers = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
    return numbers.astype(float).map("{:.12g}".format) if numbers.notna().all() else text

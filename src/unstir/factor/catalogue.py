"""Name components after the known spectra or signatures that they resemble."""

import logging

import numpy as np
import pandas as pd
from scipy import optimize

from unstir.engine.arrays import Array
from unstir.errors import InputError, listing
from unstir.models.nmf.data.factors import unit_rows
from unstir.models.nmf.data.known import keys_of

log = logging.getLogger(__name__)

NAMING = 0.9  # cosine from which a component takes its match's name
_FEWEST_SHARED = 0.5  # of the matrix's columns


def on_columns(catalogue: pd.DataFrame, columns: pd.Index) -> pd.DataFrame:
    """A row for each entry, with NaN in the columns that the catalogue does not cover."""
    wanted = keys_of(columns)
    found = max((_laid_on(x, wanted) for x in (catalogue, catalogue.T)), key=_coverage)
    if _coverage(found) < _FEWEST_SHARED:
        raise InputError(
            f"The catalogue covers {_coverage(found):.0%} of the matrix's columns, such as "
            f"{listing(columns, 3)}; it needs their names along its top or its side."
        )
    if _coverage(found) < 1:
        log.warning("Matches rest on %.0f%% of the columns.", 100 * _coverage(found))
    return found


def _coverage(catalogue: pd.DataFrame) -> float:
    return float(catalogue.notna().any().mean())


def _laid_on(catalogue: pd.DataFrame, wanted: pd.Index) -> pd.DataFrame:
    """Spectra on another grid are interpolated."""
    table = catalogue.set_axis(keys_of(catalogue.columns), axis=1).astype(float)
    table = table.loc[:, ~table.columns.duplicated()]
    given, axis = (pd.to_numeric(x, errors="coerce").to_numpy() for x in (table.columns, wanted))
    if np.isnan(np.r_[given, axis]).any() or wanted.isin(table.columns).all():
        return table.reindex(columns=wanted)
    order = np.argsort(given)
    rows = [np.interp(axis, given[order], row[order], np.nan, np.nan) for row in table.to_numpy()]
    return pd.DataFrame(rows, table.index, wanted)


def matches(components: Array, catalogue: pd.DataFrame) -> pd.DataFrame:
    """Each component's `match` and their cosine. Its `name` is the match's, or None.

    No two components take the name of one entry.
    """
    covered = catalogue.notna().any().to_numpy() & np.isfinite(components).all(axis=0)
    known = unit_rows(catalogue.fillna(0).to_numpy()[:, covered])
    cosines = unit_rows(components[:, covered]) @ known.T
    best, is_named = cosines.argmax(axis=1), np.zeros(len(cosines), bool)
    rows, columns = optimize.linear_sum_assignment(-np.maximum(cosines - NAMING, 0))
    is_close = cosines[rows, columns] >= NAMING
    best[rows[is_close]], is_named[rows[is_close]] = columns[is_close], True
    names = pd.Series(catalogue.index[best].astype(str))
    return pd.DataFrame(
        {
            "name": names.where(is_named & ~names.where(is_named).duplicated(), None),
            "match": names,
            "similarity": cosines[np.arange(len(best)), best],
        }
    )

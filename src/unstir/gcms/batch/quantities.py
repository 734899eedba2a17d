"""What the sample sheet adds to areas: ratios to a standard, the QCs' scatter, concentrations."""

import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.errors import InputError, listing
from unstir.io.samples import Samples
from unstir.io.tables import numeric_columns

log = logging.getLogger(__name__)

_FEWEST_FOR_SCATTER = 3  # runs
_LEAST_R2 = 0.9  # below which a compound does not follow the standards' levels
_DETECTION, _QUANTIFICATION = 3.3, 10.0  # standard deviations, as in ICH Q2
_CURVE = ["slope", "intercept", "r_squared", "lod", "loq", "lowest_level", "highest_level"]


class Design(NamedTuple):
    """By sample: its role, its place in the order of injection, and a standard's level."""

    roles: pd.Series
    order: pd.Series
    levels: pd.Series


def design_of(samples: Samples, decimal: str | None) -> Design:
    """Only QCs need an order, and only standards a level, and only if the sheet has the column."""
    roles = samples.sheet["role"]

    def numbers(name: str, role: str) -> pd.Series:
        values, cells = pd.Series(np.nan, roles.index), samples.optional_column(name)
        if cells is not None and (roles == role).any():
            given = cells.where((roles == role) | (name == "order"), "")
            given = given.str.replace(",", ".") if decimal != "." else given
            values[:] = numeric_columns(given.to_frame(), Path("The sample sheet"))[:, 0]
            if len(lacking := roles.index[(roles == role) & ~(values >= 0)]):
                raise InputError(
                    f"The sample sheet needs a {name!r} from 0 for {listing(lacking)}."
                )
        return values

    design = Design(roles, numbers("order", "qc"), numbers("level", "standard"))
    if design.levels.nunique() == 1:
        log.warning("The standards have one level only, so there is no calibration curve.")
    return design


def standard_row(compounds: pd.DataFrame, name: str) -> str:
    """The compound that a target's name, a library's, or its own stands for."""
    for names in (compounds["match"], compounds.index.to_series()):
        if len(rows := compounds.index[names.str.casefold() == name.casefold()]) == 1:
            return str(rows[0])
    raise InputError(
        f"No one compound is called {name!r}; list the internal standard in --targets, or give "
        "its row of compounds.csv."
    )


def ratios_to(
    row: str, areas: pd.DataFrame, detected: pd.DataFrame, roles: pd.Series
) -> pd.DataFrame:
    """A run that does not show the standard has no ratios."""
    standard = areas.loc[row].where(detected.loc[row])
    if len(lacking := roles.index[standard.isna() & (roles != "blank")]):
        log.warning("The internal standard was not found in %s: no ratios there.", listing(lacking))
    return areas / standard


def quality(responses: pd.DataFrame, design: Design) -> pd.DataFrame:
    """Each compound's scatter among the QCs, and their trend from the first run to the last."""
    table, pooled = pd.DataFrame(index=responses.index), responses.loc[:, design.roles == "qc"]
    mean = pooled.mean(axis=1).replace(0, np.nan)
    if pooled.shape[1] >= _FEWEST_FOR_SCATTER:
        table["qc_cv"] = pooled.std(axis=1) / mean
        if (order := design.order[pooled.columns]).nunique() > 1:
            places = (0 * pooled + order).sub((0 * pooled + order).mean(axis=1), axis=0)
            slopes = (places * pooled).sum(axis=1) / (places**2).sum(axis=1)
            table["qc_drift"] = slopes * (design.order.max() - design.order.min()) / mean
    return table


def calibrated(
    responses: pd.DataFrame, design: Design
) -> tuple[pd.DataFrame, pd.DataFrame] | tuple[None, None]:
    """The curves of the compounds that follow the standards' levels, and their concentrations."""
    levels = design.levels.dropna()
    if levels.nunique() < 2:
        return None, None
    blanks = responses.loc[:, design.roles == "blank"]
    scatter = blanks.std(axis=1).where(blanks.count(axis=1) >= _FEWEST_FOR_SCATTER, 0)
    rows = zip(responses[levels.index].to_numpy(), scatter, strict=True)
    lines = [_line(levels.to_numpy(), values, noise) for values, noise in rows]
    curves = pd.DataFrame(lines, responses.index, _CURVE, dtype=float)
    curves = curves[(curves["slope"] > 0) & (curves["r_squared"] >= _LEAST_R2)]
    if curves.empty:
        log.warning("No compound follows the standards' levels, so there are no concentrations.")
    net = responses.loc[curves.index].sub(curves["intercept"], axis=0)
    return curves, net.div(curves["slope"], axis=0).clip(lower=0)


def _line(levels: Array, values: Array, blanks_scatter: float) -> list[float]:
    """Weighted by one over the squared level, as an injection's error is a share of its amount."""
    levels, values = levels[np.isfinite(values)], values[np.isfinite(values)]
    if len(np.unique(levels)) < 2 or not np.ptp(values):
        return [np.nan] * len(_CURVE)
    lowest = levels[levels > 0].min()
    roots = lowest / np.maximum(levels, lowest)
    slope, intercept = np.polyfit(levels, values, 1, w=roots)
    misses = (((values - intercept - slope * levels) * roots) ** 2).sum()
    spread = (((values - np.average(values, weights=roots**2)) * roots) ** 2).sum()
    at_lowest = np.sqrt(misses / (len(levels) - 2)) if len(levels) > 2 else np.nan
    noise = np.fmax(at_lowest, blanks_scatter or np.nan) / (slope or np.nan)
    limits = _DETECTION * noise, _QUANTIFICATION * noise
    return [slope, intercept, 1 - misses / spread, *limits, lowest, levels.max()]

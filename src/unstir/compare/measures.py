"""Put each kind of measurement on a scale where a linear model holds, with what it rests on."""

from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from unstir.engine.arrays import Array
from unstir.errors import InputError
from unstir.results import BySample

_PRIOR_COUNT = 0.5  # added to a count, so that zero has a logarithm
_FEWEST_EVENTS = 3  # for a median
_FEWEST_COUNTS = 5  # of a gene in a type, in the mean of the samples
_DETECTION_QUANTILE = 0.05  # of all signals above zero; half of it stands in for less
_LEAST_RANGE = 100  # fold, below its highest value, that a part which no sample lacks can show
_FEWEST_TO_NORMALISE = 5  # parts; the median quotient of fewer would follow a real change


class Measure(NamedTuple):
    """Arrays are (n_features, n_samples).

    Attributes
    ----------
    keys : `part` and `feature`
    values
        On the model's scale, which `scale` names. NaN where a sample has none.
    shown
        In the units that users know, which `unit` names.
    counted
        How many cells or molecules each value rests on, if it rests on any.
    exposure
        For counts: what they were counted in, so that their expectation can be fitted.
    is_floored
        Where a detection limit stands in for the value.
    """

    name: Literal["abundance", "marker", "gene"]
    keys: pd.DataFrame
    values: Array
    scale: str
    shown: Array
    unit: str
    counted: Array | None = None
    exposure: Array | None = None
    is_floored: Array | None = None
    are_counts: bool = False  # whole events, as opposed to estimated shares of them

    @property
    def is_logged(self) -> bool:
        return self.name != "marker"

    def only(self, features: Array) -> "Measure":
        parts = (x[features] if isinstance(x, np.ndarray | pd.DataFrame) else x for x in self)
        return Measure._make(parts)


def measures_of(amounts: BySample) -> list[Measure]:
    table = amounts.abundance
    if (table < 0).any(axis=None) or np.isinf(table).any(axis=None):
        raise InputError("Amounts must be finite and not negative; give them before any logarithm.")
    abundance = _of_amounts(amounts) if amounts.unit in ("amount", "signal") else _shares(amounts)
    if amounts.features is None:
        return [abundance]
    within = _markers if amounts.feature_kind == "marker" else _genes
    return [abundance, within(amounts, amounts.features)]


def _keys(parts: pd.Index, features: pd.Index | None = None) -> pd.DataFrame:
    names = [parts.astype(str), [""] if features is None else features.astype(str)]
    return pd.MultiIndex.from_product(names, names=["part", "feature"]).to_frame(index=False)


def _shares(amounts: BySample) -> Measure:
    given = amounts.abundance.to_numpy(float).T
    sums = np.nansum(given, axis=0)
    shares = given / np.where(sums > 0, sums, np.nan)
    keys = _keys(amounts.abundance.columns)
    if amounts.unit == "count":
        return log_odds(keys, given, sums - given, are_counts=True)
    if amounts.totals is not None:
        totals = amounts.totals.to_numpy(float)
        return log_odds(keys, shares * totals, (1 - shares) * totals, are_counts=False)
    least = np.nanmin(shares, initial=1, where=shares > 0)  # as if it were one count
    measure = log_odds(keys, shares / least, (1 - shares) / least, are_counts=False)
    return measure._replace(counted=None, exposure=None)


def log_odds(keys: pd.DataFrame, hits: Array, misses: Array, are_counts: bool) -> Measure:
    """Such that small and large samples of one share have the same mean."""
    totals = np.where(hits + misses > 0, hits + misses, np.nan)
    if are_counts:
        values = _unbiased_log(hits, totals) - _unbiased_log(misses, totals)
    else:
        prior = _PRIOR_COUNT * totals / _mean(totals)[:, None]
        values = np.log2((hits + prior) / (misses + prior))
    percent, counted = 100 * hits / totals, np.minimum(hits, misses)
    scale, unit = "log2 odds", "% of sample"
    return Measure(
        "abundance", keys, values, scale, percent, unit, counted, totals, None, are_counts
    )


def _unbiased_log(counts: Array, totals: Array) -> Array:
    """Less the bias that the logarithm of a Poisson count has, at the share of all samples."""
    expected = totals * (_mean(counts) / _mean(totals))[:, None]
    logs, means, k = np.linspace(-30, 5, 351), np.logspace(-30, 5, 351, base=2), np.arange(100)
    chances = np.exp(special.xlogy(k, means[:, None]) - means[:, None] - special.gammaln(k + 1))
    bias = chances @ np.log2(k + _PRIOR_COUNT) - logs
    return np.asarray(
        np.log2(counts + _PRIOR_COUNT) - np.interp(np.log2(expected + 1e-9), logs, bias)
    )


def _of_amounts(amounts: BySample) -> Measure:
    given = amounts.abundance.to_numpy(float).T
    positive = np.where(given > 0, given, np.nan)
    if np.isnan(positive).all():
        raise InputError("No sample holds any amount above zero.")
    floor: Array = np.nanquantile(positive, _DETECTION_QUANTILE) / 2
    unit = "amount"
    if amounts.unit == "amount":  # parts may have units of their own
        floor = np.fmin(floor, np.fmin.reduce(positive, axis=1) / 2)[:, None]
    elif len(given) >= _FEWEST_TO_NORMALISE:
        given, unit = given / np.exp2(_log_quotients(np.log2(positive))), "normalised amount"
    # The weakest parts may lie under the others' limit altogether, and were still measured.
    own_floor = np.fmin(floor, np.fmax.reduce(given, axis=1)[:, None] / _LEAST_RANGE)
    floor = np.where((given == 0).any(axis=1)[:, None], floor, own_floor)
    values, keys = np.log2(np.maximum(given, floor)), _keys(amounts.abundance.columns)
    return Measure("abundance", keys, values, "log2", given, unit, is_floored=given < floor)


def _log_quotients(logs: Array) -> Array:
    """Each sample's median distance from the mean sample, among the features that most have."""
    n_present = (~np.isnan(logs)).sum(axis=1)
    common = logs[n_present >= np.median(n_present[n_present > 0])]
    centred = pd.DataFrame(common - _mean(common)[:, None])
    return np.asarray(centred.median().fillna(0))


def _by_feature(table: pd.DataFrame, amounts: BySample) -> Array:
    samples, parts = amounts.abundance.axes
    whole = table.reindex(pd.MultiIndex.from_product([samples, parts]))
    return np.asarray(whole.to_numpy(float).reshape(len(samples), -1).T)


def _markers(amounts: BySample, medians: pd.DataFrame) -> Measure:
    counted = np.repeat(amounts.abundance.to_numpy(float).T, medians.shape[1], axis=0)
    values = np.where(counted >= _FEWEST_EVENTS, _by_feature(medians, amounts), np.nan)
    # Where most samples lack a population, the rest hold strays, whose medians scatter wildly.
    values[np.isnan(values).mean(axis=1) > 0.5] = np.nan
    keys = _keys(amounts.abundance.columns, medians.columns)
    return Measure("marker", keys, values, "median", values, "median", counted)


def _genes(amounts: BySample, table: pd.DataFrame) -> Measure:
    if amounts.exposures is None:
        raise InputError("Rates of genes need the exposures that they were measured in.")
    rates, exposure = _by_feature(table, amounts), _by_feature(amounts.exposures, amounts)
    exposure[np.isnan(rates) | (exposure <= 0)] = np.nan
    is_tested = _mean(rates * exposure) >= _FEWEST_COUNTS
    prior = _PRIOR_COUNT / _mean(exposure)[:, None]
    # Rates are shares of a type's RNA, so a few genes' rise would be all others' fall.
    for part in np.arange(len(rates)).reshape(-1, table.shape[1]):
        if len(genes := part[is_tested[part]]) >= _FEWEST_TO_NORMALISE:
            sizes = np.exp2(_log_quotients(np.log2(rates[genes] + prior[genes])))
            rates[part] /= sizes
            exposure[part] *= sizes
    values = np.where(np.isnan(exposure), np.nan, np.log2(rates + prior))
    keys, unit = _keys(amounts.abundance.columns, table.columns), "per 10,000 counts of the type"
    measure = Measure("gene", keys, values, "log2", 1e4 * rates, unit, rates * exposure, exposure)
    return measure.only(is_tested)


def _mean(rows: Array) -> Array:
    """Of each row, without its NaNs and without numpy's warning of a row of them."""
    return np.asarray(pd.DataFrame(rows).mean(axis=1))

"""Test every feature of one measure: its weights, its shared variance, and the table of effects."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from unstir.compare.design import Design
from unstir.compare.linear import Fit, false_discovery_rates, moderate
from unstir.compare.measures import Measure, log_odds
from unstir.engine.arrays import Array
from unstir.engine.matrices.passes import evenly_spaced

LEVEL = 0.05  # the false discovery rate of a finding, and 1 - the intervals' coverage
POWER = 0.8  # of the smallest effect that is said to be within reach
_HALF_WEIGHTS = 2.0 ** np.arange(-2, 15)  # counts at which counting may make half of the variance
_FEATURES_FOR_WEIGHTS = 300
_FREEDOM_FOR_WEIGHTS = 4  # of the variances' prior while weights are chosen
_FEATURES_PER_COVARIATE = 25  # of the variances' prior


class Tests(NamedTuple):
    """`table` has a row for each feature and contrast, contrast after contrast."""

    table: pd.DataFrame
    half_weight: float | None
    prior_freedom: float


def tested(measure: Measure, design: Design) -> Tests:
    weights, half_weight = _weights(measure, design)
    fit = design.fit(measure.values, weights)
    spread = np.fmax.reduce(measure.shown, axis=1) - np.fmin.reduce(measure.shown, axis=1)
    is_testable = (fit.freedom > 0) & (spread > 0)
    variance, freedom = np.full((2, len(is_testable)), np.nan)
    prior_freedom = 0.0
    if is_testable.any():
        covariates = _covariates(measure.only(is_testable))
        variance[is_testable], freedom[is_testable], prior_freedom = moderate(
            fit.squares[is_testable], fit.freedom[is_testable], covariates
        )
    tables = [
        _effects(fit.coefficients[:, i], np.sqrt(variance * fit.unscaled[:, i]), freedom).assign(
            contrast=contrast, **_means(measure, design, i)
        )
        for i, contrast in enumerate(design.contrasts)
    ]
    keys = measure.keys.reset_index(drop=True).assign(measure=measure.name)
    table = pd.concat([keys.join(table) for table in tables], ignore_index=True)
    return Tests(table, half_weight, prior_freedom)


def _effects(effect: Array, error: Array, freedom: Array) -> pd.DataFrame:
    p = 2 * special.stdtr(freedom, -np.abs(effect) / error)
    distinct, places = np.unique(freedom, return_inverse=True)

    def quantile(level: float) -> Array:
        return np.asarray(special.stdtrit(distinct, level)[places])

    reach = error * quantile(1 - LEVEL / 2)
    # What a feature would need if it alone differed.
    alone = 1 - LEVEL / 2 / max(int(np.count_nonzero(~np.isnan(p))), 1)
    return pd.DataFrame(
        {
            "effect": effect,
            "lower": effect - reach,
            "upper": effect + reach,
            "p": p,
            "q": false_discovery_rates(p),
            "detectable": error * (quantile(alone) + quantile(POWER)),
        }
    )


def _means(measure: Measure, design: Design, contrast: int) -> dict[str, Array]:
    shown = pd.DataFrame(measure.shown)
    if design.is_trend:
        return {"baseline_mean": np.full(len(shown), np.nan), "mean": shown.mean(axis=1).to_numpy()}
    groups = design.by.cat.codes.to_numpy()
    levels = {"baseline_mean": 0, "mean": contrast + 1}
    return {name: shown.loc[:, groups == i].mean(axis=1).to_numpy() for name, i in levels.items()}


def _weights(measure: Measure, design: Design) -> tuple[Array, float | None]:
    """A value's variance is its feature's, times 1 + h / count; h is the most likely one."""
    if measure.counted is None:
        return np.ones_like(measure.values), None
    counted = np.nan_to_num(measure.counted)
    if measure.exposure is not None:
        # Observed counts would give high values more weight than low ones.
        exposure = np.nan_to_num(measure.exposure)
        rates = counted.sum(axis=1) / np.maximum(exposure.sum(axis=1), 1e-300)
        counted = exposure * rates[:, None]
    counted = np.maximum(counted, 1)
    some = evenly_spaced(len(counted), _FEATURES_FOR_WEIGHTS)

    def likelihood(half_weight: float) -> float:
        weights = 1 / (1 + half_weight / counted[some])
        fit = design.fit(measure.values[some], weights)
        return _restricted_likelihood(fit, np.where(np.isnan(measure.values[some]), 1, weights))

    half_weight = float(max(_HALF_WEIGHTS, key=likelihood))
    return 1 / (1 + half_weight / counted), half_weight


def _restricted_likelihood(fit: Fit, weights: Array) -> float:
    """With the coefficients and each feature's variance integrated out, less a constant."""
    is_used = (fit.freedom > 0) & (fit.squares > 1e-20)
    if not is_used.any():
        return 0.0
    squares, freedom = fit.squares[is_used], fit.freedom[is_used]
    prior = _FREEDOM_FOR_WEIGHTS * np.median(squares / freedom)
    terms = (
        (np.log(weights).sum(axis=1) - fit.log_determinant)[is_used]
        + _FREEDOM_FOR_WEIGHTS * np.log(prior)
        - (_FREEDOM_FOR_WEIGHTS + freedom) * np.log(prior + squares)
    )
    return float(terms.sum())


def _covariates(measure: Measure) -> Array | None:
    """What predicts a feature's variance: its level, and whether and how far it comes and goes."""
    level = np.nanmean(measure.values, axis=1)
    level = (level - level.mean()) / (level.std() or 1)
    columns = [level, level**2][: len(level) // _FEATURES_PER_COVARIATE]
    if measure.is_floored is not None and (is_sporadic := measure.is_floored.any(axis=1)).any():
        jump = np.nanmax(measure.values, axis=1) - np.nanmin(measure.values, axis=1)
        columns += [is_sporadic, is_sporadic * np.log1p(jump)]
    return np.column_stack(columns) if columns else None


def with_drivers(table: pd.DataFrame, shares: Measure, design: Design) -> pd.DataFrame:
    """Tell parts that change by themselves from those whose share only makes room.

    Most parts are taken to keep their ratios. Each part is tested again, against those alone.
    """
    table = table.assign(own_effect=np.nan, role="")
    if len(shares.keys) < 3:
        return table
    totals = shares.exposure if shares.exposure is not None else 1e6
    hits = shares.shown / 100 * totals
    for _, rows in table.groupby("contrast", sort=False):
        is_found = (rows["q"] < LEVEL).to_numpy()
        if not is_found.any():
            continue
        own = _against_steady(rows, hits, shares, design)
        holds = (own["q"] < LEVEL).to_numpy() & (own["effect"].to_numpy() / rows["effect"] > 0.5)
        is_own = is_found & holds
        rising = rows["effect"].to_numpy() > 0
        opposes = np.where(rising, (is_own & ~rising).any(), (is_own & rising).any())
        roles = np.select([is_own, is_found & opposes], ["drives", "follows"], "")
        table.loc[rows.index, "own_effect"] = own["effect"].to_numpy()
        table.loc[rows.index, "role"] = roles
    return table


def _against_steady(
    rows: pd.DataFrame, hits: Array, shares: Measure, design: Design
) -> pd.DataFrame:
    contrast = design.contrasts.index(rows["contrast"].iloc[0])
    logs = np.log2(hits + 0.5) - np.log2(np.nansum(hits, axis=0) + 0.5)
    change = design.fit(logs, np.ones_like(logs)).coefficients[:, contrast]
    # Those nearest to the median change: a majority, of which no large part can take over.
    distance = np.nan_to_num(np.abs(change - np.nanmedian(change)), nan=np.inf)
    distance[rows["p"].isna()] = np.inf
    is_steady = distance <= np.sort(distance)[np.isfinite(distance).sum() // 2]
    others = np.nansum(hits[is_steady], axis=0) - hits * is_steady[:, None]
    own = tested(log_odds(shares.keys, hits, others, shares.are_counts), design).table
    return own[own["contrast"] == design.contrasts[contrast]]

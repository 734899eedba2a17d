"""The tables of a batch, from its runs' measures."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.gcms.batch.fitting import Batch

_BLANK_SHARE = 1 / 3  # of its largest area anywhere, from which a compound is flagged


class Tables(NamedTuple):
    """As `Analysis` has them."""

    compounds: pd.DataFrame
    areas: pd.DataFrame
    detected: pd.DataFrame
    peaks: pd.DataFrame


def tabulated(batch: Batch, is_blank: pd.Series) -> Tables:
    runs, minutes, _ = batch
    names, samples, blanks = runs[0].compounds.index, is_blank.index, is_blank.to_numpy()
    peaks = pd.concat([run.compounds for run in runs], keys=samples).reset_index()
    peaks.loc[peaks["cut"], ["area", "quant_area"]] = np.nan

    def by_run(column: str) -> Array:
        return np.asarray(peaks[column].to_numpy().reshape(len(runs), -1).T)

    areas, known = by_run("area"), np.nan_to_num(by_run("area"))
    detected = by_run("detected")
    merits = (known + 1e-9 * by_run("height")) * np.where(blanks, 1e-12, 1)
    largest = merits.argmax(axis=1)
    compounds = peaks.iloc[largest * len(names) + np.arange(len(names)), 2:].set_axis(names)
    compounds = compounds.drop(columns="detected")
    if len(runs) > 1:
        shift = minutes - compounds["rt_min"]
        for column in ("rt_min", "start_min", "end_min"):
            compounds[column] += shift
        compounds["largest_in"] = samples[largest]
        compounds["n_detected"] = detected[:, ~blanks].sum(axis=1)
    if blanks.any():
        compounds["blank_share"] = known[:, blanks].max(axis=1) / (known.max(axis=1) + 1e-300)
        compounds["in_blank"] = compounds["blank_share"] >= _BLANK_SHARE
    order = np.arange(len(peaks)).reshape(len(runs), -1).T.ravel()
    peaks = peaks[["compound", *peaks.columns.drop("compound")]].iloc[order].reset_index(drop=True)
    amounts, shown = (pd.DataFrame(x, names, [*samples]) for x in (areas, detected))
    return Tables(compounds, amounts, shown, peaks)

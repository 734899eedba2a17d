"""Read the table of compounds that are to be measured in every run."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from unstir.errors import InputError, listing
from unstir.gcms.identification.retention import Ladder
from unstir.gcms.joint.targeting import Target
from unstir.gcms.reading.run import HIGHEST_MASS, nominal_mass
from unstir.io.tables import numeric_columns, read_cells

_HEADINGS = {
    "name": ("name", "compound", "target"),
    "rt_min": ("rt_min", "rt", "minutes", "retention_time"),
    "ri": ("ri", "retention_index"),
    "spectrum": ("spectrum",),
    "ions": ("ions", "mz", "m_z"),
}
_NUMBER = r"\d+\.?\d*(?:[eE][-+]?\d+)?"


def read_targets(
    source: str | Path | pd.DataFrame, ladder: Ladder | None, decimal: str | None
) -> list[Target]:
    """A row has a name, a time or an index, and a spectrum or ions."""
    if isinstance(source, pd.DataFrame):
        cells, where = source.astype("string").fillna("").astype(object), "The table of targets"
    else:
        cells, where = read_cells(Path(source), decimal=decimal), str(source)
    found = {re.sub(r"\W+", "_", str(name).lower()).strip("_"): name for name in cells}
    table = pd.DataFrame("", cells.index, list(_HEADINGS))
    for column, spellings in _HEADINGS.items():
        for spelling in found.keys() & spellings:
            table[column] = cells[found[spelling]].str.strip()
    names = table["name"]
    if not len(table) or (names == "").any():
        raise InputError(f"{where} needs a row for each target, with its 'name'.")
    if names.duplicated().any():
        raise InputError(f"{where} lists {listing(names[names.duplicated()])} twice.")
    table.attrs = cells.attrs
    minutes, indices = numeric_columns(table[["rt_min", "ri"]], Path(where)).T
    if ladder is not None:
        minutes = np.where(np.isnan(minutes), ladder.minutes_at(indices), minutes)
    if (is_lost := ~np.isfinite(minutes)).any():
        raise InputError(
            f"{where} has no time for {listing(names[is_lost])}; give 'rt_min', or an 'ri' that "
            "lies on a --ladder."
        )
    rows = zip(names, minutes.tolist(), table["spectrum"], table["ions"], strict=True)
    return [Target(name, time, *_ions(a, b, f"{where}: {name!r}")) for name, time, a, b in rows]


def _ions(spectrum: str, ions: str, where: str) -> tuple[np.ndarray, np.ndarray | None]:
    """Masses and heights: first those listed as `ions`, then the others from the tallest down."""
    pairs = np.array(re.findall(rf"({_NUMBER})\s*:\s*({_NUMBER})", spectrum), float).reshape(-1, 2)
    if 2 * len(pairs) != len(re.findall(_NUMBER, spectrum)) or ":" in ions:
        raise InputError(f"{where} needs a 'spectrum' like 73:999 147:250, or 'ions' like 73 147.")
    heights = pd.Series(pairs[:, 1]).groupby(nominal_mass(pairs[:, 0])).sum()
    heights = heights[heights > 0].sort_values(ascending=False, kind="stable")
    listed = nominal_mass(np.array(re.findall(_NUMBER, ions), float))
    masses = pd.unique(np.concatenate([listed, heights.index.to_numpy(np.int64)]))
    if not (len(masses) and masses.min() > 0 and masses.max() < HIGHEST_MASS):
        raise InputError(
            f"{where} needs a 'spectrum' or 'ions', with m/z from 1 to {HIGHEST_MASS}."
        )
    if len(heights) and len(masses) > len(heights):
        raise InputError(f"{where} has 'ions' that its 'spectrum' lacks.")
    return masses, heights[masses].to_numpy() if len(heights) else None

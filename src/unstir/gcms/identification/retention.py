"""Retention indices from a ladder of n-alkanes or of fatty acid methyl esters (FAMEs)."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.errors import InputError
from unstir.gcms.compounds.deconvolution import Deconvolution, deconvolve
from unstir.gcms.reading.run_tables import count_masses, units_per_minute
from unstir.io.files import file_kind
from unstir.io.tables import numeric_columns, read_cells

log = logging.getLogger(__name__)

_TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods")
_FEWEST_RUNGS = 3  # any two compounds of a series would make a ladder
# A column is sought by each pattern in turn, the least ambiguous first.
_TIME_COLUMNS = (r"^r\.?t(?![a-z])|time", r"^rt(?!i\b)|\b(min|minutes|sec|seconds)\b")
_INDEX_COLUMNS = (
    r"^(l?ri|rti|ki)(?![a-z])|ret.*ind|kovats",
    r"(?<!hydro)carbon|^c$|^n$",
    r"alkane|fame|hydrocarbon",
    r"index|^num(ber)?$",
)


@dataclass(frozen=True)
class Ladder:
    """Times, in minutes, at which the retention index is known."""

    minutes: Array
    indices: Array
    kind: str = "given"

    def __post_init__(self) -> None:
        rungs = np.array([self.minutes, self.indices])
        if len(self.minutes) < 2 or not (np.isfinite(rungs).all() and (np.diff(rungs) > 0).all()):
            raise InputError("A ladder needs two or more rungs whose index rises with their time.")

    def index_at(self, minutes: Array) -> Array:
        """Linear between rungs, and for one more step at each end; NaN beyond that."""
        return _along(minutes, self.minutes, self.indices)

    def minutes_at(self, indices: Array) -> Array:
        """The inverse of `index_at`."""
        return _along(indices, self.indices, self.minutes)


def _along(values: Array, *rungs: Array) -> Array:
    given, wanted = (np.concatenate([[2 * x[0] - x[1]], x, [2 * x[-1] - x[-2]]]) for x in rungs)
    return np.asarray(np.interp(values, given, wanted, left=np.nan, right=np.nan))


class _Series(NamedTuple):
    kind: str
    is_member: Callable[[pd.DataFrame], Array]  # of spectra that sum to 1
    extra_mass: int  # the molecular mass less 14 for each carbon that the index counts


def _share(spectra: pd.DataFrame, masses: list[int]) -> Array:
    return np.asarray(spectra.reindex(columns=masses, fill_value=0).sum(axis=1))


def _is_alkane(spectra: pd.DataFrame) -> Array:
    is_led = np.isin(spectra.idxmax(axis=1), [43, 57, 71, 85])
    return np.asarray(is_led & (_share(spectra, list(range(43, 160, 14))) > 0.4))


def _is_fame(spectra: pd.DataFrame) -> Array:
    is_led = np.isin(spectra.idxmax(axis=1), [74, 87])
    return np.asarray(is_led & (_share(spectra, [74, 87]) > 0.15) & (_share(spectra, [87]) > 0.04))


_SERIES = (_Series("alkanes", _is_alkane, 2), _Series("FAMEs", _is_fame, 46))


def read_ladder(path: str | Path, decimal: str | None = None) -> Ladder:
    """Read a run of the ladder, or a table of its times with their indices or carbon numbers.

    Parameters
    ----------
    path
        A run of n-alkanes or FAMEs, or a table with the columns `rt_min` and `ri` or `carbons`.
    decimal
        A table's decimal mark, "." or ",", where the table leaves it in doubt.

    Returns
    -------
    Ladder
        The times at which the retention index is known.
    """
    path = Path(path)
    if file_kind(path) in _TABLES and count_masses(table := read_cells(path, decimal=decimal)) < 2:
        return _ladder_of_table(table, path)
    return find_ladder(deconvolve(path))


def _ladder_of_table(table: pd.DataFrame, path: Path) -> Ladder:
    def column(patterns: tuple[str, ...]) -> str | None:
        names = (x for pattern in patterns for x in table if re.search(pattern, x, re.IGNORECASE))
        return next(names, None)

    time, index = column(_TIME_COLUMNS), column(_INDEX_COLUMNS)
    if time is None or index is None:
        raise InputError(f"{path} needs the columns 'rt_min' and either 'ri' or 'carbons'.")
    table[index] = table[index].str.replace(r"^(n-?)?[Cc] ?|:0$", "", regex=True)
    values = numeric_columns(table[[time, index]], path)
    if n_left := int(np.isnan(values).any(axis=1).sum()):
        log.warning("%s: %d rungs without a time or an index were left out.", path, n_left)
    values = values[~np.isnan(values).any(axis=1)]
    times, indices = values[np.argsort(values[:, 0])].T
    in_carbons = indices.max(initial=0) < 100
    if in_carbons and indices.min(initial=5) < 5 and not re.search("carbon", index, re.IGNORECASE):
        raise InputError(f"{path}: {index!r} seems to count rows; add a column 'ri' or 'carbons'.")
    try:
        return Ladder(times / units_per_minute(time), indices * (100 if in_carbons else 1))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def find_ladder(result: Deconvolution) -> Ladder:
    """Recognise the ladder in a run by its spectra, and number it by its molecular ions.

    Parameters
    ----------
    result
        The deconvolution of a run of n-alkanes or FAMEs.

    Returns
    -------
    Ladder
        Its index is 100 for each carbon of the alkane, or of the FAME's acid.
    """
    areas, ladders = result.compounds["area"].to_numpy(), []
    for series in _SERIES if len(areas) else ():
        members = np.flatnonzero(series.is_member(result.spectra))
        if len(members) < _FEWEST_RUNGS:
            continue
        members = members[areas[members] > 0.05 * np.sort(areas[members])[-_FEWEST_RUNGS]]
        minutes = result.compounds["rt_min"].to_numpy()[members]
        carbons = np.array([_carbons(result.spectra.iloc[k], series.extra_mass) for k in members])
        rungs = _longest_rise(carbons, areas[members])
        if len(rungs) >= _FEWEST_RUNGS:
            rungs = _with_unnumbered(rungs, minutes, carbons, areas[members])
            ladder = Ladder(minutes[rungs], 100.0 * carbons[rungs], series.kind)
            ladders.append((areas[members[rungs]].sum(), ladder))
    if not ladders:
        raise InputError(
            f"{result.name} shows no ladder of alkanes or FAMEs with molecular ions to number it "
            "by; give a table with the columns 'rt_min' and 'carbons' instead."
        )
    return max(ladders, key=lambda item: item[0])[1]


def _carbons(spectrum: pd.Series, extra_mass: int) -> int:
    """From the heaviest clear ion, if that is a molecular ion of the series; else 0."""
    masses, heights = spectrum.index.to_numpy(), spectrum.to_numpy() / spectrum.max()
    for j in np.flatnonzero((masses % 14 == extra_mass % 14) & (heights > 3e-4))[::-1]:
        # Fragments of this mass are isotopes or small companions of the next lighter ions.
        rivals = heights[(masses >= masses[j] - 2) & ~np.isin(masses - masses[j], (0, 1, 2))]
        if heights[j] > 2 * rivals.max(initial=0) and masses[j] > 90:
            return int(masses[j] - extra_mass) // 14
    return 0


def _longest_rise(carbons: Array, areas: Array) -> list[int]:
    """The numbered members, with carbons rising in time, that hold the most signal."""
    chains: list[tuple[float, list[int]]] = [(0.0, [])]
    for k in np.flatnonzero(carbons).tolist():
        total, chain = max(c for c in chains if not c[1] or carbons[c[1][-1]] < carbons[k])
        chains.append((total + np.sqrt(areas[k]), [*chain, k]))
    return max(chains)[1]


def _with_unnumbered(rungs: list[int], minutes: Array, carbons: Array, areas: Array) -> list[int]:
    """Number, in place, tall members without a molecular ion that fall on the ladder's steps."""
    stride, least = int(np.gcd.reduce(np.diff(carbons[rungs]))), 0.2 * areas[rungs].min()
    rest = [k for k in np.flatnonzero(carbons == 0).tolist() if areas[k] > least]
    for k in sorted(rest, key=lambda k: np.abs(minutes[rungs] - minutes[k]).min()):
        nearest = sorted(rungs, key=lambda j: abs(minutes[j] - minutes[k]))[:3]
        guess = np.polyfit(minutes[nearest] - minutes[k], carbons[nearest], 2)[-1]
        steps = (guess - carbons[nearest[0]]) / stride
        carbon = carbons[nearest[0]] + stride * round(steps)
        is_in_order = ((carbons[rungs] - carbon) * (minutes[rungs] - minutes[k]) > 0).all()
        if abs(round(steps)) == 1 and abs(steps - round(steps)) < 0.25 and is_in_order:
            carbons[k], rungs = carbon, sorted([*rungs, k])
    return rungs

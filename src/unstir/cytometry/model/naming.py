"""Phenotypes such as "CD3+ CD4+ CD8-", and cell types from a table of definitions."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from unstir.cytometry.reading.channels import find_channels, spelling
from unstir.cytometry.reading.fcs import Channel
from unstir.errors import InputError, listing
from unstir.io.tables import read_cells

log = logging.getLogger(__name__)

UNKNOWN = "unknown"
_SPELLINGS = {
    "hi": ["hi", "high", "+", "++", "pos", "positive", "bright", "1", "+1", "1.0"],
    "lo": ["lo", "low", "-", "\u2212", "\u2013", "neg", "negative", "-1", "-1.0"],
    "dim": ["dim", "mid", "int"],
    "dc": ["dc", "", "any", "na", "nan", "none", "<na>", "0", "0.0"],
}
_MEANINGS = {word: meaning for meaning, words in _SPELLINGS.items() for word in words}
_NAME_HEADINGS = ("name", "celltype", "newcluster")
_SIGNS = {"hi": "+", "lo": "-", "dim": "dim"}

Definitions = list[tuple[str, dict[str, str]]]  # a cell type, and the level of each marker it tests


@dataclass(frozen=True)
class CellTypes:
    """`definitions` include their `parents`' tests. `by_hand` names populations, by number."""

    definitions: Definitions = field(default_factory=list)
    parents: dict[str, str] = field(default_factory=dict)
    by_hand: dict[int, str] = field(default_factory=dict)

    @property
    def all_names(self) -> list[str]:
        names = [*(name for name, _ in self.definitions), *self.by_hand.values()]
        return list(dict.fromkeys([*names, UNKNOWN])) if names else []

    def name_of(self, population: int, levels: dict[str, str]) -> str:
        """The definition that fits and tests the most markers; among equals, the first."""
        if population in self.by_hand:
            return self.by_hand[population]
        fitting = [pair for pair in self.definitions if pair[1].items() <= levels.items()]
        return max(fitting, key=lambda pair: len(pair[1]))[0] if fitting else UNKNOWN


def lineage(name: str, parents: Mapping[str, str]) -> list[str]:
    """A type and those that it lies within, the widest last."""
    names = [name]
    while names[-1] in parents:
        if parents[names[-1]] in names:
            raise InputError(f"The cell type {names[-1]!r} lies within itself; check its parent.")
        names.append(parents[names[-1]])
    return names


def level_name(level: int, n_cutoffs: int) -> str:
    """Below all cutoffs is "lo", above all is "hi", and between is "dim". No cutoff gives ""."""
    if level < 0 or not n_cutoffs:
        return ""
    return "lo" if level == 0 else "hi" if level == n_cutoffs else "dim"


def phenotype(levels: dict[str, str]) -> str:
    return " ".join(marker + _SIGNS[level] for marker, level in levels.items() if level)


def parse_definitions(table: pd.DataFrame | str | Path, channels: Sequence[Channel]) -> CellTypes:
    """Read a table with a row per cell type and a column per marker. Labels name the markers."""
    source = "The table of cell types"
    if not isinstance(table, pd.DataFrame):
        source, table = str(table), read_cells(Path(table))
    is_parent = np.array([spelling(str(name)) == "parent" for name in table.columns], bool)
    above = table.loc[:, is_parent].astype("string").fillna("").to_numpy()
    table = _by_cell_type(table.loc[:, ~is_parent], channels, source)
    rows = zip(map(str, table.index), above, strict=True)
    parents = {name: cell.strip() for name, cells in rows for cell in cells[:1] if cell.strip()}
    found = [find_channels(str(name), channels) for name in table.columns]
    names = [channels[j[0]].label if len(j) == 1 else None for j in found]
    if not any(names):
        known = listing(channel.label for channel in channels)
        raise InputError(f"{source} needs a row per type and a column per marker, such as {known}.")
    words = {str(cell).strip().removesuffix(".0") for cell in table.to_numpy().flat}
    if words - {"", "nan"} == {"0", "1"}:
        raise InputError(f"{source}: 0 may mean lo or don't care here; write hi, lo or dc.")
    definitions = []
    for cell_type, *cells in table.itertuples(name=None):
        tests = {}
        for heading, name, cell in zip(table.columns, names, cells, strict=True):
            if (meaning := _meaning(cell)) is None:
                raise InputError(
                    f"{source}: row {cell_type!r}, column {heading!r} holds {cell!r}; "
                    "write hi, lo, dim or dc."
                )
            if meaning != "dc":
                tests[name or str(heading)] = meaning
        definitions.append((str(cell_type), tests))
    return CellTypes(_with_inherited(definitions, parents, source), parents)


def parse_names(names: Any, n_populations: int) -> dict[int, str]:
    """From a dict, a Series, or a table of populations' numbers and their names."""
    if isinstance(names, str | Path):
        names = read_cells(Path(names))
    if isinstance(names, pd.DataFrame):
        table = names.reset_index() if names.shape[1] < 2 else names
        column = next((c for c in table if spelling(str(c)) in _NAME_HEADINGS), table.columns[1])
        names = table[column].set_axis(table.iloc[:, 0])
    found: dict[int, str] = {}
    for number, name in names.items():
        if not (str(number).isdecimal() and int(number) < n_populations) or int(number) in found:
            raise InputError(
                f"Names need a row for each population, whose number from 0 to {n_populations - 1} "
                f"comes first and once; {number!r} does not fit."
            )
        found[int(number)] = "" if pd.isna(name) else str(name).strip()
    return {number: name for number, name in found.items() if name}


def _with_inherited(definitions: Definitions, parents: dict[str, str], source: str) -> Definitions:
    if unknown := {*parents.values()} - {name for name, _ in definitions}:
        raise InputError(f"{source} has no row for the parent {listing(sorted(unknown))}.")
    whole = []
    for name, tests in definitions:
        ways = [tests]  # a parent that has several rows can be met in several ways
        for parent in lineage(name, parents)[1:]:
            rows = [own for other, own in definitions if other == parent]
            ways = [own | way for way in ways for own in rows if own | way == way | own]
        if not ways:
            raise InputError(f"{source}: {name!r} contradicts its parent {parents[name]!r}.")
        whole += [(name, way) for way in ways]
    return whole


def _meaning(cell: object) -> str | None:
    return _MEANINGS.get(str(cell).strip().casefold())


def _by_cell_type(table: pd.DataFrame, channels: Sequence[Channel], source: str) -> pd.DataFrame:
    """The first column of free text names the types. Further ones are remarks."""
    is_text = [
        not find_channels(str(name), channels) and not any(_meaning(c) in _SIGNS for c in cells)
        for name, cells in table.items()
    ]
    if isinstance(table.index, pd.RangeIndex):
        names = table.iloc[:, is_text.index(True)] if any(is_text) else [""]
        if not all(str(name).strip() for name in names):
            raise InputError(f"{source} needs a column that names every cell type.")
        table = table.set_axis(names)
    return table.loc[:, [not flag for flag in is_text]]


def warn_of_untestable(definitions: Definitions, with_cutoff: Sequence[str]) -> None:
    blocked = {name: tests.keys() - with_cutoff for name, tests in definitions}
    if markers := set().union(*blocked.values()):
        log.warning(
            "No population can be called %s, as %s is not among the markers or has no cutoff.",
            listing(name for name in blocked if blocked[name]),
            listing(sorted(markers)),
        )

"""Phenotypes such as "CD3+ CD4+ CD8-", and cell types from a table of definitions."""

import logging
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from unstir.cytometry.reading.channels import find_channels
from unstir.cytometry.reading.fcs import Channel
from unstir.engine.arrays import Array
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
_SIGNS = {"hi": "+", "lo": "-", "dim": "dim"}

Definitions = list[tuple[str, dict[str, str]]]  # a cell type, and the level of each marker it tests


def level_names(levels: Array, n_cutoffs: Sequence[int]) -> list[str]:
    """Below all cutoffs is "lo", above all is "hi", and between is "dim". No cutoff gives ""."""
    return [
        "" if not n else "lo" if level == 0 else "hi" if level == n else "dim"
        for level, n in zip(levels, n_cutoffs, strict=True)
    ]


def phenotype(levels: dict[str, str]) -> str:
    return " ".join(marker + _SIGNS[level] for marker, level in levels.items() if level)


def parse_definitions(table: pd.DataFrame | str | Path, channels: Sequence[Channel]) -> Definitions:
    """Read a table with a row per cell type and a column per marker. Labels name the markers."""
    source = "The table of cell types"
    if not isinstance(table, pd.DataFrame):
        source, table = str(table), read_cells(Path(table))
    table = _by_cell_type(table, channels, source)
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
    return definitions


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


def cell_type(levels: dict[str, str], definitions: Definitions) -> str:
    """The definition that fits and tests the most markers; among equals, the first."""
    fitting = [(name, tests) for name, tests in definitions if tests.items() <= levels.items()]
    return max(fitting, key=lambda pair: len(pair[1]))[0] if fitting else UNKNOWN

"""Tables that go with the counts: labels, positions, cell counts, neighbours and gene lists."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from unstir.engine.arrays import Array, Matrix
from unstir.errors import InputError, listing
from unstir.io.files import file_kind
from unstir.io.numbers import looks_numeric
from unstir.io.tables import numeric_columns, read_numbers, read_table
from unstir.spatial.from_anndata import SECTION_COLUMNS, column_of

log = logging.getLogger(__name__)

Source: TypeAlias = Path | pd.DataFrame | pd.Series

_LABEL_COLUMN = r"cell.?type|^labels?$|annotation|^type$|^cluster$|^ident$"
_AXES = [
    ("pxl_col_in_fullres", "pxl_row_in_fullres"),
    ("x", "y"),
    ("imagecol", "imagerow"),
    ("x_centroid", "y_centroid"),
    ("center_x", "center_y"),
    ("xcoord", "ycoord"),
    ("array_col", "array_row"),
    ("col", "row"),
]
_SPACE_RANGER = ["in_tissue", "array_row", "array_col", "pxl_row_in_fullres", "pxl_col_in_fullres"]


class Joined(NamedTuple):
    """A table in the order of the rows of a matrix; rows that it lacks hold ""."""

    table: pd.DataFrame
    name: str
    orientation: int  # which of the candidate row names it matched
    has_header: bool


def join(source: Source, candidates: Sequence[pd.Index], what: str) -> Joined:
    """Match a table to row names by the column that holds most of them, or else by position."""
    name = str(source) if isinstance(source, Path) else f"The table of {what}"
    has_header = True
    if isinstance(source, Path):
        table = read_table(source, header=None)
        has_header = table.columns[0] != "1"
        if any(rows.isin(table.columns).any() for rows in candidates) and table.shape[1] < 50:
            table, has_header = read_table(source, header=False), file_kind(source) == ".parquet"
    else:
        table = pd.DataFrame(source).astype("string").fillna("").astype(object).rename(columns=str)
        if not isinstance(source.index, pd.RangeIndex):
            table.insert(0, "", source.index.astype(str), allow_duplicates=True)
    cells = table.to_numpy()
    overlaps = [[rows.isin(column).sum() for column in cells.T] for rows in candidates]
    orientation, key = divmod(int(np.argmax(overlaps)), table.shape[1])
    rows, matched = candidates[orientation], np.max(overlaps)
    ids = pd.Index(cells[:, key])
    # Numbers may match rows that are merely numbered, by chance.
    if not matched or (looks_numeric(ids[0]) and ids.has_duplicates):
        return _by_position(source, table, candidates, name, what)
    table = table.iloc[:, np.arange(table.shape[1]) != key]
    if not ids.equals(rows):
        table = _reordered(table, ids, rows, name)
    return Joined(table, name, orientation, has_header)


def _reordered(table: pd.DataFrame, ids: pd.Index, rows: pd.Index, name: str) -> pd.DataFrame:
    if len(repeated := ids[ids.duplicated() & ids.isin(rows)].union(rows[rows.duplicated()])):
        raise InputError(f"{name} cannot be matched, as {listing(repeated)} names several rows.")
    known = ids.isin(rows)
    return table[known].set_axis(ids[known]).reindex(rows, fill_value="")


def _by_position(
    source: Source, table: pd.DataFrame, candidates: Sequence[pd.Index], name: str, what: str
) -> Joined:
    first = table.iloc[:, 0]
    has_names = table.shape[1] > 1 and first.is_unique and not looks_numeric(first.iloc[0])
    lengths = [len(rows) for rows in candidates]
    if isinstance(source, Path) and not has_names and len(table) + 1 in lengths:
        whole = read_table(source, header=False)
        if whole.iloc[0, 0] in first.to_numpy():
            return Joined(whole, name, lengths.index(len(whole)), False)
    if has_names or len(table) not in lengths or table.columns[0] == "":
        raise InputError(
            f"{name} does not fit the counts: it has {len(table):,} rows that start "
            f"{listing(first, 2)}, but {what} are needed for {listing(candidates[0], 2)}."
        )
    return Joined(table, name, lengths.index(len(table)), True)


def labels_in(joined: Joined, column: str | None) -> Array:
    table = joined.table
    if column is None and table.shape[1] > 1:
        named = table.columns[table.columns.str.contains(_LABEL_COLUMN, case=False)]
        if len(named) != 1:
            raise InputError(
                f"{joined.name} has the columns {listing(table.columns, 12)}; "
                "say which holds the labels with --label-column."
            )
        column = named[0]
    if table.shape[1] == 0:
        raise InputError(f"{joined.name} names cells but has no column of labels.")
    labels = table.iloc[:, 0] if column is None else column_of(table, column, joined.name)
    return np.asarray(labels, object)


def positions_in(joined: Joined) -> tuple[Array, Array | None, pd.DataFrame]:
    """Coordinates, the slide of each spot if the table says, and the table's columns."""
    table = joined.table
    if not joined.has_header and table.shape[1] == len(_SPACE_RANGER):
        table = table.set_axis(_SPACE_RANGER, axis=1)
    names = {name.lower(): name for name in table.columns}
    sections = next((np.asarray(table[names[n]]) for n in SECTION_COLUMNS if n in names), None)
    axes = next(([names[x], names[y]] for x, y in _AXES if x in names and y in names), None)
    if axes is None:
        axes = [name for name in table.columns if name.lower() not in SECTION_COLUMNS]
        if len(axes) != 2:
            raise InputError(
                f"{joined.name} has the columns {listing(table.columns, 8)}; "
                "call the two with the positions x and y."
            )
    elif "x" in names and "z" in names:
        axes.append(names["z"])
    coordinates = numeric_columns(table[axes], Path(joined.name))
    coordinates[~np.isfinite(coordinates).all(axis=1)] = np.nan
    if unplaced := int(np.isnan(coordinates[:, 0]).sum()):
        log.warning(
            "%s gives no position for %d spots; they are not mapped.", joined.name, unplaced
        )
    return coordinates, sections, table


def read_adjacency(source: Path | pd.DataFrame, spots: pd.Index) -> Matrix:
    """A spots x spots table, matched by name if it has names."""
    frame = (
        read_numbers(source) if isinstance(source, Path) else source.rename(index=str, columns=str)
    )
    if frame.shape[0] != frame.shape[1]:
        raise InputError(
            f"The adjacency is {frame.shape[0]} x {frame.shape[1]}; it must be square."
        )
    if all(axis.is_unique and spots.isin(axis).all() for axis in frame.axes):
        frame = frame.loc[spots, spots]
    elif frame.index.is_unique and spots.isin(frame.index).all():  # R alters only column names
        order = frame.index.get_indexer(spots)
        frame = frame.iloc[order, order]
    elif not frame.index.str.isdigit().all():
        raise InputError(f"The adjacency lacks the spots {listing(spots.difference(frame.index))}.")
    return sparse.csr_array(frame.to_numpy(np.float32))


def read_genes(path: Path) -> list[str]:
    names = read_table(path, header=False).to_numpy().ravel()
    headings = ("", "x", "gene", "genes", "symbol")
    return [name for name in names if name.lower() not in headings and not name.isdigit()]

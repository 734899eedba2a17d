"""Tables that go with the counts: labels, positions, cell counts, neighbours and gene lists."""

import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from unstir.engine.arrays import Array, Matrix
from unstir.errors import InputError, listing
from unstir.io.tables import (
    MISSING,
    as_text,
    heads_names,
    looks_numeric,
    numeric_columns,
    read_cells,
    read_table,
    with_index_as_columns,
)
from unstir.spatial.data.reference import MOST_TYPES
from unstir.spatial.reading.from_anndata import SECTION_COLUMNS, axes_of, column_of, points_of

log = logging.getLogger(__name__)

Source: TypeAlias = Path | pd.DataFrame | pd.Series

_LABEL_COLUMN = r"cell.?type|^labels?$|annotation|^type$|^cluster$|^ident$"
_SPACE_RANGER = ["in_tissue", "array_row", "array_col", "pxl_row_in_fullres", "pxl_col_in_fullres"]


class Joined(NamedTuple):
    """A table in the order of the rows of a matrix; rows that it lacks hold ""."""

    table: pd.DataFrame
    name: str
    orientation: int  # which of the candidate row names it matched
    has_header: bool
    is_by_name: bool = True


def join(
    source: Source, candidates: Sequence[pd.Index], what: str, decimal: str | None = None
) -> Joined:
    """Match a table to row names by the column that holds most of them, or else by position."""
    name = str(source) if isinstance(source, Path) else f"The table of {what}"
    has_header = True
    if isinstance(source, Path):
        table = read_cells(source, header=False, decimal=decimal)
        if has_header := table.attrs["has_header"] or _starts_with_header(table, candidates):
            table = (
                table if table.attrs["has_header"] else table[1:].set_axis(table.iloc[0], axis=1)
            )
    else:
        given = pd.DataFrame(source).convert_dtypes()
        table = as_text(with_index_as_columns(given)).map(str.strip).rename(columns=str)
        if table.shape[1] > given.shape[1]:  # an index names rows, whatever it is called
            table.columns = ["", *table.columns[1:]]
    if table.empty:
        raise InputError(f"{name} is empty.")
    is_numbered = _starts_with_row_numbers(table)
    matched, orientation, key, ids, rows = _best_match(table, candidates, is_numbered)
    # Numbers may match rows that are merely numbered, by chance.
    is_chance = looks_numeric(ids[0]) and (ids.has_duplicates or table.shape[1] == 1)
    is_offset = is_numbered and key == 0 and matched < len(ids) == len(rows)
    if not matched or is_chance or is_offset:
        table = _without_row_numbers(table, candidates) if is_numbered else table
        return Joined(table, name, _by_position(table, candidates, name, what), has_header, False)
    first, last = table.columns[0], table.columns[-1]
    if key == 0 and first and not (last or heads_names(first)) and table.iloc[:, -1].all():
        raise InputError(f"{name} has one heading too few; give each column its own.")
    is_kept = np.arange(table.shape[1]) != key
    is_kept[0] &= not (is_numbered and table.shape[1] > 2)
    table = table.iloc[:, is_kept]
    if not ids.equals(rows):
        table = _reordered(table, ids, rows, name)
    return Joined(table, name, orientation, has_header)


def _starts_with_header(cells: pd.DataFrame, candidates: Sequence[pd.Index]) -> bool:
    """A first row is none if it names a spot, is numbers, or is a label that is needed."""
    first, below = cells.iloc[0], cells.iloc[1:]
    if not first.iloc[0] or any(map(heads_names, first)):
        return True
    words = pd.Index([cell for cell in first if not looks_numeric(cell)], object)
    if len(words) <= 1 and len(words) < len(first):  # pandas heads a lone column "0"
        return list(first) == [str(j) for j in range(len(first))] and any(
            len(rows) == len(below) for rows in candidates
        )
    if any(_loosely(rows).isin(_loosely(pd.Index(first))).any() for rows in candidates):
        return False
    is_needed = any(len(rows) == len(cells) for rows in candidates)
    return not (is_needed and first.iloc[0] in below.iloc[:, 0].to_numpy())


def _starts_with_row_numbers(table: pd.DataFrame) -> bool:
    """As R and pandas write them, also after a filter or a slice."""
    if table.shape[1] < 2 or table.columns[0] != "":
        return False
    return bool(table.iloc[:, 0].str.fullmatch(r"[0-9]{1,9}").all())


def _loosely(names: pd.Index) -> pd.Index:
    """Without what R does to "10x_ACGT-1", or the "-1" that some tools drop from a barcode."""
    names = names.astype(str).str.replace(r"[^\w]", ".", regex=True)
    return names.str.replace(r"^X(?=\d)|\.1$", "", regex=True)


def _from_zero(names: pd.Index) -> pd.Index:
    """R numbers rows from 1 and pandas from 0."""
    if not (len(names) and names.str.fullmatch(r"[0-9]{1,9}").all()):
        return names
    numbers = names.astype(int)
    is_from_one = np.array_equal(numbers.sort_values(), np.arange(1, len(names) + 1))
    return (numbers - 1).astype(str) if is_from_one else names


def _best_match(
    table: pd.DataFrame, candidates: Sequence[pd.Index], is_numbered: bool
) -> tuple[int, int, int, pd.Index, pd.Index]:
    """How many rows match, in which orientation and column, and the names of both as matched."""
    columns = [pd.Index(column) for column in table.to_numpy().T]
    best = 0, 0, 0, columns[0], candidates[0]
    keys = list(range(len(columns)))
    if is_numbered:  # whole numbers under a heading such as "cell_id" win a tie with row numbers
        keys.sort(key=lambda key: not heads_names(str(table.columns[key])))
    for spelling in (pd.Index, _loosely, _from_zero):
        spelt = {key: spelling(columns[key]) for key in keys}
        for orientation, rows in enumerate(map(spelling, candidates)):
            if spelling is not pd.Index and rows.has_duplicates:
                continue
            for key, ids in spelt.items():
                if spelling is _from_zero and len(ids) != len(rows):
                    continue
                if (matched := int(rows.isin(ids).sum())) > best[0]:
                    best = matched, orientation, key, ids, rows
        if best[0] == len(best[4]):
            break
    return best


def _reordered(table: pd.DataFrame, ids: pd.Index, rows: pd.Index, name: str) -> pd.DataFrame:
    if len(repeated := ids[ids.duplicated() & ids.isin(rows)].union(rows[rows.duplicated()])):
        raise InputError(f"{name} cannot be matched, as {listing(repeated)} names several rows.")
    known = ids.isin(rows)
    if not known.all():
        log.info("%s has %d rows that the counts lack; they were not used.", name, (~known).sum())
    return table[known].set_axis(ids[known]).reindex(rows, fill_value="")


def _without_row_numbers(table: pd.DataFrame, candidates: Sequence[pd.Index]) -> pd.DataFrame:
    """Those of a slice stay if they contradict rows that have other numbers."""
    numbers = _from_zero(pd.Index(table.iloc[:, 0])).astype(int)
    fitting = (rows for rows in candidates if len(rows) == len(table))
    is_named = not any(looks_numeric(str(rows[0])) for rows in fitting)
    if numbers.is_monotonic_increasing and (is_named or numbers[-1] == len(table) - 1):
        return table.iloc[:, 1:]
    return table


def _by_position(table: pd.DataFrame, candidates: Sequence[pd.Index], name: str, what: str) -> int:
    """The orientation that has as many rows."""
    first = table.iloc[:, 0]
    may_be_names = table.shape[1] > 1 or len(table) > MOST_TYPES
    has_names = may_be_names and first.is_unique and not looks_numeric(first.iloc[0])
    lengths = [len(rows) for rows in candidates]
    if has_names or len(table) not in lengths or table.columns[0] == "":
        needed = min(candidates, key=lambda rows: abs(len(rows) - len(table)))
        raise InputError(
            f"{name} does not fit the other input: it has {len(table):,} rows that start "
            f"{listing(first, 2)}, but {what} are needed for {listing(needed, 2)}."
        )
    return lengths.index(len(table))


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
    return np.asarray(labels.mask(labels.isin(MISSING), ""), object)


def in_one_spelling(labels: Array) -> Array:
    """Words that differ only in letter case or spacing take their commonest spelling."""
    usual: dict[str, str] = {}
    spelling = {
        label: usual.setdefault(" ".join(label.casefold().split()), label) if label[2:] else label
        for label in pd.Series(labels).value_counts().index
    }
    if merged := [label for label in spelling if spelling[label] != label]:
        others = listing([spelling[label] for label in merged])
        log.warning("The labels %s were taken to mean %s.", listing(merged), others)
    return np.asarray(pd.Series(labels).map(spelling), object)


def positions_in(joined: Joined) -> tuple[Array, Array | None, pd.DataFrame]:
    """Coordinates, the slide of each spot if the table says, and the table's columns."""
    table = joined.table
    if not joined.has_header and table.shape[1] == len(_SPACE_RANGER):
        table = table.set_axis(_SPACE_RANGER, axis=1)
    names = {name.lower(): name for name in table.columns}
    sections = next((np.asarray(table[names[n]]) for n in SECTION_COLUMNS if n in names), None)
    if (axes := axes_of(table)) is None:
        axes = [name for name in table.columns if name.lower() not in ("", *SECTION_COLUMNS)]
        if len(axes) != 2:
            raise InputError(
                f"{joined.name} has the columns {listing(table.columns, 8)}; "
                "call the two with the positions x and y."
            )
    if table[axes].shape[1] > len(axes):
        raise InputError(f"{joined.name} has several columns called {listing(axes)}.")
    values = numeric_columns(table[axes], Path(joined.name))
    coordinates = points_of(pd.DataFrame(values, columns=axes), joined.name)
    if unplaced := int(np.isnan(coordinates[:, 0]).sum()):
        log.warning(
            "%s gives no position for %d spots; they are not mapped.", joined.name, unplaced
        )
    return coordinates, sections, table


def read_adjacency(
    source: Path | pd.DataFrame, spots: pd.Index, decimal: str | None = None
) -> Matrix:
    """A spots x spots table, matched by name if it has names."""
    if isinstance(source, Path):
        source = read_table(source, decimal=decimal).numbers
    frame = source.rename(index=str, columns=str)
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


def gene_list(genes: Iterable[str] | str | os.PathLike[str] | None) -> list[str] | None:
    """From names, a file of them, or one text with commas between them."""
    if isinstance(genes, str) and "," in genes and not os.path.isfile(genes):  # noqa: PTH113
        return [name.strip() for name in genes.split(",")]
    if isinstance(genes, str | os.PathLike):
        return read_genes(Path(genes))
    return None if genes is None else [str(name) for name in genes]


def read_genes(path: Path) -> list[str]:
    names = read_cells(path, header=False).to_numpy().ravel()
    headings = ("", "x", "gene", "genes", "symbol")
    return [name for name in names if name.lower() not in headings and not name.isdigit()]

"""Tables in parquet. Numbers go straight into one array, a few columns on each thread."""

import json
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from unstir.engine.arrays import Array
from unstir.engine.parallel.blocks import even_blocks, map_items
from unstir.errors import InputError
from unstir.io.cells import copy_floats, share_of_numbers
from unstir.io.files import reading
from unstir.io.frames import Mixed, TextRule, as_text, counted, is_numbering, with_index_as_columns
from unstir.io.headings import are_codes, are_names
from unstir.io.limits import check_size
from unstir.io.numbers import parse_numbers

_NUMBER_KINDS = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
_JUDGED_CELLS = 200
_MOST_BANDS = 16  # of columns, as each one's reading starts by going through all their names
_NARROWEST_BAND = 4  # a narrower one would write too little of each cache line


class _Stored:
    """A parquet file or folder.

    Attributes
    ----------
    names
        The columns, without those that pandas saved as its index.
    is_number, is_category
        Which are stored as numbers, and which are categories or truth values, however stored.
    """

    def __init__(self, path: Path) -> None:
        import pyarrow.parquet

        pd.io.parquet.get_engine("pyarrow")  # makes the types of pandas known, such as periods
        self._path = path
        with reading(path, "parquet"):
            self._stored = pyarrow.parquet.ParquetDataset(path, pre_buffer=False)
            abouts = [part.metadata for part in self._stored.fragments]
            groups = [about.row_group(i) for about in abouts for i in range(about.num_row_groups)]
            sizes = (max(g.total_byte_size, 8 * g.num_rows * g.num_columns) for g in groups)
            check_size(
                path, sum(Path(file).stat().st_size for file in self._stored.files), sum(sizes)
            )
            self._about = self._stored.schema.pandas_metadata or {}
            index, columns = (self._about.get(key, []) for key in ("index_columns", "columns"))
            coded = {c.get("field_name") for c in columns if c["pandas_type"] == "categorical"}
        fields = [field for field in self._stored.schema if field.name not in index]
        self._index = [name for name in self._stored.schema.names if name in index]
        self.n_rows: int = sum(group.num_rows for group in groups)
        self.names = pd.Index([field.name for field in fields], object)
        kinds = [field.type for field in fields]
        is_truth = np.array(list(map(pa.types.is_boolean, kinds)), bool)
        is_number = np.array([any(test(k) for test in _NUMBER_KINDS) for k in kinds], bool)
        self.is_number = is_number | is_truth
        self.is_category = (is_truth & is_number.any()) | self.names.isin(coded)

    @cached_property
    def index(self) -> pd.Index:
        return self._frame(self._index, self._about.get("index_columns", [])).index

    def frame(self, names: pd.Index) -> pd.DataFrame:
        """These columns as they were saved."""
        if not len(names):
            return pd.DataFrame(index=range(self.n_rows))
        return self._frame(list(names), []).set_axis(names, axis=1)

    def _frame(self, names: list[str], index: list[object]) -> pd.DataFrame:
        # Arrow cannot restore every kind of column labels, and their text is all that is needed.
        about = self._about | {"index_columns": index, "column_indexes": []}
        with reading(self._path, "parquet"):
            table = self._stored.read(names or list(self.names[:1]), use_threads=False)
            metadata = {"pandas": json.dumps(about)} if self._about else None
            return table.replace_schema_metadata(metadata).to_pandas(use_threads=False)

    def floats(self, names: list[str]) -> Array:
        """The values of these columns, NaN where missing."""
        values = np.empty((self.n_rows, len(names)))

        def fill(band: slice) -> None:
            table = self._stored.read(names[band], use_threads=False)
            floats = pa.schema(dict.fromkeys(names[band], pa.float64()))
            copy_floats(table.cast(floats, safe=False), values[:, band])

        width = max(len(names) // _MOST_BANDS, _NARROWEST_BAND)
        with reading(self._path, "parquet"):
            map_items(fill, even_blocks(len(names), width))
        pa.default_memory_pool().release_unused()
        return values


def read_parquet_text(path: Path) -> pd.DataFrame:
    stored = _Stored(path)
    return as_text(with_index_as_columns(stored.frame(stored.names).set_axis(stored.index)))


def read_parquet_mixed(path: Path, rule: TextRule | None, row_names: bool | None) -> Mixed:
    stored = _Stored(path)
    names = stored.names
    if not (len(names) and stored.n_rows):
        raise InputError(f"{path} holds no rows of numbers.")
    words = as_text(stored.frame(names[~stored.is_number]))
    rows, is_rows, has_names = _rows_of(stored, words, row_names)
    is_text = rule(names, _shares_of_numbers(stored, words)) if rule else np.zeros(len(names), bool)
    is_text, is_value = is_text & ~is_rows, ~is_text & ~is_rows
    if not is_value.any():
        raise InputError(f"{path} has names but no column of numbers.")
    values = stored.floats(list(names[is_value & stored.is_number]))
    if len(written := names[is_value & ~stored.is_number]):

        def where(row: int, column: int) -> str:
            return f"{path}: row {rows[row]!r}, column {written[column]!r}"

        cells = pa.array(words[written].to_numpy().T.ravel(), pa.string())
        typed, values = values, np.empty((len(rows), is_value.sum()))
        values[:, stored.is_number[is_value]] = typed
        values[:, ~stored.is_number[is_value]] = parse_numbers(cells, len(written), ",", where)
    codes = as_text(stored.frame(names[is_text & stored.is_number]))
    text = pd.concat([words, codes], axis=1)[names[is_text]].set_axis(rows)
    return Mixed(pd.DataFrame(values, rows, names[is_value], copy=False), text, has_names)


def _shares_of_numbers(stored: _Stored, words: pd.DataFrame) -> Array:
    """Beside columns of true numbers, text that repeats or is whole is a code, such as a dose."""
    shares = np.ones(len(stored.names))
    for j, (_, column) in zip(np.flatnonzero(~stored.is_number), words.items(), strict=True):
        cells = list(column[column != ""][:_JUDGED_CELLS])
        is_code = 2 * len(set(cells)) <= len(cells) or not any("." in cell for cell in cells)
        shares[j] = 0 if is_code and stored.is_number.any() else share_of_numbers(cells)
    return np.asarray(np.nan_to_num(shares, nan=1) * ~stored.is_category)


def _rows_of(
    stored: _Stored, words: pd.DataFrame, row_names: bool | None
) -> tuple[pd.Index, Array, bool]:
    """The rows' names, the columns that hold them, and whether they are more than numbering."""
    saved, is_none = stored.index, np.zeros(len(stored.names), bool)
    is_copy = stored.names.isin([name for name in saved.names if isinstance(name, str)])
    if isinstance(saved, pd.MultiIndex):
        return pd.Index([" / ".join(map(str, levels)) for levels in saved]), is_copy, True
    if saved.name is not None or saved.dtype.kind != "i":  # a filter leaves unnamed whole numbers
        return saved.astype(str), is_copy, True
    if row_names or (row_names is None and _starts_with_names(stored, words)):
        columns = as_text(stored.frame(stored.names[:1])) if stored.is_number[0] else words
        first = pd.Index(columns.iloc[:, 0])
        if row_names or is_numbering(saved) or first.is_unique:
            return first, np.arange(len(is_none)) == 0, True
    return counted(stored.n_rows) if is_numbering(saved) else saved.astype(str), is_none, False


def _starts_with_names(stored: _Stored, words: pd.DataFrame) -> bool:
    if stored.is_number.any():
        return not stored.is_number[0]
    cells = list(words.iloc[:_JUDGED_CELLS, 0])  # all is stored as text, so that says nothing
    return are_names(stored.names[0], cells) or are_codes(cells)

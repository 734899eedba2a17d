"""Tables in parquet. Numbers go straight into one array, a few columns on each thread."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from unstir.engine.arrays import Array
from unstir.engine.blocks import even_blocks, map_items
from unstir.errors import InputError
from unstir.io.cells import copy_floats
from unstir.io.files import reading
from unstir.io.frames import Mixed, TextRule, counted
from unstir.io.limits import check_size

_NUMBER_KINDS = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
_MOST_BANDS = 16  # of columns, as each one's reading starts by going through all their names
_NARROWEST_BAND = 4  # a narrower one would write too little of each cache line


class _Stored:
    """`names` and `is_text` describe the columns, without those that pandas saved as its index."""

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
            index = (self._stored.schema.pandas_metadata or {}).get("index_columns", [])
        fields = [field for field in self._stored.schema if field.name not in index]
        self._index = [name for name in self._stored.schema.names if name in index]
        self.n_rows: int = sum(group.num_rows for group in groups)
        self.names: list[str] = [field.name for field in fields]
        self.is_text = [not any(kind(field.type) for kind in _NUMBER_KINDS) for field in fields]

    def frame(self, names: list[str]) -> pd.DataFrame:
        """These columns as they were saved, under the saved index."""
        with reading(self._path, "parquet"):
            table = self._stored.read([*names, *self._index], use_threads=False)
            table = table.replace_schema_metadata(self._stored.schema.metadata)
            return table.to_pandas(use_threads=False).set_axis(names, axis=1)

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
    frame = stored.frame(stored.names)
    return _as_text(frame if isinstance(frame.index, pd.RangeIndex) else frame.reset_index())


def read_parquet_mixed(path: Path, rule: TextRule | None, row_names: bool | None) -> Mixed:
    stored = _Stored(path)
    names, is_number = pd.Index(stored.names), ~np.array(stored.is_text, bool)
    if not (len(names) and stored.n_rows):
        raise InputError(f"{path} holds no rows of numbers.")
    is_text = rule(names, is_number * 1.0) if rule else np.zeros(len(names), bool)
    rows, first, has_names = _rows_of(stored, row_names)
    names, is_number, is_text = names[first:], is_number[first:], is_text[first:]
    if len(stray := names[~is_number & (~is_text | is_text.all())]):
        raise InputError(f"{path}: column {stray[0]!r} is not numeric.")
    numbers = pd.DataFrame(stored.floats(list(names[~is_text])), rows, names[~is_text], copy=False)
    return Mixed(numbers, _as_text(stored.frame(list(names[is_text]))).set_axis(rows), has_names)


def _rows_of(stored: _Stored, row_names: bool | None) -> tuple[pd.Index, int, bool]:
    """The rows' names, how many columns they take up, and whether they are more than numbering."""
    saved = stored.frame([]).index
    if isinstance(saved, pd.MultiIndex):
        return pd.Index([" / ".join(map(str, levels)) for levels in saved]), 0, True
    is_range = isinstance(saved, pd.RangeIndex)
    if not is_range and not (saved.name is None and saved.dtype.kind == "i"):  # as a filter leaves
        return saved.astype(str), 0, True
    if row_names or (row_names is None and stored.is_text[0]):
        first = pd.Index(stored.frame(stored.names[:1]).iloc[:, 0].astype(str))
        if row_names or is_range or first.is_unique:
            return first, 1, True
    return counted(stored.n_rows) if is_range else saved.astype(str), 0, False


def _as_text(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.astype("string").fillna("").astype(object)

"""Tables in parquet. Numbers go straight into one array, a few columns on each thread."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from unstir.engine.arrays import Array
from unstir.engine.blocks import even_blocks, map_items
from unstir.io.cells import copy_floats
from unstir.io.files import reading
from unstir.io.limits import check_size

_NUMBER_KINDS = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
_MOST_BANDS = 16  # of columns, as each one's reading starts by going through all their names
_NARROWEST_BAND = 8  # floats that fill a cache line


class ParquetTable:
    """`names` and `is_text` describe the columns, without those that pandas saved as its index."""

    def __init__(self, path: Path) -> None:
        import pyarrow.parquet

        pd.io.parquet.get_engine("pyarrow")  # makes the types of pandas known, such as periods
        self._path = path
        with reading(path, "parquet"):
            self._stored = pyarrow.parquet.ParquetDataset(path)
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
        return values

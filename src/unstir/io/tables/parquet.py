"""Tables in parquet, whose types say what the columns are."""

import json
from pathlib import Path

import pandas as pd
import pyarrow as pa

from unstir.engine.parallel.blocks import thread_count
from unstir.errors import InputError
from unstir.io.limits import check_size
from unstir.io.tables.columns import JUDGED, Columns, starts_with_names
from unstir.io.tables.frames import as_text, counted, with_index_as_columns
from unstir.io.tables.options import TableOptions, ignored_headings
from unstir.io.tables.words import ID, heads_names


def load_parquet(path: Path) -> tuple[pa.Table, pd.Index, list[str]]:
    """The columns, the index that pandas saved with them, and the names of the categories."""
    import pyarrow.parquet

    pd.io.parquet.get_engine("pyarrow")  # makes the types of pandas known, such as periods
    stored = pyarrow.parquet.ParquetDataset(path, pre_buffer=False)
    abouts = [part.metadata for part in stored.fragments]
    groups = [about.row_group(i) for about in abouts for i in range(about.num_row_groups)]
    sizes = (max(g.total_byte_size, 8 * g.num_rows * g.num_columns) for g in groups)
    check_size(path, sum(Path(file).stat().st_size for file in stored.files), sum(sizes))
    table, about = stored.read(use_threads=thread_count() > 1), stored.schema.pandas_metadata or {}
    levels = [name for name in table.column_names if name in about.get("index_columns", ())]
    # Arrow cannot restore every kind of column labels, and their text is all that is needed.
    metadata = {"pandas": json.dumps(about | {"column_indexes": []})} if about else None
    keys = table.select(levels or table.column_names[:1]).replace_schema_metadata(metadata)
    coded = [c["field_name"] for c in about.get("columns", ()) if c["pandas_type"] == "categorical"]
    return table.drop_columns(levels).replace_schema_metadata(), keys.to_pandas().index, coded


def parquet_cells(table: pa.Table, index: pd.Index) -> pd.DataFrame:
    frame = table.to_pandas(integer_object_nulls=True).set_axis(index)
    return as_text(with_index_as_columns(frame))


def parse_parquet(path: Path, options: TableOptions) -> Columns:
    """An index becomes the first column. Beside numbers, what is stored as a code is text."""
    table, index, categories = load_parquet(path)
    if not (len(table) and table.num_columns):
        raise InputError(f"{path} holds no rows.")
    if isinstance(index, pd.MultiIndex):
        index = pd.Index([" / ".join(map(str, levels)) for levels in index])
    is_named = index.name is not None or index.dtype.kind != "i"  # a filter leaves whole numbers
    has_index = is_named or not (
        options.get("row_names") or index.equals(pd.RangeIndex(len(index)))
    )
    if has_index := has_index and (is_named or options.get("row_names") is None):
        heading = "" if index.name is None else str(index.name)
        table = table.select([j for j, name in enumerate(table.column_names) if name != heading])
        table = table.add_column(0, heading, pa.array(index.astype(str), pa.string()))
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
    is_number = [any(test(field.type) for test in kinds) for field in table.schema]
    has_numbers, columns, text = any(is_number), table.columns, set()
    ignored = ignored_headings(options.get("ignore"), table.column_names)
    for j, (name, column) in enumerate(zip(table.column_names, columns, strict=True)):
        is_value = is_number[j] or (column.type == pa.bool_() and not has_numbers)
        is_name = name in ignored or ID.fullmatch(name) or (j <= has_index and heads_names(name))
        if is_value and not (
            is_name or name in categories or (j == 0 and options.get("row_names"))
        ):
            columns[j] = column.cast(pa.float64(), safe=False)
            continue
        written = parquet_cells(table.select([j]), pd.RangeIndex(len(table))).iloc[:, 0]
        columns[j] = pa.chunked_array([written.to_numpy()], pa.string())
        is_code = not is_number[j] and not any("." in cell for cell in written[:JUDGED])
        if name in categories or (is_code and has_numbers and not (has_index and j == 0)):
            text.add(j)
    if (has_names := options.get("row_names")) is None:
        head = [[str(cell)] for cell in columns[0][:JUDGED].to_pylist() if cell is not None]
        has_names = has_index or 0 in text or starts_with_names(table.column_names[0], head)
    cells = pa.table(columns, list(counted(len(columns))))
    return Columns(cells, table.column_names, 0 if has_names else None, text)

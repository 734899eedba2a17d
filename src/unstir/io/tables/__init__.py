"""The one reader of tables: delimited text in any dialect, workbooks and parquet."""

from unstir.io.tables.frames import as_text, counted, with_index_as_columns
from unstir.io.tables.options import TableOptions, ignored_headings
from unstir.io.tables.reader import Table, numeric_columns, read_cells, read_table
from unstir.io.tables.words import MISSING, are_text, cleaned, heads_names, looks_numeric

__all__ = [
    "MISSING", "Table", "TableOptions", "are_text", "as_text", "cleaned", "counted",
    "heads_names", "ignored_headings", "looks_numeric", "numeric_columns", "read_cells",
    "read_table", "with_index_as_columns",
]  # fmt: skip

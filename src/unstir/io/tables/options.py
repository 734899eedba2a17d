"""What users can say about a table."""

from collections.abc import Sequence
from typing import TypedDict

from unstir.errors import InputError, listing


class TableOptions(TypedDict, total=False):
    """The answers to the reader's questions. None leaves a matter to the reader.

    Attributes
    ----------
    header, row_names
        Whether the first row names the columns, and whether the first column names the rows.
    skip_rows
        How many lines stand above the table.
    ignore
        The headings of columns that are no data.
    decimal
        "." or ",". The other then marks thousands.
    """

    header: bool | None
    row_names: bool | None
    skip_rows: int | None
    ignore: Sequence[str] | str | None
    decimal: str | None


def check_options(options: TableOptions) -> None:
    if unknown := options.keys() - TableOptions.__annotations__.keys():
        raise TypeError(f"Unexpected keyword arguments: {listing(sorted(unknown))}.")
    if options.get("decimal") not in (None, ".", ","):
        raise InputError(f"--decimal must be . or , but is {options['decimal']!r}.")
    if (options.get("skip_rows") or 0) < 0:
        raise InputError("--skip-rows must be 0 or more.")


def ignored_headings(ignore: Sequence[str] | str | None, headings: Sequence[str]) -> set[str]:
    """Each entry is a heading, or several with commas between them."""
    entries = [ignore] if isinstance(ignore, str) else map(str, ignore or ())
    parts = (part for x in entries for part in ([x] if x in headings else x.split(",")))
    return {part.strip() for part in parts} - {""}

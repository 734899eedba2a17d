"""Limits of size, which are checked before a file's content takes up memory."""

from pathlib import Path

from unstir.errors import InputError

MOST_BYTES = 8 * 10**9  # of a file that is read whole, once unpacked
MOST_COLUMNS = 250_000  # of a table
LONGEST_AXIS = 20_000_000  # of a Matrix Market file
ALWAYS_UNPACKED = 500 * 10**6  # bytes
_MOST_EXPANSION = 500  # beyond that; tables of 99.9% zeros reach about 300


def check_expansion(path: Path, packed: int, unpacked: int) -> None:
    if unpacked > max(ALWAYS_UNPACKED, _MOST_EXPANSION * packed):
        raise InputError(
            f"{path} claims over {_MOST_EXPANSION} times the data that its size could hold; "
            "if it is not damaged, save it as a sparse matrix or without compression."
        )


def check_size(path: Path, packed: int, unpacked: int) -> None:
    """For a file that is read whole."""
    check_expansion(path, packed, unpacked)
    if unpacked > MOST_BYTES:
        raise InputError(
            f"{path} holds more than {MOST_BYTES // 10**9} GB, the limit for its format; "
            "split it, or save counts as .h5ad."
        )

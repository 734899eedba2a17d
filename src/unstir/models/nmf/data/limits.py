"""Limits of size, which are checked before anything as large as the matrix is laid out."""

from unstir.errors import InputError
from unstir.io.limits import LONGEST_AXIS

MOST_COMPONENTS = 1000
MOST_MADE_DENSE = 10**9  # entries of a sparse matrix under a link
_MOST_ENTRIES = 10**12  # zeros included


def check_shape(shape: tuple[int, ...], source: object = "The matrix") -> None:
    if len(shape) == 2 and (max(shape) > LONGEST_AXIS or shape[0] * shape[1] > _MOST_ENTRIES):
        raise InputError(
            f"{source} is {shape[0]:,} x {shape[1]:,}; the limits are {LONGEST_AXIS:,} rows or "
            f"columns and {_MOST_ENTRIES:.0e} entries, zeros included, so give a part of it."
        )

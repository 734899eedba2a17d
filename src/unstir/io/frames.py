"""What the readers of tables return."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from unstir.engine.arrays import Array

# Takes the columns' names, and the share of numbers in each. Returns which are to be kept as text.
TextRule = Callable[[pd.Index, Array], Array]


class Mixed(NamedTuple):
    """A table's columns of numbers and of text, under the same rows."""

    numbers: pd.DataFrame
    text: pd.DataFrame
    has_row_names: bool


def counted(n: int) -> pd.Index:
    """The names of rows or columns that have none: "1", "2" and so on."""
    return pd.Index(pa.array(np.arange(1, n + 1)).cast(pa.string()).to_numpy(zero_copy_only=False))

"""What the readers of tables return."""

import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from unstir.engine.arrays import Array

log = logging.getLogger(__name__)

# Takes the columns' names, and the share of numbers in each. Returns which are to be kept as text.
TextRule = Callable[[pd.Index, Array], Array]


class Mixed(NamedTuple):
    """A table's columns of numbers and of text, under the same rows.

    The `notes` are warnings that wait until this reading is the one to be used.
    """

    numbers: pd.DataFrame
    text: pd.DataFrame
    has_row_names: bool
    has_header: bool = True
    notes: tuple[str, ...] = ()

    def noting(self, *notes: str) -> "Mixed":
        return self._replace(notes=(*self.notes, *notes))

    def reported(self) -> "Mixed":
        for note in self.notes:
            log.warning("%s", note)
        return self._replace(notes=())


def counted(n: int) -> pd.Index:
    """The names of rows or columns that have none: "1", "2" and so on."""
    return pd.Index(pa.array(np.arange(1, n + 1)).cast(pa.string()).to_numpy(zero_copy_only=False))


def is_numbering(index: pd.Index) -> bool:
    """Whether pandas made this index up. That of a slice or a sorted frame still names its rows."""
    return bool(index.name is None and index.equals(pd.RangeIndex(len(index))))


def as_text(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.astype("string").fillna("").astype(object)


def with_index_as_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """As in the CSV that pandas would write, but without numbering or a second copy of a column."""
    if is_numbering(frame.index):
        return frame
    levels = frame.index.set_names(range(frame.index.nlevels)).to_frame(index=False)
    levels.columns = ["" if name is None else name for name in frame.index.names]
    frame = frame.reset_index(drop=True)
    is_new = [
        name not in frame or not level.astype(str).equals(frame[name].astype(str))
        for name, level in levels.items()
    ]
    return pd.concat([levels.loc[:, is_new], frame], axis=1)

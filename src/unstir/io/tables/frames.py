"""Data frames as the tables that they would be saved as."""

import numpy as np
import pandas as pd
import pyarrow as pa


def counted(n: int) -> pd.Index:
    """The names of rows or columns that have none: "1", "2" and so on."""
    return pd.Index(pa.array(np.arange(1, n + 1)).cast(pa.string()).to_numpy(zero_copy_only=False))


def as_text(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.astype("string").fillna("").astype(object)


def with_index_as_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """As in the CSV that pandas would write, but without numbering or a second copy of a column."""
    if frame.index.name is None and frame.index.equals(pd.RangeIndex(len(frame))):
        return frame
    names = ["" if name is None else name for name in frame.index.names]
    levels = frame.index.set_names(range(len(names))).to_frame(index=False).set_axis(names, axis=1)
    frame = frame.reset_index(drop=True)
    is_new = [
        name not in frame or not level.astype(str).equals(frame[name].astype(str))
        for name, level in levels.items()
    ]
    return pd.concat([levels.loc[:, is_new], frame], axis=1)

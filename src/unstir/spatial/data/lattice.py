"""Visium's array indices, which are not in true proportion."""

import numpy as np

from unstir.engine.arrays import Array

_LAST_ROW = 77  # columns count to 127


def axis_scales(coordinates: Array, row_axis: int | None = None) -> Array:
    """What turns coordinates into true distances; all ones unless they are array indices.

    Those fill a grid like a chessboard's black squares, and its rows are sqrt(3) times as far
    apart as its columns.
    """
    scales = np.ones(coordinates.shape[1])
    if len(scales) != 2 or (coordinates % 1 > 0).any():
        return scales
    points = coordinates[np.isfinite(coordinates).all(axis=1)]
    if len(points) < 10 or np.ptp(points.sum(axis=1) % 2) or not np.ptp(points[:, 0] % 2):
        return scales
    if row_axis is None:
        if any(np.median(np.diff(np.unique(axis))) != 1 for axis in points.T):
            return scales
        # Where both axes could be rows, take the tissue to be about as wide as it is high.
        could_be_rows = points.max(axis=0) <= _LAST_ROW
        is_settled = could_be_rows.sum() == 1
        row_axis = int(could_be_rows.argmax() if is_settled else np.ptp(points, axis=0).argmin())
    scales[row_axis] = np.sqrt(3)
    return scales

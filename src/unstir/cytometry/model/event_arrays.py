"""Events as Python programs hand them over: arrays, data frames or AnnData."""

from typing import Any

import numpy as np

from unstir.cytometry.cohort.panel import MOST_MARKERS
from unstir.engine.arrays import Array, dense
from unstir.errors import InputError, listing


def numbered(n: int) -> list[str]:
    return [str(j + 1) for j in range(n)]


def as_frame(X: Any) -> Any:
    """An AnnData's events as a data frame; anything else as it is."""
    return X.to_df() if hasattr(X, "to_df") else X


def as_matrix(X: Any) -> tuple[Array, list[str]]:
    """Values as floats, not copied if they are, and the columns' names."""
    try:
        events = dense(X)
        events = events if events.dtype in (np.float32, np.float64) else events.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"The events must all be numbers: {error}.") from error
    events = events[:, None] if events.ndim == 1 else events
    if events.ndim != 2 or not 1 <= events.shape[1] <= MOST_MARKERS:
        raise InputError(
            f"Give a row per event and 1 to {MOST_MARKERS} markers, not the shape {events.shape}."
        )
    names = [str(name) for name in getattr(X, "columns", numbered(events.shape[1]))]
    if len(set(names)) < len(names):
        raise InputError(
            f"The marker {listing({n for n in names if names.count(n) > 1})} occurs twice."
        )
    return events, names


def check_some_are_complete(events: Array, names: list[str]) -> None:
    if all(np.isnan(part).any(axis=1).all() for part in (events[:1000], events)):
        fewest = names[np.isnan(events).sum(axis=0).argmax()]
        worst = f": {fewest!r} has the fewest" if len(events) else ""
        raise InputError(f"No event has a value for every marker{worst}.")

"""Read a run that was saved as a table of scans by m/z."""

import logging
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.errors import InputError, listing
from unstir.gcms.reading.run import Run, extremes_of
from unstir.io.tables import TableOptions, read_table

log = logging.getLogger(__name__)

_MASS_HEADING = re.compile(
    r"(?:m[/._]?z|mass|x)?[\s_.=:]*(\d+(?:[.,]\d+)?(?:e\+?\d+)?) ?(?:amu|da|u|m/z)?", re.IGNORECASE
)
_MASS_COLUMN = re.compile(r"m[/._]?z|mass(es)?|ions?", re.IGNORECASE)
_DERIVED_HEADING = re.compile(r"tic|total.*|sum|scan.*|index|id|ri", re.IGNORECASE)
_TIME_HEADING = re.compile(r"rt|ret|time|min|sec|^t\b", re.IGNORECASE)


def read_scan_table(path: Path, **options: Unpack[TableOptions]) -> Run:
    options["row_names"] = bool(options.get("row_names"))  # the headings say which are the times
    table = read_table(path, expects_header=True, **options).numbers
    headings = list(table.columns)
    if _MASS_COLUMN.fullmatch(headings[0]):
        raise InputError(f"{path} has a row for each m/z; it needs a row for each scan.")
    found = [_MASS_HEADING.fullmatch(heading) for heading in headings]
    minutes = _minutes(path, table, [j for j, match in enumerate(found) if not match])
    mz = np.array([float(match[1].replace(",", ".")) for match in found if match])
    columns = np.flatnonzero([bool(match) for match in found])
    values = table.to_numpy()[:, columns[0] : columns[-1] + 1]
    if len(columns) < values.shape[1]:
        values = values[:, columns - columns[0]]
    if np.isnan(extremes_of(values)[0]):
        values = np.where(np.isnan(values), 0, values)
    if (np.diff(minutes) < 0).any():
        minutes, values = np.sort(minutes), values[np.argsort(minutes)]
    return Run.from_columns(minutes, mz, values, str(path))


def _minutes(path: Path, table: pd.DataFrame, others: list[int]) -> Array:
    """The times, from among the `others`: the columns that are no m/z."""
    headings = [str(name) for name in table.columns]
    timed = [j for j in others if _TIME_HEADING.search(headings[j])]
    timed += [j for j in others if j == 0 and not _DERIVED_HEADING.fullmatch(headings[j])]
    if len(others) == len(headings) or not timed:
        raise InputError(f"{path} needs the retention time in minutes, then a column for each m/z.")
    times, heading = table.iloc[:, timed[0]].to_numpy(), headings[timed[0]]
    if not heading and times[0] in (0, 1) and (np.diff(times) == 1).all():
        raise InputError(f"{path} needs the retention time in minutes as its first column.")
    strays = [j for j in others if j not in timed and not _DERIVED_HEADING.fullmatch(headings[j])]
    if strays:
        raise InputError(f"{path}: the heading {listing(headings[j] for j in strays)} is no m/z.")
    if not (is_given := np.isfinite(times)).all():
        raise InputError(f"{path}: row {is_given.argmin() + 1} has no retention time.")
    minutes = np.asarray(times / units_per_minute(heading))
    if minutes.max() > 200 and np.ptp(minutes) > 0.04 * len(minutes):
        log.warning(
            "%s: the times were read as minutes, which makes a run of %.0f hours. If they are "
            "seconds, head their column 'time (s)'.",
            path,
            minutes.max() / 60,
        )
    return minutes


def count_masses(headings: Iterable[str]) -> int:
    return sum(bool(_MASS_HEADING.fullmatch(heading)) for heading in headings)


def units_per_minute(heading: str) -> float:
    """For a column of times, which are minutes unless its heading says otherwise."""
    unit = re.sub(r"\brt(?:in)?|time(?:in|s\b)?", " ", heading.lower())
    words = set(re.findall(r"[^\W\d_]+", unit))
    if words & {"min", "minutes"}:
        return 1
    if words & {"ms", "msec", "millisecond", "milliseconds"}:
        return 60_000
    if words & {"h", "hr", "hour", "hours"}:
        return 1 / 60
    return 60 if words & {"s", "sec", "secs", "second", "seconds"} else 1

"""Tell a table's measurements from its axes and descriptions, which may be numbers too."""

import logging
import re
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.errors import InputError, listing
from unstir.io.frames import counted
from unstir.io.headings import NAMES
from unstir.io.numbers import looks_numeric
from unstir.io.tables import read_mixed

log = logging.getLogger(__name__)

_AXIS_HEADING = re.compile(
    r"(raman.?)?shift|wave.?(length|number)s?|(retention.?)?time|rt|m.?z|ppm|nm|2.?theta|energy",
    re.IGNORECASE,
)
_FEWEST_CHANNELS = 30
_FEWEST_ORDERED = 12  # values; fewer may well be in order by chance


def read_measurements(path: Path, row_names: bool | None) -> pd.DataFrame:
    """An axis along the top or the side, or a description of the samples, is no measurement."""
    read = partial(read_mixed, path, None)
    try:
        mixed = read(row_names=row_names)
    except InputError as error:
        table = _beside_text(path, error)
        return table.set_axis(counted(len(table))) if row_names is False else table
    header = None
    if not mixed.has_header and _starts_with_header(mixed.numbers):
        log.warning("%s: the first row of numbers was read as the columns' names.", path)
        header = True
        mixed = read(row_names=row_names, header=header)
    elif not mixed.has_header and mixed.has_row_names:
        log.warning(
            "%s: the first row, %r, was read as data; if it is a header, empty its first cell.",
            path,
            mixed.numbers.index[0],
        )
    if row_names is None and _starts_with_names(mixed.numbers):
        log.warning(
            "%s: the first column, %r, was read as the rows' names; "
            "--no-row-names reads it as data.",
            path,
            mixed.numbers.columns[0],
        )
        if mixed.has_row_names:
            mixed = mixed._replace(numbers=_named_by_first_column(mixed.numbers))
        else:
            mixed = read(row_names=True, header=header)
    table = mixed.reported().numbers
    return table if row_names is False else _without_descriptions(table, path)


def _beside_text(path: Path, error: InputError) -> pd.DataFrame:
    """Text may describe spectra, or name the rows behind their numbers. Else the `error` stands."""
    are_names_second = False

    def is_text(headings: pd.Index, shares_of_numbers: Array) -> Array:
        nonlocal are_names_second
        is_other = ~_spectral_columns(headings)
        are_names_second = headings[0] == "" and list(shares_of_numbers[:2]) == [1, 0]
        is_other[1:2] |= are_names_second
        if not is_other.any():
            raise error
        return is_other

    mixed = read_mixed(path, is_text, row_names=True, header=True)
    if looks_numeric(str(mixed.numbers.index.name)):  # the first column is a part of the spectrum
        mixed = read_mixed(path, is_text, row_names=False, header=True)
    if not mixed.text.shape[1]:
        raise error
    table, described, *_ = mixed.reported()
    if are_names_second and (names := described.iloc[:, 0]).is_unique:
        table, described = table.set_axis(pd.Index(names)), described.iloc[:, 1:]
    if described.shape[1]:
        _warn_of_descriptions(described.columns, path)
    return table


def _spectral_columns(headings: pd.Index) -> Array:
    """Those whose headings are an axis of numbers, if they are nearly all; else every one."""
    numbers = pd.to_numeric(headings.astype(str).str.replace(",", "."), errors="coerce").to_numpy()
    is_number = np.isfinite(numbers)
    axis = numbers[is_number]
    if len(axis) >= _FEWEST_CHANNELS and is_number.mean() >= 0.8 and _is_ordered(axis):
        is_count = axis[0] in (0, 1) and axis[-1] == axis[0] + len(axis) - 1  # as before "blank"
        if not is_count and np.ptp(np.flatnonzero(is_number)) + 1 == len(axis):
            return np.asarray(is_number)
    return np.ones(len(headings), bool)


def _without_descriptions(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    is_spectrum = _spectral_columns(table.columns)
    if is_spectrum.all():
        return table
    _warn_of_descriptions(table.columns[~is_spectrum], path)
    return table.loc[:, is_spectrum]


def _warn_of_descriptions(names: pd.Index, path: Path) -> None:
    log.warning(
        "%s: the columns %s were left out, as they describe the rows.", path, listing(names)
    )


def _is_ordered(values: Array) -> bool:
    steps = np.diff(values)
    return bool((steps > 0).all() or (steps < 0).all())


def _is_axis(values: Array) -> bool:
    """Whether the first row runs smoothly one way, and differs from the rest in that or size."""
    if len(values) < 2 or values.shape[1] < _FEWEST_ORDERED or not _is_ordered(values[0]):
        return False
    first, others = values[0], np.nan_to_num(values[1:200])
    if np.median(np.abs(np.diff(first, 2) / np.diff(first)[1:])) > 0.25:
        return False  # measurements by which the table was sorted
    # A decay without noise runs one way too, but then so do its neighbours, if less strictly.
    steps = np.sign(np.diff(others))
    is_alone = np.abs(steps.sum(axis=1)).max() < 0.5 * steps.shape[1]
    return bool(is_alone or np.abs(first).max() > 10 * np.abs(others).max())


def _starts_with_header(table: pd.DataFrame) -> bool:
    """Columns may be named by numbers in any order, such as those of samples or masses."""
    values, corner = table.to_numpy(), str(table.index[0])
    if len(table) < 2 or looks_numeric(corner):
        return _is_axis(values)
    is_whole = (np.nan_to_num(values[:200]) % 1 == 0).all(axis=1)
    are_codes = is_whole[0] and not is_whole[1:].any() and len(set(values[0])) == len(values[0]) > 3
    is_alone = (
        values.shape[1] >= 5 and _is_ordered(values[0]) and not any(map(_is_ordered, values[1:200]))
    )
    return bool(_is_axis_heading(corner) or are_codes or is_alone or _is_axis(values))


def _is_axis_heading(heading: str) -> bool:
    without_unit = re.split(r"\s*[(\[]|\s/|_(?=min|s$|nm|cm)", heading)[0]
    return _AXIS_HEADING.fullmatch(without_unit) is not None


def _named_by_first_column(table: pd.DataFrame) -> pd.DataFrame:
    """In place of the row numbers that R and pandas write before it."""
    names = [np.format_float_positional(value, trim="-") for value in table.iloc[:, 0]]
    return table.iloc[:, 1:].set_axis(pd.Index(names, name=table.columns[0]))


def _starts_with_names(table: pd.DataFrame) -> bool:
    heading, others = str(table.columns[0]), table.columns[1:]
    is_numbered = table.index.equals(counted(len(table))) or (
        table.index.str.isdigit().all() and table.iloc[:, 0].is_unique
    )
    if table.index.name is not None or not is_numbered:
        return False
    if len(others) < 2:
        return False
    values = table.to_numpy().T
    steps = np.diff(values[0])
    is_even = len(steps) >= 7 and steps[0] != 0 and np.allclose(steps, steps[0], rtol=0.02, atol=0)
    is_odd_one = not looks_numeric(heading) and all(map(looks_numeric, others))
    is_named = NAMES.fullmatch(heading) or (_is_axis_heading(heading) and _is_ordered(values[0]))
    return bool(is_even or is_odd_one or is_named or _is_axis(values))

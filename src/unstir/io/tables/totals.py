"""Leave out the rows and columns of totals that spreadsheets often have."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from unstir.engine.arrays import Array
from unstir.io.tables.numbers import rounding_step
from unstir.io.tables.words import STATISTIC, TOTAL


def find_totals(lines: Array, names: pd.Index) -> Array:
    """Which lines are called "Total" and are the others' sum, or are means and such beside one."""
    is_total = _called(TOTAL, names)
    if not is_total.any():
        return is_total
    is_statistic = _called(STATISTIC, names)
    is_part = ~is_total & ~is_statistic
    is_total &= is_part.sum() > 1
    sums = np.sum(lines, axis=0, where=is_part[:, None] & ~np.isnan(lines))
    rounding = rounding_step(lines[is_part.argmax() :][:200, :200]) * np.sqrt(len(lines))
    for i in np.flatnonzero(is_total):
        given = np.isfinite(lines[i])
        is_total[i] = sums[given].any() and np.allclose(
            sums[given], lines[i, given], 1e-4, rounding
        )
    return np.asarray(is_total | (is_statistic & is_total.any()))


def _called(pattern: re.Pattern[str], names: pd.Index) -> Array:
    found = pc.match_substring_regex(pa.array(names, pa.string()), f"(?i)^({pattern.pattern})$")
    return np.asarray(found.to_numpy(zero_copy_only=False))


def cut_closing_total(body: bytes, delimiter: str) -> tuple[bytes, str]:
    """Under a first column of numbers, a last row that is called "Total" cannot be data."""
    n_spaces = len(tail := body[-1000:]) - len(tail.rstrip())
    start = body.rfind(b"\n", 0, len(body) - n_spaces)
    label = re.split(f"[{delimiter}]", body[start:].decode().lstrip(f"\n{delimiter}"))[0].strip(
        '" '
    )
    return (body[:start], label) if TOTAL.fullmatch(label) else (body, "")

"""Leave out the last row of totals that spreadsheets often have."""

import logging
import re
from pathlib import Path

import numpy as np
import pandas as pd

log = logging.getLogger(__name__)

_HEADING = re.compile("(grand )?(total|sum)s?:?", re.IGNORECASE)
_LEFT_OUT = "%s ends in a row of totals, which was left out."


def without_total_row(frame: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Among named rows, one may really be called "Total", so its sums must bear that out."""
    if len(frame) > 2 and _HEADING.fullmatch(frame.index[-1]):
        values = frame.to_numpy()
        given = ~np.isnan(values[-1])
        if np.allclose(np.nansum(values[:-1], axis=0)[given], values[-1, given], rtol=1e-3):
            log.warning(_LEFT_OUT, path)
            return frame.iloc[:-1]
    return frame


def without_total_line(text: str, delimiter: str, path: Path) -> str:
    """For a table whose first column holds numbers."""
    last = text.rfind("\n", 0, len(text) - 1) + 1
    if _HEADING.fullmatch(text[last : last + 20].split(delimiter)[0].strip('" ')):
        log.warning(_LEFT_OUT, path)
        return text[:last]
    return text

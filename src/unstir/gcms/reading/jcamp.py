"""Read JCAMP-DX, where a run is a series of pages, each a time and a peak table."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from unstir.engine.arrays import Array
from unstir.errors import InputError
from unstir.gcms.reading.parsing import cut_short, parsing
from unstir.gcms.reading.run import Run
from unstir.gcms.reading.spectrum_lists import Spectrum, run_of_spectra
from unstir.io.files import read_text, reading

_TABLES = ("XYDATA", "PEAKTABLE", "DATATABLE", "XYPOINTS")


def read_jcamp(path: Path) -> Run:
    with reading(path, "JCAMP-DX"), np.errstate(all="ignore"):
        return run_of_spectra(path, _pages(path, read_text(path)))


def _pages(path: Path, text: str) -> Iterator[Spectrum]:
    given: dict[str, str] = {}  # each label's latest value
    time: float | None = None
    last_time, n_pages = 0.0, 0
    for record in re.sub(r"\$\$.*", "", re.sub("\r\n?", "\n", text)).split("##")[1:]:
        label, _, value = record.partition("=")
        label = re.sub(r"[\s_/.-]", "", label).upper()
        if label == "RETENTIONTIME" or (label == "PAGE" and re.match(r"\s*T\s*=", value)):
            time = float(value.rpartition("=")[2])
        elif label == "TITLE":  # a new block, which has factors of its own
            given |= {"XFACTOR": "", "YFACTOR": ""}
        elif label not in _TABLES:
            given[label] = value.strip()
        elif time is not None:
            mz, heights = _peak_table(path, value, given.pop("NPOINTS", "")).T
            x, y = (float(given.get(f"{v}FACTOR") or _of(given, "FACTOR", v) or 1) for v in "XY")
            per_minute = 1 if _of(given, "UNITS", "T").upper().startswith("MIN") else 60
            is_profile = "CONTINUOUS" in given.get("DATATYPE", "").upper()
            yield Spectrum(time / per_minute, x * mz, y * heights, is_profile=is_profile)
            last_time, n_pages = time, n_pages + 1
            time = None
    if not n_pages:
        raise InputError(f"{path} holds no mass spectra with retention times.")
    # The header gives the last time in seconds or in minutes, depending on the writer.
    last = float(_of(given, "LAST", "T") or 0)
    ends_early = last and min(abs(last_time - last * unit) for unit in (1, 60)) > 1
    if time is not None or n_pages < int(_of(given, "VARDIM", "T") or 0) or ends_early:
        raise cut_short(path)


def _of(given: dict[str, str], label: str, symbol: str) -> str:
    """One variable's part of a record that lists a value for each."""
    symbols, values = given.get("SYMBOL", "X,Y,T").split(","), given.get(label, "").split(",")
    return {k.strip(): v.strip() for k, v in zip(symbols, values, strict=False)}.get(symbol, "")


def _peak_table(path: Path, record: str, n_points: str) -> Array:
    form, _, body = record.partition("\n")
    if "++" in form:
        raise InputError(f"{path} holds profile spectra; export centroided ones.")
    with parsing(path):
        peaks = np.array(body.replace(",", " ").replace(";", " ").split(), float).reshape(-1, 2)
    if n_points and int(n_points) != len(peaks):
        raise cut_short(path)
    return peaks

"""From the paths that a user gives to named samples, less the files that cannot be used."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from unstir.cytometry.cohort.event_files import EventFile, FcsEventFile
from unstir.cytometry.preprocessing.compensation import Compensation
from unstir.cytometry.preprocessing.controls import spectra_of
from unstir.cytometry.reading.event_tables import read_events
from unstir.cytometry.reading.fcs_keywords import DataSet, data_sets
from unstir.errors import InputError
from unstir.io.files import file_kind, reading
from unstir.io.samples import Samples, Sheet
from unstir.io.tables import TableOptions

Sources: TypeAlias = Any  # a path, data frame or AnnData; or a list or dict of them

MOST_FILES = 50_000
_FCS_KINDS = (".fcs", ".lmd")


def event_files(sources: Iterable[Any]) -> list[Any]:
    """A folder stands for its FCS files."""
    files = [
        file
        for source in sources
        for file in (_files_in(Path(source).expanduser()) if _is_path(source) else [source])
    ]
    if not 1 <= len(files) <= MOST_FILES:
        raise InputError(f"Give 1 to {MOST_FILES:,} files of events, not {len(files):,}.")
    return files


def study_of(sources: Sources, sheet: Sheet | None) -> Samples:
    if isinstance(sources, Mapping):
        return Samples.of(sources, sheet)
    is_one = _is_path(sources) or hasattr(sources, "shape")
    files = event_files([sources] if is_one else sources)
    parts = {
        name: (source, data_sets(source, MOST_FILES) if isinstance(source, Path) else [])
        for name, source in Samples.of(files).sources.items()
    }
    if not any(sets[1:] for _, sets in parts.values()):
        return Samples.of(files, sheet)
    samples = [
        (f"{name}#{i}" if sets[1:] else name, part)
        for name, (source, sets) in parts.items()
        for i, part in enumerate(sets if sets[1:] else [source], 1)
    ]
    if len(dict(samples)) < len(samples) or len(samples) > MOST_FILES:
        raise InputError(f"The files' data sets need distinct names, and at most {MOST_FILES:,}.")
    return Samples.of(dict(samples), sheet)


def labelled_name(sample: str) -> str:
    """A safe file name for a sample's copy with its populations."""
    return re.sub(r"[^\w.-]+", "_", sample).strip(".")[:60] + ".populations.fcs"


def open_sample(name: str, path: Any, compensation: Compensation, table: TableOptions) -> EventFile:
    if isinstance(path, DataSet):
        return _with_events(FcsEventFile(path.path, compensation, path.origin))
    if not isinstance(path, Path):
        if not hasattr(path, "shape") or (events := _events_in(path)).empty:
            raise InputError(f"{name} must be a path, or a data frame or AnnData with events.")
        return EventFile(Path(name), events)
    if file_kind(path) in _FCS_KINDS and path.suffix.lower() not in _FCS_KINDS:
        raise InputError(f"{path} is compressed; unpack it first.")
    is_fcs = _is_fcs(path)
    return _with_events(
        FcsEventFile(path, compensation) if is_fcs else EventFile(path, read_events(path, **table))
    )


def control_spectra(controls: Sources) -> pd.DataFrame:
    """From a folder or list of single-stain controls, or a dict that names their dyes."""
    files = study_of(controls, None).sources
    if not all(map(_is_path, files.values())):
        raise InputError("The controls must be FCS files of one tube each.")
    return spectra_of(files)


def _with_events(sample: EventFile) -> EventFile:
    if not (sample.n_events and sample.channels):
        raise InputError(f"{sample.path} holds no events.")
    return sample


def _events_in(data: Any) -> pd.DataFrame:
    """The columns of numbers in a data frame, an AnnData or an array."""
    table = data.to_df() if hasattr(data, "to_df") else data
    if not isinstance(table, pd.DataFrame):
        table = pd.DataFrame(table).rename(columns=lambda j: str(j + 1))
    return table.select_dtypes("number")


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [
        f for f in sorted(path.iterdir()) if f.suffix.lower() in _FCS_KINDS and f.name[0] != "."
    ]
    if not files:
        raise InputError(f"The folder {path} holds no FCS files; name tables one by one.")
    # A labelled copy beside its original would count each event twice.
    copies = {labelled_name(file.stem) for file in files}
    return [file for file in files if file.name not in copies]


def _is_fcs(path: Path) -> bool:
    with reading(path, "a file"), path.open("rb") as stream:  # older instruments write "name.001"
        return path.suffix.lower() in _FCS_KINDS or stream.read(5) in (b"FCS2.", b"FCS3.")

"""From the paths that a user gives to named samples, less the files that cannot be used."""

import logging
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from unstir.cytometry.cohort.event_files import EventFile, FcsEventFile
from unstir.cytometry.preprocessing.compensation import Compensation
from unstir.cytometry.preprocessing.compensation_traces import Form
from unstir.cytometry.reading.event_tables import read_events
from unstir.errors import InputError, listing
from unstir.io.files import file_kind, reading
from unstir.io.samples import Samples, Sheet
from unstir.io.tables import TableOptions

Sources: TypeAlias = Any  # a path, data frame or AnnData; or a list or dict of them

log = logging.getLogger(__name__)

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
    return Samples.of(event_files([sources] if is_one else sources), sheet)


def labelled_name(sample: str) -> str:
    """A safe file name for a sample's copy with its populations."""
    return re.sub(r"[^\w.-]+", "_", sample).strip(".")[:60] + ".populations.fcs"


def open_sample(name: str, path: Any, compensation: Compensation, table: TableOptions) -> EventFile:
    if not isinstance(path, Path):
        if not hasattr(path, "shape") or (events := _events_in(path)).empty:
            raise InputError(f"{name} must be a path, or a data frame or AnnData with events.")
        return EventFile(Path(name), events)
    if file_kind(path) in _FCS_KINDS and path.suffix.lower() not in _FCS_KINDS:
        raise InputError(f"{path} is compressed; unpack it first.")
    is_fcs = _is_fcs(path)
    sample = (
        FcsEventFile(path, compensation) if is_fcs else EventFile(path, read_events(path, **table))
    )
    if not (sample.n_events and sample.channels):
        raise InputError(f"{path} holds no events.")
    return sample


def settle_compensation(samples: list[EventFile]) -> None:
    """A file whose values do not show whether they were compensated follows the others."""
    forms = {sample.form for sample in samples} - {None, Form.UNKNOWN}
    unsure = [s for s in samples if isinstance(s, FcsEventFile) and s.form is Form.UNKNOWN]
    if unsure and forms == {Form.COMPENSATED}:
        paths = listing(sample.path for sample in unsure)
        log.warning("The other files are compensated already, so %s was taken to be too.", paths)
        for sample in unsure:
            sample.skip_compensation()
    elif forms != {Form.RAW} and (doubtful := [s.path for s in unsure if not s.claims_to_be_raw]):
        raise InputError(
            f"The events of {listing(doubtful)} are too dim or too few to show whether they were "
            "compensated before; add --compensation file if they are as the instrument saved "
            "them, or --compensation none if they were exported compensated."
        )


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

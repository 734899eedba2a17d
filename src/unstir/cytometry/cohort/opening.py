"""From the paths that a user gives to named samples, less the files that cannot be used."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TypeVar

from unstir.cytometry.cohort.event_files import EventFile, FcsEventFile
from unstir.cytometry.preprocessing.compensation import Compensation
from unstir.cytometry.preprocessing.compensation_traces import Form
from unstir.errors import InputError, listing, warn_left_out
from unstir.io.files import file_kind, reading

Member = TypeVar("Member")
Result = TypeVar("Result")

log = logging.getLogger(__name__)

MOST_FILES = 50_000
_FCS_KINDS = (".fcs", ".lmd")


def event_files(paths: Iterable[str | Path]) -> list[Path]:
    """A folder stands for its FCS files."""
    files = [file for path in paths for file in _files_in(Path(path))]
    if not 1 <= len(files) <= MOST_FILES:
        raise InputError(f"Give 1 to {MOST_FILES:,} files of events, not {len(files):,}.")
    return files


def named_files(paths: Iterable[str | Path]) -> dict[str, Path]:
    """By the shortest names that tell them apart. A slip in the list stops the run at once."""
    files = event_files(paths)
    times = Counter(file.resolve() for file in files)
    for file in files:
        if not file.exists():
            raise InputError(f"{file} does not exist.")
        if times[file.resolve()] > 1:
            raise InputError(f"{file} is given twice.")
    stems = [file.name[: file.name.lower().rfind(file_kind(file))] or file.name for file in files]
    in_folders = [
        f"{f.absolute().parent.name}/{stem}" for f, stem in zip(files, stems, strict=True)
    ]
    options = (stems, [file.name for file in files], in_folders, [str(file) for file in files])
    names = next(names for names in options if len(set(names)) == len(names))
    return dict(zip(names, files, strict=True))


def labelled_name(sample: str) -> str:
    """A safe file name for a sample's copy with its populations."""
    return re.sub(r"[^\w.-]+", "_", sample).strip(".")[:60] + ".populations.fcs"


def open_sample(path: Path, compensation: Compensation) -> EventFile:
    if file_kind(path) in _FCS_KINDS and path.suffix.lower() not in _FCS_KINDS:
        raise InputError(f"{path} is compressed; unpack it first.")
    sample = FcsEventFile(path, compensation) if _is_fcs(path) else EventFile(path)
    if not (sample.n_events and sample.channels):
        raise InputError(f"{path} holds no events.")
    return sample


def for_usable(
    work: Callable[[Member], Result], members: Mapping[str, Member], faults: dict[str, str]
) -> dict[str, Result]:
    """Apply `work` to each member. Those that it refuses go to `faults`, unless it refuses all."""
    results, errors = {}, {}
    for name, member in members.items():
        try:
            results[name] = work(member)
        except InputError as error:
            errors[name] = error
    if not results:
        first = next(iter(errors.values()))
        raise InputError(f"None of the files can be used. {first}") if len(errors) > 1 else first
    for name, fault in errors.items():
        faults[name] = str(fault)
        warn_left_out(f"The sample {name}", fault)
    return results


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

"""What the files of a study say about each other's compensation. Each doubt is said once."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from unstir.cytometry.cohort.event_files import EventFile, FcsEventFile
from unstir.cytometry.cohort.transform_choice import is_from_mass
from unstir.cytometry.preprocessing.compensation import Unmixing
from unstir.cytometry.preprocessing.compensation_traces import Form, form_of, leftover_spill
from unstir.cytometry.reading.channels import role
from unstir.errors import InputError, listing

log = logging.getLogger(__name__)

_DIFFERS = 0.05  # an entry of two matrices; those of two days differ by a few hundredths
_FITS = 0.25  # of that difference may be left by the right matrix
_TOO_MUCH = 0.1  # of a dye's light, taken from another channel beyond what it spilled there
_MOST_RIVALS = 4


def settle_compensation(columns: Mapping[EventFile, list[int]]) -> None:
    """For samples whose markers lie in these columns."""
    files = [s for s in columns if isinstance(s, FcsEventFile)]
    alike = defaultdict(list)
    for file in sorted(files, key=lambda file: file.path):
        if file.form or file.lacks_matrix:
            alike[tuple(channel.name for channel in file.channels)].append(file)
    for group in alike.values():
        _compare_matrices(group)
    _follow_the_others(files)
    _warn(
        (f for f in files if f.form is Form.COMPENSATED),
        "The values of %s look compensated already, so they were not compensated again. If they "
        "are raw, the matrix takes out too much; give a better one with --compensation.",
    )
    _warn(
        (f for f in files if f.lacks_matrix and len(columns[f]) > 1 and not is_from_mass(f)),
        "There is no spillover matrix in %s, so the values were taken as they are. If they need "
        "compensation, add --controls or --compensation; if not, --compensation none says so.",
    )
    _warn(
        (f for f in files if f.hides_its_form),
        "The values of %s are transformed, so the matrix was taken to have been applied before.",
    )
    _warn_of_poor_matrices(files, columns)


def _warn(files: Iterable[EventFile], message: str) -> None:
    if paths := [file.path for file in files]:
        log.warning(message, listing(paths))


def _compare_matrices(files: list[FcsEventFile]) -> None:
    """A file takes the others' matrix if that fits its events and its own does not."""
    owners = [(_key(file.own), file) for file in files if file.own]
    counts, by_key = Counter(key for key, _ in owners), dict(owners[::-1])
    rivals = [by_key[key] for key, _ in counts.most_common(_MOST_RIVALS)]
    doubtful, borrowers = [], defaultdict(list)
    for file in files:
        verdicts = [(rival, _verdict(file, rival.own)) for rival in rivals if rival.own]
        if better := next((rival for rival, verdict in verdicts if verdict == "theirs"), None):
            borrowers[better.path].append(file.path)
            file.borrow(better)
        elif file.unmixing and verdicts[0][1] == "unclear":
            doubtful.append(file)
    for lender, paths in borrowers.items():
        log.warning(
            "The matrix of %s is missing or does not fit the events; that of %s does and was used.",
            listing(paths),
            lender,
        )
    if doubtful:
        log.warning(
            "The matrix of %s differs from that of %s, and the events do not show why; if "
            "populations split by file, give one matrix with --compensation.",
            listing(file.path for file in doubtful),
            rivals[0].path,
        )


def _key(unmixing: Unmixing) -> bytes:
    return bytes(unmixing.spillover.tobytes())


def _verdict(file: FcsEventFile, other: Unmixing) -> str:
    """Which matrix puts the cells that lack a dye at zero, in the entries where they differ."""
    if file.own and file.own.columns != other.columns:
        return "own"
    own = file.own.spillover if file.own else np.eye(len(other.columns))
    differences = np.abs(own - other.spillover)
    if not (differs := differences > _DIFFERS).any():
        return "own"
    values = file.peek()[:, other.columns]
    mine, theirs = (np.abs(leftover_spill(values, m)[0]) for m in (own, other.spillover))
    seen = differs & np.isfinite(mine + theirs)
    # Cells may carry both dyes, so an entry where neither matrix reaches zero says nothing.
    fits_mine, fits_theirs = (left[seen] < _FITS * differences[seen] for left in (mine, theirs))
    if (fits_mine & ~fits_theirs).any():
        return "own"
    if (fits_theirs & ~fits_mine).any() and form_of(values, other.spillover) is Form.RAW:
        return "theirs"
    return "unclear"


def _follow_the_others(files: list[FcsEventFile]) -> None:
    """A file whose values do not show whether they were compensated follows those that do."""
    forms = {file.form for file in files} - {None, Form.UNKNOWN}
    unsure = [file for file in files if file.form is Form.UNKNOWN]
    if unsure and forms == {Form.COMPENSATED}:
        _warn(unsure, "The other files are compensated already, so %s was taken to be too.")
        for file in unsure:
            file.skip_compensation()
    elif forms != {Form.RAW} and (doubtful := [f.path for f in unsure if not f.claims_to_be_raw]):
        raise InputError(
            f"The events of {listing(doubtful)} are too dim or too few to show whether they were "
            "compensated before; add --compensation file if they are as the instrument saved "
            "them, or --compensation none if they were exported compensated."
        )


def _warn_of_poor_matrices(files: list[FcsEventFile], used: Mapping[EventFile, list[int]]) -> None:
    """Looks at one file for each matrix."""
    users = defaultdict(list)
    for file in files:
        if file.unmixing:
            users[_key(file.unmixing)].append((file, file.unmixing))
    faults: dict[str, list[Path]] = defaultdict(list)
    for group in users.values():
        (file, unmixing), paths = group[0], [member.path for member, _ in group]
        channels, columns = file.channels, unmixing.columns
        outside = [channels[j] for j in used[file] if j not in columns]
        if names := [channel.name for channel in outside if role(channel) == "marker"]:
            faults[f"lacks {listing(names)}, which was not compensated"] += paths
        levels = np.nan_to_num(leftover_spill(file.peek()[:, columns], unmixing.spillover)[1])
        levels[:, [j not in used[file] for j in columns]] = 0
        if levels.min() < -_TOO_MUCH:
            pair = np.unravel_index(levels.argmin(), levels.shape)
            dye, other = (channels[columns[i]].name for i in pair)
            faults[f"takes too much of {dye!r} out of {other!r}, which falls below zero"] += paths
    for fault, paths in faults.items():
        log.warning("The matrix for %s %s.", listing(paths), fault)

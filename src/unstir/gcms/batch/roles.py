"""The runs of a batch as `Samples`, each with its role."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TypeAlias

from unstir.errors import InputError, listing
from unstir.gcms.reading.run import Run
from unstir.io.samples import Samples, Sheet

Source: TypeAlias = Run | str | Path
Sources: TypeAlias = Source | Iterable[Source] | Mapping[str, Source]

ROLES = ("sample", "blank", "qc", "standard", "excluded")  # the last is for `compare`


def samples_of(runs: Sources, blanks: Sources, sheet: Sheet | None) -> Samples:
    """Runs, then blanks. A blank that a wildcard also gave as a run is only a blank."""
    empty = _listed(blanks)
    keys = {_identity(source) for _, source in empty}
    given = [(name, x) for name, x in _listed(runs) if _identity(x) not in keys] + empty
    unnamed = Samples.of(source for _, source in given)
    wanted = [own or name for (own, _), name in zip(given, unnamed.names, strict=True)]
    times = Counter(wanted)
    names = [f"{name} ({i + 1})" if times[name] > 1 else name for i, name in enumerate(wanted)]
    samples = Samples.of(dict(zip(names, unnamed.sources.values(), strict=True)))
    blank_names = names[len(names) - len(empty) :]
    if sheet is not None:
        samples = _with_sheet(samples, sheet, blank_names)
    return _with_roles(samples, blank_names)


def _listed(given: Sources) -> list[tuple[str, Source]]:
    """Each source, with its name if it has one of its own."""
    if isinstance(given, Mapping):
        return [(str(name), source) for name, source in given.items()]
    sources = [given] if isinstance(given, Run | str | PathLike) else given
    return [(source.name if isinstance(source, Run) else "", source) for source in sources]


def _identity(source: Source) -> object:
    return id(source) if isinstance(source, Run) else Path(source).resolve()


def _with_sheet(samples: Samples, sheet: Sheet, blanks: list[str]) -> Samples:
    """A run that was given as a blank needs no row."""
    sources = dict(samples.sources)
    for name in blanks:
        try:
            Samples.of({name: sources[name]}).with_sheet(sheet)
        except InputError:  # any other fault of the sheet is raised again below
            del sources[name]
    rows = Samples.of(sources, sheet).sheet if sources else samples.sheet
    return replace(samples, sheet=rows.reindex(samples.sheet.index, fill_value=""))


def _with_roles(samples: Samples, blanks: list[str]) -> Samples:
    sheet, written = samples.sheet.copy(), samples.optional_column("role")
    roles = "sample" if written is None else sheet.pop(written.name).str.lower()
    sheet["role"] = roles
    sheet["role"] = sheet["role"].replace("", "sample")
    sheet.loc[blanks, "role"] = "blank"
    if unknown := sorted({*sheet["role"]} - {*ROLES}):
        raise InputError(
            f"The sample sheet's column 'role' holds {listing(unknown)}; a role is one of "
            f"{listing(ROLES, 5)}."
        )
    if (sheet["role"] == "blank").all():
        raise InputError("Give at least one run that is not a blank.")
    return replace(samples, sheet=sheet)

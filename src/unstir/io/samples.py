"""The samples of a study: their names, their rows of the sample sheet, and which were left out."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any, Self, TypeAlias, TypeVar

import pandas as pd

from unstir.errors import InputError, listing
from unstir.io.files import file_kind
from unstir.io.tables import cleaned, read_cells

Outcome = TypeVar("Outcome")
Sheet: TypeAlias = str | os.PathLike[str] | pd.DataFrame | pd.Series

log = logging.getLogger(__name__)

_FOLDER_FORMATS = (".d", ".zarr")
_DECIMALS = re.compile(r"\.(?!0\d\d$)\d")  # dose_0.5 is not dose_0, but tube.001 is a file of tube
# Instruments and pipelines give these names whatever the sample, which names a folder above.
_FIXED_NAMES = {
    "outs",
    "data.ms",
    "binned_outputs",
    "segmented_outputs",
    "cell_feature_matrix",
    "cell_feature_matrix.h5",
    *(f"square_{size:03}um" for size in range(2, 101, 2)),
    *(
        f"{matrix}_matrix{suffix}"
        for matrix in ("filtered_feature_bc", "raw_feature_bc", "filtered_feature_cell")
        for suffix in ("", ".h5")
    ),
}


@dataclass(frozen=True)
class Samples:
    """A study's samples, in the order given.

    Attributes
    ----------
    sources
        Each usable sample's absolute path, or the object that was given for it, by name.
    sheet
        Each usable sample's row of the sample sheet, as text. Without a sheet it has no columns.
    left_out
        The cause, by name, for each sample that could not be used.
    """

    sources: dict[str, Any]
    sheet: pd.DataFrame
    left_out: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, sources: Iterable[Any] | Mapping[str, Any], sheet: Sheet | None = None) -> Self:
        """Name paths after their files, and other objects "sample1" and so on, unless named."""
        given = [*sources.values()] if isinstance(sources, Mapping) else [*sources]
        # Absolute, as a cluster's worker has another working folder.
        given = [Path(x).expanduser().absolute() if _is_path(x) else x for x in given]
        _check_distinct(given)
        names = [*map(str, sources)] if isinstance(sources, Mapping) else _names(given)
        no_sheet = pd.DataFrame(index=pd.Index(names, name="sample"))
        samples = cls(dict(zip(names, given, strict=True)), no_sheet)
        if sheet is None:
            return samples
        samples, spare = samples.with_sheet(sheet)
        if spare:
            log.warning(
                "The sample sheet also lists %s, for which no file was given.", listing(spare)
            )
        return samples

    @property
    def names(self) -> list[str]:
        return list(self.sources)

    @property
    def paths(self) -> list[Path]:
        return [source for source in self.sources.values() if isinstance(source, Path)]

    def with_sheet(self, sheet: Sheet) -> tuple[Self, list[str]]:
        """Give each sample its row. Also lists the rows that name no sample, left out or not."""
        table, where = read_sheet(sheet)
        owners = _owners(table.index, {**dict.fromkeys(self.left_out), **self.sources}, where)
        if twice := [name for name, times in Counter(owners).items() if name and times > 1]:
            raise InputError(f"{where} has several rows for {listing(twice)}.")
        if lacking := self.sheet.index.difference(owners, sort=False).tolist():
            raise InputError(
                f"{where} has no row for {listing(lacking)}; its first column, which must name "
                f"the files, has {listing(table.index, 3)}."
            )
        spare = [cell for cell, name in zip(table.index, owners, strict=True) if not name]
        rows = table.set_axis(pd.Index(owners, name="sample")).loc[self.names]
        return replace(self, sheet=rows), spare

    def column(self, name: str) -> pd.Series:
        """A column of the sheet, which every sample must have filled in."""
        if (values := self.optional_column(name)) is None:
            has = f"it has {listing(self.sheet.columns, 8)}" if len(self.sheet.columns) else ""
            raise InputError(
                f"The sample sheet has no column {name!r}; {has or 'give one with --samples'}."
            )
        if (values == "").any():
            blank = listing(values.index[values == ""])
            raise InputError(f"The sample sheet's column {name!r} is empty for {blank}.")
        return values

    def optional_column(self, name: str) -> pd.Series | None:
        """A column of the sheet in any letter case, with "" for its empty cells."""
        alike = [column for column in self.sheet if column.casefold() == name.casefold()]
        return self.sheet[name if name in alike else alike[0]] if alike else None

    def keep(self, work: Callable[[str, Any], Outcome]) -> tuple[Self, dict[str, Outcome]]:
        """Apply `work` to each name and source, and leave out the samples that it refuses."""
        outcomes, causes = {}, {}
        for name, source in self.sources.items():
            try:
                outcomes[name] = work(name, source)
            except InputError as error:
                causes[name] = str(error)
        return self.without(causes), outcomes

    def without(self, causes: Mapping[str, str]) -> Self:
        """Leave samples out, each with a warning, unless none would remain."""
        kept = {name: source for name, source in self.sources.items() if name not in causes}
        if causes and not kept:
            first = next(iter(causes.values()))
            raise InputError("None of the samples can be used. " * (len(causes) > 1) + first)
        for name, cause in causes.items():
            log.warning("The sample %s was left out. %s", name, cause)
        left_out = {**self.left_out, **causes}
        return replace(self, sources=kept, sheet=self.sheet.loc[list(kept)], left_out=left_out)

    def to_record(self) -> dict[str, Any]:
        """Plain data for run.json. A sample that was no file has None for one."""
        files = {name: str(x) if isinstance(x, Path) else None for name, x in self.sources.items()}
        return {"files": files, "sheet": self.sheet.to_dict("list"), "left_out": self.left_out}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        sources = {name: file and Path(file) for name, file in record["files"].items()}
        sheet = pd.DataFrame(record["sheet"], pd.Index(list(sources), name="sample"))
        return cls(sources, sheet, dict(record["left_out"]))


def sample_name(path: Path) -> str:
    """A file's name less its format suffixes; `outs` and the like take their folder's."""
    return _named_path(path).name


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _check_distinct(sources: list[Any]) -> None:
    if not sources:
        raise InputError("Give at least one sample.")
    paths = [source for source in sources if isinstance(source, Path)]
    times = Counter(path.resolve() for path in paths)
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        if times[path.resolve()] > 1:
            raise InputError(f"{path} is given twice.")


def _named_path(path: Path) -> PurePath:
    """The path up to the part that names the sample, without its suffixes."""
    path = Path(os.path.normpath(path.absolute()))
    while path.name.lower() in _FIXED_NAMES and path.parent.name:
        path = path.parent
    has_suffix = not path.is_dir() or path.suffix.lower() in _FOLDER_FORMATS
    return _without_suffixes(path) if has_suffix else path


def _without_suffixes(path: PurePath) -> PurePath:
    kind = file_kind(Path(path))
    return path.parent / (path.name[: path.name.lower().rfind(kind)] or path.name)


def _names(sources: list[Any]) -> list[str]:
    """Samples whose names clash take their folders, or within one folder their suffixes."""
    named = [
        _named_path(x) if isinstance(x, Path) else PurePath(f"sample{i + 1}")
        for i, x in enumerate(sources)
    ]
    times = Counter(named)
    # Each sample's possible names, shortest first. The last, a whole path, is no other's.
    choices = [
        _endings(source)[len(source.parts) - len(path.parts) :]
        if times[path] > 1
        else _endings(path)
        for source, path in zip(sources, named, strict=True)
    ]
    while True:
        uses = Counter(names[0] for names in choices)
        if not (clashing := [names for names in choices if uses[names[0]] > 1 and names[1:]]):
            return [names[0] for names in choices]
        for names in clashing:
            del names[0]


def _endings(path: PurePath) -> list[str]:
    """For a/b/c: c, b/c and a/b/c."""
    return [PurePath(*path.parts[i:]).as_posix() for i in reversed(range(len(path.parts)))]


def read_sheet(sheet: Sheet) -> tuple[pd.DataFrame, str]:
    """Cells as text, indexed by the column that names the samples, and how to refer to it."""
    if isinstance(sheet, pd.Series):
        sheet = sheet.rename_axis("sample").to_frame()
    if isinstance(sheet, pd.DataFrame):
        is_indexed = sheet.index.name is not None or sheet.index.inferred_type != "integer"
        table = sheet.reset_index(allow_duplicates=True) if is_indexed else sheet
        table = table.convert_dtypes().astype("string").fillna("").astype(object)
        table, where = table.map(str.strip).rename(columns=str), "The sample sheet"
    elif _is_path(sheet):
        table, where = read_cells(Path(sheet).expanduser()), str(sheet)
    else:
        raise InputError(f"A sample sheet is a file or a data frame, not a {type(sheet).__name__}.")
    rest = table.iloc[:, 1:]
    if rest.columns.has_duplicates:
        twice = listing(rest.columns[rest.columns.duplicated()])
        raise InputError(f"{where} has several columns called {twice}.")
    return rest.set_axis(pd.Index(table.iloc[:, 0])), where


def _owners(cells: Iterable[str], sources: Mapping[str, Any], where: str) -> list[str]:
    """The sample that each cell names, with or without folder and suffix; "" for none."""
    exact: dict[str, set[str]] = defaultdict(set)
    folded: dict[str, set[str]] = defaultdict(set)
    for name, source in sources.items():
        paths = (source, _named_path(source)) if isinstance(source, Path) else ()
        for spelling in (name, *(ending for path in paths for ending in _endings(path))):
            if spelling.lower() not in _FIXED_NAMES:
                # As a sheet's cells are, since macOS spells accents in file names its own way.
                exact[cleaned(spelling)].add(name)
                folded[cleaned(spelling).casefold()].add(name)

    def match(cell: str) -> tuple[int, str]:
        """How loosely the cell fits its sample, and that sample."""
        if cell in sources or not cell:
            return 0, cell
        path = PurePath(cleaned(cell).replace("\\", "/"))  # it may come from another computer
        spellings = _endings(path)[::-1]
        if not _DECIMALS.match(path.suffix):
            spellings += _endings(_without_suffixes(path))[::-1]
        found = [exact[text] for text in spellings] + [
            folded[text.casefold()] for text in spellings
        ]
        looseness = next((i for i, names in enumerate(found) if names), None)
        if looseness is None:
            return 0, ""
        names = sorted(found[looseness])
        if names[1:]:
            raise InputError(f"{where}: {cell!r} could be any of {listing(names)}; add its folder.")
        return looseness * (len(path.parts) > 1), names[0]

    # The sheet may list day1/a.fcs and day2/a.fcs, where only the first was given.
    matches = [match(cell) for cell in cells]
    closest = {name: looseness for looseness, name in sorted(matches, reverse=True)}
    return [name if looseness == closest[name] else "" for looseness, name in matches]

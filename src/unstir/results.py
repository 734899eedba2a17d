"""What every result offers: its files, its report, and its amounts by sample."""

import inspect
import json
import logging
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, ParamSpec, TypeAlias, TypeVar

import pandas as pd

from unstir import __version__
from unstir.engine.parallel.blocks import use_threads
from unstir.errors import InputError
from unstir.io.output import OutputFolder, write_table
from unstir.io.samples import Samples
from unstir.io.staging import RECORD
from unstir.io.tables import cleaned, numeric_columns, read_cells

if TYPE_CHECKING:
    from unstir.report.page import Page

Arguments = ParamSpec("Arguments")
AnyResult = TypeVar("AnyResult", bound="Result")
Writer: TypeAlias = Callable[[Path], None]
Unit: TypeAlias = Literal["count", "share", "amount", "signal"]

REPORT = "report.html"
FEATURES, EXPOSURES = "features_by_sample.csv", "exposures_by_sample.csv"
ANNOTATIONS = "rows.csv"


@dataclass(frozen=True)
class BySample:
    """How much of each part is in each sample: all that a comparison needs of a result.

    Attributes
    ----------
    abundance : samples x parts
    unit
        "count" for numbers of events or spots, "share" for fractions of a whole, "amount" for
        quantities that samples can be compared by as they are, and "signal" for those that need
        normalising, such as areas.
    totals
        For shares, how many cells or spots each sample's rest on.
    features : (sample, part) x features
        What was measured within each part, such as a marker's median. NaN where it has no value.
    feature_kind
        "marker" or "gene".
    exposures : like `features`
        For genes: a rate times its exposure is the number of counts that it rests on.
    annotations : samples x columns
        Text that describes the rows, where those may belong to larger samples.
    labels
        What a reader should be told of a part whose name is only a number or a code.
    """

    abundance: pd.DataFrame
    unit: Unit
    totals: pd.Series | None = None
    features: pd.DataFrame | None = None
    feature_kind: Literal["marker", "gene"] = "marker"
    exposures: pd.DataFrame | None = None
    annotations: pd.DataFrame | None = None
    labels: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Record:
    """How a result came about. `inputs` holds paths, lists of them, or None."""

    inputs: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)

    @property
    def paths(self) -> list[Path]:
        return [path for value in self.inputs.values() for path in paths_in(value)]


class Result(ABC):
    """The outcome of one analysis, with all that its command writes.

    Attributes
    ----------
    samples
        The samples' names, files and sheet, and those that were left out.
    chosen
        What the fit settled on by itself.
    record
        The call's inputs, settings, warnings and timings.
    """

    command: ClassVar[str]
    # Where `files` holds the amounts by sample already, they are not written twice.
    abundance_file: ClassVar[str] = "by_sample.csv"

    samples: Samples
    chosen: dict[str, Any]

    @property
    def record(self) -> Record:
        return vars(self).setdefault("_record", Record())  # type: ignore[no-any-return]

    @property
    def warnings(self) -> list[str]:
        """What the user should know before trusting the result."""
        return self.record.warnings

    @abstractmethod
    def files(self) -> dict[str, Writer]:
        """Each output's name, and a function that writes it to a path."""

    @abstractmethod
    def by_sample(self) -> BySample:
        """The amount of each part in each sample."""

    @abstractmethod
    def report(self) -> "Page":
        """The report, whose `write(path)` saves it as one HTML file."""

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Write what the command writes, whole or not at all.

        Parameters
        ----------
        folder
            Is made if need be. Only files that the same command wrote there are replaced.
        """
        record = self.record
        inputs = [*record.paths, *self.samples.paths]
        copy = Record(record.inputs, record.settings, [*record.warnings], {**record.seconds})
        with (
            OutputFolder(Path(folder), self.command, [REPORT, *self.files()], inputs) as target,
            use_threads(),
            recording(copy),
        ):
            target.publish(self.write_into(target, copy))

    def write_into(self, folder: OutputFolder, record: Record) -> dict[str, Any]:
        """Write all but run.json, and return that file's content."""
        with stage("write"):
            for name, write in self.files().items():
                write(folder.file(name))
            amounts = self._write_by_sample(folder)
        with stage("report"):
            self.report().write(folder.file(REPORT), list(dict.fromkeys(record.warnings)))
        return {
            "version": __version__,
            "inputs": record.inputs,
            "settings": record.settings,
            "samples": self.samples.to_record(),
            "chosen": self.chosen,
            "by_sample": amounts,
            "warnings": list(dict.fromkeys(record.warnings)),
            "seconds": record.seconds,
        }

    def _write_by_sample(self, folder: OutputFolder) -> dict[str, Any]:
        amounts = self.by_sample()
        if not (path := folder.file(self.abundance_file)).exists():
            write_table(amounts.abundance.rename_axis("sample"), path)
        for name, table in ((FEATURES, amounts.features), (EXPOSURES, amounts.exposures)):
            if table is not None:
                keyed = table.rename_axis(["sample", "part"]).reset_index(allow_duplicates=True)
                write_table(keyed, folder.file(name), index=False)
        return {
            "abundance": self.abundance_file,
            "unit": amounts.unit,
            "totals": None if amounts.totals is None else amounts.totals.to_dict(),
            "feature_kind": amounts.feature_kind,
            "labels": amounts.labels,
        }


def table_writer(frame: pd.DataFrame, *, index: bool = True) -> Writer:
    return partial(write_table, frame, index=index)


def read_record(folder: Path) -> dict[str, Any]:
    """The run.json of a folder of results."""
    try:
        record: dict[str, Any] = json.loads((folder / RECORD).read_bytes())
        if record["program"] == "unstir":
            return record
    except (OSError, ValueError, KeyError, TypeError):
        pass
    raise InputError(f"{folder} is not a folder of unstir's results; it has no {RECORD} of ours.")


def read_by_sample(folder: Path) -> tuple[Samples, BySample]:
    """What `Result.write` saved of `samples` and `by_sample()`."""
    record = read_record(folder)
    if not (about := record.get("by_sample")):
        raise InputError(
            f"{folder} has no amounts by sample; run 'unstir {record['command']}' again, or give "
            "a table of samples by parts."
        )
    samples = Samples.from_record(record["samples"])
    features, exposures = (
        _read_own_table(folder / name, 2, samples) if name in record["outputs"] else None
        for name in (FEATURES, EXPOSURES)
    )
    amounts = BySample(
        _read_own_table(folder / about["abundance"], 1, samples),
        about["unit"],
        about["totals"] and pd.Series(about["totals"]),
        features,
        about["feature_kind"],
        exposures,
        read_cells(folder / ANNOTATIONS).iloc[:, 1:] if ANNOTATIONS in record["outputs"] else None,
        about["labels"],
    )
    return samples, amounts


def _read_own_table(path: Path, n_keys: int, samples: Samples) -> pd.DataFrame:
    table, names = read_cells(path), {cleaned(name): name for name in samples.names}
    table.iloc[:, 0] = [names.get(cell, cell) for cell in table.iloc[:, 0]]
    keys, values = table.iloc[:, :n_keys], table.iloc[:, n_keys:]
    rows = pd.MultiIndex.from_frame(keys) if n_keys > 1 else pd.Index(keys.iloc[:, 0])
    return pd.DataFrame(numeric_columns(values, path), rows, values.columns)


def paths_in(value: Any) -> list[Path]:
    listed = value if isinstance(value, list | tuple) else [value]
    return [path for path in listed if isinstance(path, Path)]


_records: ContextVar[tuple[Record, ...]] = ContextVar("records", default=())


class _Gatherer(logging.Handler):
    def __init__(self, record: Record) -> None:
        super().__init__(logging.WARNING)
        self._record = record

    def emit(self, record: logging.LogRecord) -> None:
        # A block's thread has no records of its own; another analysis's thread has others.
        if not _records.get() or any(own is self._record for own in _records.get()):
            self._record.warnings.append(record.getMessage())
        # Python shows warnings by itself only while there is no handler at all.
        log = logging.getLogger("unstir")
        handlers = [*log.handlers, *(logging.root.handlers if log.propagate else ())]
        is_unheard = all(isinstance(handler, _Gatherer) for handler in handlers)
        if is_unheard and handlers[:1] == [self] and logging.lastResort:
            logging.lastResort.handle(record)


@contextmanager
def recording(record: Record) -> Iterator[None]:
    """Add the warnings and the stages' times meanwhile to `record`."""
    log, token = logging.getLogger("unstir"), _records.set((*_records.get(), record))
    log.addHandler(gatherer := _Gatherer(record))
    try:
        yield
    finally:
        log.removeHandler(gatherer)
        _records.reset(token)


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Time a step for run.json."""
    start = time.perf_counter()
    yield
    for record in _records.get():
        record.seconds[name] = round(record.seconds.get(name, 0) + time.perf_counter() - start, 3)


def recorded(analyse: Callable[Arguments, AnyResult]) -> Callable[Arguments, AnyResult]:
    """Give a public function's result the record of the call."""

    @wraps(analyse)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> AnyResult:
        bound = inspect.signature(analyse).bind(*args, **kwargs)
        bound.apply_defaults()
        described = {name: _described(value) for name, value in bound.arguments.items()}
        inputs = {name: value for name, value in described.items() if paths_in(value)}
        record = Record(inputs, {k: v for k, v in described.items() if k not in inputs})
        with recording(record):
            result = analyse(*args, **kwargs)
        vars(result)["_record"] = record
        return result

    return call


def _described(value: Any) -> Any:
    """Paths and plain settings as they are, and data by their type alone."""
    if isinstance(value, os.PathLike) or (isinstance(value, str) and os.path.isfile(value)):  # noqa: PTH113
        return Path(value).absolute()
    if isinstance(value, list | tuple):
        return [_described(item) for item in value]
    if isinstance(value, Mapping):
        return {name: _described(item) for name, item in value.items()}
    return value if pd.api.types.is_scalar(value) else f"({type(value).__name__})"

"""Label every event of a cohort in one pass, holding a few blocks at a time.

Each block writes its own part of each output file, so blocks can be done in any order, on any
computer, and need not be done again after an interruption.
"""

import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from unstir.cytometry.abundance import Abundance, Tally, add_up, tally
from unstir.cytometry.cohort.event_files import EventFile
from unstir.cytometry.cohort.opening import labelled_name
from unstir.cytometry.cohort.pooling import Cohort
from unstir.cytometry.fit.classifier import MISSING, Labels
from unstir.cytometry.model.estimator import PopulationModel
from unstir.cytometry.reading.fcs import Channel, fcs_events, fcs_head
from unstir.engine.arrays import Array
from unstir.engine.parallel.blocks import map_items, use_threads
from unstir.io.output import write_table
from unstir.io.resume import lasting_folder, map_resumably

_PROBABILITIES = pd.CategoricalDtype(np.arange(10001) / 10000)
_ADDED_CHANNEL = "Population"


class _Block(NamedTuple):
    """Some events of a sample, and where to write their part of each output."""

    sample: str
    rows: slice
    is_first: bool
    csv_part: Path | None
    fcs_part: Path | None

    def written(self) -> list[int]:
        parts = filter(None, (self.csv_part, self.fcs_part))
        return [part.stat().st_size if part.exists() else -1 for part in parts]


def label_cohort(
    model: PopulationModel,
    cohort: Cohort,
    events_csv: str | Path | None = None,
    *,
    place_fcs: Callable[[str], Path] | None = None,
) -> Abundance:
    """Count each sample's populations.

    Parameters
    ----------
    model, cohort
        A fitted model, and its own samples or others that `model.open` has read.
    events_csv
        Where to write a row for every event.
    place_fcs
        Turns a file's name into its path. Each sample is then copied there, uncompensated, with
        its populations as one more channel.

    Returns
    -------
    Abundance
        The counts, medians and quality of each sample.
    """
    abundance = label_blocks(model, cohort, events_csv, place_fcs)
    abundance.warn()
    return abundance


def label_blocks(
    model: PopulationModel,
    cohort: Cohort,
    events_csv: str | Path | None,
    place_fcs: Callable[[str], Path] | None,
) -> Abundance:
    table = Path(events_csv) if events_csv else None
    copies = {name: place_fcs(file) for name, file in fcs_names(cohort).items() if place_fcs}
    near = table or next(iter(copies.values()), None)
    with use_threads(), lasting_folder(near and near.parent) as folder:
        blocks = _blocks(cohort, folder, csv=bool(table), fcs=bool(copies))
        labeller = _Labeller(model, cohort.markers)
        results = map_resumably(
            labeller,
            cohort,
            blocks,
            "Labelling",
            basis=(labeller.classifier.learned, [(b.sample, b.rows) for b in blocks]),
            is_intact=lambda block, result: block.written() == result[1],
        )
        parts: dict[Path, list[Path]] = defaultdict(list)
        for block in blocks:
            if table and block.csv_part:
                parts[table].append(block.csv_part)
            if block.fcs_part:
                parts[copies[block.sample]].append(block.fcs_part)
        map_items(lambda target: _join(parts[target], target), list(parts))
    tallies = [result[0] for result in results]
    return add_up(tallies, [block.sample for block in blocks], model.markers_)


def _blocks(cohort: Cohort, folder: Path, *, csv: bool, fcs: bool) -> list[_Block]:
    blocks: list[_Block] = []
    for name, sample in cohort.samples.items():
        for rows in sample.blocks:
            csv_part = folder / f"{len(blocks)}.csv" if csv else None
            fcs_part = folder / f"{len(blocks)}.fcs" if fcs else None
            blocks.append(_Block(name, rows, not blocks, csv_part, fcs_part))
    return blocks


def fcs_names(cohort: Cohort) -> dict[str, str]:
    """A file name for each sample's copy, distinct even where letter case does not count."""
    names = {sample: labelled_name(sample) for sample in cohort.samples}
    if len({name.casefold() for name in names.values()}) == len(names):
        return names
    return {sample: f"{i}_{name}" for i, (sample, name) in enumerate(names.items(), 1)}


class _Labeller:
    """Labels a block and writes its parts. Returns its tally, and the parts' sizes."""

    def __init__(self, model: PopulationModel, markers: list[str]) -> None:
        self.classifier, self.order = model.classifier(), model.marker_columns(markers)
        self.n_populations, self.types = model.n_populations_, model.populations_.get("cell_type")

    def __call__(self, cohort: Cohort, block: _Block) -> tuple[Tally, list[int]]:
        sample = cohort.samples[block.sample]
        linear = sample.linear(block.rows)
        events = cohort.transformed(sample, linear)[:, self.order]
        labels = self.classifier.labels(events)
        if block.csv_part:
            block.csv_part.unlink(missing_ok=True)  # a worker that died may have left half of it
            rows = _rows(block.sample, labels, self.types)
            write_table(rows, block.csv_part, index=False, append=not block.is_first)
        if block.fcs_part:
            with block.fcs_part.open("wb") as stream:
                stream.writelines(self._fcs_part(sample, block.rows, linear, labels))
        is_whole = len(events) == sample.n_events
        return tally(events, labels, self.n_populations, is_whole=is_whole), block.written()

    def _fcs_part(
        self, sample: EventFile, rows: slice, linear: Array, labels: Labels
    ) -> Iterator[bytes | memoryview]:
        kept = [channel.name != _ADDED_CHANNEL for channel in sample.channels]
        if rows.start == 0:
            added = Channel(_ADDED_CHANNEL, range=self.n_populations)
            keywords = sample.file.keywords if sample.file else {}
            yield fcs_head(sample.n_events, [*compress(sample.channels, kept), added], keywords)
        values = linear if all(kept) else linear[:, kept]
        yield fcs_events(np.c_[values, labels.population.astype(np.float32)])


def _rows(sample: str, labels: Labels, types: "pd.Series | None") -> pd.DataFrame:
    population = labels.population
    # As categories, the few distinct probabilities are turned into text once.
    steps = np.rint(np.nan_to_num(labels.probability * 10000, nan=-1)).astype(np.int16)
    columns = {
        "sample": pd.Categorical.from_codes(np.zeros(len(population), np.int8), [sample]),
        "population": pd.arrays.IntegerArray(population, population == MISSING),
        "probability": pd.Categorical.from_codes(steps, dtype=_PROBABILITIES),
        "outlier": labels.outlier.view(np.int8),
    }
    if types is not None:
        columns["cell_type"] = pd.Categorical(types).take(population, allow_fill=True)
    return pd.DataFrame(columns, copy=False)


def _join(parts: list[Path], target: Path) -> None:
    parts[0].replace(target)
    with target.open("ab") as joined:
        for part in parts[1:]:
            with part.open("rb") as source:
                shutil.copyfileobj(source, joined, 1 << 20)
            part.unlink()

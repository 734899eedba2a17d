"""Label every event of a cohort in one pass, holding a few blocks at a time.

Each block writes its own part of each output file, so blocks can be done in any order, on any
computer, and need not be done again after an interruption.
"""

import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from unstir.cytometry.abundance import Abundance, Tally, add_up, tally
from unstir.cytometry.cohort.event_files import EventFile
from unstir.cytometry.cohort.opening import labelled_name
from unstir.cytometry.cohort.pooling import Cohort
from unstir.cytometry.fit.classifier import MISSING
from unstir.cytometry.model.estimator import PopulationModel
from unstir.cytometry.model.labeller import EventLabels, Labeller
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
    abundance = label_blocks(model, model.suited(cohort), events_csv, place_fcs)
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
        labeller = model.labeller()
        results = map_resumably(
            partial(_label, labeller),
            cohort,
            blocks,
            "Labelling",
            basis=(model.learned_, [(b.sample, b.rows) for b in blocks]),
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
    return add_up(tallies, [block.sample for block in blocks], model)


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


def _label(labeller: Labeller, cohort: Cohort, block: _Block) -> tuple[Tally, list[int]]:
    """Label a block and write its parts. Returns its tally, and the parts' sizes."""
    sample = cohort.samples[block.sample]
    events = cohort.read(sample, block.rows)
    labels = labeller(events.values, events.status)
    if block.csv_part:
        block.csv_part.unlink(missing_ok=True)  # a worker that died may have left half of it
        rows = _rows(block.sample, labeller, labels)
        write_table(rows, block.csv_part, index=False, append=not block.is_first)
    if block.fcs_part:
        with block.fcs_part.open("wb") as stream:
            added = Channel(_ADDED_CHANNEL, range=len(labeller.levels))
            stream.writelines(_fcs_part(sample, block.rows, events.linear, added, labels))
    return tally(labeller, events.values, labels, block.rows, sample.n_events), block.written()


def _fcs_part(
    sample: EventFile, rows: slice, linear: Array, added: Channel, labels: EventLabels
) -> Iterator[bytes | memoryview]:
    kept = [channel.name != added.name for channel in sample.channels]
    if rows.start == 0:
        keywords = sample.file.keywords if sample.file else {}
        yield fcs_head(sample.n_events, [*compress(sample.channels, kept), added], keywords)
    values = linear if all(kept) else linear[:, kept]
    yield fcs_events(np.c_[values, labels.population.astype(np.float32)])


def _rows(sample: str, labeller: Labeller, labels: EventLabels) -> pd.DataFrame:
    table, population = labeller.table(labels), labels.population
    # As categories, the few distinct probabilities are turned into text once.
    steps = np.rint(np.nan_to_num(labels.probability * 10000, nan=-1)).astype(np.int16)
    table.insert(0, "sample", pd.Categorical.from_codes(np.zeros(len(table), np.int8), [sample]))
    table["population"] = pd.arrays.IntegerArray(population, population == MISSING)
    table["probability"] = pd.Categorical.from_codes(steps, dtype=_PROBABILITIES)
    table["outlier"] = labels.outlier.view(np.int8)
    return table


def _join(parts: list[Path], target: Path) -> None:
    parts[0].replace(target)
    with target.open("ab") as joined:
        for part in parts[1:]:
            with part.open("rb") as source:
                shutil.copyfileobj(source, joined, 1 << 20)
            part.unlink()

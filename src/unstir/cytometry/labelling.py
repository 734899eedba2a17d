"""Label every event of a cohort in one pass, holding a few blocks at a time."""

import logging
import re
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from unstir.cytometry.classifier import MISSING, Labels
from unstir.cytometry.cohort import Cohort
from unstir.cytometry.fcs import Channel, write_fcs
from unstir.cytometry.learning import UNUSUAL_SHARE
from unstir.cytometry.model import PopulationModel
from unstir.cytometry.samples import Sample
from unstir.engine.arrays import Array
from unstir.engine.blocks import use_threads
from unstir.engine.scheduler import map_anywhere
from unstir.errors import listing
from unstir.io.output import write_table

log = logging.getLogger(__name__)

_MISFIT_SHARE = 12 * UNUSUAL_SHARE
_FEWEST_TO_JUDGE = 20
_TALLIES = ["events", "missing", "infinite", "outliers", "unusual"]
_PROBABILITIES = pd.CategoricalDtype(np.arange(10001) / 10000)


@dataclass(frozen=True)
class Abundance:
    """What a cohort holds.

    Attributes
    ----------
    counts
        Events, samples by populations.
    quality
        For each sample, its `events`, and how many have a `missing` or an `infinite` value, are
        `outliers`, or are `unusual`: where only 2% of the fitted events were.
    """

    counts: pd.DataFrame
    quality: pd.DataFrame

    @property
    def percentages(self) -> pd.DataFrame:
        """Of each sample's labelled events."""
        return 100 * self.counts.div(self.counts.sum(axis=1), axis=0)

    @property
    def misfits(self) -> list[str]:
        """The samples that the model does not describe."""
        labelled = self.counts.sum(axis=1)
        is_misfit = self.quality["unusual"] > _MISFIT_SHARE * labelled
        return list(labelled.index[is_misfit & (labelled >= _FEWEST_TO_JUDGE)])


def label_cohort(
    model: PopulationModel, cohort: Cohort, events_csv: str | Path | None = None
) -> Abundance:
    """Count each sample's populations and, if a path is given, write a row for every event."""
    classifier, names = model.classifier(), list(cohort.samples)
    types = model.populations_.get("cell_type")
    samples = list(cohort.samples.values())
    tasks = [(i, rows) for i, sample in enumerate(samples) for rows in sample.blocks]
    order = model.marker_columns(cohort.markers)

    with tempfile.TemporaryDirectory(
        dir=events_csv and Path(events_csv).absolute().parent
    ) as scratch:

        def work(cohort: Cohort, number: int) -> list[int]:
            i, rows = tasks[number]
            events = cohort.read(cohort.samples[names[i]], rows)[:, order]
            labels = classifier.labels(events)
            if events_csv:
                part = Path(scratch, str(number))
                part.unlink(missing_ok=True)  # a worker that died may have left half of it
                write_table(_rows(names[i], labels, types), part, index=False, append=number > 0)
            missing, *counts = np.bincount(
                labels.population + 1, minlength=model.n_populations_ + 1
            )
            infinite = np.isinf(events).any(axis=1).sum()
            return [
                len(events),
                missing,
                infinite,
                labels.outlier.sum(),
                labels.unusual.sum(),
                *counts,
            ]

        with use_threads():
            tallies = map_anywhere(work, cohort, range(len(tasks)), "Labelling")
        if events_csv:
            _join([Path(scratch, str(number)) for number in range(len(tasks))], Path(events_csv))
    totals = np.zeros((len(names), len(_TALLIES) + model.n_populations_), int)
    np.add.at(totals, [i for i, _ in tasks], tallies)
    index, split = pd.Index(names, name="sample"), len(_TALLIES)
    abundance = Abundance(
        pd.DataFrame(totals[:, split:], index, model.populations_.index),
        pd.DataFrame(totals[:, :split], index, _TALLIES),
    )
    _warn(abundance)
    return abundance


def fcs_names(cohort: Cohort) -> list[str]:
    """A safe file name for each sample, distinct even where letter case does not count."""
    stems = [re.sub(r"[^\w.-]+", "_", name).strip(".")[:60] for name in cohort.samples]
    if len({stem.casefold() for stem in stems}) < len(stems):
        stems = [f"{i + 1}_{stem}" for i, stem in enumerate(stems)]
    return [f"{stem}.populations.fcs" for stem in stems]


def write_labelled_fcs(
    model: PopulationModel, cohort: Cohort, place: Callable[[str], Path]
) -> None:
    """Copy each sample, uncompensated as it came, with its populations as one more channel."""
    classifier, order = model.classifier(), model.marker_columns(cohort.markers)
    added = Channel("Population", range=model.n_populations_)
    for name, sample in zip(fcs_names(cohort), cohort.samples.values(), strict=True):
        kept = [j for j, channel in enumerate(sample.channels) if channel.name != added.name]
        values = np.empty((sample.n_events, len(kept) + 1), np.float32)
        for rows in sample.blocks:
            values[rows, :-1] = _stored(sample, kept, rows)
            values[rows, -1] = classifier.labels(cohort.read(sample, rows)[:, order]).population
        channels = [*(sample.channels[j] for j in kept), added]
        write_fcs(place(name), values, channels, sample.file.keywords if sample.file else None)


def _stored(sample: Sample, columns: list[int], rows: slice) -> Array:
    return (
        sample.file.read_linear(rows)[:, columns] if sample.file else sample.read(columns, rows).T
    )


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


def _warn(abundance: Abundance) -> None:
    totals = abundance.quality.sum()
    if totals["missing"]:
        log.warning(
            "%s events lack a marker's value and have no population.", f"{totals['missing']:,}"
        )
    if totals["infinite"]:
        log.warning(
            "%s events have an infinite value, which was taken as the end of that marker's range.",
            f"{totals['infinite']:,}",
        )
    if misfits := abundance.misfits:
        log.warning(
            "The model does not fit %s: many events lie where it has seen almost none. Compare "
            "the marker densities for a change in staining, compensation or transform.",
            listing(misfits),
        )

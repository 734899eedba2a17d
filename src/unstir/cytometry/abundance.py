"""What a cohort's samples hold, and whether the model describes them."""

import logging
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pandas as pd

from unstir.cytometry.cleanup.gates import GATED, STATUSES, Status
from unstir.cytometry.fit.learning import UNUSUAL_SHARE
from unstir.cytometry.fit.stains import faulty_stains
from unstir.cytometry.medians import QUANTILES, pooled_medians, quantiles
from unstir.cytometry.model.estimator import PopulationModel
from unstir.cytometry.model.labeller import EventLabels, Labeller
from unstir.cytometry.model.naming import lineage
from unstir.engine.arrays import Array
from unstir.errors import listing

log = logging.getLogger(__name__)

_MISFIT_SHARE = 12 * UNUSUAL_SHARE  # other donors of one study stay below this
_FEWEST_TO_JUDGE = 20
_STAIN_EVENTS = 1000
_UNLIKE_SHARE = 0.02  # several times what the tails of real populations leave
_MOSTLY_REMOVED = 0.2  # the share that is kept
_SHARED = 0.6  # of their events, which two samples of one tissue have in the same populations
_QUALITY = ["events", "missing", "infinite", "outliers", "unusual", *GATED]


@dataclass(frozen=True)
class Abundance:
    """What a cohort holds.

    Attributes
    ----------
    counts
        Events, samples by populations.
    quality
        For each sample, its `events`, and how many have a `missing` or an `infinite` value, are
        `outliers`, or are `unusual`: where only 2% of the fitted events were. Then how many each
        gate of the cleanup removed.
    medians
        Of each marker, on the transformed scale, for each sample and population.
    cell_types
        For each sample and type, its `events` with those of the types within it, their `percent`
        of the sample, its `parent` and its `percent_of_parent`. None if no types are named.
    stains
        What seems to have gone wrong with a sample's markers, in words.
    """

    counts: pd.DataFrame
    quality: pd.DataFrame
    medians: pd.DataFrame
    cell_types: pd.DataFrame | None
    stains: dict[str, list[str]]

    @property
    def percentages(self) -> pd.DataFrame:
        """Of each sample's labelled events."""
        return 100 * self.counts.div(self.counts.sum(axis=1), axis=0)

    @property
    def misfits(self) -> list[str]:
        """The samples that the model does not describe."""
        labelled = self.counts.sum(axis=1) + self.quality["outliers"]
        is_misfit = self.quality["unusual"] > _MISFIT_SHARE * labelled
        return list(labelled.index[is_misfit & (labelled >= _FEWEST_TO_JUDGE)])

    @property
    def sets(self) -> list[list[str]]:
        """The samples in sets that share most of their populations, the largest set first."""
        shares = self.percentages[self.counts.sum(axis=1) >= 10 * _FEWEST_TO_JUDGE] / 100
        sums = np.empty((0, shares.shape[1]))
        sets: list[list[str]] = []
        for name, own in zip(shares.index, shares.to_numpy(), strict=True):
            # A population is shared if it is there at all, so that abundance alone parts none.
            means = sums / sums.sum(axis=1, keepdims=True)
            common = np.minimum(
                np.minimum(own, 10 * means).sum(axis=1), np.minimum(means, 10 * own).sum(axis=1)
            )
            if common.max(initial=0) < _SHARED:
                sums, sets = np.vstack([sums, own]), [*sets, [name]]
            else:
                sums[common.argmax()] += own
                sets[common.argmax()].append(name)
        return sorted(sets, key=len, reverse=True)

    def warn(self) -> None:
        """Log what is amiss."""
        totals = self.quality.sum()
        if totals["missing"]:
            log.warning(
                "%s events lack a marker's value and have no population.", f"{totals['missing']:,}"
            )
        if totals["infinite"]:
            log.warning(
                "%s events have an infinite value, which was taken as the end of that marker's "
                "range.",
                f"{totals['infinite']:,}",
            )
        if misfits := self.misfits:
            log.warning(
                "The model does not fit %s: many events lie where it has seen almost none. Compare "
                "the marker densities for a change in staining, compensation or transform.",
                listing(misfits),
            )
        self._warn_of_samples()

    def _warn_of_samples(self) -> None:
        quality, kept = self.quality, self.counts.sum(axis=1)
        is_novel = quality["outliers"] > np.maximum(_UNLIKE_SHARE * kept, _FEWEST_TO_JUDGE)
        if len(novel := quality["outliers"][is_novel].drop(self.misfits, errors="ignore")):
            log.warning(
                "%s events of %s are unlike every population, and count in none; cluster those "
                "samples to see what they are.",
                f"{novel.sum():,}",
                listing(novel.index),
            )
        is_emptied = quality[GATED].sum(axis=1) > (1 - _MOSTLY_REMOVED) * quality["events"]
        if is_emptied.any():
            log.warning(
                "The cleanup keeps under %.0f%% of %s; check its gates in the report.",
                100 * _MOSTLY_REMOVED,
                listing(quality.index[is_emptied]),
            )
        for fault in dict.fromkeys(fault for faults in self.stains.values() for fault in faults):
            names = listing(name for name, faults in self.stains.items() if fault in faults)
            log.warning("In %s, %s.", names, fault)
        if apart := [name for names in self.sets[1:] for name in names if name not in self.misfits]:
            log.warning(
                "The samples %s stand apart: they share few populations with the others. If they "
                "were stained or measured apart, say so in the sample sheet and add --batch.",
                listing(apart, 8),
            )


class Tally(NamedTuple):
    """What is kept of a block of events."""

    quality: Array
    counts: Array
    quantiles: Array
    types: Array
    stains: list[list[int]]


def tally(
    labeller: Labeller, values: Array, labels: EventLabels, rows: slice, n_events: int
) -> Tally:
    """Of these rows of a sample. Its first block speaks for its stains."""
    learned, k = labeller.classifier.learned, len(labeller.levels)
    by_status = np.bincount(labels.status, minlength=len(STATUSES))
    is_infinite = np.isinf(types := values[:, : len(learned.markers)])
    infinite = is_infinite.any(axis=1).sum() if is_infinite.any() else 0
    n_unusual, n_unlike = labels.unusual.sum(), by_status[Status.unlike]
    quality = [len(values), by_status[Status.missing], infinite, n_unlike, n_unusual]
    stains = []
    if rows.start == 0:
        cells = np.flatnonzero((labels.status == Status.kept) | labels.outlier)
        few = types[cells[:: len(cells) // _STAIN_EVENTS + 1]]
        stains = faulty_stains(learned, few, n_unusual / max(len(cells), 1))
    return Tally(
        np.array([*quality, *(by_status[Status[name]] for name in GATED)]),
        np.bincount(labels.population + 1, minlength=k + 1)[1:],
        quantiles(values, labels.population, k, 1 if len(values) == n_events else QUANTILES),
        np.bincount(labels.cell_type + 1, minlength=len(labeller.types) + 1)[1:],
        stains,
    )


def add_up(tallies: list[Tally], samples: list[str], model: PopulationModel) -> Abundance:
    """From each block's tally and sample."""
    markers = [marker.name for marker in model.panel_ + model.recipe_.states]
    rows, stains = [], {}
    for name, pairs in groupby(zip(samples, tallies, strict=True), lambda pair: pair[0]):
        blocks = [block for _, block in pairs]
        quality, counts, spreads, types = (np.array([b[i] for b in blocks]) for i in range(4))
        rows.append(
            (*(p.sum(axis=0) for p in (quality, counts, types)), pooled_medians(spreads, counts))
        )
        if blocks[0].stains:
            stains[name] = [_in_words([markers[j] for j in fault]) for fault in blocks[0].stains]
    quality, counts, types, medians = map(np.array, zip(*rows, strict=True))
    names = pd.Index(list(dict.fromkeys(samples)), name="sample")
    populations = pd.RangeIndex(counts.shape[1], name="population")
    pairs_index = pd.MultiIndex.from_product([names, populations])
    by_type = pd.DataFrame(types, names, pd.Index(model.cell_types_.all_names, name="cell_type"))
    return Abundance(
        pd.DataFrame(counts, names, populations),
        pd.DataFrame(quality, names, _QUALITY),
        pd.DataFrame(medians.reshape(len(pairs_index), -1), pairs_index, markers),
        None if by_type.empty else _nested(by_type, model.cell_types_.parents),
        stains,
    )


def population_table(model: PopulationModel, abundance: Abundance) -> pd.DataFrame:
    """Names, counts over all samples, each type marker's fitted mean, and every marker's median."""
    counts, medians = abundance.counts, abundance.medians
    table = model.populations_.drop(columns="share")
    table["events"], table["percent"] = counts.sum(), 100 * counts.sum() / counts.sum().sum()
    typical = pooled_medians(
        medians.to_numpy().reshape(*counts.shape[:1], counts.shape[1], 1, -1), counts.to_numpy()
    )
    means = model.means_.astype(np.float32).add_prefix("mean ")
    return pd.concat([table, means, pd.DataFrame(typical, table.index, medians.columns)], axis=1)


def _in_words(markers: list[str]) -> str:
    if markers[1:]:
        return f"{markers[0]!r} and {markers[1]!r} seem to be swapped; check the channels' labels"
    return (
        f"the cells that should carry {markers[0]!r} lack it; if that stain failed, they are "
        "counted in the wrong populations"
    )


def _nested(own: pd.DataFrame, parents: dict[str, str]) -> pd.DataFrame:
    within = np.array([own.columns.isin(lineage(name, parents)) for name in own.columns])
    events, total = pd.DataFrame(own.to_numpy() @ within, own.index, own.columns), own.sum(axis=1)
    above = pd.DataFrame({n: events[parents[n]] if n in parents else total for n in own.columns})
    columns = {
        "parent": np.tile([parents.get(name, "") for name in own.columns], len(own)),
        "events": events,
        "percent": 100 * events.div(total, axis=0),
        "percent_of_parent": 100 * events / above,
    }
    rows = pd.MultiIndex.from_product([own.index, own.columns])
    return pd.DataFrame({name: np.ravel(cells) for name, cells in columns.items()}, rows)

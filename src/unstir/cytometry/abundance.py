"""What a cohort's samples hold, and whether the model describes them."""

import logging
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pandas as pd

from unstir.cytometry.fit.classifier import Labels
from unstir.cytometry.fit.learning import UNUSUAL_SHARE
from unstir.cytometry.medians import QUANTILES, pooled_medians, quantiles
from unstir.cytometry.model.estimator import PopulationModel
from unstir.engine.arrays import Array
from unstir.errors import listing

log = logging.getLogger(__name__)

_MISFIT_SHARE = 12 * UNUSUAL_SHARE  # other donors of one study stay below this
_FEWEST_TO_JUDGE = 20
_QUALITY = ["events", "missing", "infinite", "outliers", "unusual"]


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
    medians
        Of each marker, on the transformed scale, for each sample and population.
    """

    counts: pd.DataFrame
    quality: pd.DataFrame
    medians: pd.DataFrame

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


class Tally(NamedTuple):
    """What is kept of a block of events."""

    quality: Array
    counts: Array
    quantiles: Array


def tally(events: Array, labels: Labels, n_populations: int, *, is_whole: bool) -> Tally:
    """Of a block, which may be its `whole` sample."""
    counts = np.bincount(labels.population + 1, minlength=n_populations + 1)
    is_infinite = np.isinf(events)
    infinite = is_infinite.any(axis=1).sum() if is_infinite.any() else 0
    quality = [len(events), counts[0], infinite, labels.outlier.sum(), labels.unusual.sum()]
    spread = quantiles(events, labels.population, n_populations, 1 if is_whole else QUANTILES)
    return Tally(np.array(quality), counts[1:], spread)


def add_up(tallies: list[Tally], samples: list[str], markers: list[str]) -> Abundance:
    """From each block's tally and sample."""
    rows = []
    for _, blocks in groupby(zip(samples, tallies, strict=True), lambda pair: pair[0]):
        quality, counts, spreads = map(np.array, zip(*(pair[1] for pair in blocks), strict=True))
        rows.append((quality.sum(axis=0), counts.sum(axis=0), pooled_medians(spreads, counts)))
    quality, counts, medians = map(np.array, zip(*rows, strict=True))
    names = pd.Index(list(dict.fromkeys(samples)), name="sample")
    populations = pd.RangeIndex(counts.shape[1], name="population")
    pairs = pd.MultiIndex.from_product([names, populations])
    return Abundance(
        pd.DataFrame(counts, names, populations),
        pd.DataFrame(quality, names, _QUALITY),
        pd.DataFrame(medians.reshape(len(pairs), -1), pairs, markers),
    )


def population_table(model: PopulationModel, abundance: Abundance) -> pd.DataFrame:
    """Names, counts over all samples, and each marker's fitted mean."""
    counts = abundance.counts.sum()
    table = model.populations_.drop(columns="share")
    table["events"], table["percent"] = counts, 100 * counts / counts.sum()
    return table.join(model.means_.astype(np.float32).add_prefix("mean "))

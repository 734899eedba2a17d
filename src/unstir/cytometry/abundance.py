"""What a cohort's samples hold, and whether the model describes them."""

import logging
from dataclasses import dataclass

import numpy as np
import pandas as pd

from unstir.cytometry.fit.classifier import Labels
from unstir.cytometry.fit.learning import UNUSUAL_SHARE
from unstir.engine.arrays import Array
from unstir.errors import listing

log = logging.getLogger(__name__)

_MISFIT_SHARE = 12 * UNUSUAL_SHARE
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


def tally(events: Array, labels: Labels, n_populations: int) -> Array:
    """A block's quality and counts."""
    missing, *counts = np.bincount(labels.population + 1, minlength=n_populations + 1)
    is_infinite = np.isinf(events)
    infinite = is_infinite.any(axis=1).sum() if is_infinite.any() else 0
    flagged = labels.outlier.sum(), labels.unusual.sum()
    return np.array([len(events), missing, infinite, *flagged, *counts])


def add_up(tallies: list[Array], samples: list[str]) -> Abundance:
    """From each block's tally and sample. Warns of what is amiss."""
    totals = pd.DataFrame(np.array(tallies), pd.Index(samples, name="sample"))
    totals, split = totals.groupby("sample", sort=False).sum(), len(_QUALITY)
    populations = pd.RangeIndex(totals.shape[1] - split, name="population")
    abundance = Abundance(
        totals.iloc[:, split:].set_axis(populations, axis=1),
        totals.iloc[:, :split].set_axis(_QUALITY, axis=1),
    )
    _warn(abundance)
    return abundance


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

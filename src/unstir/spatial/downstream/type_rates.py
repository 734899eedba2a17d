"""Each slide's rate of each gene within each cell type, for comparing groups of slides."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from scipy import sparse

from unstir.engine.arrays import Array, dense
from unstir.engine.clustering.kmeans import nearest_centres, refine_centres, seed_centres
from unstir.engine.parallel.blocks import map_items, use_threads
from unstir.io.samples import Samples
from unstir.results import BySample, Result, Writer, recorded, stage
from unstir.spatial.data.counts import Counts, row_block, shuffled
from unstir.spatial.data.spots import title_of
from unstir.spatial.downstream.composition import Composition, load_composition
from unstir.spatial.downstream.expression import Genes, counted_genes, counted_slide, shares_of_rna
from unstir.spatial.downstream.rates import rate_variances, regress

if TYPE_CHECKING:
    from unstir.report.page import Page

_POOLS = 200  # of a slide's spots with like shares; sums follow the same linear model as spots
_SPOTS_FOR_POOLS = 10_000
_BLOCK_ROWS = 4096
# Errors in the shares pass a little of each type's counts to the others. A gene under this share
# of its rate in the type that has most of it would mostly show that.
_LEAST_RELATIVE_RATE = 0.25


@dataclass(frozen=True, repr=False, eq=False)
class TypeRates(Result):
    """The result of `rates_by_type`, which `compare` takes.

    Attributes
    ----------
    rates : (sample, type) x genes
        The gene's share of that type's counts. NaN where other types have far more of it.
    exposures : the same
        A rate times its exposure is the number of counts that it is as sure as.
    """

    command: ClassVar[str] = "rates"

    rates: pd.DataFrame
    exposures: pd.DataFrame
    shares: BySample
    samples: Samples
    chosen: dict[str, Any] = field(default_factory=dict)

    def files(self) -> dict[str, Writer]:
        return {}

    def by_sample(self) -> BySample:
        return replace(
            self.shares, features=self.rates, feature_kind="gene", exposures=self.exposures
        )

    def report(self) -> "Page":
        from unstir.report.page import Page

        page = Page(f"Genes by cell type in {title_of(self.samples)}")
        page.section("Highest rates", "Per 10,000 counts of the type, in the mean of the slides.")
        means = 1e4 * self.rates.groupby(level=1, sort=False).mean().T
        page.table(means.loc[means.max(axis=1).nlargest(500).index].rename_axis("Gene"))
        return page


@recorded
def rates_by_type(
    proportions: Any, slides: Any = None, genes: Genes | None = None, *, key: str | None = None
) -> TypeRates:
    """Estimate each gene's rate within each cell type, for each slide by itself.

    Parameters
    ----------
    proportions : Deconvolution of several slides, its output folder, or an AnnData that it filled
    slides : a list or dict of AnnData, DataFrames or paths
        Raw counts; by default those that were deconvolved.
    genes : names or path
        By default all.
    key
        The `key_added` of a run in an AnnData; by default the latest.

    Returns
    -------
    TypeRates
    """
    with use_threads(), stage("rates"):
        spots = load_composition(proportions, key=key)
        counts, rows = counted_genes(spots, counted_slide(spots, slides)[0], genes)
        pools = map_items(
            lambda own: _pooled(spots, counts, rows, own),
            [
                np.flatnonzero((spots.origins["sample"] == name) & spots.is_known)
                for name in spots.samples.names
            ],
            "Reading",
        )
        fitted = {i: pool for i, pool in enumerate(pools) if pool[1].any()}
        shape = len(pools), spots.proportions.shape[1], counts.n_genes
        rates, exposures = np.full((2, *shape), np.nan)
        for i, pool in fitted.items():
            rates[i] = regress(*pool)
        # Weighted, as a slide that nearly lacks a type says little of its genes.
        amounts = np.array([exposure.sum(axis=0) for _, exposure in pools])[..., None] + 1e-9
        usual = np.nansum(rates * amounts, axis=0) / amounts.sum(axis=0)
        for i, pool in fitted.items():
            exposures[i] = usual / rate_variances(*pool, rates[i], usual)
    # A rare type's rates are too unsure to outshine the others.
    sure = usual * np.maximum(1 - 2 / np.sqrt(usual * np.nansum(exposures, axis=0) + 1e-12), 0)
    rates[:, usual < _LEAST_RELATIVE_RATE * sure.max(axis=0)] = np.nan
    index = pd.MultiIndex.from_product(
        [spots.samples.names, spots.proportions.columns], names=["sample", "type"]
    )
    tables = (
        pd.DataFrame(x.reshape(len(index), -1), index, counts.genes) for x in (rates, exposures)
    )
    return TypeRates(next(tables), next(tables), spots.by_sample(), spots.samples)


def _pooled(spots: Composition, counts: Counts, rows: Array, own: Array) -> tuple[Array, Array]:
    """The counts and exposures of pools of the spots `own`, whose counts are in `rows[own]`."""
    own = own[np.argsort(rows[own])]
    shares, places = shares_of_rna(spots)[own], rows[own]
    sums, exposure = np.zeros((_POOLS, counts.matrix.shape[1])), np.zeros((_POOLS, shares.shape[1]))
    if len(own):
        sample = shares[shuffled(spots.proportions.index[own], 0)[:_SPOTS_FOR_POOLS]]
        ones, rng = np.ones(len(sample)), np.random.default_rng(0)
        centres = refine_centres(sample, ones, seed_centres(sample, ones, _POOLS, rng), 3)
        pool_of = nearest_centres(shares, centres)
    for part in np.split(np.arange(len(own)), np.flatnonzero(np.diff(places // _BLOCK_ROWS)) + 1):
        if len(part):
            first, within = places[part[0]], places[part] - places[part[0]]
            block = row_block(counts.matrix, slice(first, first + within[-1] + 1))
            members = sparse.csr_array(
                (np.ones(len(part)), (pool_of[part], within)), (_POOLS, block.shape[0])
            )
            sums += dense(members @ block)
            depth = np.ravel(block.sum(axis=1))[within]
            np.add.at(exposure, pool_of[part], depth[:, None] * shares[part])
    is_filled = exposure.any(axis=1)
    return replace(counts, ignored=None).dense(slice(0, _POOLS), sums[is_filled]), exposure[
        is_filled
    ]

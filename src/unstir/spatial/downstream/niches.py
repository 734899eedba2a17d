"""Niches: groups of spots whose neighbourhoods have a like make-up."""

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

import numpy as np
import pandas as pd
from scipy import sparse

from unstir.engine.arrays import Array, Matrix
from unstir.engine.parallel.blocks import use_threads
from unstir.engine.row_solver.rows import proportions_of
from unstir.errors import InputError
from unstir.io.samples import Samples
from unstir.io.tables import TableOptions
from unstir.results import BySample, Result, Writer, recorded, stage, table_writer
from unstir.spatial.data.counts import shuffled
from unstir.spatial.data.graph import among, neighbour_graph
from unstir.spatial.data.spots import title_of
from unstir.spatial.downstream.composition import Composition, load_composition

if TYPE_CHECKING:
    from unstir.report.page import Page

MOST_NICHES = 12
_SAMPLED_SPOTS = 2000
_MOST_DIMENSIONS = 6
_BLUR = (0.035, 0.08)  # in square roots of proportions
# From clean to noisy: the squared distance between neighbours, and the share of lone pure spots.
_UNLIKE = (0.5, 0.9)
_PURE_BY_CHANCE = (0.02, 0.15)


@dataclass(frozen=True, repr=False, eq=False)
class Niches(Result):
    """Niches are numbered from the largest.

    Attributes
    ----------
    labels : spots x (niche, probability)
    make_up : niches x types
        The mean proportions of each niche's spots.
    together : types x types
        How much more of one type lies around the other than on average, as a log2 ratio.
    tuning
        The ICL of each number of niches that was tried; lower is better.
    spots
        What the niches were found in.
    """

    command: ClassVar[str] = "niches"

    labels: pd.DataFrame
    make_up: pd.DataFrame
    together: pd.DataFrame
    tuning: pd.DataFrame
    spots: Composition
    samples: Samples
    chosen: dict[str, Any]

    def files(self) -> dict[str, Writer]:
        tables = {"niches": self.labels, "make_up": self.make_up, "together": self.together}
        return {f"{name}.csv": table_writer(table) for name, table in tables.items()}

    def by_sample(self) -> BySample:
        """The number of spots in each niche."""
        samples, niches = self.spots.origins["sample"].array, self.labels["niche"].array
        counts = self.labels.groupby([samples, niches], observed=False).size().to_numpy()
        names = pd.Index(self.samples.names, name="sample")
        return BySample(
            pd.DataFrame(counts.reshape(len(names), -1), names, self.make_up.index), "count"
        )

    def report(self) -> "Page":
        from unstir.spatial.output.map_reports import niches_page

        return niches_page(self, title_of(self.samples))

    def as_composition(self) -> Composition:
        return self.spots


@recorded
def find_niches(
    proportions: Any,
    *,
    coordinates: Any = None,
    n_niches: int | None = None,
    seed: int = 0,
    key: str | None = None,
    **table: Unpack[TableOptions],
) -> Niches:
    """Group spots by the composition of their neighbourhoods, with a Gaussian mixture.

    Parameters
    ----------
    proportions : Deconvolution, its output folder or AnnData, or a table of spots x types
    coordinates : array, DataFrame or path
        Needed if `proportions` has none.
    n_niches
        By default chosen.
    seed
        Picks the spots that the mixture is fitted to.
    key
        The `key_added` of a run in an AnnData; by default the latest.
    **table
        `header`, `row_names`, `skip_rows`, `ignore` and `decimal`, for proportions in a table.

    Returns
    -------
    Niches
    """
    with use_threads(), stage("fit"):
        spots = load_composition(proportions, coordinates, key, **table)
        (known, graph), shares = _graph(spots), spots.proportions
        if n_niches is not None and not 1 <= n_niches <= min(known.sum(), 100):
            raise InputError(f"The number of niches must be 1 to {min(known.sum(), 100)}.")
        own = shares.to_numpy()[known]
        around, close = _neighbourhoods(graph, own)
        sample = shuffled(shares.index[known], seed)[:_SAMPLED_SPOTS]
        probabilities, tuning = _mixture(_features(close, sample), sample, n_niches, seed)

    best = probabilities.argmax(axis=1)
    ranked = pd.Series(best).value_counts().index
    names = [f"Niche {i + 1}" for i in range(len(ranked))]
    codes, certainty = np.full(len(shares), -1), np.full(len(shares), np.nan, np.float32)
    codes[known], certainty[known] = ranked.get_indexer(best), probabilities.max(axis=1)
    niche = pd.Categorical.from_codes(codes, names)
    labels = pd.DataFrame({"niche": niche, "probability": certainty}, shares.index)
    make_up = shares.groupby(niche, observed=True).mean().set_axis(names)
    joint, expected = own.T @ around / len(own), np.outer(own.mean(axis=0), around.mean(axis=0))
    together = np.log2((joint + joint.T + 1e-6) / (expected + expected.T + 1e-6))
    pairs = pd.DataFrame(together, shares.columns, shares.columns)
    return Niches(labels, make_up, pairs, tuning, spots, spots.samples, {"niches": len(names)})


def _graph(spots: Composition) -> tuple[Array, Matrix]:
    """Which spots can have a niche, and the graph among them."""
    known = np.zeros(len(spots.proportions), bool)
    known[np.concatenate(list(spots.sections(3).values()))] = True
    graph = among(neighbour_graph(spots.layout), known)
    if graph is None:
        raise InputError("No spots are neighbours; check the positions.")
    return known, graph[np.flatnonzero(known)][:, np.flatnonzero(known)]


def _neighbourhoods(graph: Matrix, own: Array) -> tuple[Array, Array]:
    """The make-up within two steps, and within as small a reach as the spots' noise allows."""
    step = graph + sparse.eye_array(len(own), dtype=np.float32)
    near = proportions_of(step @ own)
    far = proportions_of(step @ near)
    # Spots of many cells each say much about their place, and averaging would blur thin layers.
    # Spots of a few cells are often pure, and differ from their neighbours by chance.
    roots = np.sqrt(own)
    unlike = 2 - 2 * (roots * (graph @ roots)).sum(dtype=float) / graph.sum(dtype=float)
    is_pure = own.max(axis=1) > 0.9
    chance = np.mean(is_pure & (near.max(axis=1) < 0.9))
    noise = max(np.interp(unlike, _UNLIKE, (0, 1)), np.interp(chance, _PURE_BY_CHANCE, (0, 1)))
    return (near + far) / 2, (near + float(noise) * far + float(1 - noise) * own) / 2


def _features(around: Array, sample: Array) -> Array:
    roots = np.sqrt(around)  # gives rare types their due, and is defined at zero
    roots -= roots[sample].mean(axis=0)
    axes = np.linalg.svd(roots[sample], full_matrices=False)[2]
    affordable = np.clip(len(sample) // 100, 4, _MOST_DIMENSIONS)  # covariances need many spots
    return np.asarray(roots @ axes[: min(affordable, around.shape[1] - 1)].T, float)


def _mixture(
    features: Array, sample: Array, n_niches: int | None, seed: int
) -> tuple[Array, pd.DataFrame]:
    from unstir.models.mixture import WeightedGaussianMixture  # scikit-learn is slow to import

    rows = features[sample]
    # Blurring each spot keeps niches round, and makes fine differences count for nothing.
    width = np.clip(0.35 * rows[:, 0].std(), *_BLUR)
    blur = np.tile(width**2 * np.eye(rows.shape[1]), (len(rows), 1, 1))

    def fit(n: int) -> Any:
        mixture = WeightedGaussianMixture(n, n_init=3, random_state=seed % 2**32)
        return mixture.fit(rows, sample_covariance=blur)

    numbers = [n_niches] if n_niches else list(range(1, min(MOST_NICHES, len(rows) // 10 + 1) + 1))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # too many components converge slowly, and lose anyway
        fits = list(map(fit, numbers))  # too small to gain from threads
    # The blur all but fixes a niche's shape, so it pays for one width and not a whole covariance.
    refund = (rows.shape[1] * (rows.shape[1] + 1) / 2 - 1) * np.log(len(rows))
    scores = [mixture.icl(rows, None, blur) - refund * mixture.n_components for mixture in fits]
    tuning = pd.DataFrame({"niches": numbers, "icl": scores})
    return fits[int(np.argmin(scores))].predict_proba(features), tuning

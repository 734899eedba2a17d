"""Niches: groups of spots whose neighbourhoods have a like make-up."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial import KDTree

from unstir.engine.arrays import Array, Matrix
from unstir.engine.parallel.blocks import map_blocks, use_threads
from unstir.engine.row_solver.rows import proportions_of
from unstir.errors import InputError
from unstir.io.samples import Samples
from unstir.io.tables import TableOptions
from unstir.results import BySample, Result, Writer, recorded, stage, table_writer
from unstir.spatial.data.counts import shuffled
from unstir.spatial.data.graph import among, neighbour_graph
from unstir.spatial.data.lattice import axis_scales
from unstir.spatial.data.spots import title_of
from unstir.spatial.downstream.composition import Composition, load_composition
from unstir.spatial.downstream.niche_mixture import group_spots
from unstir.spatial.output.into_anndata import fillable, rows_for
from unstir.spatial.reading.stored_runs import StoredRun

if TYPE_CHECKING:
    from unstir.report.page import Page

_MOST_GIVEN = 100  # niches
_SAMPLED_SPOTS = 4000
_DIMENSIONS = (4, 6)  # one for each hundred spots within these bounds, as covariances need many
_BINS_PER_REACH = 8  # spots closer than that are pooled, which bounds the work for any reach
_PURE = 0.9  # the share of a spot's main type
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

    def store(self, data: Any, key: str = "proportions", sample: str | None = None) -> None:
        """Give an AnnData `obs` columns and an entry of `uns` named `key` + "_niche".

        Its spots are matched by name; of several slides, to those of `sample`.
        """
        if (rows := rows_for(data, self.spots.origins, sample)) is not None:
            data.obs[f"{key}_niche"] = self.labels["niche"].array[rows]
            data.obs[f"{key}_niche_probability"] = self.labels["probability"].array[rows]
            data.uns[f"{key}_niche"] = {
                "types": self.make_up.columns.to_numpy(object),
                "make_up": self.make_up.to_numpy(),
                "together": self.together.to_numpy(),
                "tuning": self.tuning.to_dict("list"),
            }

    @classmethod
    def load(cls, source: Any, key: str | None = None) -> "Niches":
        """From an AnnData that they were stored in; by default those of its latest run."""
        run = StoredRun.open(source, key)
        if (notes := run.data.uns.get(name := f"{run.key}_niche")) is None:
            raise InputError(f"{run.name} has no niches; run find_niches on it first.")
        spots, types = load_composition(source, key=run.key), notes["types"]
        columns = {name: "niche", f"{name}_probability": "probability"}
        labels = run.data.obs[list(columns)].rename(columns=columns)
        make_up = pd.DataFrame(notes["make_up"], columns=types).rename(lambda i: f"Niche {i + 1}")
        together = pd.DataFrame(notes["together"], types, types)
        tuning = pd.DataFrame(dict(notes["tuning"]))[["niches", "icl"]]
        return cls(
            labels, make_up, together, tuning, spots, spots.samples, {"niches": len(make_up)}
        )

    def as_composition(self) -> Composition:
        return self.spots


@recorded
def find_niches(
    proportions: Any,
    *,
    coordinates: Any = None,
    n_niches: int | None = None,
    reach: float | None = None,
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
    reach
        The radius of a neighbourhood in the units of x; 0 is the spot alone. By default it is one
        or two steps, as the spots' noise demands.
    seed
        On a large slide, picks the spots that the mixture is fitted to.
    key
        The `key_added` of a run in an AnnData; by default the latest.
    **table
        `header`, `row_names`, `skip_rows`, `ignore` and `decimal`, for proportions in a table.

    Returns
    -------
    Niches
        An AnnData that was given also gains `obs["proportions_niche"]` and more; see `store`.
    """
    if reach is not None and not 0 <= reach < np.inf:
        raise InputError(f"The reach must be a distance of 0 or more, not {reach}.")
    with use_threads(), stage("fit"):
        spots = load_composition(proportions, coordinates, key, **table)
        (known, graph), shares = _graph(spots), spots.proportions
        if n_niches is not None and not 1 <= n_niches <= min(known.sum(), _MOST_GIVEN):
            raise InputError(f"The number of niches must be 1 to {min(known.sum(), _MOST_GIVEN)}.")
        own = shares.to_numpy()[known]
        around, close = _neighbourhoods(graph, own)
        if reach == 0:
            close = own
        elif reach is not None:
            around = close = _within(spots, reach)[known]
        sample = shuffled(shares.index[known], seed)[:_SAMPLED_SPOTS]
        probabilities, tuning = group_spots(_features(close, sample), sample, n_niches, bool(reach))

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
    result = Niches(labels, make_up, pairs, tuning, spots, spots.samples, {"niches": len(names)})
    if (data := fillable(proportions)) is not None and spots.key is not None:
        result.store(data, spots.key)
    return result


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
    is_pure = own.max(axis=1) > _PURE
    chance = np.mean(is_pure & (near.max(axis=1) < _PURE))
    noise = max(np.interp(unlike, _UNLIKE, (0, 1)), np.interp(chance, _PURE_BY_CHANCE, (0, 1)))
    return (near + far) / 2, (near + float(noise) * far + float(1 - noise) * own) / 2


def _within(spots: Composition, reach: float) -> Array:
    """The make-up of the spots of each one's section that are no further than `reach`."""
    points, shares = np.asarray(spots.layout.coordinates), spots.proportions.to_numpy()
    points, around = points * axis_scales(points), np.zeros_like(shares)
    sections = spots.sections(3).values()
    for rows in sections:
        around[rows] = _sums_within(points[rows], shares[rows], reach)
    if np.median(around[np.concatenate(list(sections))].sum(axis=1)) < 1.5:
        largest = points[max(sections, key=len)]
        pitch = np.median(KDTree(largest).query(largest[:1000], 2)[0][:, 1])
        raise InputError(f"A reach of {reach:g} misses the neighbours, which are {pitch:g} apart.")
    return proportions_of(around + 1e-30)


def _sums_within(points: Array, shares: Array, reach: float) -> Array:
    bins = pd.DataFrame(points // (reach / _BINS_PER_REACH))
    of_spot = bins.groupby(list(bins)).ngroup().to_numpy()
    sums = pd.DataFrame(shares).groupby(of_spot).sum().to_numpy()
    centres = KDTree(pd.DataFrame(points).groupby(of_spot).mean().to_numpy())

    def add_up(part: slice) -> Array:
        tree = KDTree(centres.data[part])
        pairs = tree.sparse_distance_matrix(centres, 1.001 * reach, output_type="ndarray")
        ones = np.ones(len(pairs), np.float32)
        return np.asarray(
            sparse.coo_array((ones, (pairs["i"], pairs["j"])), (tree.n, centres.n)) @ sums
        )

    return np.asarray(np.concatenate(map_blocks(add_up, centres.n, 4096))[of_spot])


def _features(around: Array, sample: Array) -> Array:
    roots = np.sqrt(around)  # gives rare types their due, and is defined at zero
    roots -= roots[sample].mean(axis=0)
    axes = np.linalg.svd(roots[sample], full_matrices=False)[2]
    affordable = np.clip(len(sample) // 100, *_DIMENSIONS)
    return np.asarray(roots @ axes[: min(affordable, around.shape[1] - 1)].T, float)

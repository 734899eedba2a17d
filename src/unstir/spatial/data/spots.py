"""A slide's spots: their names, where they are, and which sample each belongs to."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from unstir.engine.arrays import Array, Matrix
from unstir.io.samples import Samples
from unstir.results import BySample

TILE = "fov "  # starts the name of a section that is only a field of view within its sample


@dataclass(frozen=True)
class Spots:
    """All follow `names`, which are the rows of the counts.

    Attributes
    ----------
    coordinates : (n_spots, 2 or 3), NaN where unknown
    sections : (n_spots,)
        The name of each spot's slide, where there are several.
    adjacency : (n_spots, n_spots), sparse
    annotations
        Other columns that came with the spots.
    in_row_order
        If the positions came without names: their table's name, or "" for an array.
    """

    names: pd.Index
    coordinates: Array | None = None
    sections: Array | None = None
    adjacency: Matrix | None = None
    annotations: pd.DataFrame = field(default_factory=pd.DataFrame)
    in_row_order: str | None = None

    def only(self, rows: Array, names: pd.Index) -> "Spots":
        """The layout of these `rows`, under new `names`."""
        return Spots(
            names,
            None if self.coordinates is None else self.coordinates[rows],
            None if self.sections is None else self.sections[rows],
            None if self.adjacency is None else sparse.csr_array(self.adjacency)[rows][:, rows],
        )


def samples_in(source: Any = None, sections: Array | None = None, name: str = "slide") -> Samples:
    """The samples of one slide: its sections, or else itself."""
    names = [name] if sections is None else [x or name for x in _less_tiles(sections).categories]
    return Samples(dict.fromkeys(names, source), pd.DataFrame(index=pd.Index(names, name="sample")))


def _less_tiles(sections: Array) -> pd.Categorical:
    codes, names = pd.factorize(sections, use_na_sentinel=False)
    outer, wholes = pd.factorize(
        pd.Index([re.sub(f"(^|:){TILE}[^:]*$", "", str(x)) for x in names])
    )
    return pd.Categorical.from_codes(outer[codes], wholes)


def origins(samples: Samples, names: pd.Index, sections: Array | None) -> pd.DataFrame:
    """Each spot's `sample`, and its `name` in that sample's source."""
    codes, own = np.full(len(names), -1), names.to_numpy(object, copy=True)
    # Slides that were given together call their spots "slide:spot". The longest name wins.
    for code, sample in sorted(enumerate(samples.names), key=lambda pair: len(pair[1])):
        if sections is not None and (rows := np.asarray(names.str.startswith(f"{sample}:"))).any():
            codes[rows], own[rows] = code, names[rows].str.slice(len(sample) + 1)
    is_one_file = len(set(samples.paths)) == 1 < len(samples.paths)
    if (codes < 0).any() or is_one_file:
        codes, own = np.zeros(len(names), int), names.to_numpy(object)
        if sections is not None and samples.names[1:]:
            codes = pd.Index(samples.names).get_indexer(_less_tiles(sections))
    sample_of = pd.Categorical.from_codes(codes, samples.names)
    return pd.DataFrame({"sample": sample_of, "name": own}, names)


def mean_shares(shares: pd.DataFrame, sample_of: pd.Series) -> BySample:
    """Each sample's mean over its spots that have shares."""
    grouped = shares.groupby(sample_of.array, observed=False)
    names = pd.Index(sample_of.cat.categories, name="sample")
    means, n_spots = grouped.mean().astype(float), grouped.count().iloc[:, 0]
    return BySample(means.set_axis(names), "share", n_spots.set_axis(names).rename("spots"))


def title_of(samples: Samples) -> str:
    """What a report calls the slides."""
    if len(set(samples.paths)) == 1:
        return samples.paths[0].name
    return f"{len(samples.names)} slides" if samples.names[1:] else "the slide"

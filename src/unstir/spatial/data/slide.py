"""A slide: counts, and what is known of where its spots are."""

from dataclasses import dataclass, field

import pandas as pd

from unstir.engine.arrays import Array, Matrix
from unstir.spatial.data.counts import Counts


@dataclass(frozen=True)
class Slide:
    """All follow the rows of `counts`.

    Attributes
    ----------
    coordinates : (n_spots, 2 or 3), NaN where unknown
    sections : (n_spots,)
        The name of each spot's slide, where there are several.
    adjacency : (n_spots, n_spots), sparse
    annotations
        Other columns that came with the spots.
    """

    counts: Counts
    coordinates: Array | None = None
    sections: Array | None = None
    adjacency: Matrix | None = None
    annotations: pd.DataFrame = field(default_factory=pd.DataFrame)

"""Search a library by spectrum and, where both sides have one, by retention index."""

import logging

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array, Matrix
from unstir.engine.parallel.blocks import map_blocks, use_threads
from unstir.gcms.identification.library import Library

log = logging.getLogger(__name__)

NO_MATCH = "no match"
LEAST_SCORE = 0.75
INDEX_TOLERANCE = 20.0
_N_CANDIDATES = 5
_FEWEST_IONS = 3
_MOST_INDEX_LOSS = 0.3
_UNCONFIRMED = 0.98  # an entry whose index agrees goes before an equal one that has none
_ENTRIES_PER_BLOCK = 2000
_DECIMALS = 10  # so that equal spectra tie, wherever they lie in a block


def search_library(
    spectra: pd.DataFrame,
    library: Library,
    indices: Array | None = None,
    *,
    index_tolerance: float = INDEX_TOLERANCE,
) -> pd.DataFrame:
    """The best five names for each spectrum, best first, however poor they are.

    Returns
    -------
    A table with `compound`, `rank`, `name`, `score`, `similarity`, `ri_difference`, the library's
    other fields, and `entry`, the row of the library.
    """
    masses = spectra.columns.to_numpy(np.int64)
    queries = _weighted(spectra.to_numpy(), masses)
    queries[np.count_nonzero(queries, axis=1) < _FEWEST_IONS] = 0
    ours = np.full(len(spectra), np.nan) if indices is None else np.asarray(indices, float)
    theirs = library.entries["ri"].to_numpy(float)
    # In order of name, so that the library's own order decides no tie.
    names = pd.factorize(library.entries["name"], sort=True)[0]
    by_name = np.argsort(names, kind="stable")

    def search(block: slice) -> pd.DataFrame:
        entries = by_name[block]
        similarity = _similarities(queries, masses, library.spectra[entries]).round(_DECIMALS)
        difference = ours[:, None] - theirs[entries]
        score = similarity * _agreement(difference, index_tolerance, np.isfinite(ours))
        rows, best = _best_of_distinct(score.copy(), names[entries])
        values = {"score": score, "similarity": similarity, "ri_difference": difference}
        columns = {name: value[rows, best] for name, value in values.items()}
        return pd.DataFrame({"row": rows, **columns, "entry": entries[best]})

    with use_threads():
        hits = pd.concat(map_blocks(search, len(library), _ENTRIES_PER_BLOCK))
    hits = hits[hits["score"] > 0].join(library.entries, on="entry")
    hits = hits.sort_values(["row", "score", "name"], ascending=[True, False, True])
    hits = hits.drop_duplicates(["row", "name"])
    hits["rank"] = hits.groupby("row").cumcount() + 1
    hits["compound"] = spectra.index[hits["row"]]
    order = ["compound", "rank", "name", "score", "similarity", "ri_difference"]
    order += ["formula", "cas", "inchikey", "entry"]
    return hits.loc[hits["rank"] <= _N_CANDIDATES, order].reset_index(drop=True)


def _best_of_distinct(score: Array, names: Array) -> tuple[Array, Array]:
    """Rows and columns of each row's highest scores, one for a name. `score` is used up."""
    best = np.zeros((len(score), _N_CANDIDATES), np.int64)
    for rank in range(_N_CANDIDATES):
        best[:, rank] = score.argmax(axis=1)
        score[names[best[:, [rank]]] == names] = -1
    return np.repeat(np.arange(len(score)), _N_CANDIDATES), best.ravel()


def _weighted(spectra: Array, masses: Array) -> Array:
    """Small, heavy ions tell compounds apart; tall, light ones are common to whole families."""
    return np.asarray(np.sqrt(spectra) * masses**0.75)


def _similarities(queries: Array, masses: Array, references: Matrix) -> Array:
    """Weighted cosines over the masses that both sides can have recorded."""
    scanned = np.arange(masses.min(), masses.max() + 1)
    entries = references[:, scanned[0] : scanned[-1] + 1].toarray()
    is_seen = entries.sum(axis=1) >= 0.1 * references.sum(axis=1)
    entries = _weighted(entries, scanned)
    products = queries @ entries[:, masses - scanned[0]].T
    # Many libraries start at m/z 50 or 85. What lies below an entry's first ion is not held
    # against it, up to m/z 85.
    lowest = np.minimum(scanned[(entries > 0).argmax(axis=1)], 85)
    squares = np.cumsum(np.pad(queries**2, ((0, 0), (0, 1)))[:, ::-1], axis=1)[:, ::-1]
    compared = np.maximum(squares[:, np.searchsorted(masses, lowest)], 0.5 * squares[:, :1])
    lengths = np.sqrt(compared * (entries**2).sum(axis=1))
    return np.asarray(np.minimum(products / (lengths + 1e-300), 1) * is_seen)


def _agreement(difference: Array, tolerance: float, has_index: Array) -> Array:
    """1 for equal indices, 0.93 at the tolerance, and never under 0.7."""
    factor = 1 - _MOST_INDEX_LOSS * (1 - np.exp(-((difference / tolerance) ** 2) / 4))
    return np.where(np.isnan(difference), np.where(has_index, _UNCONFIRMED, 1)[:, None], factor)


def best_matches(hits: pd.DataFrame, compounds: pd.Index, least_score: float) -> pd.DataFrame:
    """Each compound's name, or "no match", with the best score found and the runner-up."""
    first, second = (
        hits[hits["rank"] == n].set_index("compound").reindex(compounds) for n in (1, 2)
    )
    fits = first["score"] >= least_score
    return pd.DataFrame(
        {
            "match": first["name"].where(fits, NO_MATCH),
            "score": first["score"],
            "ri_difference": first["ri_difference"].where(fits),
            "runner_up": second["name"].where(fits).fillna(""),
            "runner_up_score": second["score"].where(fits),
            "entry": first["entry"].where(fits, -1).astype(np.int64),
        }
    )


def warn_of_other_scale(hits: pd.DataFrame, tolerance: float) -> None:
    """Alkane and FAME indices differ by hundreds, which would silently rule out every match."""
    closest = hits.loc[hits["similarity"] > 0.9].dropna(subset="ri_difference")
    gaps = closest["ri_difference"].abs().groupby(closest["compound"]).min()
    if len(gaps) >= 3 and gaps.median() > 3 * tolerance:
        log.warning(
            "Entries with the right spectrum are typically %.0f index units away; the library's "
            "indices seem to be from another kind of ladder or column.",
            gaps.median(),
        )

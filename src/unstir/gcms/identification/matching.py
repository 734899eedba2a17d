"""Search a library by spectrum and, where both sides have one, by retention index."""

import logging

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array, Matrix
from unstir.engine.parallel.blocks import map_blocks, use_threads
from unstir.gcms.identification.confidence import plain_names, probabilities
from unstir.gcms.identification.library import Library

log = logging.getLogger(__name__)

NO_MATCH = "no match"
LIKE = "like "
_LIKELY = 0.7  # the probability that gives a name; about a tenth of absent compounds reach it
INDEX_TOLERANCE = 20.0  # laboratories' indices on like columns differ by about this much
_ALIKE = 0.75  # below this score, spectra share little more than their commonest ions
_POSSIBLE = 0.25  # the candidates' joint probability below which a likeness is one of chance
_N_CANDIDATES = 5
_FEWEST_IONS = 3  # fewer match too many entries perfectly
_MOST_INDEX_LOSS = 0.3  # a wrong index must not hide a perfect spectrum among the candidates
_UNCONFIRMED = 0.98  # an entry whose index agrees goes before an equal one that has none
_LATEST_START = 85  # the highest m/z at which libraries commonly start
_STIFFNESS = 0.02  # against tilting a spectrum whose ions span too few masses to show a tilt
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

    Parameters
    ----------
    spectra
        A row for each compound and a column for each m/z. Give a batch's compounds together, as
        the probabilities depend on how many of them the library seems to hold.
    library
        The reference spectra.
    indices
        Each compound's retention index, or NaN.
    index_tolerance
        The difference of retention index that is still ordinary.

    Returns
    -------
    pandas.DataFrame
        `compound`, `rank`, `name`, `score`, `similarity`, `ri_difference`, the library's other
        fields, `entry` (the row of the library) and the `probability` that the name is right.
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
    hits = hits[hits["rank"] <= _N_CANDIDATES].reset_index(drop=True)
    paired = queries[hits["row"]], library.spectra[hits["entry"].to_numpy()][:, masses].toarray()
    hits["untilted"] = np.minimum(hits["similarity"] * _gain_of_tilt(*paired, masses), 1)
    hits["probability"] = probabilities(hits, index_tolerance)
    order = ["compound", "rank", "name", "score", "similarity", "ri_difference"]
    return hits[[*order, "formula", "cas", "inchikey", "entry", "probability"]]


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
    # against it.
    lowest = np.minimum(scanned[(entries > 0).argmax(axis=1)], _LATEST_START)
    squares = np.cumsum(np.pad(queries**2, ((0, 0), (0, 1)))[:, ::-1], axis=1)[:, ::-1]
    compared = np.maximum(squares[:, np.searchsorted(masses, lowest)], 0.5 * squares[:, :1])
    lengths = np.sqrt(compared * (entries**2).sum(axis=1))
    return np.asarray(np.minimum(products / (lengths + 1e-300), 1) * is_seen)


def _gain_of_tilt(queries: Array, entries: Array, masses: Array) -> Array:
    """By what factor each pair's cosine rises if the entry may lean to light or heavy ions.

    Instruments and their tunings differ in that, which says nothing about the compound.
    """
    entries = _weighted(entries, masses)
    entries /= np.linalg.norm(entries, axis=1, keepdims=True)
    tilted = entries * (np.log(masses) - (entries**2 @ np.log(masses))[:, None])
    along, across = ((queries * x).sum(axis=1) for x in (entries, tilted))
    return np.asarray(np.sqrt(1 + (across / along) ** 2 / ((tilted**2).sum(axis=1) + _STIFFNESS)))


def _agreement(difference: Array, tolerance: float, has_index: Array) -> Array:
    """1 for equal indices, 0.93 at the tolerance, and never under 0.7."""
    factor = 1 - _MOST_INDEX_LOSS * (1 - np.exp(-((difference / tolerance) ** 2) / 4))
    return np.where(np.isnan(difference), np.where(has_index, _UNCONFIRMED, 1)[:, None], factor)


def best_matches(
    hits: pd.DataFrame, compounds: pd.Index, least_score: float | None = None
) -> pd.DataFrame:
    """Each compound's name, "like" a name, or "no match", with the best score and the runner-up.

    Of the compounds that are likely to have one name, the best match gets it. A `least_score`
    decides in place of the probabilities.
    """
    first, second = (
        hits[hits["rank"] == n].set_index("compound").reindex(compounds) for n in (1, 2)
    )
    if least_score is None:
        joint = hits.groupby("compound")["probability"].sum().reindex(compounds)
        fits = (joint >= _POSSIBLE) & (first["score"] >= _ALIKE)
        is_likely = fits & (first["probability"] >= _LIKELY)
    else:
        fits = is_likely = first["score"] >= least_score
    likely = first[is_likely].sort_values("score", ascending=False, kind="stable")
    is_named = compounds.isin(likely.index[~plain_names(likely["name"]).duplicated()])
    names = first["name"].fillna("").astype(str)
    return pd.DataFrame(
        {
            "match": names.where(is_named, LIKE + names).where(fits, NO_MATCH),
            "score": first["score"],
            "probability": first["probability"].where(fits),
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

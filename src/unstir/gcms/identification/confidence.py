"""How likely each of a compound's candidate names is to be right."""

import re

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import brentq
from scipy.sparse.csgraph import connected_components
from scipy.special import expit, logit

from unstir.engine.arrays import Array

_REPEATABILITY = 0.003  # two spectra of one compound differ by this much of the cosine at best
# The log odds that a compound is among its candidates: a constant, and the weights of the best
# one's closeness and of its nearest rival's. They and the next two constants are
# fitted to searches of one laboratory's spectra in another's library (docs/gcms-method.md).
_WEIGHTS = np.array([-2.9, 1.9, -0.55])
_SHARPNESS = 4.0  # the log odds between two candidates, for each unit of closeness
_USUAL_SHARE = 0.66  # of the plausible matches in those searches that were among the candidates
_PLAUSIBLE = 0.7  # the score from which a compound has a say in that share; noise has none
_USUAL_WEIGHT = 10  # compounds that the usual share counts for, so that a few cannot move it far
_MOST_SHIFT = 0.5  # where most matches are excellent, a fair one is hardly likelier for that
_INDEX_ODDS = 8.0  # a look-alike's index is taken to scatter this many times as far as a true one
_HANDEDNESS = re.compile(r"^(?:(?:dl|[dl]|\((?:[rs]|rs|[-+±/]+)\))-)+")
_INCHIKEY = r"[A-Z]{14}-[A-Z]{10}-[A-Z]"


def plain_names(names: pd.Series) -> pd.Series:
    """Without case, spacing and handedness, which an ordinary column cannot tell."""
    plain = names.astype(str).str.casefold().str.replace(_HANDEDNESS, "", regex=True)
    return plain.str.replace(r"[\s_-]", "", regex=True)


def probabilities(hits: pd.DataFrame, index_tolerance: float) -> Array:
    """For the candidates of all compounds, best first within each `row`.

    `untilted` is their similarity once the instruments' bias by mass is allowed for.
    """
    if hits.empty:
        return np.zeros(0)
    table = _evidence(hits, index_tolerance)
    best = table.drop_duplicates("row").set_index("row")
    odds = _features(table) @ _WEIGHTS + best["index_odds"].to_numpy()
    shift = _shift(odds[best["score"].to_numpy() >= _PLAUSIBLE])
    is_listed = pd.Series(expit(odds + shift), best.index)
    return np.asarray(table["row"].map(is_listed) * _shares(table))


def _evidence(hits: pd.DataFrame, index_tolerance: float) -> pd.DataFrame:
    distance = (hits["ri_difference"] / index_tolerance) ** 2
    return hits[["row", "score"]].assign(
        substance=_substances(hits),
        closeness=-np.log(1 + _REPEATABILITY - hits["untilted"]),
        index_odds=(np.log(_INDEX_ODDS) - 3 * np.log1p(distance / 5)).fillna(0),  # Student's t
    )


def _substances(hits: pd.DataFrame) -> Array:
    """Entries that share a name or an InChIKey are no rivals."""
    names, keys = pd.factorize(plain_names(hits["name"]))[0], hits["inchikey"].astype(str)
    has_key = keys.str.fullmatch(_INCHIKEY).to_numpy(bool, na_value=False)
    ends = names[has_key], len(hits) + pd.factorize(keys[has_key])[0]
    links = sparse.coo_array((np.ones(has_key.sum()), ends), (2 * len(hits),) * 2)
    return np.asarray(connected_components(links, directed=False)[1][names])


def _features(table: pd.DataFrame) -> Array:
    """A close rival shows that the library holds a family, of which it may lack a member."""
    rows = table.groupby("row")
    is_rival = table["substance"] != rows["substance"].transform("first")
    rival = (table["closeness"] * is_rival).groupby(table["row"]).max()
    best = rows["closeness"].first()
    return np.column_stack([np.ones(len(best)), best, rival])


def _shares(table: pd.DataFrame) -> pd.Series:
    """Each candidate's chance, if one of them is right. Synonyms have the same."""
    weights = np.exp(_SHARPNESS * table["closeness"] + table["index_odds"]) + 1e-300
    weights = weights.groupby([table["row"], table["substance"]]).transform("max")
    is_first = ~table.duplicated(["row", "substance"])
    return weights / (weights * is_first).groupby(table["row"]).transform("sum")


def _shift(odds: Array) -> float:
    """The change of the log odds for this library, from the share of the matches that it holds.

    That share is the one which equals the mean of the probabilities that follow from it (Saerens
    et al. 2002). Where a library suits the samples a fair match is believed, and elsewhere not.
    """

    def excess(shift: float) -> float:
        found = expit(odds + shift).sum() + _USUAL_WEIGHT * _USUAL_SHARE
        return float(found / (len(odds) + _USUAL_WEIGHT) - expit(logit(_USUAL_SHARE) + shift))

    return min(float(brentq(excess, -30, 30)), _MOST_SHIFT)

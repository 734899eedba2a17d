"""Which samples speak for each batch, and the curves that align the batches."""

import logging
from dataclasses import dataclass

import numpy as np
import pandas as pd

from unstir.cytometry.preprocessing.alignment import Reference
from unstir.engine.arrays import Array
from unstir.engine.parallel.blocks import map_items
from unstir.errors import InputError

log = logging.getLogger(__name__)

_BATCH_EVENTS, _ALL_EVENTS = 20_000, 1_000_000
_FEWEST_EVENTS = 200
_RAKINGS = 5


@dataclass(frozen=True)
class Batches:
    """The sheet's `column`, and the `shifts` that take each of its batches to the `reference`."""

    column: str
    reference: Reference
    shifts: dict[str, Array]


def batch_quotas(batches: pd.Series) -> Array:
    """How many events each sample gives, for a sample's batch by its name."""
    each = min(_BATCH_EVENTS, _ALL_EVENTS // batches.nunique())
    return np.asarray(each // batches.map(batches.value_counts()) + 1)


def align(
    cells: pd.DataFrame,
    n_types: int,
    batches: pd.Series,
    sheet: pd.DataFrame,
    known: Batches | None,
) -> Batches:
    """From kept events, indexed by sample. The batches that are `known` keep their curves."""
    cells = cells[np.isfinite(cells).all(axis=1)]
    cells = cells.iloc[np.argsort(cells.to_numpy().sum(axis=1, dtype=float))]  # files in any order
    samples = batches.index.get_indexer(cells.index)
    weights = balance(batches, sheet)[samples] / np.bincount(samples)[samples].clip(_FEWEST_EVENTS)
    codes, names = pd.factorize(batches, sort=True)

    def events_of(code: int) -> tuple[Array, Array]:
        rows = (codes[samples] == code) & (weights > 0)
        return cells.to_numpy()[rows], weights[rows]

    sizes = np.bincount(codes[samples], weights > 0, len(names))
    if known is None:
        if sizes.max() < _FEWEST_EVENTS:
            raise InputError(f"Batches need {_FEWEST_EVENTS} kept events each to be aligned.")
        known = Batches(
            str(batches.name), Reference.of(*events_of(int(sizes.argmax())), n_types), {}
        )

    def shifts(code: int) -> Array:
        if sizes[code] >= _FEWEST_EVENTS:
            return known.reference.shifts(*events_of(code))
        log.warning("The batch %r has too few events to be aligned, and is as it was.", names[code])
        return np.zeros_like(known.reference.knots)

    new = [code for code, name in enumerate(names) if name not in known.shifts]
    found = dict(zip(names[new], map_items(shifts, new, "Aligning"), strict=True))
    return Batches(known.column, known.reference, known.shifts | found)


def balance(batches: pd.Series, sheet: pd.DataFrame) -> Array:
    """Samples' weights under which every batch holds the same mix of the sheet's groups.

    Otherwise a batch with more treated samples would lose part of the treatment's effect. A column
    counts if most samples are in groups that every batch has.
    """
    weights, columns = pd.Series(1.0, batches.index), []
    for heading, groups in sheet.items():
        is_shared = batches.groupby(groups).transform("nunique") == batches.nunique()
        if is_shared.mean() > 0.5 and (weights * is_shared).groupby(batches).sum().all():
            weights *= is_shared
            columns.append(groups)
        elif (
            _is_confounded(groups, batches)
            and str(heading).casefold() != str(batches.name).casefold()
        ):
            log.warning(
                "The sheet's column %r changes only with the batch, so a shift of a marker between "
                "its groups is taken for the batch's, and removed.",
                heading,
            )
    for groups in columns * _RAKINGS:
        within = weights.groupby([batches, groups]).transform("sum")
        wanted = (weights > 0).groupby(groups).transform("sum")
        weights = (weights * wanted / within).fillna(0)
    return np.asarray(weights)


def _is_confounded(groups: pd.Series, batches: pd.Series) -> bool:
    return bool(
        1 < groups.nunique() < len(groups) and (groups.groupby(batches).nunique() == 1).all()
    )

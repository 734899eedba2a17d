"""A reference: its counts, and each cell's type and batch."""

import logging
import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.errors import InputError, listing
from unstir.io.anndata_files import Annotated
from unstir.io.tables import TableOptions
from unstir.spatial.data.counts import Counts, are_counts
from unstir.spatial.data.reference import MOST_TYPES, Reference
from unstir.spatial.reading.from_anndata import counts_of, namings, with_kind
from unstir.spatial.reading.inputs import opened, side_table
from unstir.spatial.reading.side_tables import in_one_spelling, join, labels_in

log = logging.getLogger(__name__)

# From what changes a profile most to what changes it least.
_BATCH_COLUMNS = (
    "assay|protocol|platform|tech(nology)?|method|chemistry|suspension.?type",
    "dataset|study",
    "batch",
    "donor|patient|subject|individual|animal|mouse",
    "sample|library|orig.ident",
)
_LOGARITHMS = (
    2.5,
    21,
)  # the largest of a table of them, from log10 of thousands to log2 of millions
# The profiles' spread over the slide's. Plain means gave 0.82 to 2 on 15 real pairs, and means of
# logged values 0.11 to 0.85. Logarithms also bring all types' top genes close to one ceiling.
_FLATTEST = (0.7, 0.9)
_LEAST_BATCH = 10  # cells, on average; a "sample" column may also name each cell


def load_reference(
    source: Any,
    labels: Any,
    label_column: str | None = None,
    batches: Any = None,
    groups: Any = None,
    table: TableOptions | None = None,
) -> Reference:
    table = table or {}
    try:
        data, name, _ = opened(source, "the reference", None, {"decimal": table.get("decimal")})
    except InputError:  # the options describe the slide, but may answer this table's question too
        if all(value is None for value in table.values()):
            raise
        data, name, _ = opened(source, "the reference", None, table)
    if labels is None and label_column is not None:
        labels, label_column = label_column, None
    if labels is None:
        if batches is not None:
            raise InputError("Batches belong to cells; give their cell types with --labels.")
        profiles = _ready_profiles(data, name)
        axes = [form.rows for form in profiles.orientations()]
        return Reference(profiles, groups=_groups(groups, pd.DataFrame(), name, axes))
    counts = data if isinstance(data, Counts) else counts_of(data, name)
    columns = pd.DataFrame() if isinstance(data, Counts) else data.obs
    forms = counts.orientations()
    joined = join(side_table(labels, columns, name), [form.rows for form in forms], "labels")
    counts, types = (
        with_kind(forms[joined.orientation]),
        in_one_spelling(labels_in(joined, label_column)),
    )
    beside = joined.table.loc[:, ~joined.table.columns.isin(columns.columns)]
    columns = pd.concat([x.reset_index(drop=True) for x in (columns, beside)], axis=1)
    columns = columns.loc[:, ~columns.columns.duplicated()]
    axes = [pd.Index(pd.unique(types[types != ""])), counts.rows]
    return Reference(
        counts,
        types,
        _batches(batches, columns, counts, types),
        _groups(groups, columns, name, axes, types),
    )


def _batches(given: Any, columns: pd.DataFrame, counts: Counts, types: Array) -> Array | None:
    if isinstance(given, str) and given == "none" and given not in columns:
        return None
    if given is None and (given := _usual_batch_column(columns, types)) is None:
        return None
    table = side_table(given, columns, counts.source)
    batches = labels_in(join(table, [counts.rows], "batches"), None)
    return batches if len(pd.unique(batches[types != ""])) > 1 else None


def _usual_batch_column(columns: pd.DataFrame, types: Array) -> Any:
    for usual in _BATCH_COLUMNS:
        for name, column in columns.items():
            if not re.fullmatch(rf"({usual})([ _.]?(id|name))?", str(name), re.IGNORECASE):
                continue
            # Where each sample is one sorted type, a batch's effect is the type's own.
            is_mixed = (column.groupby(types).transform("nunique") > 1).mean() > 0.5
            if is_mixed and column.nunique() <= len(column) / _LEAST_BATCH:
                log.info("Taking the column %r for the reference's batches.", name)
                return column
    return None


def _groups(
    given: Any, columns: pd.DataFrame, source: str, axes: list[pd.Index], types: Array | None = None
) -> dict[str, str] | None:
    """From a table of types, or of cells if there are `types`, whose names are the last axis."""
    if given is None:
        return None
    joined = join(side_table(given, columns, source), axes, "groups of types")
    is_by_cell = types is not None and joined.orientation == 1
    owners = types if is_by_cell else axes[joined.orientation]
    pairs = pd.DataFrame({"type": owners, "group": labels_in(joined, None)})
    pairs = pairs[(pairs != "").all(axis=1)].drop_duplicates()
    if (is_split := pairs["type"].duplicated()).any():
        raise InputError(
            f"The cells of {listing(np.unique(pairs['type'][is_split]))} are in several groups; "
            "give --type-groups a coarser column than the labels, or a table of type and group."
        )
    return dict(zip(pairs["type"], pairs["group"], strict=True))


def _ready_profiles(data: Any, name: str) -> Counts:
    is_table = isinstance(data, Annotated) and isinstance(data.X, np.ndarray)
    if is_table and not are_counts(data.X).all():  # means, beside columns of text
        data = Counts.of(name, data.X, data.obs.index, namings(data.var), True)
    if (
        not isinstance(data, Counts)
        or not data.may_be_transposed
        or min(data.matrix.shape) > MOST_TYPES
    ):
        raise InputError(f"{name} holds cells; give their cell types with --labels.")
    return data


def with_plain_profiles(reference: Reference, slide: Counts) -> Reference:
    """Undo logarithms of ready profiles, and refuse means of logarithms, which cannot be undone."""
    profiles = reference.counts
    if reference.labels is not None:
        return reference
    values = np.asarray(profiles.matrix, float)
    if not (values >= 0).all() or not _LOGARITHMS[0] < values.max() < _LOGARITHMS[1]:
        return reference
    for base in (np.e, 2, 10):  # undone, counts per million or the like sum to that number
        undone = base**values - 1
        powers = np.log10(undone.sum(axis=1) + 1)
        if powers[0] > 3 and np.abs(powers - np.rint(powers[0])).max() < 0.005:
            log.warning(
                "%s holds logarithms of normalised counts; they were undone.", profiles.source
            )
            return replace(reference, counts=replace(profiles, matrix=undone))
    means = np.bincount(profiles.gene_of, values.mean(axis=0))[: profiles.n_genes]
    tops = values.max(axis=1)
    has_one_ceiling = np.quantile(tops, 0.1) > 0.6 * tops.max()
    if _spread(means) < _FLATTEST[int(has_one_ceiling)] * _spread(slide.gene_totals()):
        raise InputError(
            f"{profiles.source} seems to hold means of logged values: none exceeds "
            f"{values.max():.1f}, and its strongest genes differ less than the slide's. Give means "
            "of counts, or the cells with --labels; if these are plain means, multiply them by 100."
        )
    return reference


def _spread(levels: Array) -> float:
    """Of the strongest quarter of the genes, on a log scale."""
    strongest = np.sort(levels[levels > 0])[::-1][: max(len(levels) // 4, 10)]
    return float(np.log(strongest).std()) if len(strongest) else 0.0

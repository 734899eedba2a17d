"""Find counts, positions and labels in an AnnData, whether it is in memory or on disk."""

import logging
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from unstir.engine.arrays import Array
from unstir.errors import InputError, listing
from unstir.spatial.counts import Counts, are_counts
from unstir.spatial.slide import Slide

log = logging.getLogger(__name__)

_PROBED_ROWS = 64
_GENE_COLUMN = r"gene|symbol|ensembl|feature_(?:name|id)|^id$|^name$|^_?index$"
SECTION_COLUMNS = ("library_id", "section", "slide", "slice", "sample_id", "sample", "batch")


def counts_of(data: Any, source: str, layer: str | None = None) -> Counts:
    """The raw counts: a layer named for them, X, `.raw` or another layer, in that order."""
    layers = {f"layer {name!r}": (data.layers[name], data.var) for name in data.layers if name}
    if layer is not None:
        if layer not in data.layers:
            raise InputError(f"{source} has no layer {layer!r}; it has {listing(data.layers)}.")
        places = {f"layer {layer!r}": layers[f"layer {layer!r}"]}
    else:
        places = {name: layers[name] for name in sorted(layers) if "count" in name.lower()}
        places["X"] = data.X, data.var
        if data.raw is not None:
            places[".raw"] = data.raw.X, data.raw.var
        places |= {name: place for name, place in layers.items() if "splice" not in name}
    for name, (matrix, genes) in places.items():
        if matrix is not None and _starts_with_counts(matrix):
            if name != "X":
                log.info("Using the counts in %s of %s.", name, source)
            return Counts(source, _by_rows(matrix), data.obs.index.astype(str), _namings(genes))
    raise InputError(
        f"{source} has no raw counts in {listing(places)}, only values that look logged, "
        "normalised or scaled; store the counts before those steps in the layer 'counts'."
    )


def _starts_with_counts(matrix: Any) -> bool:
    if not min(matrix.shape):
        return True
    if sparse.issparse(matrix) and hasattr(matrix, "indptr"):
        return are_counts(matrix.data[:100_000])
    by_columns = getattr(matrix, "format", "") == "csc"
    head = matrix[:, :_PROBED_ROWS] if by_columns else matrix[:_PROBED_ROWS]
    return are_counts(head.data if sparse.issparse(head) else np.asarray(head))


def _by_rows(matrix: Any) -> Any:
    if hasattr(matrix, "to_memory") and matrix.format == "csc":
        matrix = matrix.to_memory()
    return matrix.tocsr() if sparse.issparse(matrix) else matrix


def _namings(genes: pd.DataFrame) -> tuple[pd.Index, ...]:
    named = genes.loc[:, genes.columns.astype(str).str.contains(_GENE_COLUMN, case=False)]
    columns = [named[c] for c in named if not pd.api.types.is_numeric_dtype(named[c])]
    return tuple(pd.Index(names.astype("string").fillna("")) for names in (genes.index, *columns))


def slide_of(data: Any, source: str, layer: str | None = None) -> Slide:
    coordinates = None
    pairs = [("x", "y"), ("x_centroid", "y_centroid"), ("center_x", "center_y")]
    pairs.append(("array_col", "array_row"))
    if key := next((key for key in ("spatial", "X_spatial") if key in data.obsm), None):
        coordinates = np.asarray(data.obsm[key], float)[:, :3]
    elif pair := next((pair for pair in pairs if set(pair) <= set(data.obs)), None):
        coordinates = data.obs[list(pair)].to_numpy(float)
    adjacency = data.obsp.get("spatial_connectivities")
    return Slide(counts_of(data, source, layer), coordinates, _sections(data), adjacency, data.obs)


def _sections(data: Any) -> Array | None:
    """The column that scanpy, squidpy or spatialdata uses to tell slides apart, or one so named."""
    libraries = set(data.uns.get("spatial", ()))
    categorical = data.obs.select_dtypes("category")
    columns = [
        data.uns.get("spatialdata_attrs", {}).get("region_key"),
        *(name for name in categorical if set(categorical[name].cat.categories) <= libraries),
        *(name for usual in SECTION_COLUMNS for name in data.obs if str(name).lower() == usual),
    ]
    for name in columns:
        if name in data.obs and data.obs[name].nunique() > 1:
            log.info("Taking the column %r to tell slides apart.", name)
            return np.asarray(data.obs[name].astype(str))
    return None


def column_of(annotations: pd.DataFrame, name: str, source: str) -> pd.Series:
    if name not in annotations:
        known = f"; it has {listing(annotations.columns, 12)}" if annotations.shape[1] else ""
        raise InputError(f"{name!r} is neither a file nor a column of {source}{known}.")
    return annotations[name]

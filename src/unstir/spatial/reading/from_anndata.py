"""Find counts, positions and labels in an AnnData, whether it is in memory or on disk."""

import logging
import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from unstir.engine.arrays import Array
from unstir.errors import InputError, listing
from unstir.spatial.data.counts import Counts
from unstir.spatial.data.lattice import axis_scales
from unstir.spatial.data.spots import Spots
from unstir.spatial.data.values import first_rows, kind_of

log = logging.getLogger(__name__)

_PARTIAL = r"splice|ambiguous|nascent|mature"  # layers with only a part of the counts
_OTHER_ZEROS = 0.05  # of the values that are not zero; normalising changes none
_COUNTS_LAYER = r"'(raw.?|umi.?)?counts?(.?raw)?'"  # other counts are often corrected ones
GENE_COLUMN = r"gene|symbol|ensembl|feature_(?:name|id)|^id$|^name$|^_?index$"
LEAST_SECTION = 10  # spots, on average; a "sample" column may also name each spot
SECTION_COLUMNS = (
    "library_id", "section", "slide", "slice", "sample_id", "sample", "orig.ident", "batch",
)  # fmt: skip
AXES = [
    ("pxl_col_in_fullres", "pxl_row_in_fullres"),
    ("x", "y"),
    ("imagecol", "imagerow"),
    ("x_centroid", "y_centroid"),
    ("center_x", "center_y"),
    ("centerx_global_px", "centery_global_px"),
    ("xcoord", "ycoord"),
    ("array_col", "array_row"),
    ("col", "row"),
]


def counts_of(data: Any, source: str, layer: str | None = None) -> Counts:
    """The raw counts: a layer named for them, X, `.raw` or another layer, in that order.

    `.raw` comes first if it has more genes, as the rest was then cut to the variable ones.
    """
    layers = {f"layer {name!r}": (data.layers[name], data.var) for name in data.layers if name}
    named = [name for name in layers if re.search(_COUNTS_LAYER, name, re.IGNORECASE)]
    if layer is not None:
        if layer not in data.layers:
            raise InputError(f"{source} has no layer {layer!r}; it has {listing(data.layers)}.")
        places = {f"layer {layer!r}": layers[f"layer {layer!r}"]}
    else:
        places = {name: layers[name] for name in sorted(named, key=len)}
        places["X"] = data.X, data.var
        if data.raw is not None:
            raw = {".raw": (data.raw.X, data.raw.var)}
            places = raw | places if len(data.raw.var) > len(data.var) else places | raw
        places |= {name: place for name, place in layers.items() if not re.search(_PARTIAL, name)}
    for name, (matrix, genes) in places.items():
        if matrix is None or (kind := kind_of(matrix)) is None:
            continue
        if layer is None and name not in ("X", ".raw", *named) and not _lies_behind(matrix, data.X):
            continue
        if name != "X":
            log.info("Using the counts in %s of %s.", name, source)
        counts = Counts.of(source, _by_rows(matrix), data.obs.index.astype(str), namings(genes))
        return _estimated(counts) if kind == "estimated" else counts
    raise InputError(
        f"{source} has no raw counts in {listing(places)}, only values that look logged, "
        "normalised or scaled; store the counts before those steps in the layer 'counts'."
    )


def with_kind(table: Counts) -> Counts:
    """For a table that is now the right way round. Other fractions are refused when read."""
    is_new = isinstance(table.matrix, np.ndarray) and not table.is_estimated
    return _estimated(table) if is_new and kind_of(table.matrix) == "estimated" else table


def _estimated(counts: Counts) -> Counts:
    log.warning(
        "%s has fractions, which were taken for estimated or corrected counts; if they were "
        "normalised, give the counts before that step.",
        counts.source,
    )
    return replace(counts, is_estimated=True)


def _lies_behind(layer: Any, main: Any) -> bool:
    """Whether X could have been made from a layer with some other name than counts."""
    if main is None:
        return True
    counts, made = first_rows(layer), np.nan_to_num(first_rows(main))
    if counts.max() <= 1:  # it only marks what was seen
        return False
    if (made >= 0).all() and not made.all():
        return bool(((counts > 0) == (made > 0)).mean() > 1 - _OTHER_ZEROS * (made > 0).mean())
    logged, made = (x - x.mean(axis=0) for x in (np.log1p(counts), made))
    return bool((logged * made).sum() > 0.5 * np.linalg.norm(logged) * np.linalg.norm(made))


def _by_rows(matrix: Any) -> Any:
    if hasattr(matrix, "to_memory") and matrix.format == "csc":  # of an AnnData opened as backed
        matrix = matrix.to_memory()
    return matrix.tocsr() if sparse.issparse(matrix) else matrix


def namings(genes: pd.DataFrame) -> tuple[pd.Index, ...]:
    named = genes.loc[:, genes.columns.astype(str).str.contains(GENE_COLUMN, case=False)]
    columns = [named[c] for c in named if not pd.api.types.is_numeric_dtype(named[c])]
    return tuple(pd.Index(names.astype("string").fillna("")) for names in (genes.index, *columns))


def spots_of(data: Any, source: str) -> Spots:
    coordinates = None
    if key := next((key for key in ("spatial", "X_spatial") if key in data.obsm), None):
        coordinates = points_of(pd.DataFrame(data.obsm[key]), f"obsm[{key!r}] of {source}")
    elif axes := axes_of(data.obs.select_dtypes("number")):
        coordinates = points_of(data.obs[axes], source)
    adjacency = data.obsp.get("spatial_connectivities")
    return Spots(data.obs.index.astype(str), coordinates, _sections(data), adjacency, data.obs)


def axes_of(table: pd.DataFrame) -> list[str] | None:
    """The columns with a usual name for x, y and perhaps z."""
    names = {str(name).lower(): name for name in table.columns}
    pair = next((pair for pair in AXES if set(pair) <= set(names)), None)
    if pair == ("x", "y") and "z" in names:
        return [names[axis] for axis in "xyz"]
    return pair and [names[axis] for axis in pair]


def points_of(table: pd.DataFrame, source: str) -> Array:
    """Positions in true proportion, NaN where one is unknown."""
    table = table.select_dtypes("number")
    table = table[axes_of(table) or table.columns[:3]]
    if table.shape[1] < 2:
        raise InputError(f"{source} must have two or three columns of numbers, for x, y and z.")
    points = np.array(table.to_numpy(float, na_value=np.nan))
    if np.isnan(points[:, 2:]).all():
        points = points[:, :2]
    points[~np.isfinite(points).all(axis=1)] = np.nan
    if str(table.columns[1]).lower() in ("array_row", "row"):
        points *= axis_scales(points, row_axis=1)
    return points


def _sections(data: Any) -> Array | None:
    """The column that scanpy, squidpy or spatialdata uses to tell slides apart, or one so named."""
    libraries = set(data.uns.get("spatial") or ())
    categorical = data.obs.select_dtypes("category")
    columns = [
        data.uns.get("spatialdata_attrs", {}).get("region_key"),
        *(name for name in categorical if set(categorical[name].cat.categories) <= libraries),
        *(name for usual in SECTION_COLUMNS for name in data.obs if str(name).lower() == usual),
    ]
    for name in columns:
        if name in data.obs and 1 < data.obs[name].nunique() <= len(data.obs) / LEAST_SECTION:
            log.info("Taking the column %r to tell slides apart.", name)
            return np.asarray(data.obs[name].astype(str))
    return None


def column_of(annotations: pd.DataFrame, name: str, source: str) -> pd.Series:
    if name not in annotations:
        known = f"; it has {listing(annotations.columns, 12)}" if annotations.shape[1] else ""
        raise InputError(f"{name!r} is neither a file nor a column of {source}{known}.")
    return annotations[name]

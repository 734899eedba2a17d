"""A matrix with the names of its rows and columns, from a file or from memory."""

import io
import logging
import math
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd
from scipy import sparse

from unstir.engine.arrays import Array, Matrix
from unstir.errors import InputError, listing
from unstir.factor.tables import read_measurements
from unstir.io.anndata_files import open_anndata
from unstir.io.files import file_kind, read_bytes, reading
from unstir.io.matrix_market import has_10x_names, read_10x, read_market
from unstir.io.on_disk import RowsOnDisk
from unstir.io.tables import TableOptions, are_text, as_text, counted
from unstir.models.nmf.data.limits import check_shape
from unstir.models.nmf.data.matrices import (
    by_chunks,
    canonical,
    stored,
    transposed,
    unmasked,
    with_entries,
)

log = logging.getLogger(__name__)


class Labelled(NamedTuple):
    """A dense or sparse matrix, the names along it, and any columns that describe the rows."""

    values: Matrix
    rows: pd.Index
    columns: pd.Index
    described: pd.DataFrame | None = None

    def transposed(self) -> "Labelled":
        return Labelled(transposed(canonical(self.values)), self.columns, self.rows)


def labelled(data: Any, layer: str | None = None, source: object = "The matrix") -> Labelled:
    """From a data frame, AnnData, or any matrix, whose rows and columns are then counted from 1."""
    rows = columns = described = None
    if hasattr(data, "layers") and not isinstance(data, pd.DataFrame):
        rows, columns, described = data.obs.index, data.var.index, data.obs
        data = _layer_of(data, layer, source)
    elif layer is not None:
        raise InputError(f"{source} has no layers; only AnnData does.")
    elif isinstance(data, Labelled):
        data, rows, columns, described = data
    elif isinstance(data, pd.DataFrame):
        is_number = data.dtypes.map(pd.api.types.is_numeric_dtype).to_numpy(bool)
        if not is_number.all():
            described, data = data.loc[:, ~is_number], data.loc[:, is_number]
            if mixed := [name for name, x in as_text(described).items() if not are_text(list(x))]:
                raise InputError(f"{source} has columns that are not numeric: {listing(mixed)}.")
            log.warning("%s: %s hold text, and are not fitted.", source, listing(described))
        data, rows, columns = data.to_numpy(float, na_value=np.nan), data.index, data.columns
    check_shape(getattr(data, "shape", ()), source)
    values = data.whole() if isinstance(data, RowsOnDisk) else data
    values = values if sparse.issparse(values) else np.asarray(unmasked(values))
    if values.ndim != 2 or values.dtype.kind not in "biuf" or not min(values.shape):
        raise InputError(
            f"{source} must be a table of real numbers, not {values.dtype} of shape {values.shape}."
        )
    if rows is None:
        rows, columns = map(counted, values.shape)
    matrix = Labelled(canonical(values), rows, columns, described)
    _refuse_infinite(matrix, source)
    return matrix


def _layer_of(data: Any, layer: str | None, source: object) -> Any:
    if (matrix := data.X if layer is None else data.layers.get(layer)) is None:
        wanted = "X" if layer is None else f"layer {layer!r}"
        layers = listing(data.layers) or "none"
        raise InputError(f"{source} has no {wanted}; its layers are: {layers}.")
    return matrix


def _refuse_infinite(matrix: Labelled, source: object) -> None:
    if by_chunks(lambda chunk: np.isinf(chunk).any(), stored(matrix.values)).any():
        entries = sparse.coo_array(matrix.values)
        row, column = (axis[np.isinf(entries.data).argmax()] for axis in entries.coords)
        raise InputError(
            f"{source}: row {matrix.rows[row]!r}, column {matrix.columns[column]!r} is infinite; "
            "leave the cell empty to have it treated as missing."
        )


def narrowed(matrix: Labelled) -> Labelled:
    """Sparse counts in one or two bytes each, as the fit holds them, so that it needs no copy."""
    values = matrix.values
    if not sparse.issparse(values) or values.data.min(initial=0) != 0:
        return matrix
    if (largest := values.data.max(initial=0)) < 1 << 16:
        narrow = values.data.astype(np.min_scalar_type(int(largest)))
        if np.array_equal(narrow, values.data):
            return matrix._replace(values=with_entries(values, narrow))
    return matrix


def read_matrix(
    path: Path | str, *, layer: str | None = None, **table: Unpack[TableOptions]
) -> Labelled:
    """Read a table (text, Excel, parquet), .npy, Matrix Market or .h5ad.

    Parameters
    ----------
    path
        The file.
    layer
        The layer of an .h5ad file to use in place of X.
    **table
        How to read a table: `header`, `row_names`, `skip_rows`, `ignore` and `decimal`.

    Returns
    -------
    Labelled
        The `values`, the names of the `rows` and `columns`, and what `described` the rows.
    """
    path = Path(path)
    kind = file_kind(path)
    if kind == ".h5ad":
        data = open_anndata(path)
    elif kind == ".npy":
        data = _read_array(path)
    elif kind != ".mtx":
        numbers, text, _ = read_measurements(path, **table)
        data = Labelled(
            numbers.to_numpy(), numbers.index, numbers.columns, text if text.size else None
        )
    elif has_10x_names(path):
        values, features, barcodes = read_10x(path)
        data = Labelled(values, features.symbols, barcodes)
    else:
        data = read_market(path)
    return labelled(data, layer, path)


def _read_array(path: Path) -> Array:
    """`np.load` would set aside all the memory that the header claims."""
    content, header = read_bytes(path), np.lib.format
    with reading(path, "a NumPy array"):
        stream = io.BytesIO(content)
        is_first = header.read_magic(stream) == (1, 0)
        read = header.read_array_header_1_0 if is_first else header.read_array_header_2_0
        shape, _, dtype = read(stream)
        if math.prod(shape) * dtype.itemsize > len(content):
            raise InputError(f"{path} claims the shape {shape}, more than it holds.")
        return np.asarray(np.load(io.BytesIO(content)))

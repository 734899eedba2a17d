"""A matrix with the names of its rows and columns, from a file or from memory."""

import io
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from unstir.engine.arrays import Matrix
from unstir.errors import InputError, listing
from unstir.factor.tables import counted, read_measurements
from unstir.io.anndata_files import read_h5ad
from unstir.io.files import file_kind, read_bytes, read_text, reading
from unstir.models.nmf.observed import unmasked


class Labelled(NamedTuple):
    """A dense or sparse matrix, and the names along it."""

    values: Matrix
    rows: pd.Index
    columns: pd.Index

    def transposed(self) -> "Labelled":
        return Labelled(self.values.T, self.columns, self.rows)


def labelled(data: Any, layer: str | None = None, source: object = "The matrix") -> Labelled:
    """From a data frame, AnnData, or any matrix, whose rows and columns are then counted from 1."""
    rows = columns = None
    if hasattr(data, "obs_names"):
        if data.X is None if layer is None else layer not in data.layers:
            layers = listing(data.layers) or "none"
            wanted = "X" if layer is None else f"layer {layer!r}"
            raise InputError(f"{source} has no {wanted}; its layers are: {layers}.")
        data, rows, columns = (
            data.X if layer is None else data.layers[layer],
            data.obs_names,
            data.var_names,
        )
    elif layer is not None:
        raise InputError(f"{source} has no layers; only AnnData does.")
    elif isinstance(data, Labelled):
        data, rows, columns = data
    elif isinstance(data, pd.DataFrame):
        if text := [
            name for name, kind in data.dtypes.items() if not pd.api.types.is_numeric_dtype(kind)
        ]:
            raise InputError(f"{source} has columns that are not numeric: {listing(text)}.")
        data, rows, columns = data.to_numpy(float, na_value=np.nan), data.index, data.columns
    values = data.tocsr() if sparse.issparse(data) else np.asarray(unmasked(data))
    if values.ndim != 2 or values.dtype.kind not in "biuf" or not min(values.shape):
        raise InputError(
            f"{source} must be a table of real numbers, not {values.dtype} of shape {values.shape}."
        )
    if rows is None:
        rows, columns = map(counted, values.shape)
    matrix = Labelled(values, rows, columns)
    _refuse_infinite(matrix, source)
    return matrix


def _refuse_infinite(matrix: Labelled, source: object) -> None:
    values = matrix.values
    if np.isinf(values.data if sparse.issparse(values) else values).any():
        entries = sparse.coo_array(values)
        row, column = (axis[np.isinf(entries.data).argmax()] for axis in entries.coords)
        raise InputError(
            f"{source}: row {matrix.rows[row]!r}, column {matrix.columns[column]!r} is infinite; "
            "leave the cell empty to have it treated as missing."
        )


def read_matrix(
    path: Path | str, *, layer: str | None = None, row_names: bool | None = None
) -> Labelled:
    """Read a table (text, Excel, parquet), .npy, Matrix Market or .h5ad.

    `row_names` says whether a table's first column holds names. By default it does if it is text,
    has no heading, or is plainly a count or an axis such as time.
    """
    path = Path(path)
    kind = file_kind(path)
    if kind == ".h5ad":
        data = read_h5ad(path)
    elif kind == ".npy":
        with reading(path, "a NumPy array"):
            data = np.load(io.BytesIO(read_bytes(path)) if path.suffix.lower() != kind else path)
    elif kind == ".mtx":
        data = _read_market(path)
    else:
        data = read_measurements(path, row_names)
    return labelled(data, layer, path)


def _read_market(path: Path) -> Any:
    """Names come from the features and barcodes files that 10x puts beside the matrix."""
    from scipy.io import mmread

    with reading(path, "Matrix Market"):
        values = mmread(io.BytesIO(read_bytes(path)), spmatrix=False)
    prefix, names = path.name.partition("matrix.mtx")[0], []
    for stems, length in zip((("features", "genes"), ("barcodes",)), values.shape, strict=True):
        files = [
            path.with_name(f"{prefix}{stem}.tsv{end}") for stem in stems for end in ("", ".gz")
        ]
        lines = next((read_text(file).splitlines() for file in files if file.is_file()), [])
        if len(lines) != length:
            return values
        names.append(pd.Index([line.split("\t")[:2][-1] for line in lines]))
    return Labelled(values, *names)

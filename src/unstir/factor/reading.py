"""A matrix with the names of its rows and columns, from a file or from memory."""

import io
import logging
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from unstir.engine.arrays import Array, Matrix
from unstir.errors import InputError, listing
from unstir.io.anndata_files import read_h5ad
from unstir.io.files import file_kind, read_bytes, read_text, reading
from unstir.io.numbers import looks_numeric
from unstir.io.tables import numeric_columns, read_numbers, read_table
from unstir.models.nmf.observed import unmasked

log = logging.getLogger(__name__)

_NAMES_HEADING = re.compile(
    r"((sample|row|scan|cell|spot)[ _.]?)?(id|name|no|number)?|index", re.IGNORECASE
)
_AXIS_HEADING = re.compile(
    r"(raman.?)?shift|wave.?(length|number)s?|(retention.?)?time|rt|m.?z|ppm|nm|2.?theta|energy",
    re.IGNORECASE,
)
_FEWEST_CHANNELS = 30
_FEWEST_ORDERED = 12  # values; fewer may well be in order by chance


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
        rows, columns = map(_counted, values.shape)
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
        data = _read_table(path, row_names)
    return labelled(data, layer, path)


def _read_table(path: Path, row_names: bool | None) -> pd.DataFrame:
    """An axis along the top or the side, or a description of the samples, is no measurement."""
    try:
        table = read_numbers(path, row_names=row_names)
    except InputError:
        text = read_table(path)
        is_spectrum = _spectral_columns(text.columns)
        if not (~is_spectrum[1:]).any():
            raise
        has_names = row_names is not False and not is_spectrum[0]
        rows = pd.Index(text.iloc[:, 0]) if has_names else _counted(len(text))
        table = pd.DataFrame(np.nan, rows, text.columns)
        table.loc[:, is_spectrum] = numeric_columns(text.loc[:, is_spectrum], path)
        return _without_descriptions(table.iloc[:, int(has_names) :], path)
    header = None
    is_text = file_kind(path) != ".parquet"
    if is_text and table.columns.equals(_counted(table.shape[1])) and _is_axis(table.to_numpy()):
        log.warning("%s: the first row runs one way, and was read as the columns' names.", path)
        header = True
        table = read_numbers(path, row_names=row_names, header=header)
    if row_names is None and _starts_with_names(table):
        log.warning(
            "%s: the first column, %r, was read as the rows' names; "
            "--no-row-names reads it as data.",
            path,
            table.columns[0],
        )
        table = read_numbers(path, row_names=True, header=header)
    return table if row_names is False else _without_descriptions(table, path)


def _counted(n: int) -> pd.Index:
    return pd.RangeIndex(1, n + 1).astype(str)


def _spectral_columns(headings: pd.Index) -> Array:
    """Those whose headings are an axis of numbers, if they are nearly all; else every one."""
    numbers = pd.to_numeric(headings.astype(str).str.replace(",", "."), errors="coerce").to_numpy()
    is_number = np.isfinite(numbers)
    axis = numbers[is_number]
    if len(axis) >= _FEWEST_CHANNELS and is_number.mean() >= 0.8 and _is_ordered(axis):
        is_count = axis[0] in (0, 1) and axis[-1] == axis[0] + len(axis) - 1  # as before "blank"
        if not is_count and np.ptp(np.flatnonzero(is_number)) + 1 == len(axis):
            return np.asarray(is_number)
    return np.ones(len(headings), bool)


def _without_descriptions(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    is_spectrum = _spectral_columns(table.columns)
    if is_spectrum.all():
        return table
    log.warning(
        "%s: the columns %s were left out, as all others are headed by numbers.",
        path,
        listing(table.columns[~is_spectrum]),
    )
    return table.loc[:, is_spectrum]


def _is_ordered(values: Array) -> bool:
    steps = np.diff(values)
    return bool((steps > 0).all() or (steps < 0).all())


def _is_axis(values: Array) -> bool:
    """Whether the first row runs smoothly one way, and differs from the rest in that or size."""
    if len(values) < 2 or values.shape[1] < _FEWEST_ORDERED or not _is_ordered(values[0]):
        return False
    first, others = values[0], np.nan_to_num(values[1:200])
    if np.median(np.abs(np.diff(first, 2) / np.diff(first)[1:])) > 0.25:
        return False  # measurements by which the table was sorted
    # A decay without noise runs one way too, but then so do its neighbours, if less strictly.
    steps = np.sign(np.diff(others))
    is_alone = np.abs(steps.sum(axis=1)).max() < 0.5 * steps.shape[1]
    return bool(is_alone or np.abs(first).max() > 10 * np.abs(others).max())


def _starts_with_names(table: pd.DataFrame) -> bool:
    heading, others = str(table.columns[0]), table.columns[1:]
    if table.index.name is not None or not table.index.equals(_counted(len(table))):
        return False
    if len(others) < 2:
        return False
    values = table.to_numpy().T
    steps = np.diff(values[0])
    is_even = len(steps) >= 7 and steps[0] != 0 and np.allclose(steps, steps[0], rtol=0.02, atol=0)
    is_odd_one = not looks_numeric(heading) and all(map(looks_numeric, others))
    is_named_axis = _AXIS_HEADING.fullmatch(re.split(r"\s*[(\[]|\s/|_(?=min|s$|nm|cm)", heading)[0])
    is_named = _NAMES_HEADING.fullmatch(heading) or (is_named_axis and _is_ordered(values[0]))
    return bool(is_even or is_odd_one or is_named or _is_axis(values))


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

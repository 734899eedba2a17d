"""AnnData on disk."""

import io
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from scipy import sparse

from unstir.errors import InputError
from unstir.io.compressed_rows import check_indices
from unstir.io.files import reading
from unstir.io.on_disk import RowsOnDisk, open_store


def read_h5ad(path: Path) -> Any:
    import anndata

    with reading(path, "AnnData"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about repeated names and old layouts; both are handled
        open_store(path)
        data = anndata.read_h5ad(path)
    for matrix in (data.X, data.raw and data.raw.X, *data.layers.values(), *data.obsp.values()):
        if sparse.issparse(matrix):
            check_indices(matrix, path)
    return data


def write_h5ad(data: Any, path: Path) -> None:
    """As the AnnData's own method, but a full disk gives an error instead of a crash."""
    import anndata
    import h5py

    data.strings_to_categoricals()
    with path.open("wb+", buffering=0) as file:
        target = _Overflowing(file)
        with h5py.File(target, "w") as store:
            anndata.io.write_elem(store, "/", data)
            if data.raw is None:
                store.pop("raw", None)  # older versions of anndata cannot read its placeholder
    if target.error:
        raise target.error


class _Overflowing:
    """A file that carries on in memory after a failed write, which HDF5 would not survive."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self.error: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def write(self, content: Any) -> int:
        rest = whole = memoryview(content).cast("B")
        while rest:
            try:
                rest = rest[self._file.write(rest) :]
            except OSError as error:
                self.error, place = error, self._file.tell()
                self._file.seek(0)
                self._file = io.BytesIO(self._file.read())
                self._file.seek(place)
        return len(whole)


@dataclass(frozen=True)
class Annotated:
    """The attributes of an AnnData that readers use, for data that come in another form."""

    X: Any
    obs: pd.DataFrame
    var: pd.DataFrame
    raw: "Annotated | None" = None
    layers: Mapping[str, Any] = field(default_factory=dict)
    obsm: Mapping[str, Any] = field(default_factory=dict)
    obsp: Mapping[str, Any] = field(default_factory=dict)
    varm: Mapping[str, Any] = field(default_factory=dict)
    uns: Mapping[str, Any] = field(default_factory=dict)


class _Slot(Mapping[str, Any]):
    """A stored mapping such as `obsm`, whose members are read only when asked for."""

    def __init__(self, path: Path, group: Any, n_rows: int | None = None) -> None:
        self._path, self._group, self._n_rows = path, group, n_rows
        self._keys = sorted(group or ())

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __getitem__(self, key: str) -> Any:
        import anndata

        if key not in self:
            raise KeyError(key)
        with reading(self._path, "AnnData"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if self._n_rows is None and self._group[key].attrs.get("encoding-type") == "dict":
                return _Slot(self._path, self._group[key])
            value = anndata.io.read_elem(self._group[key])
            if self._n_rows is not None and value.shape[:1] != (self._n_rows,):
                raise InputError(f"{self._path} is damaged: {key!r} does not fit its rows.")
        if sparse.issparse(value):
            check_indices(value, self._path)
        return value


def open_anndata(path: Path) -> Any:
    """An .h5ad file or a zarr store, with the attributes of an AnnData but its matrices on disk."""
    import anndata

    with reading(path, "AnnData"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        store = open_store(path)
        if store.attrs.get("encoding-type") != "anndata":
            return read_h5ad(path)  # only anndata knows its layouts from before version 0.8
        read = anndata.io.read_elem
        obs, var = read(store["obs"]), read(store["var"])

        def matrix(stored: Any, n_columns: int = len(var)) -> Any:
            kind = None if stored is None else stored.attrs.get("encoding-type")
            known = kind in ("array", "csr_matrix", "csc_matrix")
            return RowsOnDisk(path, stored, (len(obs), n_columns)) if known else None

        raw = None
        if "raw/var" in store:
            genes = read(store["raw/var"])
            raw = Annotated(matrix(store.get("raw/X"), len(genes)), obs, genes)
        layers = {name: matrix(store["layers"][name]) for name in store.get("layers", ())}
        lengths = {"obsm": len(obs), "obsp": len(obs), "varm": len(var), "uns": None}
        slots = {name: _Slot(path, store.get(name), n) for name, n in lengths.items()}
        return Annotated(matrix(store.get("X")), obs, var, raw, layers, **slots)

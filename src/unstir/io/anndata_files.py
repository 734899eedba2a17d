"""AnnData on disk."""

import io
import warnings
from collections.abc import Collection
from pathlib import Path
from types import SimpleNamespace
from typing import Any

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


def open_anndata(path: Path, tables: Collection[str] = ()) -> Any:
    """An .h5ad file or a zarr store, with the attributes of an AnnData but its matrices on disk.

    Of `obsm` and `obsp`, it has what describes the layout, and the `tables`.
    """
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

        def wanted(slot: str) -> dict[str, Any]:
            keys = (key for key in store.get(slot, ()) if "spatial" in key or key in tables)
            found = {key: read(store[slot][key]) for key in keys}
            if misfits := [key for key, value in found.items() if value.shape[:1] != (len(obs),)]:
                raise InputError(
                    f"{path} is damaged: {slot}[{misfits[0]!r}] does not fit its rows."
                )
            for value in filter(sparse.issparse, found.values()):
                check_indices(value, path)
            return found

        raw = None
        if "raw/var" in store:
            genes = read(store["raw/var"])
            raw = SimpleNamespace(X=matrix(store.get("raw/X"), len(genes)), var=genes)
        libraries = store.get("uns/spatial")
        uns = {"spatial": list(libraries)} if hasattr(libraries, "keys") else {}
        if "uns/spatialdata_attrs" in store:
            uns["spatialdata_attrs"] = read(store["uns/spatialdata_attrs"])
        layers = {name: matrix(store["layers"][name]) for name in store.get("layers", ())}
        slots = {"obsm": wanted("obsm"), "obsp": wanted("obsp"), "layers": layers, "uns": uns}
        return SimpleNamespace(X=matrix(store.get("X")), obs=obs, var=var, raw=raw, **slots)

"""Nested results as JSON and arrays in one file. Unlike a pickle, it can name no code to run."""

import json
import sys
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array


def save_data(value: Any, path: Path) -> None:
    """Write scalars, containers, dense and sparse arrays, data frames and unstir's records."""
    arrays: list[Array] = []
    tree = json.dumps(_encode(value, arrays)).encode()
    with path.open("wb") as file:
        np.savez(file, *arrays, tree=np.frombuffer(tree, np.uint8))


def load_data(path: Path) -> Any:
    """The archive's checksums make a damaged file raise an error."""
    with path.open("rb") as file, np.load(file) as archive:
        return _decode(json.loads(archive["tree"].tobytes()), archive)


def _encode(value: Any, arrays: list[Array]) -> Any:
    """A scalar as it is, and anything else as a list of its kind and its parts."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        arrays.append(np.asarray(value))
        return ["array" if isinstance(value, np.ndarray) else "scalar", len(arrays) - 1]
    if value is None or isinstance(value, str | int | float):
        return value
    kind, parts = _parts_of(value)
    return [kind, *(_encode(part, arrays) for part in parts)]


def _parts_of(value: Any) -> tuple[str, Any]:
    kind = type(value)
    if kind in (list, tuple, dict):
        return kind.__name__, value.items() if kind is dict else value
    if kind is np.ndarray:
        return "objects", (value.shape, *value.ravel())
    if kind.__name__ in ("csr_array", "csc_array"):
        return kind.__name__, ((value.data, value.indices, value.indptr), value.shape)
    if kind is pd.DataFrame:
        if value.dtypes.nunique() == 1 and value.to_numpy().dtype != object:
            return "frame", (value.to_numpy(), value.index, value.columns)
        columns = [pd.Index(column.array, column.dtype) for _, column in value.items()]
        return "columns", (columns, value.index, value.columns)
    if isinstance(value, pd.Index) and value.dtype != "category":
        return "index", (value.to_numpy(), str(value.dtype), value.name)
    if _is_record(kind):
        names = getattr(kind, "_fields", None) or [field.name for field in fields(kind)]
        return "record", (kind.__module__, kind.__name__, *(getattr(value, n) for n in names))
    raise TypeError(f"A {kind.__name__} cannot be saved as plain data.")


def _decode(node: Any, archive: Any) -> Any:
    if not isinstance(node, list):
        return node
    kind, parts = node[0], [_decode(part, archive) for part in node[1:]]
    match kind:
        case "array" | "scalar":
            array = archive[f"arr_{parts[0]}"]
            return array if kind == "array" else array[()]
        case "list" | "tuple" | "dict":
            return {"list": list, "tuple": tuple, "dict": dict}[kind](parts)
        case "objects":
            return np.fromiter(parts[1:], object).reshape(parts[0])
        case "csr_array" | "csc_array":
            from scipy import sparse  # slow to import, and not every command needs it

            return getattr(sparse, kind)(*parts)
        case "frame":
            return pd.DataFrame(*parts, copy=False)
        case "columns":
            columns = {j: pd.Series(column) for j, column in enumerate(parts[0])}
            return pd.DataFrame(columns).set_axis(parts[1]).set_axis(parts[2], axis=1)
        case "index":
            return pd.Index(parts[0], parts[1], name=parts[2])
        case "record" if _is_record(record := getattr(sys.modules[parts[0]], parts[1])):
            return record(*parts[2:])
    raise ValueError(f"{kind!r} is not plain data.")


def _is_record(kind: Any) -> bool:
    is_ours = isinstance(kind, type) and kind.__module__.startswith("unstir.")
    return is_ours and (is_dataclass(kind) or hasattr(kind, "_fields"))

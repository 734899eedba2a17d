"""R's .rds and .rda files. Nothing in them is run, and only what is asked for is converted."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from unstir.engine.arrays import Array, Matrix
from unstir.errors import require_extra
from unstir.io.compressed_rows import check_indices
from unstir.io.files import read_bytes, reading, unpacked

_LATIN_1 = 1 << 2  # among a string's flags


class RObject:
    """A node of rdata's tree. `x["name"]` is a slot or attribute, and is false if there is none."""

    def __init__(self, node: Any, path: Path) -> None:
        while node is not None and node.referenced_object is not None:
            node = node.referenced_object
        self._node, self.path = node, path
        self.kind: str = "NILVALUE" if node is None else node.info.type.name

    def __bool__(self) -> bool:
        return self.kind not in ("NIL", "NILVALUE", "SYM")  # a slot's NULL is a symbol

    def __getitem__(self, name: str) -> "RObject":
        attributes = RObject(self._node and self._node.attributes, self.path)
        return attributes.members().get(name, RObject(None, self.path))

    @property
    def classes(self) -> list[str]:
        return list(self["class"].values()) if self["class"] else []

    def members(self) -> dict[str, "RObject"]:
        """Of a list or an environment, by name or else by number."""
        if self.kind == "ENV":
            frame, table = self._node.value.frame, RObject(self._node.value.hash_table, self.path)
            lists = [RObject(frame, self.path), *table.members().values()]
            return {name: item for pairs in lists for name, item in pairs.members().items()}
        if self.kind == "LIST":
            return dict(self._pairs())
        if self.kind != "VEC":
            return {}
        names = self["names"].values() if self["names"] else [None] * len(self._node.value)
        items = enumerate(zip(names, self._node.value, strict=True))
        return {name or str(i): RObject(item, self.path) for i, (name, item) in items}

    def _pairs(self) -> Iterator[tuple[str, "RObject"]]:
        rest = self
        while rest.kind == "LIST":
            head, tail = rest._node.value
            yield (
                str(_text(RObject(rest._node.tag, self.path)._node.value)),
                RObject(head, self.path),
            )
            rest = RObject(tail, self.path)

    def values(self) -> Any:
        """Of a vector, a factor or a run-length encoding; None for anything else."""
        if "Rle" in self.classes:
            return self["values"].values().repeat(self["lengths"].values())
        if self.kind == "STR":
            return np.array([_text(item) for item in self._node.value], object)
        if self.kind not in ("INT", "REAL", "LGL"):
            return None
        values = self._node.value
        if "factor" in self.classes:
            labels = np.array([None, *self["levels"].values()], object)
            return pd.Categorical(labels[np.ma.filled(values, 0)])
        return (
            values.astype(float).filled(np.nan) if np.ma.is_masked(values) else np.asarray(values)
        )

    def matrix(self) -> Matrix | None:
        """Dense, or one of the Matrix package's general sparse forms."""
        if self["dim"] and self.kind in ("INT", "REAL", "LGL"):
            return self.values().reshape(self["dim"].values(), order="F")
        if not self["Dim"] or not self["x"]:
            return None
        shape, x = tuple(self["Dim"].values()), self["x"].values()
        i, j, p = (self[name].values() for name in "ijp")
        if i is None and j is None:
            return x.reshape(shape, order="F")
        if p is None:
            return sparse.csc_array((x, (i, j)), shape)
        matrix = (
            sparse.csr_array((x, j, p), shape) if i is None else sparse.csc_array((x, i, p), shape)
        )
        check_indices(matrix, self.path)
        return matrix

    def dimnames(self) -> list[Array | None]:
        names = (self["Dimnames"] or self["dimnames"]).members()
        return [axis.values() for axis in names.values()] or [None, None]

    def frame(self) -> pd.DataFrame:
        """The plain columns of a data frame, Bioconductor's included."""
        is_s4 = bool(self["listData"])
        rows = self["rownames" if is_s4 else "row.names"].values()
        if is_s4:
            n_rows = int(self["nrows"].values()[0])
        else:  # numbered rows are stored as NA and minus their number
            is_numbered = rows is not None and len(rows) == 2 and pd.isna(rows[0])
            n_rows = 0 if rows is None else int(abs(rows[1])) if is_numbered else len(rows)
            rows = None if is_numbered else rows
        columns = {name: x.values() for name, x in (self["listData"] or self).members().items()}
        plain = {name: x for name, x in columns.items() if x is not None and len(x) == n_rows}
        return pd.DataFrame(plain, pd.RangeIndex(1, n_rows + 1) if rows is None else rows).rename(
            index=str
        )


def _text(node: Any) -> str | None:
    encoding = "latin-1" if node.info.gp & _LATIN_1 else "utf-8"
    return None if node.value is None else str(node.value.decode(encoding, "replace"))


def read_r(path: Path) -> dict[str, RObject]:
    """The objects of an .rda file by name, or the one of an .rds file."""
    require_extra("rds", f"The R file {path}")
    from rdata.parser import parse_data

    content = read_bytes(path)
    if content.startswith(b"\x1f\x8b"):  # GEO packs the packed file once more
        content = unpacked(content, path)
    with reading(path, "an R object"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the file's suffix
        root = RObject(parse_data(content).object, path)
    return root.members() if content.startswith(b"RD") else {path.stem: root}

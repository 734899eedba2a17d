"""Matrix Market files, and the names that 10x Genomics puts beside them."""

import csv
import io
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import scipy.io

from unstir.engine.arrays import Matrix
from unstir.errors import InputError, listing
from unstir.io.files import read_bytes, read_text, reading, visible_files
from unstir.io.limits import LONGEST_AXIS


class Features(NamedTuple):
    """What a file of one or two columns lacks is filled in: ids for symbols, "" for kinds."""

    ids: pd.Index
    symbols: pd.Index
    kinds: pd.Index


def read_market(path: Path) -> Matrix:
    """A sparse matrix in coordinate form, or a dense array."""
    content = read_bytes(path)
    with reading(path, "Matrix Market"):
        n_rows, n_columns, n_entries, *_ = scipy.io.mminfo(io.BytesIO(content))
        if max(n_rows, n_columns) > LONGEST_AXIS:
            raise InputError(f"{path} has more than {LONGEST_AXIS:,} rows or columns, the limit.")
        if n_entries > len(content):
            raise InputError(f"{path} claims {n_entries:,} entries, more than it holds.")
        return scipy.io.mmread(io.BytesIO(content), spmatrix=False)


def read_10x(path: Path) -> tuple[Matrix, Features, pd.Index]:
    """Features x barcodes with their names, from the matrix's file or a folder with just one."""
    if path.is_dir():
        found = visible_files(path, "*matrix.mtx*")
        # An unpacked copy often lies beside the packed file.
        path = _only(path, [f for f in found if f.with_suffix("") not in found], "matrix.mtx")
    feature_files, barcode_files = _name_files(path)
    lines = read_text(_only(path.parent, feature_files, "features.tsv")).splitlines()
    rows = (row for row in csv.reader(lines, delimiter="\t") if row)
    table = [(row[0], row[:2][-1], "".join(row[2:3])) for row in rows]
    barcodes = read_text(_only(path.parent, barcode_files, "barcodes.tsv")).strip().splitlines()
    matrix = read_market(path)
    if matrix.shape != (len(table), len(barcodes)) or not table:
        raise InputError(
            f"{path} is {matrix.shape[0]} x {matrix.shape[1]}, but there are {len(table)} "
            f"features and {len(barcodes)} barcodes beside it."
        )
    names = [line.split("\t")[0].strip('" ') for line in barcodes]
    return matrix, Features(*map(pd.Index, map(list, zip(*table, strict=True)))), pd.Index(names)


def has_10x_names(path: Path) -> bool:
    return "matrix.mtx" in path.name and all(_name_files(path))


def _name_files(matrix: Path) -> tuple[list[Path], list[Path]]:
    """Those with the matrix's prefix, as a folder may hold several samples; or else any."""
    prefix, files = matrix.name.partition("matrix.mtx")[0], visible_files(matrix.parent)
    is_alone = sum(".mtx" in file.name for file in files) == 1

    def named(*stems: str) -> list[Path]:
        own = [file for file in files if file.name.startswith(tuple(prefix + s for s in stems))]
        return own[:1] or [f for f in files if is_alone and any(s in f.name for s in stems)]

    return named("features.tsv", "genes.tsv"), named("barcodes.tsv")


def _only(folder: Path, found: list[Path], like: str) -> Path:
    if len(found) != 1:
        names = listing(file.name for file in found)
        advice = f"{names}; give the one to read" if found else "none"
        raise InputError(f"{folder} must hold one file like {like}, but has {advice}.")
    return found[0]

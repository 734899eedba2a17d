"""Small files that claim to be huge are refused by a process that has little memory."""

import gzip
import lzma
import sys
import zipfile

import anndata
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import zarr

from unstir.io.files import read_bytes

READ_ALL = """
import os, resource, sys
from pathlib import Path
from unstir.errors import InputError
from unstir.io.anndata_files import open_anndata, read_h5ad
from unstir.io.matrix_market import read_market
from unstir.io.tables import read_table
import anndata

in_use = int(Path("/proc/self/statm").read_text().split()[5]) * os.sysconf("SC_PAGESIZE")
resource.setrlimit(resource.RLIMIT_DATA, (in_use + 400 * 10**6,) * 2)
readers = {".h5ad": [read_h5ad, open_anndata], ".zarr": [open_anndata], ".mtx": [read_market]}
for path in Path(sys.argv[1]).iterdir():
    for read in readers.get(path.suffix, [read_table]):
        try:
            read(path)
        except InputError as error:
            print(error)
        else:
            sys.exit(f"{path} was read")
"""
MARKET = "%%MatrixMarket matrix coordinate integer general\n{}\n1 1 1\n"
CAUSES = {
    "bomb.csv.gz": "claims over",
    "bomb.csv.xz": "claims over",
    "bomb.xlsx": "claims over",
    "bomb.parquet": "claims over",
    "hollow.h5ad": "claims over",
    "hollow.zarr": "claims over",
    "long.csv": "holds more than 8 GB",
    "wide.csv": "cannot be read as a table: it has more than 250,000 columns",
    "entries.mtx": "claims 9,000,000,000 entries",
    "rows.mtx": "has more than 20,000,000 rows",
}


def write_files(folder):
    rows = b"0,0,0,0\n" * 10**6
    (folder / "bomb.csv.gz").write_bytes(gzip.compress(rows) * 2000)
    (folder / "bomb.csv.xz").write_bytes(lzma.compress(rows, preset=1) * 2000)
    pd.DataFrame([[1]]).to_excel(folder / "bomb.xlsx")
    with zipfile.ZipFile(folder / "bomb.xlsx", "a") as archive:
        archive.writestr("xl/more.xml", "")
        archive.getinfo("xl/more.xml").file_size = 4 * 10**9
    zeros = pa.table({"a": np.zeros(10**6)})
    with pyarrow.parquet.ParquetWriter(folder / "bomb.parquet", zeros.schema) as writer:
        for _ in range(70):
            writer.write_table(zeros)
    data = anndata.AnnData(np.ones((3, 3)), obs=pd.DataFrame({"n": 1}, list("abc")))
    data.write_h5ad(folder / "hollow.h5ad")
    with h5py.File(folder / "hollow.h5ad", "r+") as file:
        del file["obs/n"]
        file.create_dataset("obs/n", (10**10,), "f8", chunks=True)
    data.write_zarr(folder / "hollow.zarr")
    obs = zarr.open_group(folder / "hollow.zarr", use_consolidated=False)["obs"]
    obs.create_array("n", shape=(10**10,), dtype="f8", overwrite=True)
    zarr.consolidate_metadata(folder / "hollow.zarr")
    with (folder / "long.csv").open("wb") as file:
        file.truncate(9 * 10**9)  # takes no room on the disk
    (folder / "wide.csv").write_text(("1," * 5_000_000 + "1\n") * 3)
    (folder / "entries.mtx").write_text(MARKET.format("100000 100000 9000000000"))
    (folder / "rows.mtx").write_text(MARKET.format("9000000000 2 1"))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps a process's memory")
def test_input_past_the_limits_is_refused(tmp_path, run_python):
    write_files(tmp_path)
    messages = run_python(READ_ALL, tmp_path).stdout
    for name, cause in CAUSES.items():
        assert f"{name} {cause}" in messages


def test_a_large_compressed_file_is_read_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("unstir.io.files._FIRST_BYTES", 100)
    content = bytes(range(256)) * 50_000
    (tmp_path / "a.gz").write_bytes(gzip.compress(content, 1))
    assert read_bytes(tmp_path / "a.gz") == content

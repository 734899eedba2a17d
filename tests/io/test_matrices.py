import gzip
import os
import pickle

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
from scipy import sparse

from unstir.errors import InputError
from unstir.io.anndata_files import open_anndata, read_h5ad, write_h5ad
from unstir.io.matrix_market import has_10x_names, read_10x, read_market

COUNTS = np.random.default_rng(0).poisson(0.4, (60, 25)).astype(np.float32)
COUNTS[:7], COUNTS[:, -3:] = 0, 0


@pytest.mark.parametrize("entries", [1, 37, 10**6])
@pytest.mark.parametrize("name", ["a.h5ad", "a.zarr"])
def test_columns_on_disk_read_as_rows(tmp_path, monkeypatch, name, entries):
    monkeypatch.setattr("unstir.io.compressed_rows._PART_ENTRIES", entries)
    data = anndata.AnnData(sparse.csc_matrix(COUNTS))
    (data.write_h5ad if name.endswith("h5ad") else data.write_zarr)(tmp_path / name)
    matrix = open_anndata(tmp_path / name).X
    np.testing.assert_array_equal(matrix.first_values(), data.X.data)
    for copy in (matrix, pickle.loads(pickle.dumps(matrix))):
        for rows in (slice(0, 5), slice(3, 40), slice(50, 512), slice(None, 64)):
            np.testing.assert_array_equal(copy[rows].toarray(), COUNTS[rows])


def test_an_index_outside_the_matrix_is_refused(tmp_path):
    anndata.AnnData(sparse.csc_matrix(COUNTS)).write_h5ad(path := tmp_path / "a.h5ad")
    with h5py.File(path, "r+") as file:
        file["X/indices"][5] = 10**9
    for read in (read_h5ad, lambda path: open_anndata(path).X[:5]):
        with pytest.raises(InputError, match="points outside"):
            read(path)


@pytest.mark.parametrize(
    "command",
    [
        "factor a.h5ad",
        "cluster a.h5ad",
        "niches a.h5ad",
        "deconvolve a.h5ad",
        "expression shares.csv --slide a.h5ad --genes g1,g2",
    ],
)
def test_no_command_trusts_a_files_indices(tmp_path, monkeypatch, run_command, command):
    monkeypatch.chdir(tmp_path)
    data = anndata.AnnData(sparse.csr_matrix(COUNTS), layers={"presence": COUNTS > 0})
    data.obs_names, data.var_names = "s" + data.obs_names, "g" + data.var_names
    data.write_h5ad("a.h5ad")
    pd.DataFrame({"A": 0.25, "B": 0.75}, data.obs_names).to_csv("shares.csv")
    with h5py.File("a.h5ad", "r+") as file:
        file["X/indices"][-1] = 2 * 10**9
    status, message = run_command(*command.split(), "-o", "out")
    assert status == 1
    assert "a.h5ad is damaged" in message


def write_10x(folder, prefix, counts):
    scipy.io.mmwrite(folder / f"{prefix}matrix.mtx", sparse.coo_array(counts))
    genes = "".join(f"id{i}\t{prefix}gene{i}\n" for i in range(len(counts)))
    (folder / f"{prefix}genes.tsv.gz").write_bytes(gzip.compress(genes.encode()))
    barcodes = "".join(f'"cell {j}"\n' for j in range(counts.shape[1]))
    (folder / f"{prefix}barcodes.tsv").write_text(barcodes)


def test_a_10x_matrix_finds_its_own_names(tmp_path):
    write_10x(tmp_path, "a_", COUNTS)
    assert read_10x(tmp_path)[0].shape == COUNTS.shape
    write_10x(tmp_path, "b_", COUNTS[10:20])
    matrix, features, barcodes = read_10x(tmp_path / "b_matrix.mtx")
    np.testing.assert_array_equal(matrix.toarray(), COUNTS[10:20])
    assert [names[1] for names in (*features, barcodes)] == ["id1", "b_gene1", "", "cell 1"]
    with pytest.raises(InputError, match=r"has .a_matrix.mtx., .b_matrix.mtx.; give the one"):
        read_10x(tmp_path)
    (tmp_path / "b_barcodes.tsv").write_text("one\n")
    with pytest.raises(InputError, match="10 features and 1 barcodes"):
        read_10x(tmp_path / "b_matrix.mtx")
    (tmp_path / "b_barcodes.tsv").unlink()
    assert [has_10x_names(tmp_path / f"{x}_matrix.mtx") for x in "ab"] == [True, False]
    assert read_market(tmp_path / "b_matrix.mtx").shape == (10, 25)


WRITE_TO_FULL_DISKS = """
import resource, sys, anndata
from pathlib import Path
from unstir.io.anndata_files import write_h5ad
data = anndata.read_h5ad(sys.argv[1])
for room in range(0, int(sys.argv[2]), 1500):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
    try:
        write_h5ad(data, Path(sys.argv[1]))
    except OSError:
        continue
    sys.exit(f"No error with room for {room} bytes")
"""


@pytest.mark.skipif(os.name != "posix", reason="limits the size of files")
def test_an_h5ad_is_written_whole_or_with_an_error(tmp_path, run_python):
    data = anndata.AnnData(COUNTS, {"kind": ["a", "b"] * 30}, layers={"twice": 2 * COUNTS})
    write_h5ad(data, path := tmp_path / "a.h5ad")
    again = anndata.read_h5ad(path)
    np.testing.assert_array_equal(again.layers["twice"], 2 * again.X)
    assert list(again.obs["kind"].cat.categories) == ["a", "b"]
    assert "Traceback" not in run_python(WRITE_TO_FULL_DISKS, path, path.stat().st_size).stderr


def test_slots_that_anndata_would_check(tmp_path):
    data = anndata.AnnData(COUNTS, obsm={"spatial": COUNTS[:, :2]}, uns={"spatial": "none"})
    data.write_h5ad(path := tmp_path / "a.h5ad")
    assert dict(open_anndata(path).uns) == {"spatial": "none"}
    with h5py.File(path, "r+") as file:
        anndata.io.write_elem(file["obsm"], "spatial", COUNTS[:9, :2])
    with pytest.raises(InputError, match="'spatial' does not fit"):
        open_anndata(path).obsm["spatial"]


@pytest.mark.parametrize("slot", ["obsm", "obsp"])
def test_the_indices_of_a_sparse_slot_are_checked(tmp_path, slot):
    data = anndata.AnnData(COUNTS, **{slot: {"spatial": sparse.eye(len(COUNTS), format="csr")}})
    data.write_h5ad(path := tmp_path / "a.h5ad")
    with h5py.File(path, "r+") as file:
        file[f"{slot}/spatial/indices"][-1] = 10**9
    with pytest.raises(InputError, match="points outside"):
        getattr(open_anndata(path), slot)["spatial"]

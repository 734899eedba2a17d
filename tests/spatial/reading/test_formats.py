"""Other programs' files give the counts and positions that went into them."""

import gzip
import json
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import shapely
import zarr
from scipy import sparse

from unstir import InputError
from unstir.spatial import deconvolve, read_slide

R_FILES = Path(__file__).parent / "r_files"


@pytest.fixture
def small(slide):
    return slide[:60, :30].copy()


def assert_read(source, expected, has_positions=True):
    found = read_slide(source)
    np.testing.assert_array_equal(found.X.toarray(), expected.X.toarray())
    assert list(found.var_names) == list(expected.var_names)
    if has_positions:
        np.testing.assert_allclose(found.obsm["spatial"], expected.obsm["spatial"], atol=1e-6)
    return found


def write_h5(path, data, barcodes, group="matrix", n_controls=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    counts = sparse.hstack([data.X, np.ones((data.n_obs, n_controls))], format="csr")
    genes = [*data.var_names, *["BLANK"] * n_controls]
    kinds = ["Gene Expression"] * data.n_vars + ["Negative Control Probe"] * n_controls
    texts = {"features/name": genes, "features/id": genes, "features/feature_type": kinds}
    texts = texts if group == "matrix" else {"genes": genes, "gene_names": genes}
    with h5py.File(path, "a") as file:
        for name in ("data", "indices", "indptr"):
            file[f"{group}/{name}"] = getattr(counts, name)
        for name, text in {**texts, "barcodes": barcodes}.items():
            file[f"{group}/{name}"] = np.char.encode(list(text))


def test_cell_ranger_2_with_two_genomes_and_a_greek_gene(small, tmp_path):
    small.var_names = ["TCRγδ", *small.var_names[1:]]  # noqa: RUF001
    write_h5(tmp_path / "a.h5", small[:, :10], small.obs_names, "hg19")
    write_h5(tmp_path / "a.h5", small[::-1, 10:], small.obs_names[::-1], "mm10")
    assert_read(tmp_path / "a.h5", small, has_positions=False)


@pytest.mark.parametrize("has_sheet", [True, False])
def test_aggregated_slides_stay_apart(small, tmp_path, has_sheet):
    both = anndata.concat([small, small], index_unique="-")
    barcodes = [f"{i}ACGTACGTACGT-{n}" for n in (1, 2) for i in range(60)]
    write_h5(tmp_path / "outs/filtered_feature_bc_matrix.h5", both, barcodes)
    table = pd.DataFrame(
        both.obsm["spatial"], barcodes, ["pxl_col_in_fullres", "pxl_row_in_fullres"]
    )
    table[::-1].to_csv(tmp_path / "outs/aggr_tissue_positions.csv", index_label="barcode")
    if has_sheet:
        (tmp_path / "outs/aggregation.csv").write_text("library_id,molecule_h5\nZ,z\nA,a\n")
    sections = assert_read(tmp_path, both).obs["section"]
    assert list(sections) == list(np.repeat([*("ZA" if has_sheet else "12")], 60))


def test_segmented_cells_are_placed_by_their_outlines(small, tmp_path):
    folder, ids = tmp_path / "outs/segmented_outputs", 3 * np.arange(60) + 1
    write_h5(folder / "filtered_feature_cell_matrix.h5", small, [f"cellid_{i:09}-1" for i in ids])
    cells = [
        {"properties": {"cell_id": int(i)}, "geometry": outline.__geo_interface__}
        for i, outline in zip(
            ids, shapely.buffer(shapely.points(small.obsm["spatial"]), 9), strict=True
        )
    ]
    (folder / "cell_segmentations.geojson").write_text(json.dumps({"features": cells[::-1]}))
    assert_read(tmp_path, small)


@pytest.mark.parametrize("name", ["cells.parquet", "cells.csv.gz"])
def test_xenium(small, tmp_path, name):
    write_h5(tmp_path / "cell_feature_matrix.h5", small, small.obs_names, n_controls=2)
    table = pd.DataFrame(small.obsm["spatial"], columns=["x_centroid", "y_centroid"])
    if name == "cells.parquet":  # early versions stored the ids as bytes
        table.assign(cell_id=small.obs_names.str.encode("utf-8"))[::-1].to_parquet(tmp_path / name)
    else:
        table.assign(cell_id=small.obs_names)[::-1].to_csv(tmp_path / name, index=False)
    assert_read(tmp_path, small)


def test_a_spatialdata_store(small, tmp_path):
    store, table = tmp_path / "study.zarr", small.copy()
    zarr.open_group(store).create_group("tables")
    points = shapely.to_wkb(shapely.points(table.obsm.pop("spatial")))
    (store / "shapes/spots").mkdir(parents=True)
    shapes = pd.DataFrame({"geometry": points}, np.arange(60) + 7)
    shapes[::-1].to_parquet(store / "shapes/spots/shapes.parquet")
    table.obs = table.obs.assign(where="spots", number=shapes.index)
    table.uns["spatialdata_attrs"] = {"region_key": "where", "instance_key": "number"}
    table.write_zarr(store / "tables/counts")
    assert_read(store, small)
    small.write_zarr(store / "tables/other")
    with pytest.raises(InputError, match="has the tables 'counts', 'other'"):
        read_slide(store)
    assert_read(store / "tables/counts", small)


@pytest.mark.parametrize("path", sorted(R_FILES.glob("*.rd*")), ids=lambda path: path.name)
def test_r_objects(path, tmp_path):
    """As r_files/make.R saved them."""
    pytest.importorskip("rdata")
    (twice := tmp_path / f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
    found = read_slide(twice)
    cell, gene = np.mgrid[1:25, 1:7]
    np.testing.assert_array_equal(found.X.toarray(), cell * gene % 5)
    assert (found.obs_names[-1], found.var_names[-1]) == ("c24", "g6")
    if path.stem != "matrix":
        assert list(found.obs["cell_type" if path.stem == "rctd" else "kind"].dropna()) == [
            "T",
            "B",
        ] * 11 + ["T"]
    if path.stem not in ("matrix", "rctd"):
        np.testing.assert_array_equal(found.obsm["spatial"], cell[:, :2] * [1, 2])


def test_the_files_that_were_misread(shared_data):
    folder = shared_data / "faults" / "spatial"
    for name in ("cellranger2.h5", "utf8_feature.h5", "segmented"):
        assert read_slide(folder / name).n_obs == 100
    result = deconvolve(folder / "aggr", folder / "reference.h5ad", "cell_type")
    assert result.by_sample().totals.to_dict() == {"A": 100, "B": 100}

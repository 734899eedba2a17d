"""Every form of the same input gives the clean result, and bad input one sentence."""

import gzip

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
from scipy import sparse

from unstir import InputError
from unstir.spatial import deconvolve
from unstir.spatial.data.graph import neighbour_graph
from unstir.spatial.reading.inputs import load_slide
from unstir.spatial.reading.references import load_reference


def assert_same(result, clean, atol=1e-5):
    pd.testing.assert_frame_equal(
        result.proportions, clean.proportions, atol=atol, check_names=False, check_index_type=False
    )


def positions(slide):
    return pd.DataFrame(slide.obsm["spatial"], slide.obs_names, ["x", "y"])


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("header", [True, False])
def test_tables(slide, reference, clean, tmp_path, transposed, header):
    for name, data in (("slide", slide), ("cells", reference)):
        (data.to_df().T if transposed else data.to_df()).to_csv(tmp_path / name, sep="\t")
    reference.obs[::-1].to_csv(tmp_path / "labels", header=header, sep=";")
    positions(slide)[::-1].to_csv(tmp_path / "xy", header=header)
    files = [tmp_path / name for name in ("slide", "cells", "labels")]
    assert_same(deconvolve(*files, coordinates=tmp_path / "xy"), clean)


def test_label_files(slide, reference, clean, tmp_path):
    path = tmp_path / "labels.csv"
    for header in (True, False):
        reference.obs.to_csv(path, index=False, header=header)
        assert_same(deconvolve(slide, reference, path), clean)
    reference.obs.to_csv(path, index_label=False)
    assert_same(deconvolve(slide, reference, path), clean)
    wide = reference.obs.assign(donor="d", kind=reference.obs["cell_type"])
    wide.to_csv(path, index_label=False)
    assert_same(deconvolve(slide, reference, path), clean)
    wide[["donor", "kind"]].to_csv(path)
    with pytest.raises(InputError, match="'donor', 'kind'; say which"):
        deconvolve(slide, reference, path)
    assert_same(deconvolve(slide, reference, path, label_column="kind"), clean)
    reference.obs.rename(index=lambda name: f"other_{name}").to_csv(path)
    with pytest.raises(InputError, match="does not fit the other input"):
        deconvolve(slide, reference, path)


@pytest.mark.parametrize("place", ["layer", "raw"])
@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_matrix, sparse.csr_matrix.toarray])
@pytest.mark.parametrize("suffix", [None, "h5ad", "zarr"])
def test_counts_are_found_in_an_anndata(slide, reference, clean, tmp_path, place, form, suffix):
    slide.X = form(sparse.csr_matrix(slide.X))
    if place == "layer":
        slide.layers["umi"] = slide.X.copy()
    else:
        slide.raw = slide.copy()
    slide.X = np.log1p(slide.X)
    if suffix:
        getattr(slide, f"write_{suffix}")(tmp_path / f"slide.{suffix}")
        slide = tmp_path / f"slide.{suffix}"
    assert_same(deconvolve(slide, reference, "cell_type"), clean)


def test_values_that_are_not_counts(slide, reference):
    counts = pd.DataFrame(slide.X.toarray(), slide.obs_names, slide.var_names)
    for value, cause in ((0.5, "holds 0.5"), (-1, "holds -1"), (np.nan, "has no value")):
        counts.loc["spot300", "Gene9"] = value
        with pytest.raises(InputError, match=f"'spot300', gene 'Gene9' {cause}"):
            deconvolve(counts, reference, "cell_type")
    reference.X = np.log1p(reference.X)
    with pytest.raises(InputError, match="layer 'counts'"):
        deconvolve(slide, reference, "cell_type")


def test_genes_match_by_id_or_in_another_case(slide, reference, clean):
    reference.var_names = reference.var_names.str.upper()
    assert_same(deconvolve(slide, reference, "cell_type"), clean)
    ids = pd.Index([f"ENSG{name:0>11}" for name in slide.var_names.str.slice(4)])
    reference.var_names = ids + ".4"
    with pytest.raises(InputError, match="share no genes"):
        deconvolve(slide, reference, "cell_type")
    slide.var["gene_ids"] = ids
    assert_same(deconvolve(slide, reference, "cell_type"), clean, atol=0.03)


def test_a_repeated_symbol_is_added_up(slide, reference, clean, caplog):
    counts = pd.DataFrame(slide.X.toarray(), slide.obs_names, slide.var_names)
    half = counts[["Gene3"]] // 2
    counts["Gene3"] -= half["Gene3"]
    both = pd.concat([counts, half], axis=1)
    assert_same(deconvolve(both, reference, "cell_type", coordinates=positions(slide)), clean)
    assert "repeats 'Gene3'" in caplog.text


def test_labels_are_checked(slide, reference, caplog):
    with pytest.raises(InputError, match="it has 'cell_type'"):
        deconvolve(slide, reference, "celltype")
    with pytest.raises(InputError, match="--labels"):
        deconvolve(slide, reference.to_df())
    with pytest.raises(InputError, match="1 cell types"):
        deconvolve(slide, reference, ["same"] * reference.n_obs)
    reference.obs.iloc[:7, 0] = np.nan
    assert deconvolve(slide, reference, "cell_type").types["reference_cells"].sum() == 193
    assert "7 reference cells have no label" in caplog.text


def test_given_graphs(slide, reference, clean, tmp_path):
    graph = neighbour_graph(load_slide(slide)[1])
    del slide.obsm["spatial"]
    table = pd.DataFrame(graph.toarray(), slide.obs_names, slide.obs_names)
    table.iloc[::-1].to_csv(tmp_path / "graph.csv")
    assert_same(deconvolve(slide, reference, "cell_type", adjacency=tmp_path / "graph.csv"), clean)
    slide.obsp["spatial_connectivities"] = graph
    assert_same(deconvolve(slide, reference, "cell_type"), clean)
    assert clean.chosen["smoothing"] > 0


def test_joined_slides_never_connect(slide, reference, clean):
    both = anndata.concat({"a": slide, "b": slide}, label="library_id", index_unique="-")
    assert deconvolve(both, reference, "cell_type").chosen["edges"] == 2 * clean.chosen["edges"]


def write_space_ranger(slide, folder, matrix_format, positions_name):
    counts, ids = sparse.csr_array(slide.X).astype(np.int32), "ID" + slide.var_names
    (folder / "spatial").mkdir(parents=True)
    if matrix_format == "h5":
        with h5py.File(folder / "filtered_feature_bc_matrix.h5", "w") as file:
            for name in ("data", "indices", "indptr"):
                file[f"matrix/{name}"] = getattr(counts, name)
            kinds = ["Gene Expression"] * len(ids)
            texts = {"barcodes": slide.obs_names, "features/name": slide.var_names}
            for name, text in (
                texts | {"features/id": ids, "features/feature_type": kinds}
            ).items():
                file[f"matrix/{name}"] = np.array(list(text), "S")
    else:
        (inner := folder / "filtered_feature_bc_matrix").mkdir()
        with gzip.open(inner / "matrix.mtx.gz", "wb") as file:
            scipy.io.mmwrite(file, counts.T)
        (inner / "barcodes.tsv").write_text("\n".join(slide.obs_names))
        (inner / "features.tsv").write_text("\n".join(ids + "\t" + slide.var_names))
    x, y = slide.obsm["spatial"].T
    table = pd.DataFrame(
        {"barcode": slide.obs_names, "in_tissue": 1, "array_row": 0, "array_col": 0}
    )
    table = table.assign(pxl_row_in_fullres=y, pxl_col_in_fullres=x)[::-1]
    path = folder / "spatial" / positions_name
    if path.suffix == ".parquet":
        table.to_parquet(path, index=False)
    else:
        table.to_csv(path, index=False, header="list" not in positions_name)


@pytest.mark.parametrize(
    ("inner", "matrix_format", "positions_name"),
    [
        ("", "h5", "tissue_positions_list.csv"),
        ("outs", "mtx", "tissue_positions.csv"),
        ("binned_outputs/square_008um", "h5", "tissue_positions.parquet"),
    ],
)
def test_space_ranger(slide, reference, clean, tmp_path, inner, matrix_format, positions_name):
    write_space_ranger(slide, tmp_path / inner, matrix_format, positions_name)
    result = deconvolve(tmp_path, reference, "cell_type")
    assert_same(result, clean)
    np.testing.assert_allclose(result.coordinates, slide.obsm["spatial"])


@pytest.mark.parametrize("matrix_format", ["h5", "mtx"])
def test_samples_that_share_a_folder_keep_their_own_positions(slide, tmp_path, matrix_format):
    for prefix, positions_name in (("A_", "tissue_positions.csv"), ("B_", "other.csv")):
        write_space_ranger(slide, tmp_path / prefix, matrix_format, positions_name)
        for file in list((tmp_path / prefix).rglob("*.*")):
            file.rename(tmp_path / f"{prefix}{file.name}")
    name = "filtered_feature_bc_matrix.h5" if matrix_format == "h5" else "matrix.mtx.gz"
    assert load_slide(tmp_path / f"A_{name}")[1].coordinates == pytest.approx(slide.obsm["spatial"])
    assert load_slide(tmp_path / f"B_{name}")[1].coordinates is None


def test_too_many_proportions_are_refused(slide, reference, monkeypatch):
    monkeypatch.setattr("unstir.spatial.fit.panel.MOST_VALUES", 1999)
    with pytest.raises(InputError, match="400 spots of 5 types are more than the limit"):
        deconvolve(slide, reference, "cell_type")


@pytest.mark.parametrize("name", ["visium_mtx_h5", "visium_v1_h5", "visium_hd"])
def test_real_space_ranger_folders(shared_data, name):
    folder = shared_data / "readers" / "spaceranger" / name
    counts, spots = load_slide(folder)
    with h5py.File(next(folder.rglob("*.h5"))) as file:
        n_genes, n_spots = file["matrix/shape"][:]
        total = file["matrix/data"][:].sum()
    assert counts.matrix.shape == (n_spots, n_genes)
    assert sum(counts.map(lambda _, block: block.sum())) == total
    assert np.isfinite(spots.coordinates).all()
    for market in folder.rglob("matrix.mtx*"):
        other = load_slide(market.parent)[0]
        assert other.matrix.sum() == scipy.io.mmread(market, spmatrix=False).sum()
        assert other.rows[0][0].isalpha()


@pytest.mark.parametrize("name", ["slide.h5ad", "slide.h5", "slide.csv.gz", "slide.xlsx", "a.rds"])
def test_damaged_files(reference, tmp_path, name):
    (tmp_path / name).write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(100))
    with pytest.raises(InputError, match=name):
        deconvolve(tmp_path / name, reference, "cell_type")


def test_an_untidy_matrix_market_folder(slide, reference, clean, tmp_path):
    write_space_ranger(slide, tmp_path, "mtx", "tissue_positions.csv")
    folder = tmp_path / "filtered_feature_bc_matrix"
    (folder / "matrix.mtx").write_bytes(gzip.decompress((folder / "matrix.mtx.gz").read_bytes()))
    for twin in (folder / "._matrix.mtx", tmp_path / "spatial" / "._tissue_positions.csv"):
        twin.write_bytes(bytes(20))
    features = (folder / "features.tsv").read_text()
    (folder / "features.tsv").write_text(features.replace("IDGene7\t", ""))
    assert_same(deconvolve(tmp_path, reference, "cell_type"), clean)


@pytest.mark.parametrize("has_ids", [False, True])
def test_a_reference_whose_labels_come_first(tmp_path, has_ids):
    table = pd.DataFrame(np.arange(18).reshape(6, 3), columns=["g1", "g2", "g3"])
    table.insert(0, "kind", ["T", "B\0"] * 3)
    table = table.assign(cell=[*"abcdef"]) if has_ids else table
    table.to_csv(tmp_path / "cells.csv", index=False, escapechar="\\")
    reference = load_reference(tmp_path / "cells.csv", "kind")
    assert list(reference.labels) == ["T", "B"] * 3
    assert list(reference.counts.rows) == [*("abcdef" if has_ids else "123456")]
    np.testing.assert_array_equal(reference.counts.matrix, np.arange(18).reshape(6, 3))

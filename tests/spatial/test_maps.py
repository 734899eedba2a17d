import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from matplotlib.figure import Figure
from scipy import sparse
from scipy.spatial import KDTree
from sklearn.metrics import adjusted_rand_score

from unstir import InputError
from unstir.spatial import deconvolve, expression_by_type, find_niches, impute, map_plots
from unstir.spatial.downstream.composition import load_composition
from unstir.spatial.downstream.outline import Tissue
from unstir.spatial.plots.maps import SpotMap

ROW, COLUMN = np.divmod(np.arange(900), 30)
LAYOUTS = {
    "square": np.column_stack([COLUMN, ROW]) * 1.0,
    "hexagonal": np.column_stack([COLUMN + ROW % 2 / 2, ROW * 0.866]),
    "irregular": np.random.default_rng(0).uniform(0, 29, (2500, 2)),
}


def gradient(points):
    share = 0.5 + 0.4 * np.sin(points[:, 0] / 4)
    return pd.DataFrame({"a": share, "b": 1 - share})


@pytest.mark.parametrize("layout", LAYOUTS)
def test_holes_and_pieces_are_respected(layout):
    points = LAYOUTS[layout]
    points = points[(np.abs(points[:, 0] - 20) > 2) & (np.hypot(*(points - 9).T) > 4)]
    values = gradient(points)
    values[points[:, 0] > 20] = [0.0, 1.0]
    result = impute(values, coordinates=points, spacing=0.25)
    grid = result.points[["x", "y"]].to_numpy()
    assert np.hypot(*(grid - 9).T).min() > 3
    assert np.abs(grid[:, 0] - 20).min() > 1.4
    inside = np.array([[x, y] for x in np.arange(2, 16, 0.7) for y in np.arange(15, 23, 0.7)])
    assert KDTree(grid).query(inside)[0].max() < 0.2
    left = grid[:, 0] < 20
    assert result.points["piece"][left].mode()[0] not in result.points["piece"][~left].to_numpy()
    assert result.proportions["a"][~left].max() == 0
    assert (result.proportions[left] - gradient(grid)[left]).abs().mean(axis=None) < 0.01
    np.testing.assert_allclose(result.proportions.sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("layout", ["square", "hexagonal"])
def test_only_small_holes_are_filled(layout):
    points, one, two = LAYOUTS[layout], [155], [465, 466]
    rest = np.delete(points, one + two, axis=0)
    assert Tissue(rest).covers(points[one + two]).tolist() == [True, False, False]
    assert Tissue(rest, 2).covers(points[one + two]).all()
    assert not Tissue(rest, 0).covers(points[one + two]).any()


@pytest.mark.parametrize(("filled", "stretch"), [(1, 1), (4, 1), (1, 4)])
@pytest.mark.parametrize("jitter", [0, 0.05, 1])
def test_tiles_give_the_tissue_of_one_triangulation(monkeypatch, jitter, filled, stretch):
    rng = np.random.default_rng(0)
    points = np.mgrid[:900, :10].reshape(2, -1).T + rng.normal(0, jitter, (9000, 2))
    points = points[(rng.random(9000) > 0.05) & (np.abs(points[:, 0] - 170) > 15)] * [1, stretch]
    places = rng.uniform(-2, points.max(axis=0) + 2, (20_000, 2))
    whole = Tissue(points, filled)
    monkeypatch.setattr("unstir.spatial.downstream.outline._TILE_SPOTS", 300)
    tiled = Tissue(points, filled)
    (one,) = whole._tiles.values()
    triangle = one._mesh.find_simplex(places - points.min(axis=0))
    is_near = KDTree(points).query(places)[0] < 0.501 * whole.pitch
    expected = is_near | ((triangle >= 0) & one.solid[triangle])
    assert len(tiled._tiles) > 1
    np.testing.assert_array_equal(whole.covers(places), expected)
    assert np.mean(tiled.covers(places) != expected) < 1e-3
    np.testing.assert_array_equal(tiled.pieces, whole.pieces)


def test_spots_that_share_a_position_count_as_one():
    corners = np.array([[0, 0], [4, 0], [2, 3.0]])
    tissue = Tissue(np.tile(corners, (3, 1)))
    assert tissue.covers(np.vstack([0.9 * corners + 0.1, [[2, -0.5]]])).tolist() == [1, 1, 1, 0]


def test_visium_indices_count_as_true_distances():
    indices = np.column_stack([2 * COLUMN + ROW % 2, ROW]) * 1.0
    true = indices * [1, np.sqrt(3)]
    first, second = (impute(gradient(true), coordinates=xy) for xy in (indices, true))
    np.testing.assert_allclose(
        first.points[["x", "y"]] * [1, np.sqrt(3)], second.points[["x", "y"]], atol=1e-9
    )


def test_the_bandwidth_follows_the_noise():
    points = LAYOUTS["square"]
    noisy = (gradient(points) + np.random.default_rng(0).normal(0, 0.2, (900, 2))).abs()
    sharp, broad = (
        impute(v, coordinates=points).bandwidths["a"] for v in (gradient(points), noisy)
    )
    assert broad > 2 * sharp


def test_sections_are_imputed_apart():
    points = LAYOUTS["square"]
    where = pd.DataFrame(np.vstack([points, points]), columns=["x", "y"]).assign(
        section=np.repeat(["p", "q"], 900)
    )
    result = impute(pd.DataFrame(np.repeat(np.eye(2), 900, axis=0)), coordinates=where, factor=2)
    assert (result.proportions["0"] == (result.points["section"] == "p")).all()


def test_expression_is_nonnegative_and_follows_the_types(slide, clean):
    genes = ["Gene7", *clean.types.loc["Astrocyte", "markers"].split(", ")]
    result = impute(clean, slide, genes=genes)
    assert set(result.expression) == set(genes)
    assert result.expression.min(axis=None) >= 0
    raw = slide.to_df().div(slide.to_df().sum(axis=1), axis=0)[genes]
    np.testing.assert_allclose(result.expression[genes].mean(), raw.mean(), rtol=0.15)
    assert result.expression[genes[1]].corr(result.proportions["Astrocyte"]) > 0.9


def test_limits_are_stated(clean):
    with pytest.raises(InputError, match="the limit is"):
        impute(clean, spacing=1e-3)
    with pytest.raises(InputError, match="--coords"):
        impute(clean.proportions)
    with pytest.raises(InputError, match="negative"):
        impute(clean.proportions - 0.1, coordinates=clean.coordinates)


def test_counts_are_shared_out_among_types(slide, clean):
    marker = clean.types.loc["Astrocyte", "markers"].split(", ")[0]
    split = expression_by_type(clean, slide.to_df()[::-1].T, [marker, "Gene7"])
    for gene in (marker, "Gene7"):
        np.testing.assert_allclose(split[gene].sum(axis=1), slide.to_df()[gene], rtol=1e-5)
    per_share = split[marker].sum() / clean.proportions.sum()
    assert per_share.idxmax() == "Astrocyte"
    assert split.min(axis=None) >= 0


@pytest.mark.parametrize("n_niches", [1, 3, 5])
def test_planted_niches_are_found(n_niches):
    rng, points = np.random.default_rng(n_niches), LAYOUTS["hexagonal"]
    planted = (COLUMN * n_niches // 30).astype(int)
    make_up = 0.5 * np.eye(6)[:n_niches] + 0.5 / 6
    result = find_niches(pd.DataFrame(rng.multinomial(8, make_up[planted]) / 8), coordinates=points)
    assert len(result.make_up) == n_niches
    assert adjusted_rand_score(planted, result.labels["niche"]) > 0.85
    if n_niches == 5:
        assert result.together.iloc[0, 0] > 0.5 > 0 > result.together.iloc[0, 4]


def test_commands_follow_a_deconvolution(slide, reference, clean, run_command, tmp_path):
    slide.write_h5ad(counts := tmp_path / "slide.h5ad")
    reference.write_h5ad(cells := tmp_path / "cells.h5ad")
    fit, genes = tmp_path / "fit", ("--slide", counts, "--genes", "Gene1,Gene2")
    run_command("deconvolve", counts, "--reference", cells, "--labels", "cell_type", "-o", fit)
    for command, *options in (("impute", *genes), ("niches",), ("expression", *genes)):
        assert run_command(command, fit, *options, "-o", tmp_path / command)[0] == 0

    def saved(name):
        return pd.read_csv(tmp_path / name, index_col=0)

    np.testing.assert_allclose(
        saved("impute/proportions.csv"), impute(clean).proportions, atol=1e-5
    )
    assert list(saved("impute/expression.csv")) == ["Gene1", "Gene2"]
    assert list(saved("niches/niches.csv")["niche"]) == list(find_niches(clean).labels["niche"])
    total = saved("expression/expression_by_type.csv").to_numpy().sum()
    assert total == pytest.approx(slide[:, ["Gene1", "Gene2"]].X.sum(), rel=1e-5)


SHARES = pd.DataFrame(
    np.random.default_rng(0).dirichlet([1, 1, 1, 0.05], 900),
    (np.random.default_rng(0).permutation(900) + 1).astype(str),
    ["T", "B", "NK", "rare"],
).assign(absent=0.0)
NAMED = SHARES.rename(index="s{}".format)
DEPTH = np.random.default_rng(0).integers(100, 900, 900)
FORMS = {
    "text column": NAMED.assign(main=NAMED.idxmax(axis=1)).to_csv(),
    "empty column": NAMED.assign(notes="").to_csv(),
    "totals": pd.concat([NAMED.assign(main="T"), NAMED.sum().to_frame("Total").T]).to_csv(),
    "ids last": NAMED.assign(spot=NAMED.index).to_csv(index=False),
    "ids after row numbers": NAMED.rename_axis("barcode").reset_index().to_csv(),
    "ids after a sample": NAMED.assign(spot=NAMED.index).set_axis(["a"] * 900).to_csv(),
    "numeric ids first": SHARES.rename_axis("pixel").to_csv(),
    "numeric ids last": SHARES.assign(spot_id=SHARES.index).to_csv(index=False),
    "scores": NAMED.assign(max=NAMED.max(axis=1), nUMI=DEPTH, total=1).round(3).to_csv(),
    "percentages": (100 * NAMED).assign(n_cells=DEPTH % 9).to_csv(sep=";", decimal=","),
    "abundances": NAMED.mul(DEPTH / 50, axis=0)
    .assign(total_counts=DEPTH, x=ROW, y=COLUMN)
    .to_csv(),
    "transposed, as Seurat's": NAMED.assign(max=NAMED.max(axis=1)).T.to_csv(),
    "slightly negative, as RCTD's": (NAMED - 1e-6).to_csv(),
}


@pytest.mark.parametrize("form", FORMS)
def test_tables_of_other_programs(form, tmp_path):
    (path := tmp_path / "shares.csv").write_text(FORMS[form])
    found = load_composition(path).proportions
    wanted = SHARES if form.startswith("numeric") else NAMED
    assert (list(found.index), list(found)) == (list(wanted.index), list(wanted))
    np.testing.assert_allclose(found, wanted, atol=2e-3)


def test_rare_types_of_cell_counts_are_not_taken_for_the_whole():
    cells = np.random.default_rng(0).multinomial(6, [0.5, 0.49, 0.005, 0.005], 100)
    np.testing.assert_allclose(load_composition(cells).proportions, cells / 6, atol=1e-6)


def test_positions_come_from_the_table_or_the_slide(slide, clean):
    wanted, places = impute(clean), dict(zip("xy", clean.coordinates.T, strict=True))
    logged = slide.copy()
    logged.X, logged.obsm["proportions"] = logged.X / 7, clean.proportions
    for given in ([clean.proportions.assign(**places)], [clean.proportions, slide], [logged]):
        result = impute(*given)
        pd.testing.assert_frame_equal(result.points, wanted.points)
        pd.testing.assert_frame_equal(result.proportions, wanted.proportions, atol=1e-5)


@pytest.mark.parametrize("step", [impute, find_niches])
def test_two_joined_slides_are_not_blended(step):
    points = np.vstack([LAYOUTS["square"]] * 2)
    with pytest.raises(InputError, match="'section'"):
        step(np.repeat(np.eye(2), 900, axis=0), coordinates=points)


def test_niches_span_stacked_slices_and_a_sample_may_name_each_spot():
    table = NAMED.assign(x=COLUMN, y=ROW % 10, z=ROW // 10, sample=NAMED.index)
    assert find_niches(table).labels["niche"].notna().all()


def test_a_tiny_section_is_left_out(caplog):
    table = NAMED.assign(x=COLUMN, y=ROW, section=["main"] * 898 + ["crumb"] * 2)
    assert set(impute(table).points["section"]) == {"main"}
    assert "'crumb'" in caplog.text


def test_genes_as_users_name_them(slide, clean, caplog):
    def genes(wanted):
        return list(expression_by_type(clean, slide, wanted).columns.unique("gene"))

    assert genes("Gene7") == ["Gene7"]
    assert genes("gene7, Gene2,Nope,Gene7,") == ["Gene7", "Gene2"]
    assert "lacks the genes 'Nope'." in caplog.text
    with pytest.raises(InputError, match="neither a file nor a gene"):
        genes("markers.txt")


def test_spots_are_matched_as_r_renames_them(slide, clean):
    table, counts = (x.rename(index="{}-1".format) for x in (clean.proportions, slide.to_df()))
    table.iloc[0] = np.nan
    renamed = counts[:0:-1].rename(index=lambda name: name.replace("-", "."))
    split = expression_by_type(table, renamed.T, "Gene7")
    np.testing.assert_allclose(split.sum(axis=1)[1:], counts["Gene7"][1:], rtol=1e-5)
    assert split.iloc[0].isna().all()
    with pytest.raises(InputError, match="lacks the spots"):
        expression_by_type(table, renamed[1:], "Gene7")


def test_mistakes_are_named(clean, tmp_path):
    with pytest.raises(InputError, match="'Astrocyte'"):
        map_plots.imputed(impute(clean), "astro")
    with pytest.raises(InputError, match="file of proportions"):
        find_niches(tmp_path)
    NAMED.to_csv(tmp_path / "bare.csv", header=False)
    with pytest.raises(InputError, match="names the types"):
        find_niches(tmp_path / "bare.csv")
    with pytest.raises(InputError, match="'T' holds text"):
        find_niches(NAMED.assign(T=NAMED["T"].map("{:.2f} kg".format)))
    with pytest.raises(InputError, match="misses the tissue"):
        impute(NAMED.assign(x=COLUMN, y=ROW)[ROW + COLUMN > 9], spacing=100)


def test_a_spot_without_a_position_has_no_niche():
    labels = find_niches(NAMED.assign(x=COLUMN, y=np.where(ROW > 0, ROW, np.nan))).labels
    assert labels["niche"].isna().tolist() == (ROW == 0).tolist()


def test_thin_layers_stay_apart():
    planted, make_up = COLUMN // 2 % 5, 0.7 * np.eye(6)[:5] + 0.05
    cells = np.random.default_rng(0).multinomial(40, make_up[planted])
    labels = find_niches(cells, coordinates=LAYOUTS["square"]).labels
    assert adjusted_rand_score(planted, labels["niche"]) > 0.95


@pytest.mark.parametrize("n_cells", [1, 2, 4])
def test_scattered_cells_make_no_niches(n_cells):
    cells = np.random.default_rng(0).multinomial(n_cells, [0.5, 0.3, 0.2], 900)
    assert len(find_niches(cells, coordinates=LAYOUTS["hexagonal"]).make_up) == 1


@pytest.mark.parametrize("n_rows", range(8, 16))
def test_a_large_map_has_room_for_its_last_row(n_rows):
    row, column = np.divmod(np.arange(n_rows * 2500), 2500)
    where, ax = SpotMap(np.column_stack([column, row])), Figure().subplots()
    image = where.draw(ax, row, average=False).get_array()
    assert image.max() == n_rows - 1


def test_an_anndata_remembers_the_layout_that_it_was_given(slide, reference):
    points, sections = slide.obsm.pop("spatial"), np.repeat(["p", "q"], 200)
    deconvolve(slide, reference, "cell_type", coordinates=points, sections=sections)
    assert set(impute(slide, factor=1).points["section"]) == {"p", "q"}


def test_the_tissue_does_not_depend_on_the_origin():
    tissue = Tissue(LAYOUTS["square"] + 1e8)
    assert not tissue.pieces.any()
    assert tissue.covers(1e8 + np.random.default_rng(0).uniform(0, 29, (500, 2))).all()


def test_proportions_from_an_anndata_file_with_sparse_slots(tmp_path):
    points = LAYOUTS["square"]
    slots = {"spatial": points, "proportions": sparse.csr_matrix(gradient(points).to_numpy())}
    AnnData(sparse.eye(len(points), format="csr"), obsm=slots).write_h5ad(tmp_path / "a.h5ad")
    from_file, direct = impute(tmp_path / "a.h5ad"), impute(gradient(points), coordinates=points)
    np.testing.assert_allclose(from_file.proportions, direct.proportions)
    with pytest.raises(InputError, match="0 spots or more"):
        impute(tmp_path / "a.h5ad", fill_holes=-1)

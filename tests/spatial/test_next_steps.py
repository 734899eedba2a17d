"""Any result, its folder, or the AnnData that it filled, feeds the next step and the plots."""

import anndata
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from unstir import InputError
from unstir.results import read_by_sample
from unstir.spatial import (
    Deconvolution,
    Imputation,
    deconvolve,
    expression_by_type,
    find_niches,
    impute,
    map_plots,
    plots,
)
from unstir.spatial.downstream.composition import load_composition


@pytest.fixture(scope="module")
def study(_simulated, tmp_path_factory):
    slide, reference = _simulated
    folder = tmp_path_factory.mktemp("study")
    slide[:240].copy().write_h5ad(folder / "a.h5ad")
    slide[240:].copy().write_h5ad(folder / "b.h5ad")
    sheet = pd.DataFrame({"file": ["b.h5ad", "a.h5ad"], "group": ["old", "young"]})
    files = pd.Series([folder / "a.h5ad", folder / "b.h5ad"])
    result = deconvolve(files, reference, "cell_type", samples=sheet)
    result.write(folder / "out")
    return result, folder


def test_a_study_keeps_its_slides_and_their_means(study):
    result, folder = study
    samples, amounts = read_by_sample(folder / "out")
    assert samples.column("group").to_dict() == {"a": "young", "b": "old"}
    assert (amounts.unit, amounts.totals.to_dict()) == ("share", {"a": 240, "b": 160})
    np.testing.assert_allclose(amounts.abundance.loc["b"], result.proportions[240:].mean(), 1e-5)
    for source in (result, folder / "out"):
        found = load_composition(source)
        assert found.samples.sources["b"] == folder / "b.h5ad"
        assert list(found.origins.iloc[-1]) == ["b", "spot400"]
        np.testing.assert_array_equal(found.rna_shares, result.rna_shares)


def test_several_slides_feed_the_steps_that_need_counts(study, slide):
    result, folder = study
    expected = slide[:, "Gene2"].X.toarray().ravel()
    by_gene = {"b": slide[240:].to_df().T, "a": slide[:240]}
    for slides in (None, [folder / "a.h5ad", folder / "b.h5ad"], by_gene):
        split = expression_by_type(folder / "out", slides, pd.Series(["Gene2"]))
        np.testing.assert_allclose(split.sum(axis=1), expected, rtol=1e-5)
    fine = impute(result, genes=["Gene2"], factor=1)
    assert list(fine.expression) == ["Gene2"]
    np.testing.assert_allclose(fine.by_sample().abundance, result.by_sample().abundance, atol=0.03)


def test_the_sections_of_one_slide_are_its_samples(slide, reference):
    slide.obs["section"] = np.repeat(["left", "right"], 200)
    sheet = pd.DataFrame({"section": ["right", "left"], "dose": [2, 1]})
    result = deconvolve(slide, reference, "cell_type", samples=sheet, smoothing=0)
    assert result.samples.column("dose").to_dict() == {"left": "1", "right": "2"}
    assert result.by_sample().totals.to_dict() == {"left": 200, "right": 200}


def test_the_latest_run_is_used_and_said_to_be(slide, clean, study, tmp_path, caplog):
    clean.store(slide := slide[:240].copy())
    study[0].store(slide, "again", sample="a")
    slide.write_h5ad(tmp_path / "slide.h5ad")
    for source in (slide, tmp_path / "slide.h5ad"):
        found = load_composition(source).proportions
        np.testing.assert_allclose(found, study[0].proportions[:240], atol=1e-6)
        found = load_composition(source, key="proportions").proportions
        np.testing.assert_allclose(found, clean.proportions[:240], atol=1e-6)
    assert "Using the latest run, 'again'" in caplog.text
    clean.store(slide, "again")
    assert "again_section" not in slide.obs
    with pytest.raises(InputError, match="choose one with --key"):
        load_composition(anndata.concat([slide]))  # which drops the order of the runs


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_a_filled_slide_can_be_saved_and_plotted(slide, reference, tmp_path, suffix):
    labels = reference.obs["cell_type"].cat.rename_categories(["L2/3", "L2_3", "c", "d", "e"])
    result = deconvolve(slide, reference, labels, key_added="mine")
    getattr(slide, f"write_{suffix}")(path := tmp_path / f"slide.{suffix}")
    for source in (slide, path):
        loaded = Deconvolution.load(source)
        for name in ("proportions", "upper", "profiles", "types", "spots"):
            assert getattr(loaded, name).to_csv() == getattr(result, name).to_csv()
        drawn = plots.proportion(source, "L2/3").collections[0]
        np.testing.assert_array_equal(drawn.get_array(), result.proportions["L2/3"])
        assert plots.tuning(source).get_title() == plots.tuning(result).get_title()
    plt.close("all")


def test_results_are_stored_by_name(slide, clean):
    clean.store(backwards := slide[::-1].copy())
    np.testing.assert_array_equal(backwards.obsm["proportions"], clean.proportions[::-1])
    slide.obs_names = "other" + slide.obs_names
    with pytest.raises(InputError, match="do not match"):
        clean.store(slide)


def test_a_view_of_a_file_still_gives_its_result(slide, reference, tmp_path, caplog):
    slide.write_h5ad(tmp_path / "slide.h5ad")
    view = anndata.read_h5ad(tmp_path / "slide.h5ad", backed="r")[np.arange(400) % 2 == 0]
    expected = deconvolve(slide[::2].copy(), reference, "cell_type")
    found = deconvolve(view, reference, "cell_type")
    np.testing.assert_allclose(found.proportions, expected.proportions, atol=1e-6)
    assert "cannot hold results" in caplog.text


def test_niches_and_maps_go_into_the_anndata_and_leave_with_their_run(slide, clean, tmp_path):
    clean.store(slide, "mine")
    niches, fine = find_niches(slide, n_niches=3), impute(slide, slide, genes="Gene1", factor=1)
    assert list(slide.obs["mine_niche"]) == list(niches.labels["niche"])
    slide.write_h5ad(path := tmp_path / "slide.h5ad")
    for source in (slide, path):
        drawn = map_plots.niche_make_up(source).images[0].get_array()
        np.testing.assert_allclose(drawn, 100 * niches.make_up)
        np.testing.assert_array_equal(Imputation.load(source).proportions, fine.proportions)
    plt.close("all")
    points = fine.to_anndata()
    np.testing.assert_array_equal(points.X, fine.expression)
    fine.write(tmp_path / "fine")
    for source in (fine, points, tmp_path / "fine", tmp_path / "fine" / "imputation.h5ad"):
        found = load_composition(source)
        np.testing.assert_allclose(found.proportions, fine.proportions, atol=1e-6)
        np.testing.assert_allclose(found.positions(), fine.points[["x", "y"]])
    clean.store(slide, "mine")
    assert not {"mine_niche", "mine_imputed"} & {*slide.obs, *slide.uns}

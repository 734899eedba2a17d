"""Input that looks usable and would give a wrong result."""

import anndata
import numpy as np
import pandas as pd
import pytest

from unstir import InputError
from unstir.spatial import deconvolve, find_niches, read_slide
from unstir.spatial.api import read_inputs


def less_ambient(counts):
    return np.maximum(
        counts - 0.05 * np.outer(counts.sum(axis=1), counts.sum(axis=0) / counts.sum()), 0
    )


def test_corrected_counts_are_used_and_not_a_side_layer(slide, reference, clean):
    counts = slide.X.toarray()
    slide.X, slide.layers["probes"] = less_ambient(counts), np.roll(counts, 1, axis=1)
    cells = reference.to_df() * np.random.default_rng(0).uniform(0.8, 1, reference.shape)
    found = deconvolve(slide, cells.T, reference.obs["cell_type"])
    assert (found.proportions - clean.proportions).abs().mean(axis=None) < 0.02
    read, backwards = (read_inputs(x)[1] for x in (slide, slide[::-1, ::-1].to_df()))
    rounded = read.take(np.arange(400))
    np.testing.assert_array_equal(rounded, backwards.take(np.arange(400)[::-1]))
    assert (rounded % 1 == 0).all()
    assert rounded.sum() == pytest.approx(slide.X.sum(), rel=2e-3)


@pytest.mark.parametrize(
    "change",
    [
        lambda x, depth: np.log1p(x),
        lambda x, depth: np.log2(1 + x),
        lambda x, depth: 1e4 * x / depth,
        lambda x, depth: np.log1p(1e4 * x / depth),
        lambda x, depth: x / np.sqrt(depth / depth.mean()),
        lambda x, depth: (x - x.mean(axis=0)) / x.std(axis=0),
    ],
)
def test_transformed_values_are_refused_whatever_layer_lies_beside_them(slide, change):
    counts = slide.X.toarray()
    slide.X = change(counts, counts.sum(axis=1, keepdims=True))
    slide.layers["seen"], slide.layers["probes"] = np.sign(counts), np.roll(counts, 1, axis=1)
    for source in (slide, slide.to_df()):
        with pytest.raises(InputError, match="logged"):
            read_slide(source)
    slide.layers["umi"] = counts
    np.testing.assert_array_equal(read_slide(slide).X.toarray(), counts)


def test_means_of_logged_values_are_no_profiles(slide, reference):
    cells, labels = reference.to_df(), reference.obs["cell_type"].to_numpy()
    logged = np.log1p(1e4 * cells.div(cells.sum(axis=1), axis=0))
    with pytest.raises(InputError, match="means of logged values"):
        read_inputs(slide, logged.groupby(labels).mean())
    plain = cells.groupby(labels).mean()
    plain *= 8 / plain.max(axis=None)
    np.testing.assert_allclose(read_inputs(slide, plain)[3].counts.matrix, plain)


@pytest.mark.parametrize(("column", "shift"), [("donor", 37), ("run_day", 37), ("anything", 0)])
def test_slides_that_overlap_are_told_apart(slide, column, shift):
    other = slide.copy()
    other.obsm["spatial"] = other.obsm["spatial"] + shift
    both = anndata.concat({"a": slide, "b": other}, label=column, index_unique="-")
    assert list(read_slide(both).obs["section"]) == list(both.obs[column])
    niches = find_niches(
        both.obsm["truth"],
        n_niches=2,
        coordinates=both.obs.assign(x=both.obsm["spatial"][:, 0], y=both.obsm["spatial"][:, 1]),
    )
    assert niches.by_sample().abundance.sum(axis=1).to_dict() == {"a": 400, "b": 400}


def test_fields_of_view_are_sections_only_if_they_overlap(slide, reference):
    x, y = slide.obsm["spatial"].T
    slide.obs["fov"], slide.obs["line"] = (x // 1000).astype(int), np.rint(y).astype(int)
    slide.obs["gate"] = np.tile(["high", "low"], 200)
    assert "section" not in read_slide(slide).obs
    slide.obsm["spatial"] = np.column_stack([x % 1000, y])
    both = anndata.concat({"a": slide, "b": slide}, label="sample", index_unique="-")
    result = deconvolve(both, reference, "cell_type", smoothing=0)
    assert set(result.sections) == {"a:fov 0", "a:fov 1", "b:fov 0", "b:fov 1"}
    assert result.by_sample().totals.to_dict() == {"a": 400, "b": 400}


def test_positions_without_names_must_be_in_the_spots_order(
    slide, reference, clean, tmp_path, caplog
):
    table = pd.DataFrame(slide.obsm.pop("spatial"), columns=["x", "y"])
    table.to_csv(path := tmp_path / "xy.csv", index=False)
    found = deconvolve(slide.copy(), reference, "cell_type", coordinates=path)
    np.testing.assert_allclose(found.proportions, clean.proportions, atol=1e-5)
    assert "names no spots, so its rows were taken in their order" in caplog.text
    table.sample(frac=1, random_state=0).to_csv(path, index=False)
    with pytest.raises(InputError, match="add a column of the spots' names"):
        deconvolve(slide, reference, "cell_type", coordinates=path)


def test_table_options_reach_the_slide(slide, tmp_path):
    slide.to_df().assign(area=3).to_csv(path := tmp_path / "slide.csv")
    assert read_slide(path, ignore=["area"]).shape == slide.shape

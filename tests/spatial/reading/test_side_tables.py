"""Labels, positions and counts as other programs and people leave them."""

import numpy as np
import pandas as pd
import pytest

from unstir import InputError
from unstir.spatial import deconvolve
from unstir.spatial.reading.inputs import cells_per_spot, load_slide, with_layout
from unstir.spatial.reading.references import load_reference


def saved(table, path, **options):
    table.to_csv(path, **options)
    return path


def labels_of(reference):
    return reference.obs["cell_type"].astype(object)


def placed(slide, coordinates):
    return with_layout(load_slide(slide)[1], coordinates).coordinates


def test_missing_labels_are_no_type(reference, tmp_path):
    labels = labels_of(reference).where(np.arange(200) % 9 > 0)
    for given in (list(labels), labels.map(str), saved(labels, tmp_path / "r.csv", na_rep="NA")):
        assert list(load_reference(reference, given).labels) == list(labels.fillna(""))


def test_labels_typed_in_several_ways_are_one_type(reference, caplog):
    typed = list(labels := labels_of(reference))
    typed[0], typed[1] = f"{typed[0]} ", typed[1].lower()
    assert list(load_reference(reference, typed).labels) == list(labels)
    assert "'neuron a' were taken to mean 'Neuron A'" in caplog.text


def test_cluster_numbers_stay_whole_and_in_order(slide, reference):
    numbers = (5.0 * reference.obs["cell_type"].cat.codes).where(np.arange(200) > 0)
    assert list(deconvolve(slide, reference, numbers).types.index) == ["0", "5", "10", "15", "20"]


@pytest.mark.parametrize(("in_counts", "in_labels"), [(0, 1), (1, 0), (0, 0)])
def test_rows_numbered_from_zero_and_from_one(reference, tmp_path, in_counts, in_labels):
    labels = labels_of(reference).set_axis(np.arange(200) + in_labels)
    assert list(load_reference(reference, saved(labels, tmp_path / "a")).labels) == list(labels)
    reference.obs_names = (np.arange(200) + in_counts).astype(str)
    found = load_reference(reference, saved(labels[::-1], tmp_path / "a")).labels
    assert list(found) == list(labels)


@pytest.mark.parametrize("form", ["X{}.1", "{}"])
def test_barcodes_that_were_rewritten(reference, form):
    labels = labels_of(reference).rename(index="10x_{}-1".format)
    counts = reference.to_df().rename(index=lambda name: form.format(f"10x_{name}"))
    assert list(load_reference(counts.T, labels[::-1]).labels) == list(labels)


def test_cell_counts_are_not_taken_for_names(slide):
    numbered = load_slide(slide.to_df().reset_index(drop=True))[1]
    given = np.arange(400)[::-1]
    np.testing.assert_array_equal(cells_per_spot(numbered, given)[:, 0], given)
    np.testing.assert_array_equal(cells_per_spot(numbered, 5), np.full((400, 1), 5))


def test_the_raw_counts_win_over_corrected_or_trimmed_ones(slide):
    raw = slide.X.copy()
    slide.layers["SCT_counts"] = raw.sign()
    assert load_slide(slide)[0].matrix.sum() == raw.sum()
    trimmed = slide[:, :20].copy()
    trimmed.layers["counts"], trimmed.raw = trimmed.X, slide
    assert load_slide(trimmed)[0].matrix.sum() == raw.sum()


def test_forms_of_positions(slide, tmp_path):
    points = slide.obsm["spatial"]
    table = pd.DataFrame(points, slide.obs_names, ["x", "y"])
    unnamed = table.set_axis(["a", "b"], axis=1).reset_index()
    for given in (points.tolist(), table.assign(z=np.nan), saved(unnamed, tmp_path / "xy.csv")):
        np.testing.assert_allclose(placed(slide, given), points)
    indices = np.rint(points / [50, 50 * np.sqrt(3)])
    visium = pd.DataFrame(indices, slide.obs_names, ["array_col", "array_row"])
    np.testing.assert_allclose(50 * placed(slide, visium), points)
    slide.obsm["spatial"], slide.uns["spatial"] = table[["y", "x"]].assign(note="a"), None
    np.testing.assert_allclose(placed(slide, None), points)
    with pytest.raises(InputError, match="columns of numbers"):
        placed(slide, np.full((400, 2), "a"))


def test_a_column_that_names_each_spot_is_no_section(slide):
    slide.obs["sample"] = slide.obs_names
    assert load_slide(slide)[1].sections is None
    slide.obs["orig.ident"] = np.repeat(["a", "b"], 200)
    assert set(load_slide(slide)[1].sections) == {"a", "b"}


def test_spots_outside_the_tissue_change_nothing(slide, reference, caplog):
    slide.obs["in_tissue"] = (np.arange(400) >= 100).astype(int)
    raw, filtered = (deconvolve(s, reference, "cell_type") for s in (slide, slide[100:].copy()))
    assert raw.proportions[:100].isna().all(axis=None)
    np.testing.assert_allclose(raw.proportions[100:], filtered.proportions, atol=1e-5)
    assert "left empty: 100." in caplog.text


def test_other_columns_beside_the_counts(slide, reference, clean, tmp_path):
    x, y = slide.obsm["spatial"].T
    spots = saved(slide.to_df().assign(x=x, y=y), tmp_path / "spots.csv")
    cells = saved(reference.to_df().join(reference.obs), tmp_path / "cells.csv")
    found = deconvolve(spots, cells, "cell_type")
    np.testing.assert_allclose(found.proportions, clean.proportions, atol=1e-5)
    by_gene = reference.to_df().T.rename_axis("symbol").reset_index().rename(index="ID{}".format)
    found = deconvolve(slide, saved(by_gene, tmp_path / "genes.csv"), labels_of(reference))
    np.testing.assert_allclose(found.proportions, clean.proportions, atol=1e-5)
    mistyped = slide.to_df().astype(object)
    mistyped.iloc[3, 1] = "two"
    with pytest.raises(InputError, match="'spot4', column 'Gene2' holds 'two'"):
        load_slide(saved(mistyped, tmp_path / "spots.csv"))


def test_names_that_are_numbers_or_not_first(slide, tmp_path):
    counts = pd.DataFrame(slide.X.toarray(), slide.obs_names, slide.var_names)
    ids = [str(10**18 + 3 * i) for i in range(400)]
    numbered = saved(counts.set_axis(ids), tmp_path / "a.csv", index_label="cell")
    last = saved(counts.assign(spot=counts.index), tmp_path / "b.csv", index=False)
    for path, names in ((numbered, ids), (last, counts.index)):
        found = load_slide(path)[0]
        assert list(found.rows) == list(names)
        np.testing.assert_array_equal(found.matrix, counts)


@pytest.mark.parametrize("option", [{"max_types": 1.5}, {"selection": "auto"}, {"seed": None}])
def test_options_of_the_wrong_kind(slide, reference, option):
    with pytest.raises(InputError, match=f"{next(iter(option))} must"):
        deconvolve(slide, reference, "cell_type", **option)

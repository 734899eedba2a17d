import anndata
import numpy as np
import pandas as pd
import pytest

from unstir import InputError
from unstir.spatial import deconvolve, simulate


def error(result, slide):
    return np.sqrt(((result.proportions - slide.obsm["truth"]) ** 2).mean(axis=1)).mean()


@pytest.mark.parametrize("side", ["slide", "reference"])
@pytest.mark.parametrize("genes", [slice(None), 7], ids=["row", "entry"])
def test_nothing_single_moves_the_slide(slide, reference, clean, side, genes):
    changed = slide if side == "slide" else reference
    counts = changed.X.toarray()
    counts[3, genes] = 100 * counts[3, genes] if genes != 7 else 50_000
    changed.X = counts
    moved = deconvolve(slide, reference, "cell_type").proportions - clean.proportions
    assert moved.drop(slide.obs_names[3]).mean().abs().max() < 0.015


def test_a_pooled_reference_is_as_good_as_its_best_part(slide, reference, clean):
    other = reference[reference.obs["cell_type"].cat.codes < 3].copy()
    other.X = np.rint(other.X.toarray() * np.random.default_rng(0).lognormal(2, 1.2, other.n_vars))
    pooled = anndata.concat({"a": reference, "b": other}, label="protocol", index_unique="-")
    aware = deconvolve(slide, pooled, "cell_type")
    unaware = deconvolve(slide, pooled, "cell_type", reference_batch="none")
    assert error(aware, slide) < 1.05 * error(clean, slide) < 0.8 * error(unaware, slide)


def test_shuffled_genes_stop_the_run(slide, reference):
    reference.var_names = np.random.default_rng(0).permutation(reference.var_names)
    with pytest.raises(InputError, match="no better than chance"):
        deconvolve(slide, reference, "cell_type")


def test_twins_are_grouped_and_doubted(slide, reference, clean, tmp_path):
    labels = reference.obs["cell_type"].astype(str)
    labels = labels.mask((labels == "Astrocyte") & (np.arange(len(labels)) % 2 == 0), "Twin")
    result = deconvolve(slide, reference, labels)
    assert result.types.loc["Twin", "doubts"] == "hard to tell from 'Astrocyte'"
    both = result.group_proportions["Astrocyte + Twin"]
    assert (both - clean.proportions["Astrocyte"]).abs().mean() < 0.03
    result.write(tmp_path / "out")
    written = pd.read_csv(tmp_path / "out/group_proportions.csv", index_col=0)
    assert written.shape == (400, 5)
    assert "Types to distrust" in (tmp_path / "out/report.html").read_text()


def test_given_groups(slide, reference):
    groups = {"Neuron A": "Neuron", "Neuron B": "Neuron"}
    result = deconvolve(slide, reference, "cell_type", type_groups=groups)
    assert np.allclose(
        result.group_proportions["Neuron"], result.proportions[[*groups]].sum(axis=1)
    )


def test_observed_markers_are_the_slides_counts(slide, clean):
    genes = clean.types.loc["Astrocyte", "markers"].split(", ")
    observed = slide.to_df()[genes].sum(axis=1) / clean.spots["counts"]
    assert np.allclose(clean.marker_shares["Astrocyte"], observed)


def test_bins_of_one_or_two_cells_are_called():
    slide, reference = simulate(500, 200, cells_per_spot=1.5, seed=2)
    result, truth = deconvolve(slide, reference, "cell_type"), slide.obsm["truth"]
    n_types, call = (truth > 0).sum(axis=1), result.spots["call"]
    assert (call[n_types == 1] == "one type").mean() > 0.85
    assert (call[n_types == 2] == "two types").mean() > 0.7
    assert ((result.upper > 0.999) & (truth == 1)).to_numpy().sum() > 0.85 * (n_types == 1).sum()


def test_the_number_of_parts_can_be_given(slide, reference):
    assert deconvolve(slide, parts=3).proportions.shape[1] == 3
    with pytest.raises(InputError, match="leave out --parts"):
        deconvolve(slide, reference, "cell_type", parts=3)

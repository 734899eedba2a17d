import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

from unstir import InputError
from unstir.spatial import deconvolve, simulate


@pytest.mark.parametrize("platform_effect", [0, 1.2])
def test_a_full_reference_gets_no_warning_and_no_new_type(platform_effect, caplog):
    slide, reference = simulate(500, 200, platform_effect=platform_effect, seed=4)
    plain, searched = (deconvolve(slide, reference, "cell_type", discover=d) for d in (False, True))
    pd.testing.assert_frame_equal(plain.proportions, searched.proportions)
    assert "no type explains" not in caplog.text


def test_a_dropped_type_is_noticed_and_comes_back(caplog):
    slide, reference = simulate(500, 200, seed=4)
    without = reference[reference.obs["cell_type"] != "Astrocyte"]
    deconvolve(slide, without, "cell_type")
    assert "--discover" in caplog.text
    result = deconvolve(slide, without, "cell_type", discover=True)
    assert list(result.types.index[5:]) == ["Unknown 1"]
    assert result.proportions["Unknown 1"].corr(slide.obsm["truth"]["Astrocyte"]) > 0.9
    markers = deconvolve(slide, reference, "cell_type").types.loc["Astrocyte", "markers"]
    assert result.types.loc["Unknown 1", "markers"].split(", ")[0] in markers.split(", ")


def test_without_a_reference_the_parts_are_the_types(slide):
    found = deconvolve(slide).proportions
    assert found.shape[1] == 5
    assert min(found.corrwith(truth).max() for _, truth in slide.obsm["truth"].items()) > 0.8


def test_noise_has_no_parts():
    with pytest.raises(InputError, match="no more than noise"):
        deconvolve(AnnData(np.random.default_rng(0).poisson(3, (200, 60))))


def test_parts_follow_the_layers_of_the_olfactory_bulb(shared_data):
    case = shared_data / "spatial" / "mob_st"
    found = deconvolve(case / "spatial_counts.csv.gz").proportions
    layers = pd.get_dummies(pd.read_csv(case / "layers.csv.gz", index_col=0)["layer"], dtype=float)
    best = {layer: found.corrwith(inside) for layer, inside in layers.items()}
    assert len({scores.idxmax() for scores in best.values()}) == len(best)
    assert np.median([scores.max() for scores in best.values()]) > 0.65


def test_three_dropped_types_all_come_back():
    slide, reference = simulate(600, 300, 8, seed=6)
    dropped = ["Astrocyte", "Oligodendrocyte", "Microglia"]
    without = reference[~reference.obs["cell_type"].isin(dropped)]
    found = deconvolve(slide, without, "cell_type", discover=True).proportions.filter(like="Unk")
    assert found.shape[1] == 3
    assert min(found.corrwith(slide.obsm["truth"][name]).max() for name in dropped) > 0.9


def test_a_state_that_the_reference_shows_is_no_missing_type(caplog):
    slide, reference = simulate(500, 200, seed=5)
    labels = reference.obs["cell_type"].astype(str).replace("Neuron B", "Neuron A")
    assert deconvolve(slide, reference, labels, discover=True).proportions.shape[1] == 5
    deconvolve(slide, reference, labels)
    assert "--discover" not in caplog.text


def test_a_type_with_few_reference_cells_is_not_replaced():
    slide, reference = simulate(500, seed=11)
    few = reference[(reference.obs["cell_type"] != "Astrocyte") | (np.arange(600) % 100 < 3)]
    for kept in (few, reference[::20]):
        assert deconvolve(slide, kept, "cell_type", discover=True).proportions.shape[1] == 6
    doubts = deconvolve(slide, few, "cell_type").types["doubts"]
    assert "only 3 reference cells" in doubts["Astrocyte"]


def test_an_uncorrected_platform_is_no_missing_type(caplog):
    slide, reference = simulate(500, seed=2)
    deconvolve(slide, reference, "cell_type", platform="none")
    assert "leave out --platform none" in caplog.text
    result = deconvolve(slide, reference, "cell_type", platform="none", discover=True)
    assert result.proportions.shape[1] == 6


def test_a_handful_of_spots_shows_no_new_type(slide, reference, caplog):
    assert (
        deconvolve(slide[::100].copy(), reference, "cell_type", discover=True).types.shape[0] == 5
    )
    assert "needs 20 spots" in caplog.text

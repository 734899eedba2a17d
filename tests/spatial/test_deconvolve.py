import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse

from unstir import InputError, use_threads
from unstir.spatial import deconvolve, simulate


def error(found, slide):
    return np.sqrt(((found - slide.obsm["truth"]) ** 2).mean(axis=1)).mean()


def least_squares(slide, reference):
    profiles = reference.to_df().groupby(reference.obs["cell_type"], observed=True).mean()
    weights = np.array([optimize.nnls(profiles.T, row)[0] for row in slide.X.toarray()])
    return weights / weights.sum(axis=1, keepdims=True)


@pytest.mark.parametrize(
    "shape",
    [
        {"n_genes": 30, "n_types": 4},
        {"n_genes": 30_000, "n_spots": 60, "cells_per_type": 20, "counts_per_cell": 1000},
        {"n_genes": 280, "n_types": 49, "cells_per_type": 20},
        {"cells_per_type": 5},
        {"counts_per_cell": 5},
    ],
    ids=str,
)
def test_beats_least_squares_on_hard_shapes(shape):
    slide, reference = simulate(**{"n_spots": 300, "n_genes": 200, **shape})
    result = deconvolve(slide, reference, "cell_type")
    np.testing.assert_allclose(result.proportions.sum(axis=1), 1, atol=1e-5)
    assert result.chosen["converged"]
    assert error(result.proportions, slide) < 0.9 * error(least_squares(slide, reference), slide)


def test_fills_the_anndata_and_it_can_be_saved(slide, reference, tmp_path):
    result = deconvolve(slide, reference, "cell_type", cell_counts="n_cells")
    slide.write_h5ad(tmp_path / "slide.h5ad")
    saved = anndata.read_h5ad(tmp_path / "slide.h5ad")
    pd.testing.assert_frame_equal(saved.obsm["proportions"], result.proportions)
    cells = saved.obsm["proportions_cell_counts"].sum(axis=1)
    np.testing.assert_allclose(cells, slide.obs["n_cells"], rtol=1e-5)
    assert (saved.obs["proportions_dominant_type"] == result.proportions.idxmax(axis=1)).all()
    assert saved.uns["proportions"]["params"]["genes_used"] == 150


def test_shallow_and_empty_spots_stay(slide, reference):
    counts = pd.DataFrame(slide.X.toarray(), slide.obs_names, slide.var_names)
    counts.iloc[:3] = 0
    counts.iloc[1, 7], counts.iloc[2, 9] = 2, 1
    result = deconvolve(counts, reference, "cell_type", coordinates=slide.obsm["spatial"])
    assert list(result.proportions.index) == list(counts.index)
    assert all(table.iloc[0].isna().all() for table in result.tables().values())
    np.testing.assert_allclose(result.proportions.iloc[1:].sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("n_spots", [1, 2, 5])
def test_a_handful_of_spots(n_spots):
    slide, reference = simulate(100, platform_effect=0, counts_per_cell=1000)
    few = slide[:n_spots].copy()
    assert error(deconvolve(few, reference, "cell_type").proportions, few) < 0.1


def test_a_slide_that_is_mostly_empty(slide, reference, clean):
    empty = anndata.AnnData(sparse.csr_array((20_000, 150), dtype=np.float32), var=slide.var)
    result = deconvolve(anndata.concat([slide, empty]), reference, "cell_type")
    np.testing.assert_allclose(result.profiles, clean.profiles, atol=1e-4)


def test_order_and_threads_do_not_matter():
    slide, reference = simulate(3000, 100, 4, counts_per_cell=400)
    with use_threads(1):
        first = deconvolve(slide, reference, "cell_type")
    with use_threads(2):
        second = deconvolve(slide, reference, "cell_type")
    for name, table in first.tables().items():
        pd.testing.assert_frame_equal(table, second.tables()[name], check_exact=True)
    shuffle = np.random.default_rng(0).permutation
    mixed = [data[shuffle(data.n_obs), shuffle(data.n_vars)].copy() for data in (slide, reference)]
    third = deconvolve(*mixed, "cell_type").proportions.loc[slide.obs_names]
    np.testing.assert_allclose(third, first.proportions, atol=1e-4)


def test_platform_correction_helps_and_backs_off():
    ratios, spreads = [], []
    for effect in (0, 1):
        slide, reference = simulate(500, 200, platform_effect=effect)
        on, off = (deconvolve(slide, reference, "cell_type", platform=p) for p in ("auto", "none"))
        ratios.append(error(on.proportions, slide) / error(off.proportions, slide))
        spreads.append(on.chosen["platform_spread"])
    assert ratios[0] < 1.03
    assert ratios[1] < 0.95
    assert spreads == pytest.approx([0, 1], abs=0.15)


def test_smoothing_follows_the_data():
    slide, reference = simulate(900, 200, cells_per_spot=12, counts_per_cell=6)
    chosen, without = (deconvolve(slide, reference, "cell_type", smoothing=s) for s in (None, 0))
    assert error(chosen.proportions, slide) < 0.9 * error(without.proportions, slide)
    slide.obsm["spatial"] = np.random.default_rng(0).permutation(slide.obsm["spatial"])
    assert deconvolve(slide, reference, "cell_type").chosen["smoothing"] == 0


def test_strengths_by_hand_and_doublet_mode(slide, reference):
    result = deconvolve(slide, reference, "cell_type", selection=0.5, smoothing=7, max_types=2)
    assert (result.chosen["selection"], result.chosen["smoothing"], result.tuning) == (0.5, 7, {})
    assert (result.proportions > 0).sum(axis=1).max() == 2
    with pytest.raises(InputError, match="smoothing must lie"):
        deconvolve(slide, reference, "cell_type", smoothing=-1)


def test_cell_shares_are_not_rna_shares():
    slide, reference = simulate(600, 200, 4, platform_effect=0, seed=3)
    sizes = reference.to_df().sum(axis=1).groupby(reference.obs["cell_type"], observed=True).mean()
    rna = slide.obsm["truth"] * sizes
    result = deconvolve(slide, reference, "cell_type")
    cells, rna = slide.obsm["truth"].mean(), rna.div(rna.sum(axis=1), axis=0).mean()
    gap = (cells - rna).abs().sum()
    assert (result.proportions.mean() - cells).abs().sum() < 0.75 * gap
    assert (result.rna_shares.mean() - rna).abs().sum() < 0.75 * gap


@pytest.mark.parametrize("options", [{}, {"cells_per_spot": 20}, {"counts_per_cell": 20}], ids=str)
def test_intervals_and_presence_are_calibrated(options):
    slide, reference = simulate(800, 300, seed=4, **options)
    result, truth = deconvolve(slide, reference, "cell_type"), slide.obsm["truth"]
    covered = (result.lower <= truth + 1e-6) & (truth - 1e-6 <= result.upper)
    assert 0.88 <= covered.to_numpy()[truth > 0].mean() <= 0.98
    assert ((result.presence > 0) == (truth > 0)).mean(axis=None) > 0.8


def test_intervals_widen_where_the_profiles_are_off():
    slide, reference = simulate(600, 200, counts_per_cell=1500, seed=4)
    shifts = np.random.default_rng(0).lognormal(0, 0.9, (6, 200))
    reference.X = np.rint(reference.X.toarray() * shifts[reference.obs["cell_type"].cat.codes])
    result, truth = deconvolve(slide, reference, "cell_type", platform="none"), slide.obsm["truth"]
    covered = (result.lower <= truth + 1e-6) & (truth - 1e-6 <= result.upper)
    assert covered.to_numpy()[truth > 0].mean() > 0.7  # counting noise alone would cover under half


def test_identical_types_are_named(slide, reference):
    twin = reference[reference.obs["cell_type"] == "Astrocyte"].copy()
    twin.obs["cell_type"] = "Copy"
    with pytest.raises(InputError, match="'Astrocyte', 'Copy' have the same profile"):
        deconvolve(slide, anndata.concat([reference, twin], index_unique="-"), "cell_type")


def test_given_genes_and_ready_profiles(slide, reference, clean, caplog):
    genes = [*slide.var_names[:100].str.lower(), "Nonesuch"]
    result = deconvolve(slide, reference, "cell_type", genes=genes)
    assert set(result.profiles) == set(slide.var_names[:100])
    assert "'Nonesuch'" in caplog.text
    means = reference.to_df().groupby(reference.obs["cell_type"], observed=True).mean()
    for profiles in (
        means,
        means.T / 1000,
        means.assign(remarks="seen"),
        means.T.assign(gene_id="x"),
    ):
        found = deconvolve(slide, profiles).proportions
        assert error(found, slide) < 1.15 * error(clean.proportions, slide)
    per_million = 1e6 * means.div(means.sum(axis=1), axis=0)
    expected = deconvolve(slide, per_million).proportions
    for logged in (np.log2(per_million + 1), np.log1p(per_million / 100).T):
        np.testing.assert_allclose(deconvolve(slide, logged).proportions, expected, atol=1e-3)


def test_genes_that_follow_the_protocol_are_left_out(slide, reference):
    left_out, kept = ["mt-Co1", "Rpl13a", "RPS4X", "Rplp1", "Rpsa"], ["Mt1", "Rps6ka2", "Rpl3l"]
    left_out += ["ENSG00000198804.2", "ENSMUSG00000064351"]
    kept += ["ENSG00000198805", "ENSMUSG00000064373"]
    slide.var_names = reference.var_names = [*left_out, *kept, *slide.var_names[12:]]
    used = deconvolve(slide, reference, "cell_type").profiles.columns
    assert set(slide.var_names) - set(used) == set(left_out)

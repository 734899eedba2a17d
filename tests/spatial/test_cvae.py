import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest

from unstir import InputError
from unstir.spatial import deconvolve, plots, simulate
from unstir.spatial.cvae.pseudo_spots import pseudo_spots
from unstir.spatial.output.report import deconvolution_page


def test_pseudo_spots_weigh_cells_by_their_rna_and_leave_types_out():
    type_of, rng = np.array([2, 0, 1, 0]), np.random.default_rng(0)
    cells = (np.eye(3) * [100, 400, 100])[type_of].astype(np.float32)
    frequencies = np.array([0.6, 0.3, 0.1])
    whole = pseudo_spots(cells, type_of, frequencies, np.full(4000, 1e6), rng)
    np.testing.assert_allclose(whole.shares, whole.counts / whole.counts.sum(1)[:, None], 1e-6)
    members = whole.counts / [100, 400, 100]
    np.testing.assert_allclose(members.sum(axis=0) / members.sum(), frequencies, atol=0.02)
    assert (members[:, 2] == 0).mean() > 0.5
    thinned = pseudo_spots(cells, type_of, frequencies, np.full(4000, 30), rng)
    assert thinned.counts.sum(axis=1).mean() == pytest.approx(30, rel=0.02)


def test_the_cvae_corrects_the_platform(tmp_path):
    pytest.importorskip("jax")
    slide, reference = simulate(400, 150, 5, cells_per_type=40, platform_effect=1.2, seed=1)
    clean = deconvolve(slide, reference, "cell_type")
    truth = slide.obsm["truth"]

    def error(found):
        return np.sqrt(((found - truth) ** 2).mean(axis=1)).mean()

    result = deconvolve(slide, reference, "cell_type", platform="cvae")
    uncorrected = deconvolve(slide, reference, "cell_type", platform="none")
    assert error(result.proportions) < 0.8 * error(uncorrected.proportions)
    assert error(result.proportions) < 1.3 * error(clean.proportions)
    assert not result.profiles.equals(clean.profiles)
    assert result.spots["counts"].equals(clean.spots["counts"])  # the slide keeps its raw counts

    learnt = result.cvae
    gap = [np.abs(x - clean.profiles).sum(axis=1) for x in (learnt.decoded, learnt.given)]
    assert (gap[0] < 0.5 * gap[1]).all()
    assert learnt.history["validation"].min() < 0.9 * learnt.history["validation"].iloc[0]
    assert np.corrcoef(*plots.cvae_guess(result).collections[0].get_offsets().T)[0, 1] > 0.85
    plt.close("all")
    deconvolution_page(result, "slide").write(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text().count("data:image/png") == 7

    again = deconvolve(slide[::-1].copy(), reference[::-1].copy(), "cell_type", platform="cvae")
    assert again.cvae.history.equals(learnt.history)


def test_what_the_cvae_cannot_do(slide, reference, clean):
    pytest.importorskip("jax")
    profiles = reference.to_df().groupby(reference.obs["cell_type"], observed=True).mean()
    with pytest.raises(InputError, match="needs single cells"):
        deconvolve(slide, profiles, platform="cvae")
    with pytest.raises(InputError, match="needs 20 spots"):
        deconvolve(slide[:5].copy(), reference, "cell_type", platform="cvae")
    with pytest.raises(InputError, match='platform="cvae"'):
        plots.cvae_training(clean)


def test_a_missing_extra_names_the_command(slide, reference, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(InputError, match="pip install jax optax"):
        deconvolve(slide, reference, "cell_type", platform="cvae")

"""What must hold for any data."""

import numpy as np
import pandas as pd
import pytest

from unstir.cytometry import (
    Cohort,
    FcsFile,
    PopulationModel,
    label_cohort,
    simulate_sample,
    write_fcs,
)
from unstir.cytometry.cohort import pooling as cohort_module
from unstir.engine.clustering.kmeans import refine_centres


def overlapping_clouds(seed):
    """Hard enough that another draw gives other labels. Odd seeds give many equal rows."""
    rng = np.random.default_rng(seed)
    n, d = rng.integers(500, 4000), rng.integers(2, 9)
    events = rng.normal(0, 2, (6, d))[rng.integers(6, size=n)] + rng.standard_t(6, (n, d))
    events[:3, 0], events[3:6, -1] = np.inf, np.nan
    return np.rint(events) if seed % 2 else events


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("summary_size", [400, 30_000])
def test_the_order_of_events_and_markers_changes_nothing(seed, summary_size):
    events, rng = overlapping_clouds(seed), np.random.default_rng(seed)
    rows, columns = map(rng.permutation, events.shape)
    shuffled = np.asfortranarray(events[rows][:, columns])
    one, other = (
        PopulationModel(summary_size=summary_size, n_fits=3).fit(x) for x in (events, shuffled)
    )
    assert (one.predict(events)[rows] == other.predict(shuffled)).all()
    np.testing.assert_allclose(one.means_.to_numpy()[:, columns], other.means_, atol=1e-12)


def test_the_order_of_files_and_of_their_channels_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(cohort_module, "_POOL_EVENTS", 4001)
    (tmp_path / "turned").mkdir()
    for seed, n in enumerate((3000, 700, 3000)):
        simulate_sample(n, seed=seed).write_fcs(tmp_path / f"{seed}.fcs")
        file = FcsFile(tmp_path / f"{seed}.fcs")
        turned = file.read()[:, ::-1], file.channels[::-1], file.keywords
        write_fcs(tmp_path / f"turned/{seed}.fcs", *turned)
    cohorts = [Cohort(tmp_path), Cohort(sorted(tmp_path.glob("turned/*"), reverse=True))]
    one, other = (label_cohort(PopulationModel(40, n_fits=3).fit(c), c).counts for c in cohorts)
    pd.testing.assert_frame_equal(one, other[::-1])


@pytest.mark.parametrize("seed", range(6))
def test_a_saved_model_predicts_the_same(seed, tmp_path):
    events = overlapping_clouds(seed)
    model = PopulationModel(random_state=seed, n_fits=3).fit(events)
    model.save(tmp_path / "model.json")
    probabilities = PopulationModel.load(tmp_path / "model.json").predict_proba(events)
    np.testing.assert_array_equal(probabilities, model.predict_proba(events))
    np.testing.assert_allclose(probabilities[6:].sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_each_step_of_k_means_lowers_its_cost(seed):
    points = overlapping_clouds(seed)[6:]
    weights = np.random.default_rng(seed).uniform(0, 2, len(points))
    steps = (refine_centres(points, weights, points[:9], n) for n in range(6))
    costs = [weights @ ((points[:, None] - at) ** 2).sum(axis=2).min(axis=1) for at in steps]
    assert (np.diff(costs) < 0).all()

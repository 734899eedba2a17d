"""Batches, cell types, and new samples that are unlike the model's."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from unstir import InputError
from unstir.cytometry import Cohort, PopulationModel, analyse, simulate_sample

SHEET = pd.DataFrame({"day": list("aaaabbbb"), "group": list("cccttttc")}, list("ABCDEFGH"))
TREATED = {"abundances": {"NK": 2}, "levels": {("classical monocyte", "CD14"): 2}}


@pytest.fixture(scope="module")
def blood():
    return simulate_sample(4000)


@pytest.fixture(scope="module")
def model(blood):
    return PopulationModel(n_fits=2).fit(blood.events)


def test_batches_are_aligned_and_a_real_change_keeps_its_size(tmp_path):
    gains, clean, seen, types = np.geomspace(0.4, 2.5, 13), {}, {}, {}
    for seed, (name, (day, group)) in enumerate(SHEET.iterrows()):
        sample = simulate_sample(2000, variation=0.1, seed=seed, **TREATED if group == "t" else {})
        light = sample.intensities * gains + 200 if day == "b" else sample.intensities
        clean[name], seen[name], types[name] = sample.events, np.arcsinh(light / 150), sample.types
    result = analyse(seen, samples=SHEET, batch="day")
    aligned, truth = result.cohort.events(), np.concatenate(list(types.values()))
    assert adjusted_rand_score(truth, result.model.predict(result.cohort)) > 0.99

    def medians(events):
        return events.groupby([np.repeat(SHEET.index, 2000), truth]).median()

    found, wanted, before = map(medians, (aligned, pd.concat(clean), pd.concat(seen)))
    assert (found - wanted).abs().mean(axis=None) < 0.1 * (before - wanted).abs().mean(axis=None)
    rises = [
        m["CD14"][:, "classical monocyte"].groupby(SHEET["group"]).mean() for m in (found, wanted)
    ]
    assert np.ptp(rises[0]) / np.ptp(rises[1]) == pytest.approx(1, abs=0.1)
    result.model.save(tmp_path / "model.json")
    again = analyse(seen, model=tmp_path, samples=SHEET)
    assert again.abundance.counts.equals(result.abundance.counts)
    new_day = analyse(seen["H"], model=tmp_path).to_anndata().obs["population"].cat.codes
    assert adjusted_rand_score(types["H"], new_day) > 0.99


def test_samples_that_stand_apart_are_named_but_not_for_their_abundances(blood):
    events = blood.events[["CD3", "CD4", "CD19"]]
    skewed = simulate_sample(2000, abundances={"naive B": 10}).events[events.columns]
    (warning,) = analyse({"a": events[:2000], "b": skewed, "c": events[2000:] + 2.5}).warnings
    assert warning.startswith("The samples 'c' stand apart")


def test_the_vote_is_stable_where_single_fits_are_not():
    rng = np.random.default_rng(1)
    events = rng.normal(0, 3, (12, 4))[rng.integers(12, size=3000)] + rng.standard_t(6, (3000, 4))

    def agreement(n_fits):
        models = [PopulationModel(n_components=40, n_fits=n_fits, random_state=i) for i in range(3)]
        first, *others = (m.fit(events[30 * i :]).predict(events) for i, m in enumerate(models))
        return np.mean([adjusted_rand_score(first, other) for other in others])

    assert agreement(1) < 0.95 < agreement(16)


def test_a_marker_without_a_valley_is_cut_between_the_populations():
    rng = np.random.default_rng(0)
    is_monocyte = rng.random(4000) < 0.15
    events = pd.DataFrame({"CD33": 4 * is_monocyte + rng.normal(0, 0.4, 4000)})
    events["CD14"] = rng.normal(1.3 * is_monocyte, 0.6 + 0.3 * is_monocyte)
    events["noise"] = rng.normal(0, 0.6, 4000)
    model = PopulationModel(n_fits=4).fit(events)
    assert list(model.populations_["phenotype"]) == ["CD33- CD14-", "CD33+ CD14+"]
    assert model.cutoffs_["CD14"] == pytest.approx([0.65], abs=0.15)


@pytest.mark.parametrize("role", ["type", "state"])
def test_a_cutoff_gates_events_and_types_nest(role, tmp_path):
    rng = np.random.default_rng(0)
    is_t = rng.random(3000) < 0.6
    events = pd.DataFrame({"CD3": 3 * is_t + rng.normal(0, 0.2, 3000)})
    events["CD69"] = np.where(is_t, rng.exponential(0.8, 3000), rng.exponential(0.2, 3000))
    types = pd.DataFrame(
        {"parent": ["", "T"], "CD3": ["hi", ""], "CD69": ["", "hi"]}, ["T", "active"]
    )
    panel = pd.DataFrame({"marker": ["CD3", "CD69"], "role": ["type", role]})
    result = analyse(events, panel=panel, cutoffs={"CD69": 2.5}, cell_types=types)
    is_active = is_t & (events["CD69"] > 2.5)
    result.model.save(tmp_path / "model.json")
    named = PopulationModel.load(tmp_path).assign(events)
    assert ((named["cell_type"] == "active") == is_active).all()
    counts = result.abundance.cell_types.loc["sample1"]
    assert list(counts["events"]) == [is_t.sum(), is_active.sum(), (~is_t).sum()]
    assert counts["percent_of_parent"]["active"] == pytest.approx(
        100 * is_active.sum() / is_t.sum()
    )
    by_population = result.populations.groupby("cell_type")["events"].sum()
    assert by_population.get("active", 0) == is_active.sum() * (role == "type")


def test_populations_take_names_by_hand(model, blood, tmp_path):
    (tmp_path / "names.csv").write_text("old_cluster,new_cluster\n0,big\n1,big\n2,\n")
    table = model.with_names(tmp_path / "names.csv").assign(blood.events)
    assert ((table["cell_type"] == "big") == table["population"].isin([0, 1])).all()
    with pytest.raises(InputError, match="99 does not fit"):
        model.with_names({99: "ghost"})


def test_unlike_events_count_in_no_population(model, blood):
    events = blood.events[:1000].copy()
    events.iloc[:100] = 4.5
    result = analyse(events, model=model)
    assert result.abundance.counts.to_numpy().sum() == 900
    assert set(model.assign(events)["status"][:100]) == {"unlike"}
    assert "100 events of 'sample1' are unlike every population" in result.warnings[0]


def test_failed_and_swapped_stains_are_named(model):
    sound = simulate_sample(1500, seed=1).events
    failed = sound.assign(CD14=np.random.default_rng(0).normal(0.25, 0.5, 1500))
    swapped = sound.rename(columns={"CD19": "CD8", "CD8": "CD19"})
    stains = analyse([sound, failed, swapped], model=model).abundance.stains
    assert {name: len(faults) for name, faults in stains.items()} == {"sample2": 1, "sample3": 1}
    assert "should carry 'CD14'" in stains["sample2"][0]
    assert "'CD8' and 'CD19' seem to be swapped" in stains["sample3"][0]


def test_events_on_another_scale_are_refused_or_read_anew(model, blood, tmp_path):
    for events in (blood.intensities, 2 * blood.events):
        with pytest.raises(InputError, match="another scale"):
            model.predict(events)
    blood.write_fcs(tmp_path / "a.fcs")
    logicle = PopulationModel(n_fits=1).fit(own := Cohort(tmp_path))
    assert (logicle.predict(Cohort(tmp_path, cofactor=5)) == logicle.predict(own)).all()


@pytest.mark.parametrize("seed", range(3))
def test_a_cutoff_through_a_tail_leaves_no_population_empty(seed):
    rng = np.random.default_rng(seed)
    events = pd.DataFrame(rng.normal(1.5, 0.3, (10_000, 4)), columns=["CD3", "CD69", "a", "b"])
    events.loc[:4999, "CD3"] += 2
    events.loc[:499, "CD69"] += rng.exponential(0.6, 500)
    model = PopulationModel(n_fits=2, cutoffs={"CD69": 2.5}).fit(events)
    assert {*model.predict(events)} >= {*range(model.n_populations_)}

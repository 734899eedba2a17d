import json

import anndata
import numpy as np
import pandas as pd
import pytest

from unstir import InputError
from unstir.spatial import deconvolve, simulate
from unstir.spatial.reading.inputs import load_slide


@pytest.fixture
def halves(slide):
    return {"a": slide[:240].copy(), "b": slide[240:, ::-1].copy()}


def test_a_cohort_is_its_slides_joined(halves, reference):
    found = deconvolve(halves, reference, "cell_type", cell_counts="n_cells")
    joined = anndata.concat(halves, label="section")
    joined.obs_names = joined.obs["section"].astype(str) + ":" + joined.obs_names
    expected = deconvolve(joined, reference, "cell_type", cell_counts="n_cells")
    for name, table in expected.tables().items():
        np.testing.assert_allclose(found.tables()[name], table, atol=1e-5)
    assert list(found.spots.index) == list(joined.obs_names)
    assert list(found.spots["section"]) == list(joined.obs["section"])


@pytest.fixture
def patients(halves):
    rng, second = np.random.default_rng(0), halves["b"]
    second.X = rng.poisson(second.to_df() * rng.lognormal(0, 1, second.n_vars)).astype("f")
    return {"a": halves["a"], "b": second[:, 10:].copy()}


def test_unlike_slides_get_what_they_get_alone(patients, reference, tmp_path):
    found = deconvolve(patients | {"tiny": patients["a"][:9].copy()}, reference, "cell_type")
    assert found.chosen["fitted_alone"] == ["a", "b"]
    assert found.proportions.notna().all(axis=None)
    for name, slide in patients.items():
        for kind, alone in deconvolve(slide.copy(), reference, "cell_type").tables().items():
            own = found.tables()[kind].loc[f"{name}:" + alone.index]
            np.testing.assert_allclose(own, alone, atol=1e-5)
    found.write(tmp_path / "out")
    np.testing.assert_allclose(type(found).load(tmp_path / "out").profiles, found.profiles, 1e-4)


def test_unlike_sections_may_be_interleaved(patients, reference):
    joined = anndata.concat(patients, label="section")
    joined = joined[np.random.default_rng(0).permutation(joined.n_obs)].copy()
    found = deconvolve(joined, reference, "cell_type").proportions
    alone = deconvolve(joined[joined.obs["section"] == "b"].copy(), reference, "cell_type")
    np.testing.assert_allclose(found.loc[alone.proportions.index], alone.proportions, atol=1e-5)


def test_like_slides_share_a_model(halves, reference):
    assert "fitted_alone" not in deconvolve(halves, reference, "cell_type").chosen


def test_only_genes_of_all_slides_are_used(halves, reference):
    first, second = halves.values()
    found = deconvolve([first, second[:, 10:].to_df().T], reference, "cell_type")
    assert set(found.profiles) == set(second.var_names[10:])
    assert found.proportions.notna().all(axis=None)
    with pytest.raises(InputError, match="only 20 genes in common"):
        deconvolve([first, second[:, :20]], reference, "cell_type")


def test_a_bad_file_is_reported_and_the_others_are_kept(halves, reference, run_command, tmp_path):
    halves["c"] = halves["a"].copy()
    halves["c"].X.data[-1] = 0.5
    for name, data in {**halves, "cells": reference}.items():
        (tmp_path / name).mkdir()
        data.write_h5ad(tmp_path / name / "data.h5ad")
    *slides, cells = (tmp_path / name / "data.h5ad" for name in ("a", "c", "b", "cells"))
    options = "--reference", cells, "--labels", "cell_type", "-o", tmp_path / "out"
    status, messages = run_command("deconvolve", *slides, *options)
    assert status == 1
    assert "The sample c/data was left out" in messages
    assert "holds 0.5" in messages
    table = pd.read_csv(tmp_path / "out" / "proportions.csv", index_col=0)
    assert (len(table), table.index[0], table.index[-1]) == (400, "a/data:spot1", "b/data:spot400")
    record = json.loads((tmp_path / "out" / "run.json").read_text())
    assert record["chosen"]["slides_left_out"] == ["c/data"]


def test_an_interrupted_cohort_resumes(reference, run_command, interrupt_after, tmp_path):
    slide = simulate(1400, 150, 5, seed=1)[0]
    files = {"a": slide[:700], "b": slide[700:], "cells": reference}
    for name, data in files.items():
        data.copy().write_h5ad(tmp_path / f"{name}.h5ad")
    *slides, cells = (tmp_path / f"{name}.h5ad" for name in files)
    command = "deconvolve", *slides, "--reference", cells, "--labels", "cell_type", "-o"
    assert run_command(*command, tmp_path / "whole")[0] == 0
    interrupt_after(2)
    assert run_command(*command, tmp_path / "resumed")[0] == 130
    assert "resuming, with 2 of 3 done" in run_command(*command, tmp_path / "resumed")[1]
    for file in (tmp_path / "whole").glob("*.csv"):
        assert (tmp_path / "resumed" / file.name).read_bytes() == file.read_bytes()


def test_work_done_without_a_slide_is_not_resumed_with_it(
    reference, run_command, interrupt_after, tmp_path, monkeypatch
):
    slide = simulate(1200, 150, 5, seed=1)[0]
    for name, data in {"a": slide[:600], "b": slide[600:], "cells": reference}.items():
        data.copy().write_h5ad(tmp_path / f"{name}.h5ad")
    monkeypatch.chdir(tmp_path)
    command = "deconvolve", "a.h5ad", "b.h5ad", "--reference", "cells.h5ad", "--labels", "cell_type"
    run_command(*command, "-o", "whole")

    def locked(source, *options):
        if source.name == "a.h5ad":
            raise InputError("It is locked.")
        return load_slide(source, *options)

    interrupt_after(1)
    with monkeypatch.context() as patch:
        patch.setattr("unstir.spatial.reading.cohort.load_slide", locked)
        assert run_command(*command, "-o", "again")[0] == 130
    assert run_command(*command, "-o", "again")[0] == 0
    whole, again = (tmp_path / name / "proportions.csv" for name in ("whole", "again"))
    assert again.read_bytes() == whole.read_bytes()


def test_a_slide_with_a_bad_graph_is_left_out(halves, reference, caplog):
    halves["a"].obsp["spatial_connectivities"] = -np.ones((240, 240))
    assert len(deconvolve(halves, reference, "cell_type").proportions) == 160
    assert "The sample a was left out. The adjacency" in caplog.text

"""From each workflow's files to the conclusion that was planted in them."""

import numpy as np
import pandas as pd
import pytest

from unstir import spatial
from unstir.cli.demo_studies import run_study
from unstir.compare import compare


def study(workflow, folder):
    run_study(workflow, folder, 0)
    table = pd.read_csv(folder / "study/comparison/differences.csv", dtype={"part": str})
    return table[table["q"] < 0.05], (folder / "study/simulated/truth.txt").read_text()


def test_slides(tmp_path):
    found, truth = study("spatial", tmp_path)
    assert list(found.query("role == 'drives'")["part"]) == ["Oligodendrocyte"]
    gene, *others = found.query("measure == 'gene'").itertuples()
    assert len(others) <= 2  # of some 700
    assert (gene.part, f"{gene.feature} triples" in truth) == ("Astrocyte", True)
    assert gene.effect == pytest.approx(np.log2(3), abs=0.4)
    rates = spatial.rates_by_type(tmp_path / "study/results")
    rates.write(tmp_path / "rates")
    for source in (rates, tmp_path / "rates"):
        again = compare(
            source, tmp_path / "study/simulated/samples.csv", by="group", baseline="control"
        )
        np.testing.assert_allclose(again.findings["effect"], found["effect"], 1e-6)


def test_spectra(tmp_path):
    found, truth = study("factor", tmp_path)
    (part,) = found["part"]
    components = pd.read_csv(tmp_path / "study/results/components.csv", index_col=0)
    assert f"at {components.loc[part].idxmax()} " in truth


def test_runs(tmp_path):
    found, truth = study("gcms", tmp_path)
    times = pd.read_csv(tmp_path / "study/results/compounds.csv", index_col=0)["rt_min"]
    planted = sorted(float(word) for word in truth.split() if word[0].isdigit())
    np.testing.assert_allclose(sorted(times[found["part"][:2]]), planted, atol=0.02)


def test_donors(tmp_path):
    found, _ = study("cytometry", tmp_path)
    named = found.assign(part=found["label"])
    assert list(named.query("role == 'drives'")["part"]) == ["NK"]
    surest = named.query("measure == 'marker'").iloc[0]
    assert (surest["part"], surest["feature"]) == ("classical monocyte", "HLA-DR")


@pytest.mark.parametrize("where", ["slides", "half"])
def test_expression_puts_a_change_in_the_type_that_has_it(where):
    before, reference = spatial.simulate(1200, 200, donor=1)
    means = reference.to_df().groupby(reference.obs["cell_type"], observed=True).mean()
    genes = (means.min() / means.max() * means.mean()).nlargest(10).index  # all types have them
    after = spatial.simulate(1200, 200, donor=1, levels={("Astrocyte", g): 3 for g in genes})[0]
    if where == "slides":
        slides = {"before": before, "after": after}
        split = spatial.expression_by_type(
            spatial.deconvolve(slides, reference, "cell_type"), slides, genes
        )
        change = split[1200:].sum() - split[:1200].sum()
    else:
        is_changed = before.obsm["spatial"][:, 0] > np.median(before.obsm["spatial"][:, 0])
        mixed = before.copy()
        mixed.X = np.where(is_changed[:, None], after.X.toarray(), before.X.toarray())
        old, new = (
            spatial.expression_by_type(spatial.deconvolve(x, reference, "cell_type"), x, genes)
            for x in (before, mixed)
        )
        change = (new - old)[is_changed].sum()
    assert change.xs("Astrocyte", level="type").sum() / change.sum() > 0.8

import json

import anndata
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from unstir.spatial import deconvolve, plots
from unstir.spatial.plots.maps import SpotMap


def test_demo_writes_everything_and_then_compiles_nothing(run_command, run_python, tmp_path):
    assert run_command("demo", "-o", tmp_path)[0] == 0
    found = pd.read_csv(tmp_path / "proportions.csv", index_col=0)
    truth = pd.read_csv(tmp_path / "simulated" / "truth.csv", index_col=0)
    assert (found - truth).abs().mean(axis=None) < 0.04
    saved = anndata.read_h5ad(tmp_path / "deconvolution.h5ad")
    np.testing.assert_allclose(saved.to_df(), found, atol=1e-6)
    assert json.loads((tmp_path / "run.json").read_text())["chosen"]["converged"]
    assert (tmp_path / "report.html").read_text().count("data:image/png") == 5

    before = (tmp_path / "proportions.csv").read_bytes()
    again = run_python("from unstir.cli import main; main()", "demo", "-o", tmp_path)
    assert "Done" in again.stderr
    assert "Compiling" not in again.stderr
    assert (tmp_path / "proportions.csv").read_bytes() == before


def test_help_imports_no_numerical_library(run_python):
    assert run_python("import sys, unstir.cli; print('numpy' in sys.modules)").stdout == "False\n"


def test_names_stay_text_and_empty_spots_stay(slide, reference, run_command, tmp_path):
    names = ["=1+1", "<b>$\\x$", "None", "T cells, CD4+", "L2/3"]
    reference.obs["cell_type"] = reference.obs["cell_type"].cat.rename_categories(names)
    reference.write_h5ad(tmp_path / "cells.h5ad")
    counts = pd.DataFrame(slide.X.toarray(), slide.obs_names, slide.var_names)
    counts.iloc[0] = 0
    counts.to_csv(tmp_path / "slide.csv")
    options = (
        "--reference",
        tmp_path / "cells.h5ad",
        "--labels",
        "cell_type",
        "-o",
        tmp_path / "out",
    )
    status, messages = run_command("deconvolve", tmp_path / "slide.csv", *options)
    assert status == 0
    lines = (tmp_path / "out" / "proportions.csv").read_text().splitlines()
    assert lines[:2] == ['"","<b>$\\x$","\'=1+1","L2/3","None","T cells, CD4+"', '"spot1",,,,,']
    page = (tmp_path / "out" / "report.html").read_text()
    assert "<b>" not in page
    assert all("rows are empty: 1." in text for text in (messages, page))


def test_an_error_is_one_line_and_leaves_nothing(run_command, tmp_path):
    options = "--reference", "cells.csv", "-o", tmp_path / "out"
    assert run_command("deconvolve", "none.csv", *options) == (
        1,
        "Error: none.csv does not exist.\n",
    )
    assert not any(tmp_path.iterdir())


def test_plots_show_the_result(clean):
    drawn = plots.proportion(clean, "Astrocyte").collections[0]
    np.testing.assert_array_equal(drawn.get_array(), clean.proportions["Astrocyte"])
    legend = plots.dominant_type(clean).get_legend()
    assert {text.get_text() for text in legend.get_texts()} == set(clean.spots["dominant_type"])
    assert sum(bar.get_width() for bar in plots.composition(clean).patches) == pytest.approx(100)
    plt.close("all")


def test_a_large_grid_is_drawn_without_gaps():
    points = np.column_stack(np.divmod(np.arange(40_000), 200)) * 7.3
    image = SpotMap(points).draw(plt.gca(), points[:, 0]).get_array()
    assert np.isfinite(image[2:-2, 2:-2].filled(np.nan)).all()
    assert (np.diff(image[50, 2:-2]) > 0).all()
    plt.close("all")


def test_a_real_slide_shows_its_anatomy(shared_data):
    case = shared_data / "spatial" / "visium_hippocampus"
    files = (case / f"{name}.csv.gz" for name in ("spatial_counts", "ref_counts", "ref_labels"))
    result = deconvolve(*files, coordinates=case / "coords.csv.gz")
    counts = pd.read_csv(case / "spatial_counts.csv.gz", index_col=0)
    myelin = counts["Plp1"] / counts.sum(axis=1)
    assert result.proportions.corrwith(myelin).idxmax() == "Oligodendrocyte"
    assert result.proportions["Neurogenesis"].mean() < 0.15  # the type richest in ribosomal RNA

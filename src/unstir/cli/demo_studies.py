"""The second half of each demo: a small study with one known change, from files to a comparison."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from unstir.cli.cluster import cluster
from unstir.cli.compare import compare
from unstir.cli.deconvolve import deconvolve
from unstir.cli.factor import factor
from unstir.cli.gcms import gcms
from unstir.io.output import OutputFolder, write_table

_GROUPS = ["control"] * 4 + ["treated"] * 4
_SAMPLES = {f"{group}_{i % 4 + 1}": group == "treated" for i, group in enumerate(_GROUPS)}
_SHEET = pd.DataFrame({"group": _GROUPS}, pd.Index(list(_SAMPLES), name="sample"))

# Each writes its files, and returns the truth and the command that analyses them.
Study = tuple[str, Callable[[Path], None]]


def run_study(workflow: str, output: Path, seed: int) -> None:
    simulate = {"spatial": _slides, "factor": _spectra, "gcms": _runs, "cytometry": _donors}
    with OutputFolder(output / "study" / "simulated", f"demo {workflow}") as folder:
        truth, analyse = simulate[workflow](folder, seed)
        write_table(_SHEET, folder.file("samples.csv"))
        folder.file("truth.txt").write_text(f"In the treated samples, {truth}.\n")
        folder.publish({"seed": seed})
    analyse(results := output / "study" / "results")
    compare(
        results,
        output / "study" / "comparison",
        samples=folder.path / "samples.csv",
        by="group",
        baseline="control",
        expression=workflow == "spatial",
        sample_column="sample" if workflow == "factor" else None,
    )


def _files(folder: OutputFolder, suffix: str) -> list[Path]:
    return [folder.path / f"{name}{suffix}" for name in _SAMPLES]


def _slides(folder: OutputFolder, seed: int) -> Study:
    from unstir.io.anndata_files import write_h5ad
    from unstir.spatial import simulate

    reference = simulate(9, 200, seed=seed)[1]
    means = reference.to_df().groupby(reference.obs["cell_type"], observed=True).mean()
    gene = (means.loc["Astrocyte"] ** 2 / means.sum()).nlargest(8).index[-1]
    write_h5ad(reference, folder.file("reference.h5ad"))
    for donor, (name, is_treated) in enumerate(_SAMPLES.items(), 1):
        more, higher = (
            {"Oligodendrocyte": 1 + is_treated},
            {("Astrocyte", gene): 1 + 2 * is_treated},
        )
        slide = simulate(225, 200, abundances=more, levels=higher, donor=donor, seed=seed)[0]
        write_h5ad(slide, folder.file(f"{name}.h5ad"))
    slides, cells = _files(folder, ".h5ad"), folder.path / "reference.h5ad"
    return (
        f"oligodendrocytes double, and {gene} triples in astrocytes",
        lambda out: deconvolve(slides, out, reference=cells, labels="cell_type", quiet=True),
    )


def _spectra(folder: OutputFolder, seed: int) -> Study:
    from unstir.factor import simulate

    rng, spectra = np.random.default_rng(seed), simulate(rank=3, seed=seed).components
    amounts = 3000 * rng.lognormal(0, 0.15, (len(_SAMPLES), 3))
    amounts[list(_SAMPLES.values()), 0] *= 2
    # Each sample is measured at twenty places, some of which lack a substance.
    places = np.repeat(amounts, 20, axis=0) * np.tile(
        rng.dirichlet([0.4] * 3, 20), (len(amounts), 1)
    )
    rows = pd.Index([f"spectrum {i + 1}" for i in range(len(places))], name="id")
    table = pd.DataFrame(rng.poisson(places @ spectra.to_numpy()), rows, spectra.columns)
    table.insert(0, "sample", np.repeat(list(_SAMPLES), 20))
    write_table(table, folder.file("spectra.csv"))
    return (
        f"the substance whose highest band is at {spectra.iloc[0].idxmax()} doubles",
        lambda out: factor(folder.path / "spectra.csv", out, quiet=True),
    )


def _runs(folder: OutputFolder, seed: int) -> Study:
    from unstir.gcms import simulate

    rng, base = np.random.default_rng(seed), simulate(12, n_scans=360, seed=seed)
    times = base.compounds["rt_min"]
    apexes = np.interp(times, base.run.minutes, np.arange(360))
    tripled, new = np.argsort(base.compounds["area"].to_numpy())[[-4, -3]]
    for i, (name, is_treated) in enumerate(_SAMPLES.items(), 1):
        areas = base.compounds["area"].to_numpy() * rng.lognormal(rng.normal(0, 0.2), 0.15, 12)
        areas[[tripled, new]] *= [1 + 2 * is_treated, is_treated]
        run = simulate(
            base.spectra, n_scans=360, apexes=apexes + rng.normal(), areas=areas, seed=seed + i
        ).run
        table = pd.DataFrame(run.intensities, pd.Index(run.minutes, name="rt_min"), run.masses)
        write_table(table, folder.file(f"{name}.csv"))
    return (
        f"the compound at {times.iloc[tripled]:.2f} min triples, and one at "
        f"{times.iloc[new]:.2f} min appears",
        lambda out: gcms(_files(folder, ".csv"), out, quiet=True),
    )


def _donors(folder: OutputFolder, seed: int) -> Study:
    from unstir.cytometry import simulate_sample, simulated_cell_types

    for donor, (name, is_treated) in enumerate(_SAMPLES.items()):
        simulate_sample(
            4000,
            abundances={"NK": 1 + is_treated},
            levels={("classical monocyte", "HLA-DR"): 1 + 0.5 * is_treated},
            variation=0.15,
            seed=1000 + len(_SAMPLES) * seed + donor,
        ).write_fcs(folder.file(f"{name}.fcs"))
    write_table(simulated_cell_types(), folder.file("cell_types.csv"))
    types = folder.path / "cell_types.csv"
    return (
        "NK cells double, and classical monocytes have half as much HLA-DR again",
        lambda out: cluster(_files(folder, ".fcs"), out, cell_types=types, quiet=True),
    )

"""A study's events and their labels as AnnData."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from unstir.cytometry.cohort.pooling import Cohort
from unstir.cytometry.model.estimator import PopulationModel
from unstir.engine.parallel.blocks import use_threads

if TYPE_CHECKING:
    from anndata import AnnData


def annotated(model: PopulationModel, cohort: Cohort, most: int | None) -> "AnnData":
    from anndata import AnnData

    drawn, labeller = cohort.table(most), model.labeller()
    with use_threads():
        obs = labeller.table(labeller(drawn.values.to_numpy(), drawn.status.codes))
    names = pd.Categorical(drawn.values.index)
    numbers = [str(number) for number in range(model.n_populations_)]
    obs["population"] = pd.Categorical.from_codes(obs["population"], numbers)
    obs.insert(0, "sample", names)
    obs.insert(1, "event", drawn.rows)
    for heading, cells in cohort.study.sheet.items():
        if heading and heading not in obs:
            obs[str(heading).replace("/", "_")] = pd.Categorical(cells).take(names.codes)
    obs.index = pd.Index(np.asarray(names, object) + ":" + drawn.rows.astype(str).astype(object))
    markers = cohort.panel + cohort.states
    var = pd.DataFrame([asdict(marker.transform) for marker in markers], drawn.values.columns)
    var = var.rename(columns={"kind": "transform"}).assign(
        channel=[marker.channel for marker in markers],
        role=["type"] * len(cohort.panel) + ["state"] * len(cohort.states),
    )
    about = {"populations": model.populations_.set_axis(numbers)}
    return AnnData(drawn.values.to_numpy(), obs, var, uns={"unstir": about})

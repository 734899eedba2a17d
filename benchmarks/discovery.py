"""Drop each common type from the reference, to see if the default warns and --discover finds it.

python benchmarks/discovery.py CASES

It runs on the slides in CASES, on simulated ones, and on slides summed from their reference cells.
"""

import logging
import sys
from collections.abc import Iterator
from logging.handlers import BufferingHandler
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from spatial_accuracy import slides

from unstir.spatial import deconvolve

logging.getLogger("unstir").addHandler(messages := BufferingHandler(10**6))


def summed_from(reference: AnnData, seed: int) -> tuple[AnnData, AnnData]:
    """Half of the cells make 500 spots of five, with gains of SD 0.5; the rest are kept."""
    rng, is_kept = np.random.default_rng(seed), np.arange(reference.n_obs) % 2 == 0
    cells = reference[~is_kept]
    types = pd.get_dummies(cells.obs["cell_type"], dtype=float)
    chances = rng.dirichlet(np.full(types.shape[1], 0.3), 500) @ (types / types.sum()).to_numpy().T
    picks = rng.multinomial(5, chances / chances.sum(axis=1, keepdims=True))
    rates = picks @ cells.X * rng.lognormal(0, 0.5, cells.n_vars)
    slide = AnnData(rng.poisson(rates).astype(np.float32), var=cells.var)
    slide.obsm["truth"] = (picks @ types / 5).set_axis(slide.obs_names)
    return slide, reference[is_kept]


def groups(cases: Path) -> Iterator[tuple[str, str, AnnData, AnnData]]:
    for seed, (name, slide, reference) in enumerate(slides(cases)):
        is_real = "best peer" in slide.uns
        yield "real" if is_real else "simulated", name, slide, reference
        if is_real:
            yield "summed", name, *summed_from(reference, seed)


def trial(slide: AnnData, reference: AnnData, dropped: str | None) -> dict:
    kept = reference[reference.obs["cell_type"] != dropped]
    messages.flush()
    deconvolve(slide, kept, "cell_type")
    warned = any("--discover" in record.getMessage() for record in messages.buffer)
    added = deconvolve(slide, kept, "cell_type", discover=True).proportions.filter(like="Unknown")
    best = added.corrwith(slide.obsm["truth"][dropped]).max() if dropped else np.nan
    return {"warned": warned, "added": added.shape[1], "correlation": best}


rows = []
for group, name, slide, reference in groups(Path(sys.argv[1])):
    means = slide.obsm["truth"].mean()
    for dropped in [None, *means.index[means >= 0.1]]:
        about = {"group": group, "slide": name, "dropped": dropped or "none"}
        rows.append(about | trial(slide, reference, dropped))
table = pd.DataFrame(rows)
print(table.round(2).to_string(index=False))
table = table.assign(trials=1, back=table["correlation"] >= 0.8, added=table["added"] > 0)
is_full = (table["dropped"] == "none").rename("full reference")
print(table.groupby([is_full, "group"])[["trials", "warned", "added", "back"]].sum())

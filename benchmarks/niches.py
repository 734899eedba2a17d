"""Niches: whether one spot changes them, and whether their probabilities are honest.

    python benchmarks/niches.py [FOLDER...]

Each folder holds a deconvolution with positions.
"""

import sys

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from unstir.spatial import find_niches


def planted(seed):
    """Three to five niches as patches, in spots of 1 to 30 cells."""
    rng, n_niches = np.random.default_rng(seed), 3 + seed % 3
    row, column = np.divmod(np.arange(900), 30)
    points = np.column_stack([column + row % 2 / 2, row * 0.866])
    centres = rng.uniform(0, 1, (2 * n_niches, 2)) * points.max(axis=0)
    truth = ((points[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1) % n_niches
    n_cells, contrast = [(1, 0.8), (2, 0.6), (4, 0.5), (8, 0.4), (30, 0.3)][seed % 5]
    make_up = contrast * np.eye(6)[truth] + (1 - contrast) / 6
    return rng.multinomial(n_cells, make_up) / n_cells, points, pd.Series(truth)


def calibration(seeds):
    outcomes, n_right = [], 0
    for seed in seeds:
        shares, points, truth = planted(seed)
        labels = find_niches(shares, coordinates=points).labels.reset_index(drop=True)
        meant = truth.groupby(labels["niche"], observed=True).transform(lambda x: x.mode()[0])
        outcomes.append(labels.assign(right=meant == truth)[["probability", "right"]])
        n_right += labels["niche"].nunique() == truth.nunique()
    table = pd.concat(outcomes)
    bands = pd.cut(table["probability"], [0, 0.6, 0.8, 0.9, 0.99, 1.01])
    print(f"The planted number in {n_right} of {len(seeds)}")
    print(table.mean().round(3).to_dict())
    print(table.groupby(bands, observed=True).mean().round(2).rename_axis(None))


def stability(folder):
    from anndata import read_h5ad

    saved = read_h5ad(f"{folder}/deconvolution.h5ad")
    table = saved.to_df().assign(x=saved.obsm["spatial"][:, 0], y=saved.obsm["spatial"][:, 1])
    first, rng = find_niches(table).labels["niche"], np.random.default_rng(1)
    twin, lost = (table.iloc[[i]] for i in rng.integers(len(table), size=2))
    for changed in (
        pd.concat([table, twin.rename(index="{} again".format)]),
        table.drop(lost.index),
    ):
        found = find_niches(changed).labels["niche"]
        both = first.index.intersection(found.index)
        agreement = adjusted_rand_score(first[both].cat.codes, found[both].cat.codes)
        yield found.nunique() != first.nunique(), agreement


calibration(range(100, 120))
if changes := [change for folder in sys.argv[1:] for change in stability(folder)]:
    flips, agreements = np.array(changes).T
    print(
        f"One spot more or less changed the number in {flips.sum():.0f} of {len(flips)};", end=" "
    )
    print(f"mean ARI {agreements.mean():.3f}")

"""A slide with a known answer, and a reference from another platform."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import sparse

from unstir.engine.arrays import Array
from unstir.engine.row_solver.rows import proportions_of

if TYPE_CHECKING:
    from anndata import AnnData

_NAMES = ["Neuron A", "Neuron B", "Astrocyte", "Oligodendrocyte", "Microglia", "Endothelial"]


def simulate(
    n_spots: int = 1500,
    n_genes: int = 400,
    n_types: int = 6,
    *,
    cells_per_spot: float = 6,
    counts_per_cell: float = 150,
    cells_per_type: int = 100,
    platform_effect: float = 0.6,
    abundances: Mapping[str, float] | None = None,
    levels: Mapping[tuple[str, str], float] | None = None,
    donor: int = 0,
    seed: int = 0,
) -> tuple["AnnData", "AnnData"]:
    """Simulate a hexagonal slide of layered tissue. The first two types are closely related.

    Parameters
    ----------
    n_spots, n_genes, n_types
    cells_per_spot, counts_per_cell
        Their means on the slide. The reference's cells have five times the counts.
    cells_per_type
        In the reference.
    platform_effect
        The standard deviation of the genes' log gains; each type's profile also shifts by a
        quarter of that.
    abundances, levels
        Factors on some types' numbers, {"Microglia": 2}, and on a gene's expression in one type
        of the slide, {("Astrocyte", "Gene7"): 3}.
    donor
        Donors from 1 on share the seed's types, and vary in their numbers and in every gene.
    seed

    Returns
    -------
    slide
        With `obsm["spatial"]`, the true shares of cells in `obsm["truth"]`, and `obs["n_cells"]`.
    reference
        With `obs["cell_type"]`.
    """
    from anndata import AnnData

    rng = np.random.default_rng(seed)
    names = [*_NAMES, *(f"Type {k + 1}" for k in range(len(_NAMES), n_types))][:n_types]
    genes = pd.DataFrame(index=[f"Gene{g + 1}" for g in range(n_genes)])
    means = _type_means(rng, n_types, n_genes) * counts_per_cell
    shift = rng.normal(0, 1, n_genes) + rng.normal(0, 0.25, means.shape)
    seen = proportions_of(means * np.exp(platform_effect * shift)) * means.sum(
        axis=1, keepdims=True
    )

    points = _hexagonal(n_spots)
    n_cells = 1 + rng.poisson(cells_per_spot - 1, n_spots)
    tissue = _tissue(rng, points, n_types)
    if donor:
        rng = np.random.default_rng([seed, donor])
        tissue = proportions_of(tissue * rng.lognormal(0, 0.12, n_types))
        seen *= rng.lognormal(0, 0.1, n_genes)
    if abundances:
        tissue = proportions_of(tissue * [abundances.get(name, 1) for name in names])
    for (name, gene), factor in (levels or {}).items():
        seen[names.index(name), genes.index.get_loc(gene)] *= factor
    cells = rng.multinomial(n_cells, tissue)
    spots = pd.DataFrame({"n_cells": n_cells}, [f"spot{i + 1}" for i in range(n_spots)])
    slide = AnnData(_counts(rng, cells, seen), spots, genes.copy())
    slide.obsm["spatial"] = 100 * points
    slide.obsm["truth"] = pd.DataFrame(proportions_of(cells), spots.index, names)[sorted(names)]

    type_of = np.repeat(np.arange(n_types), cells_per_type)
    labels = pd.Categorical(np.array(names)[type_of])
    about = pd.DataFrame({"cell_type": labels}, [f"cell{i + 1}" for i in range(len(type_of))])
    return slide, AnnData(_counts(rng, np.eye(n_types)[type_of], 5 * means), about, genes)


def _type_means(rng: np.random.Generator, n_types: int, n_genes: int) -> Array:
    is_marker = rng.random((n_types, n_genes)) < 0.08
    folds = rng.normal(0, 0.4, is_marker.shape) + is_marker * rng.gamma(4, 0.5, is_marker.shape)
    folds[1] = 0.6 * folds[0] + 0.4 * folds[1]
    profiles = proportions_of(np.exp(rng.normal(0, 1, n_genes) + folds))
    return np.asarray(profiles * rng.lognormal(0, 0.25, (n_types, 1)))


def _hexagonal(n_spots: int) -> Array:
    row, column = np.divmod(np.arange(n_spots), max(round(np.sqrt(n_spots)), 1))
    return np.column_stack([column + row % 2 / 2, row * np.sqrt(3) / 2])


def _tissue(rng: np.random.Generator, points: Array, n_types: int) -> Array:
    """Curved layers for two thirds of the types, and scattered patches for the rest."""
    x, y = (points / (points.max() + 1)).T
    height = (y + 0.12 * np.sin(5 * x) + 0.2 * x) / 1.1
    n_layers = -(-2 * n_types // 3)
    layers = np.exp(-(((height[:, None] * n_layers - np.arange(n_layers) - 0.5) / 0.6) ** 2))
    waves = rng.normal(0, 9, (3, n_types - n_layers))
    patches = np.sin(np.outer(x, waves[0]) + waves[2]) * np.sin(np.outer(y, waves[1]) + waves[2])
    return proportions_of(np.hstack([layers + 0.01, 0.5 * np.maximum(patches, 0.2) ** 3]))


def _counts(rng: np.random.Generator, cells: Array, means: Array) -> sparse.csr_array:
    """Cells vary in size, and genes vary between cells; both average out over many cells."""
    blocks = []
    for start in range(0, len(cells), 2000):
        block = cells[start : start + 2000]
        steadiness = 3 * block.sum(axis=1, keepdims=True)
        mean = rng.gamma(6 * block, 1 / 6) @ means
        rate = mean * rng.gamma(steadiness, 1 / steadiness, mean.shape)
        blocks.append(sparse.csr_array(rng.poisson(rate).astype(np.float32)))
    return sparse.vstack(blocks, format="csr")

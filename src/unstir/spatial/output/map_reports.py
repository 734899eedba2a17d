"""The reports of the steps that follow a deconvolution."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import pandas as pd
from matplotlib.axes import Axes

from unstir.report.page import Page
from unstir.report.style import panels, plain
from unstir.spatial import map_plots
from unstir.spatial.plots.maps import SpotMap

if TYPE_CHECKING:
    from unstir.spatial.downstream.imputation import Imputation
    from unstir.spatial.downstream.niches import Niches

_MOST_MAPS = 24


def _add_maps(
    page: Page, maps: Sequence[Callable[[Axes], object]], aspect: float, description: str
) -> None:
    figure, axes = panels(len(maps), 4, (3, 3 * aspect + 0.5), layout=None)
    figure.subplots_adjust(
        0.005, 0.005, 0.995, 1 - 0.45 / figure.get_figheight(), 0.04, 0.2 / aspect
    )
    for draw, ax in zip(maps, axes, strict=True):
        draw(ax)
    page.figure(figure, description, dpi=90)


def _map(where: SpotMap, values: pd.Series, top: float, label: str) -> Callable[[Axes], object]:
    return lambda ax: map_plots.shaded(where, values, top, f"{plain(values.name, 26)}\n{label}", ax)


def imputation_page(result: Imputation, name: str) -> Page:
    before, grid = result.spots.proportions, map_plots.grid_layout(result)
    spots = map_plots.spot_layout(result.spots)
    apart = "" if result.spacing is None else f", {result.spacing:.4g} apart"
    page = Page(
        f"Finer maps of {name}",
        f"{len(before):,} spots became {len(result.points):,} points{apart}. "
        "The maps are smooth estimates; they show no detail that the spots did not measure.",
    )
    page.section("Before and after", "The most abundant types. Each pair shares its colour scale.")
    maps = []
    for cell_type in before.mean().nlargest(_MOST_MAPS // 2).index:
        top = max(float(before[cell_type].quantile(0.998)), 0.1)
        maps.append(_map(spots, before[cell_type], top, f"spots, 0 to {top:.0%}"))
        maps.append(_map(grid, result.proportions[cell_type], top, "imputed"))
    _add_maps(page, maps, grid.aspect, "Each type before and after imputation")
    if result.expression is not None:
        page.section("Genes", "The most variable of the imputed genes, as shares of the counts.")
        few = result.expression[:: len(result.expression) // 2000 + 1]
        tops = few[(few.var() / (few.mean() + 1e-12)).nlargest(8).index].max()
        maps = [_map(grid, result.expression[g], top, f"0 to {top:.2%}") for g, top in tops.items()]
        _add_maps(page, maps, grid.aspect, "Imputed expression")
    page.section(
        "Accuracy on spots left out",
        "Each spot was predicted from the others, with the bandwidth that does so best. R² is 0 "
        "where the map is no better than the section's mean. It is measured against the spots' "
        "estimated proportions, so it flatters those that were smoothed.",
    )
    table = result.accuracy.round(3).assign(bandwidth=result.bandwidths)
    names = ["Error (RMSE)", "Error of the mean", "R²", "Bandwidth"]
    page.table(table.set_axis(names, axis=1).rename_axis("Type"))
    if result.gene_accuracy is not None:
        median = result.gene_accuracy["correlation"].median()
        page.facts({"Median correlation of a gene's predicted and observed shares": median})
    return page


def niches_page(result: Niches, name: str) -> Page:
    n_niches, n_types = result.make_up.shape
    page = Page(f"Niches of {name}", f"Groups of spots with like neighbourhoods: {n_niches}.")
    page.section("Map")
    aspect = map_plots.spot_layout(result.spots).aspect
    figure, (ax,) = panels(size=(10, max(min(7 * aspect, 6), 3)), layout=None)
    ax.set_position((0, 0.01, 0.74, 0.98))
    map_plots.niche_map(result, ax)
    page.figure(figure, "Map of the niches")

    page.section("Make-up")
    main = [
        ", ".join(f"{t} {x:.0%}" for t, x in row.nlargest(3).items())
        for _, row in result.make_up.iterrows()
    ]
    sizes = result.labels["niche"].value_counts(sort=False).to_numpy()
    sure = result.labels.groupby("niche", observed=False)["probability"].mean().to_numpy(float)
    columns = {"Spots": sizes, "Mean probability": sure.round(2), "Main types": main}
    page.table(pd.DataFrame(columns, result.make_up.index))
    side = min(3 + 0.22 * n_types, 12)
    figure, (ax,) = panels(size=(side + 1, 2.4 + 0.25 * n_niches))
    map_plots.niche_make_up(result, ax)
    page.figure(figure, "Mean proportions in each niche")

    page.section("Types that occur together", "Red pairs are neighbours more often than by chance.")
    figure, (ax,) = panels(size=(side + 1.3, side))
    map_plots.types_together(result, ax)
    page.figure(figure, "Co-occurrence of types")
    if len(result.tuning) > 1:
        page.section("Number of niches", "On a flat curve, neighbouring numbers are as good.")
        figure, (ax,) = panels(size=(4.6, 3))
        map_plots.niche_number(result, ax)
        page.figure(figure, "ICL against the number of niches")
    return page


def expression_page(split: pd.DataFrame, name: str) -> Page:
    page = Page(f"Expression by cell type in {name}", "Each spot's counts, shared among its types.")
    genes, types = (split.columns.unique(level) for level in (0, 1))
    totals = pd.DataFrame(split.sum().to_numpy(float).reshape(len(genes), -1), genes, types)[:500]
    rest = f" These are the first 500 of {len(genes):,} genes." if len(genes) > 500 else ""
    page.section("Where each gene comes from", f"Percentages of its counts on the slide.{rest}")
    page.table((100 * totals.div(totals.sum(axis=1), axis=0)).round(1).rename_axis("Gene"))
    return page

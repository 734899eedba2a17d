"""The tables and the page that `cluster` and `assign` write."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from unstir.cytometry import plots
from unstir.cytometry.abundance import Abundance
from unstir.cytometry.cohort import Cohort
from unstir.cytometry.model import PopulationModel
from unstir.cytometry.tiles import tiles_size
from unstir.report.page import Page
from unstir.report.style import panels

_PROFILES_PER_ROW = 24
_MOST_SCATTERS = 4


def population_table(model: PopulationModel, abundance: Abundance) -> pd.DataFrame:
    """Names, counts over all samples, and each marker's fitted mean."""
    counts = abundance.counts.sum()
    table = model.populations_.drop(columns="share")
    table["events"], table["percent"] = counts, 100 * counts / counts.sum()
    return table.join(model.means_.astype(np.float32).add_prefix("mean "))


def build_page(
    model: PopulationModel, cohort: Cohort, abundance: Abundance, events: pd.DataFrame
) -> Page:
    """`events` are a few from each sample, for the plots."""
    k, d, n = model.n_populations_, len(model.markers_), len(cohort.samples)
    page = Page(
        "Cell populations",
        f"{_counted(k, 'population')} among {_counted(cohort.n_events, 'event')} "
        f"of {_counted(n, 'sample')}, on {_counted(d, 'marker')}.",
    )

    def draw(plot: Callable[..., object], size: tuple[float, float], description: str) -> None:
        figure, (ax,) = panels(size=size)
        plot(model, ax=ax)
        page.figure(figure, description, dpi=90)

    page.section(
        "Populations",
        "A phenotype says on which side of each marker's cutoff the population's mean lies. "
        "Two populations with one phenotype differ in degree.",
    )
    page.table(population_table(model, abundance).iloc[:, :-d])
    page.text("Mean expression. The tree shows which populations would merge next.")
    draw(plots.heat_map, plots.heat_map_size(model), "Mean of each marker in each population")

    page.section("Samples", "Unusual events lie where only 2% of the fitted events did.")
    size = plots.abundance_size(model, n)
    draw(partial(plots.abundance, counts=abundance.counts), size, "Populations in each sample")
    compensation = [sample.compensation for sample in cohort.samples.values()]
    page.table(abundance.quality.assign(compensation=compensation))
    if cohort.unusable:
        page.text("These files were left out.")
        page.table(pd.Series(cohort.unusable).rename_axis("sample").to_frame("cause"))

    page.section(
        "Markers",
        "The fitted density (grey, on a square-root scale), its mixture (dashed) and its cutoffs "
        "(red), with a line for each of the first twenty samples. Samples should agree on where "
        "the peaks are.",
    )
    width, height = tiles_size(d, plots.DENSITY_ASPECT)
    size = (max(width, 12 * (n > 1)), height + 0.25 * -(-min(n, 20) // 5))
    draw(partial(plots.marker_densities, events=events), size, "Density of each marker")
    page.table(_marker_table(model))
    for reason in dict.fromkeys(cohort.left_out.values()):
        names = [name for name, why in cohort.left_out.items() if why == reason]
        page.text(f"Left out ({reason}): {', '.join(names)}.")

    if pairs := _telling_pairs(model):
        page.section("Events", "The markers that vary most, in the colours of the sample bars.")
        figure, axes = panels(len(pairs), len(pairs), (3, 3))
        for ax, (x, y) in zip(axes, pairs, strict=True):
            plots.scatter(model, events, x, y, ax)
        page.figure(figure, "Events on pairs of markers", dpi=90)

    page.section("Map", "Similar populations lie close together; larger dots hold more events.")
    draw(plots.population_map, (8, 5), "Map of the populations")
    page.text("The same map by marker, from dark for low to yellow for high.")
    draw(plots.marker_maps, tiles_size(d, plots.MAP_ASPECT), "The map by each marker")

    page.section("Profiles", "Mean and SD of each marker; orange bars end above its cutoff.")
    for part in np.array_split(np.arange(k), -(-k // _PROFILES_PER_ROW)):
        size = plots.profiles_size(model, len(part))
        draw(partial(plots.profiles, populations=list(part)), size, "Profile of each population")
    return page


def _counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def _marker_table(model: PopulationModel) -> pd.DataFrame:
    columns = {
        "channel": [marker.channel for marker in model.panel_],
        "transform": [str(marker.transform) for marker in model.panel_],
        "cutoffs": [", ".join(f"{c:.4g}" for c in cutoffs) for cutoffs in model.cutoffs_.values()],
    }
    return pd.DataFrame(columns, pd.Index(model.markers_, name="marker"))


def _telling_pairs(model: PopulationModel) -> list[tuple[str, str]]:
    spreads = (model.means_ / model.learned_.scaling.unit).std(ddof=0)
    names = list(spreads.sort_values(ascending=False, kind="stable").index[: 2 * _MOST_SCATTERS])
    return list(zip(names[::2], [*names[1::2], names[0]], strict=False)) if names[1:] else []

"""The page that `cluster` and `assign` write."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from unstir.cytometry import plots
from unstir.cytometry.abundance import Abundance, population_table
from unstir.cytometry.cleanup.gates import GATED
from unstir.cytometry.cohort.pooling import Cohort
from unstir.cytometry.model.estimator import PopulationModel
from unstir.cytometry.model.naming import phenotype
from unstir.cytometry.plots.cleanup import GATE_ASPECT, drawn_gates
from unstir.cytometry.plots.populations import DENSITY_ASPECT, MAP_ASPECT, PLOTTED_EVENTS
from unstir.cytometry.plots.short_names import telling_parts
from unstir.cytometry.plots.tiles import tiles_size
from unstir.report.page import Page
from unstir.report.style import panels

_DPI = 90
_PROFILES_PER_ROW = 24
_MOST_SCATTERS = _MOST_GATED = 4
_MOST_SPELT_OUT = 16  # markers; on a wider panel, the page lists only those that are present
_MOST_LISTED = 2000  # samples


def build_page(model: PopulationModel, cohort: Cohort, abundance: Abundance) -> Page:
    k, d, n = model.n_populations_, len(model.markers_), len(cohort.samples)
    kept = int(abundance.counts.to_numpy().sum())
    page = Page(
        "Cell populations",
        f"{_counted(k, 'population')} among {_counted(kept, 'event')} "
        + f"kept of the {cohort.n_events:,} " * (kept < cohort.n_events)
        + f"of {_counted(n, 'sample')}, on {_counted(d, 'marker')}.",
    )
    events = cohort.cells(PLOTTED_EVENTS)
    _add_populations(page, model, abundance)
    _add_cleanup(page, cohort, abundance)
    _add_samples(page, model, cohort, abundance)
    _add_markers(page, model, cohort, events)
    _add_events(page, model, events)
    _add_maps(page, model)
    _add_profiles(page, model)
    return page


@contextmanager
def _figure(page: Page, size: tuple[float, float], description: str) -> Iterator[Axes]:
    figure, (ax,) = panels(size=size)
    yield ax
    page.figure(figure, description, dpi=_DPI)


def _add_populations(page: Page, model: PopulationModel, abundance: Abundance) -> None:
    is_wide = len(model.markers_) > _MOST_SPELT_OUT
    page.section(
        "Populations",
        "A phenotype says on which side of each marker's cutoff the population's mean lies. "
        "Two populations with one phenotype differ in degree."
        + " Negative markers are listed only in populations.csv."
        * is_wide,
    )
    names, hidden = telling_parts(model.markers_, 10), "lo" if is_wide else ""
    phenotypes = [
        phenotype(
            {n: level for n, level in zip(names, row.values(), strict=True) if level != hidden}
        )
        for row in model.marker_levels()
    ]
    table = population_table(model, abundance).iloc[:, : -len(names) - abundance.medians.shape[1]]
    page.table(table.assign(phenotype=phenotypes))
    page.text("Mean expression. The tree shows which populations would merge next.")
    with _figure(page, plots.heat_map_size(model), "Mean of each marker in each population") as ax:
        plots.heat_map(model, ax)
    if abundance.cell_types is not None:
        page.text("Cell types over all samples. A type includes those within it.")
        by_type = abundance.cell_types.groupby("cell_type", sort=False)
        types = by_type.agg({"parent": "first", "events": "sum"})
        above = types["parent"].map(types["events"]).fillna(abundance.counts.to_numpy().sum())
        page.table(types.assign(**{"percent of parent": 100 * types["events"] / above}))


def _add_cleanup(page: Page, cohort: Cohort, abundance: Abundance) -> None:
    if not cohort.recipe.cleanup or not any(
        file.file or own.gates for file, own in cohort.gates.items()
    ):
        return
    removed = abundance.quality[GATED].sum()
    found = ", ".join(f"{count:,} {status}" for status, count in removed.items() if count)
    page.section(
        "Cleanup",
        f"Removed: {found or 'nothing'}. To move a gate or turn it off, add for example "
        "--gate debris=30000 or --gate dead=off.",
    )
    # Of the files that share their gates, the one that loses most; and any with unstable flow.
    losses = abundance.quality[GATED].sum(axis=1) / abundance.quality["events"]
    examples: dict[object, str] = {}
    for name in losses.sort_values(ascending=False, kind="stable").index:
        own = cohort.gates[cohort.samples[name]]
        if drawn_gates(cohort, name):
            examples.setdefault((own.group, bool(own.unstable)), name)
    for name in list(examples.values())[:_MOST_GATED]:
        page.text(f"The gates in {name}, which loses {losses[name]:.0%}. Red events are removed.")
        size = tiles_size(len(drawn_gates(cohort, name)), GATE_ASPECT)
        with _figure(page, size, "The gates of the cleanup") as ax:
            plots.gates(cohort, name, ax)


def _add_samples(page: Page, model: PopulationModel, cohort: Cohort, abundance: Abundance) -> None:
    page.section("Samples", "Unusual events lie where only 2% of the fitted events did.")
    compensation = [sample.compensation for sample in cohort.samples.values()]
    if len(compensation) > _MOST_LISTED:
        page.text(f"The first {_MOST_LISTED:,} are shown; counts.csv has all.")
    counts = abundance.counts[:_MOST_LISTED]
    with _figure(page, plots.abundance_size(model, len(counts)), "Populations by sample") as ax:
        plots.abundance(model, counts, ax)
    idle = [status for status in GATED if not abundance.quality[status].any()]
    page.table(
        abundance.quality.drop(columns=idle).assign(compensation=compensation)[:_MOST_LISTED]
    )
    if cohort.unusable:
        page.text("These files were left out.")
        page.table(pd.Series(cohort.unusable).rename_axis("sample").to_frame("cause"))


def _add_markers(page: Page, model: PopulationModel, cohort: Cohort, events: pd.DataFrame) -> None:
    page.section(
        "Markers",
        "The fitted density (grey, on a square-root scale), its mixture (dashed) and its cutoffs "
        "(red), with a line for each of the first twenty samples. Samples should agree on where "
        "the peaks are.",
    )
    n, (width, height) = len(cohort.samples), tiles_size(len(model.markers_), DENSITY_ASPECT)
    size = (max(width, 12 * (n > 1)), height + 0.25 * -(-min(n, 20) // 5))
    with _figure(page, size, "Density of each marker") as ax:
        plots.marker_densities(model, events, ax)
    page.table(_marker_table(model))
    if batches := cohort.recipe.batches:
        page.text(
            f"The batches of {batches.column!r} were aligned, and are shown so. Each marker was "
            "moved by up to this much."
        )
        most = {
            name or "new": own[np.abs(own).argmax(axis=0), range(own.shape[1])].round(2)
            for name, own in batches.shifts.items()
        }
        page.table(pd.DataFrame(most, _marker_table(model).index))
    left_out = cohort.left_out
    for reason in dict.fromkeys(left_out.values()):
        names = [name for name, why in left_out.items() if why == reason]
        page.text(f"Left out ({reason}): {', '.join(names)}.")


def _add_events(page: Page, model: PopulationModel, events: pd.DataFrame) -> None:
    if pairs := _telling_pairs(model):
        page.section("Events", "The markers that vary most, in the colours of the sample bars.")
        figure, axes = panels(len(pairs), len(pairs), (3, 3))
        for ax, (x, y) in zip(axes, pairs, strict=True):
            plots.scatter(model, events, x, y, ax)
        page.figure(figure, "Events on pairs of markers", dpi=_DPI)
        page.text(
            "An embedding of some events, by population and by sample. Its distances mean little."
        )
        with _figure(page, (12, 5), "An embedding of the events") as ax:
            plots.event_map(model, events, ax)


def _add_maps(page: Page, model: PopulationModel) -> None:
    page.section("Map", "Similar populations lie close together; larger dots hold more events.")
    side = 5 if model.n_populations_ <= 25 else 7
    with _figure(page, (side + 3, side), "Map of the populations") as ax:
        plots.population_map(model, ax)
    page.text("The same map by marker, from dark for low to yellow for high.")
    size = tiles_size(len(model.markers_), MAP_ASPECT)
    with _figure(page, size, "The map by each marker") as ax:
        plots.marker_maps(model, ax)


def _add_profiles(page: Page, model: PopulationModel) -> None:
    page.section("Profiles", "Mean and SD of each marker; orange bars end above its cutoff.")
    k = model.n_populations_
    for part in np.array_split(np.arange(k), -(-k // _PROFILES_PER_ROW)):
        with _figure(page, plots.profiles_size(model, len(part)), "Populations' profiles") as ax:
            plots.profiles(model, list(part), ax)


def _counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def _marker_table(model: PopulationModel) -> pd.DataFrame:
    markers, cutoffs = model.panel_ + model.recipe_.states, model.cutoffs_
    columns = {
        "role": ["type"] * len(model.panel_) + ["state"] * len(model.recipe_.states),
        "channel": [marker.channel for marker in markers],
        "transform": [str(marker.transform) for marker in markers],
        "cutoffs": [", ".join(f"{c:.4g}" for c in cutoffs.get(m.name, ())) for m in markers],
    }
    return pd.DataFrame(columns, pd.Index([marker.name for marker in markers], name="marker"))


def _telling_pairs(model: PopulationModel) -> list[tuple[str, str]]:
    spreads = (model.means_ / model.learned_.scaling.unit).std(ddof=0)
    names = list(spreads.sort_values(ascending=False, kind="stable").index[: 2 * _MOST_SCATTERS])
    return list(zip(names[::2], [*names[1::2], names[0]], strict=False)) if names[1:] else []

"""The report of a deconvolution."""

from __future__ import annotations

from typing import TYPE_CHECKING

from unstir.report.page import Page
from unstir.report.style import MOST_COLOURS, panels
from unstir.spatial import plots

if TYPE_CHECKING:
    from unstir.spatial.result import Deconvolution

_MOST_MAPS = 60


def deconvolution_page(result: Deconvolution, slide_name: str) -> Page:
    (n_spots, n_types), chosen = result.proportions.shape, result.chosen
    genes = f"from {chosen['genes_used']:,} of {chosen['shared_genes']:,}"
    if chosen["has_reference"]:
        page = Page(
            f"Cell types in {slide_name}",
            f"{n_spots:,} spots and {n_types} cell types, {genes} shared genes. "
            f"Proportions are shares of a spot's {result.share_of}.",
        )
    else:
        page = Page(
            f"Parts of {slide_name}",
            f"{n_spots:,} spots and {n_types} parts, {genes} genes. With no reference, a part is "
            "a pattern of expression, which may be one cell type or several that occur together.",
        )
    if "fitted_alone" in chosen:
        page.section(
            "A model for each slide",
            "The slides differ by more than their mixtures of types, as tumours of different "
            "patients do, so each was fitted alone. Profiles and settings here are their averages.",
        )
    _add_doubts(page, result)
    if plots.has_map(result):
        _add_maps(page, result)
    _add_types(page, result)
    _add_quality(page, result)
    _add_tuning(page, result)
    if result.cvae is not None:
        _add_cvae(page, result)
    return page


def _add_doubts(page: Page, result: Deconvolution) -> None:
    if "doubts" not in result.types or (doubted := result.types.query("doubts != ''")).empty:
        return
    page.section(
        "Types to distrust",
        "Where types are hard to tell apart, their sum is surer than each. A type whose markers "
        "do not vary together may be absent, or the same in every spot.",
    )
    share = (100 * doubted["mean_proportion"]).round(1)
    page.table(
        doubted[[]]
        .assign(**{"Mean share (%)": share, "Why": doubted["doubts"]})
        .rename_axis("Type")
    )


def _add_maps(page: Page, result: Deconvolution) -> None:
    aspect, n_types = plots.spot_map(result).aspect, len(result.types)
    page.section("Dominant type", "The most abundant type in each spot.")
    height = max(min(7 * aspect, 6), 0.21 * min(n_types, MOST_COLOURS + 1) + 0.4)
    figure, (ax,) = panels(size=(10, height), layout=None)
    ax.set_position((0, 0.01, 0.74, 0.98))
    plots.dominant_type(result, ax)
    page.figure(figure, "Map of the dominant type")

    shown = result.types["mean_proportion"].nlargest(_MOST_MAPS).index.sort_values()
    is_paired = result.marker_shares is not None
    page.section(
        "Each type",
        "Dark is absent; yellow is the top of the range in the title."
        + " Beside each type are its markers as observed; the two maps should agree." * is_paired
        + f" These are the {_MOST_MAPS} most abundant types." * (n_types > _MOST_MAPS),
    )
    columns = 3 if n_types in (3, 5, 6, 9) or aspect < 0.6 else 4 if n_types <= 24 else 5
    columns = (4 if n_types <= 8 or aspect < 0.6 else 6) if is_paired else columns
    width, n_maps = 12 / columns, len(shown) * (1 + is_paired)
    # Fixed margins: a layout engine would take longer than the whole fit.
    figure, axes = panels(n_maps, columns, (width, width * aspect + 0.5), layout=None)
    top = 1 - 0.45 / figure.get_figheight()
    figure.subplots_adjust(0.005, 0.005, 0.995, top, 0.04, 0.55 / (width * aspect))
    free = iter(axes)
    for name in shown:
        plots.proportion(result, name, next(free), colorbar=False)
        if is_paired:
            plots.observed_markers(result, name, next(free))
    page.figure(figure, "A map of each type's proportion", dpi=90)


def _add_types(page: Page, result: Deconvolution) -> None:
    page.section(
        "Types and markers",
        "Cell size is the counts in a cell of the type, relative to the median type. Check "
        "that the markers are the ones you expect.",
    )
    table = result.types.drop(columns=["group", "doubts"], errors="ignore").assign(
        reference_cells=result.types["reference_cells"].astype("Int64"),
        cell_size=result.types["cell_size"].round(2),
        mean_proportion=(100 * result.types["mean_proportion"]).round(1),
    )
    table.insert(3, "present", (100 * result.presence.mean()).astype(float).round(1))
    names = ["Reference cells", "Cell size", "Mean share (%)", "Present in spots (%)", "Markers"]
    page.table(table.set_axis(names, axis=1).dropna(axis=1, how="all").rename_axis("Type"))
    if len(table) <= _MOST_MAPS:
        figure, (ax,) = panels(size=(12, 1.6 + 0.22 * len(table)))
        plots.markers(result, max(1, min(6, 60 // len(table))), ax)
        page.figure(figure, "Heat map of marker genes by type")


def _add_quality(page: Page, result: Deconvolution) -> None:
    page.section(
        "Fit quality",
        "Misfit compares a spot's residuals with the slide's noise. A patch of high misfit "
        "suggests a type that the reference lacks.",
    )
    aspect = plots.spot_map(result).aspect if plots.has_map(result) else 0.6
    figure, axes = panels(2, 2, (5.5, min(4.4 * aspect, 5) + 0.5))
    for ax, column in zip(axes, ("misfit", "counts"), strict=True):
        plots.fit_quality(result, column, ax)
    page.figure(figure, "Misfit and counts in each spot")


def _add_tuning(page: Page, result: Deconvolution) -> None:
    page.section(
        "Tuning",
        "SDePER's estimator: selection is its lambda_r, and smoothing its lambda_g. Unless it was "
        "given, each is the strength that predicts held-out genes best."
        if result.is_sdeper
        else "Unless it was given, selection is the strength that predicts held-out genes best, "
        "and smoothing the weakest within its noise, or off unless neighbours predict a spot "
        "better than the slide's average does.",
    )
    chosen = result.chosen
    page.facts(
        {
            "Strength of selection": chosen["selection"],
            "Strength of smoothing": chosen["smoothing"],
            "Pairs of neighbours": chosen["edges"],
            "Platform effect (SD of log gains)": chosen["platform_spread"],
            "Noise beyond counting (sigma)": chosen["sigma"],
            "Spots without usable counts": chosen["spots_without_counts"],
            "Converged": chosen["converged"],
        }
    )
    if result.tuning:
        figure, axes = panels(len(result.tuning), 2, (4.6, 3))
        for ax, strength in zip(axes, result.tuning, strict=True):
            plots.tuning(result, strength, ax)
        page.figure(figure, "Held-out loss against each strength")


def _add_cvae(page: Page, result: Deconvolution) -> None:
    page.section(
        "Autoencoder",
        "In the latent space, the slide's spots should lie among the pseudo-spots made from the "
        "reference; a cloud of their own is something that the reference cannot make. Profiles "
        "off the diagonal were changed by the network.",
    )
    figure, (platforms, types) = panels(2, 2, (6, 3.8))
    plots.cvae_latent(result, False, platforms)
    plots.cvae_latent(result, True, types)
    page.figure(figure, "The latent space, by platform and by main type")
    figure, (loss, profiles, guess) = panels(3, 3, (4, 3.3))
    plots.cvae_training(result, loss)
    plots.cvae_profiles(result, profiles)
    plots.cvae_guess(result, guess)
    page.figure(figure, "Training loss, decoded profiles and starting guesses")

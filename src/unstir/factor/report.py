"""The report of a factorisation."""

import numpy as np

from unstir.engine.matrices.passes import evenly_spaced
from unstir.factor import plots
from unstir.factor.catalogue import NAMING
from unstir.factor.result import Factorisation
from unstir.report.page import Page
from unstir.report.style import panels, plain

_MOST_DRAWN = 48
_NOISES = {
    "gaussian": "the same at every level; the dispersion is its variance",
    "poisson": "that of counting: the variance equals the mean",
    "quasipoisson": "that of counts times a gain: the variance is dispersion x mean",
    "negative_binomial": "that of overdispersed counts: the variance is mean + dispersion x mean²",
    "poisson_lognormal": "that of counts whose log rate scatters by the dispersion",
    "gamma": "in proportion to the mean: the variance is dispersion x mean²",
    "inverse_gaussian": "steep in the mean: the variance is dispersion x mean³",
    "binomial": "that of successes and failures",
}


def build_report(result: Factorisation) -> Page:
    name = result.samples.paths[0].name if result.samples.paths else "the matrix"
    model, (n_rows, n_columns) = result.model, result.matrix.values.shape
    rank = model.n_components_
    page = Page(
        f"Components of {name}",
        f"{rank} component{'s' * (rank > 1)} in {n_rows:,} rows and {n_columns:,} columns. "
        f"{_minor(result)}The noise is taken to be {_NOISES[model.family_]}.",
    )
    rank_is = "chosen" if model.n_components is None else "given"
    noise_is = "chosen" if model.family == "auto" else "given"
    page.facts(
        {
            f"Rank ({rank_is})": rank,
            f"Noise ({noise_is})": model.family_.replace("_", " "),
            "Minor components left out": model.n_minor_,
            "Dispersion": model.dispersion_,
            "Price of a component": model.component_penalty_,
            "Sweeps": model.n_iter_,
            "Converged": model.converged_,
        }
    )
    _components(page, result)
    _weights(page, result)
    _evidence(page, result)
    _survey(page, result)
    _q(page, result)
    _residuals(page, result)
    return page


def _minor(result: Factorisation) -> str:
    model = result.model
    if model.rank_rule_ != "gap" or model.minor or not model.n_minor_:
        return ""
    return f"These are the main parts; --minor adds the {model.n_minor_} minor ones below them. "


def _components(page: Page, result: Factorisation) -> None:
    names = result.components.index[:_MOST_DRAWN]
    page.section(
        "Components",
        "Each with its share of the signal. A grey band holds the shapes that would fit as well."
        + f" The first {_MOST_DRAWN} are drawn." * (len(result.components) > _MOST_DRAWN),
    )
    columns = 2 if len(names) <= 12 else 3
    figure, axes = panels(len(names), columns, (11 / columns, 1.5), layout=None)
    margin = 0.3 / figure.get_figheight()
    figure.subplots_adjust(0.03, margin, 0.97, 1 - margin, 0.15, 0.65)
    for name, ax in zip(names, axes, strict=True):
        plots.plot_component(result, name, ax)
    page.figure(figure, "Each component across the columns")

    table = result.summary.rename(columns=lambda name: name.replace("_", " "))
    order = np.argsort(-result.components.to_numpy(), axis=1, kind="stable")[:, :5]
    table["largest in"] = [
        ", ".join(_short(result.components.columns[j]) for j in top if row[j] > 0)
        for top, row in zip(order, result.components.to_numpy(), strict=True)
    ]
    if result.top_genes is not None:
        table = table.drop(columns="largest in")
        table["top genes"] = result.top_genes.head(8).map(_short).agg(", ".join)
    page.table(table)
    page.text(
        "Prevalence is the share of rows of which the component makes up more than 5%. Rotation is "
        "the angle, in degrees, by which it could turn with an equal fit; 18 is a cosine of 0.95."
    )
    if "match" in table:
        page.text(f"Similarity is a cosine. From {NAMING}, a component takes its match's name.")
    if "stability" in table:
        page.text(
            "Stability is the cosine between a component and its partner in fresh fits to "
            "resampled rows: the mean, and the lowest. Below about 0.9, its shape is uncertain."
        )


def _short(name: object) -> str:
    return plain(name, 24).replace(r"\$", "$")  # a page needs no guard against mathematics


def _weights(page: Page, result: Factorisation) -> None:
    n_rows, rank = result.weights.shape
    page.section(
        "Weights",
        "How much of each component each row holds, in the input's order."
        + " Evenly spaced rows are shown." * (n_rows > plots.MOST_ROWS),
    )
    figure, (ax,) = panels(size=(11, min(1.3 + 0.2 * rank, 8)))
    plots.plot_weights(result, ax)
    page.figure(figure, "Heat map of the weights")


def _evidence(page: Page, result: Factorisation) -> None:
    figure, (left, right) = panels(2, 2, (5.5, 3.5))
    plots.plot_rank(result, left)
    if result.model.rank_rule_ == "gap":
        plots.plot_sizes(result, right)
        text = (
            "More stands above the noise than a few parts explain: drift, scatter or the parts' "
            "own variability. So the main parts end at the largest gap (left) between the sizes of "
            "the matrix's directions (right). A second tall gap is a second honest answer."
        )
    else:
        plots.plot_worth(result, right)
        text = (
            "Each component pays a price: a little more than it would gain by fitting noise. Left: "
            "the objective, misfit plus prices, at nearby ranks; lower is better. Right: what the "
            "fit loses when a component is taken out and the weights are refitted."
        )
    page.section("Evidence for the rank", text)
    page.figure(figure, "What set the rank, against the rank; and the size of each component")


def _survey(page: Page, result: Factorisation) -> None:
    page.section(
        "Survey of ranks",
        "Quick least-squares fits to a part of the matrix. Left: what each rank leaves. Middle: "
        "the cosine of its least stable part with its partner in resampled rows. Right: which "
        "parts split at the next rank; areas and widths are shares of the signal.",
    )
    figure, axes = panels(3, 3, (11 / 3, 3.2))
    plots.plot_survey(result, axes)
    page.figure(figure, "Misfit, stability and the splitting of parts, against the rank")


def _q(page: Page, result: Factorisation) -> None:
    if result.q:
        page.section(
            "Fit against the uncertainties",
            "Q is the sum of squared residuals, each over its uncertainty. In Q (robust), those "
            "past 4 uncertainties count in proportion. A column far above its expected Q is fitted "
            "badly, or has uncertainties that are too small.",
        )
        page.facts({f"Q ({name[2:]})": value for name, value in result.q.overall.items()})
        page.table(result.q.by_column.rename(columns=lambda name: name.replace("_", " ")))


def _residuals(page: Page, result: Factorisation) -> None:
    page.section(
        "Residuals",
        "Left: what the fit leaves over, for up to 300 evenly spaced rows and 500 columns; patches "
        "or stripes are structure that it has missed. Right: if the noise model is right, the "
        "spread is 1, or a little less, at every level.",
    )
    columns = result.fitted_columns[evenly_spaced(len(result.fitted_columns), 500)]
    mean, residuals = result.residuals(evenly_spaced(len(result.weights), 300), columns)
    figure, (left, right) = panels(2, 2, (5.5, 3.5))
    plots.plot_residuals(residuals, left)
    plots.plot_spread(mean, residuals, right)
    page.figure(figure, "Heat map of the residuals, and their spread against the fitted mean")

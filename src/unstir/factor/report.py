"""The report of a factorisation."""

import numpy as np

from unstir.engine.matrices.passes import evenly_spaced
from unstir.factor import plots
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
        f"The noise is taken to be {_NOISES[model.family_]}.",
    )
    rank_is = "chosen" if model.n_components is None else "given"
    noise_is = "chosen" if model.family == "auto" else "given"
    page.facts(
        {
            f"Rank ({rank_is})": rank,
            f"Noise ({noise_is})": model.family_.replace("_", " "),
            "Dispersion": model.dispersion_,
            "Price of a component": model.component_penalty_,
            "Sweeps": model.n_iter_,
            "Converged": model.converged_,
        }
    )
    _components(page, result)
    _weights(page, result)
    _evidence(page, result)
    _residuals(page, result)
    return page


def _components(page: Page, result: Factorisation) -> None:
    names = result.components.index[:_MOST_DRAWN]
    page.section(
        "Components",
        "Each with its share of the signal."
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
    page.table(table)
    page.text("Prevalence is the share of rows of which the component makes up more than 5%.")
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
    page.section(
        "Evidence for the rank",
        "Each component pays a price: a little more than it would gain by fitting noise. Left: the "
        "objective, misfit plus prices, at nearby ranks; lower is better. Right: what the fit "
        "loses when a component is taken out and the weights are refitted. A component with a tiny "
        "share may be real and yet be an artefact of the instrument, such as scatter or drift.",
    )
    figure, (left, right) = panels(2, 2, (5.5, 3.5))
    plots.plot_rank(result, left)
    plots.plot_worth(result, right)
    page.figure(figure, "The objective against the rank, and each component's worth")


def _residuals(page: Page, result: Factorisation) -> None:
    page.section(
        "Residuals",
        "Left: what the fit leaves over, for up to 300 evenly spaced rows and 500 columns; patches "
        "or stripes are structure that it has missed. Right: if the noise model is right, the "
        "spread is 1, or a little less, at every level.",
    )
    n_rows, n_columns = result.matrix.values.shape
    mean, residuals = result.residuals(evenly_spaced(n_rows, 300), evenly_spaced(n_columns, 500))
    figure, (left, right) = panels(2, 2, (5.5, 3.5))
    plots.plot_residuals(residuals, left)
    plots.plot_spread(mean, residuals, right)
    page.figure(figure, "Heat map of the residuals, and their spread against the fitted mean")

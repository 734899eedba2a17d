"""`SparseGLM`: the estimator."""

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import optimize
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from unstir.engine.arrays import Array
from unstir.engine.blocks import use_threads
from unstir.engine.criteria import price
from unstir.engine.families import family_named
from unstir.errors import InputError
from unstir.models.glm.support import Fit, Regression

_USUAL_LINKS = {"gaussian": "identity", "binomial": "logit"}
_MOST_BACKWARD = 100  # predictors from which a second search starts by dropping
_MOST_ROUNDS = 10  # of estimating the dispersion and searching again


class SparseGLM(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A generalised linear model that keeps only the predictors that earn their price.

    It minimises deviance / dispersion + penalty * (number of coefficients). The coefficients that
    are kept are not shrunk.

    Parameters
    ----------
    family
        "gaussian", "poisson", "quasipoisson", "negative_binomial", "poisson_lognormal", "gamma",
        "inverse_gaussian" or "binomial" (y is a share of successes, the weight its trials).
    link
        "identity", "log", "sqrt", "inverse" or "logit". By default the identity for Gaussian
        noise, logit for binomial, and else log.
    penalty
        The price of a coefficient: a number, or "aic", "bic", "gic", "ebic" or "mbic".
    positive
        Keep coefficients nonnegative. Under the identity link and any noise but Gaussian, the
        intercept is kept so too.
    grouped
        Switch each predictor on or off for all responses, at the price of all its coefficients.
    dispersion
        By default it is estimated, for each response, where the family leaves it free.
    max_iter
        The most Newton steps of one refit.

    Attributes
    ----------
    coef_, intercept_, dispersion_
        With a leading axis of responses if y has two dimensions.
    penalty_, objective_
        The price of one coefficient, and the objective summed over responses.
    n_iter_
        The most rounds of searching and estimating the dispersion that any response took.
    """

    def __init__(
        self,
        family: str = "gaussian",
        *,
        link: str | None = None,
        penalty: str | float = "ebic",
        positive: bool = False,
        fit_intercept: bool = True,
        grouped: bool = False,
        dispersion: float | None = None,
        max_iter: int = 200,
    ) -> None:
        self.family = family
        self.link = link
        self.penalty = penalty
        self.positive = positive
        self.fit_intercept = fit_intercept
        self.grouped = grouped
        self.dispersion = dispersion
        self.max_iter = max_iter

    def fit(self, X: Array, y: Array, sample_weight: Array | None = None) -> Self:
        """Whole-number weights count as repeats of a row; others as relative precisions."""
        X, y = validate_data(self, X, y, dtype=np.float64, multi_output=True, y_numeric=True)
        weights = _checked_weights(sample_weight, len(X))
        used = weights > 0
        X, responses, weights = (
            X[used],
            np.array(y, float).reshape(len(y), -1)[used].T,
            weights[used],
        )
        kind = family_named(self.family)
        link = self.link or _USUAL_LINKS.get(kind.name, "log")
        self._family = kind(1.0 if self.dispersion is None else self.dispersion, link)
        self._family.check(responses)
        n = weights.sum() if (weights == np.rint(weights)).all() else len(weights)
        self.penalty_ = price(self.penalty, n, X.shape[1])

        is_bounded = self.positive and link == "identity" and kind.power > 0
        centre = np.average(X, 0, weights) * (self.fit_intercept and not is_bounded)
        scale = np.sqrt(np.average((X - centre) ** 2, 0, weights))
        scale[scale <= 1e-12 * np.abs(centre)] = np.inf  # a constant adds nothing to an intercept
        n_kept = int(self.fit_intercept)
        predictors = np.vstack([np.ones((n_kept, len(X))), ((X - centre) / scale).T])
        is_signed = np.r_[[not is_bounded] * n_kept, [not self.positive] * X.shape[1]].astype(bool)
        cap = X.shape[1] if X.shape[1] < n - n_kept else int(n // 2)

        is_linear = kind.name == "gaussian" and link == "identity"
        # Beside a large offset, the signal would pass for rounding error.
        offsets = np.average(responses, 1, weights) * (is_linear and self.fit_intercept)
        responses = responses - offsets[:, None]
        if is_linear and len(X) > 2 * (len(predictors) + len(responses)):
            # A few rotated rows have all the same sums of squares.
            stacked = np.vstack([predictors, responses]) * np.sqrt(weights)
            root = np.transpose(np.linalg.qr(stacked.T, "r"))
            predictors, responses = np.split(root, [len(predictors)])
            weights = np.ones(len(root))

        results = []
        with use_threads():
            for group in [responses] if self.grouped else responses[:, None]:
                problem = Regression(
                    predictors,
                    group,
                    np.tile(weights, (len(group), 1)),
                    self._family,
                    is_signed,
                    n_kept,
                    self.penalty_ * len(group),
                    cap,
                    self.max_iter,
                )
                results.append(self._solve(problem, weights, n))
        fits, dispersions, objectives, rounds = zip(*results, strict=True)
        coefficients = np.vstack([fit.coefficients for fit in fits])
        slopes = coefficients[:, n_kept:] / scale
        intercepts = offsets + coefficients[:, :n_kept].sum(axis=1) - slopes @ centre
        shown = slice(None) if y.ndim == 2 else 0
        self.coef_, self.intercept_ = slopes[shown], intercepts[shown]
        self.dispersion_ = np.concatenate(dispersions)[shown]
        self.objective_, self.n_iter_ = float(sum(objectives)), max(rounds)
        if not all(fit.converged for fit in fits):
            message = "The fit did not converge: a mean may lie at the edge of the family's range."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def predict(self, X: Array) -> Array:
        """The mean of each response."""
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float64, reset=False)
        return self._family.mean_of(X @ self.coef_.T + self.intercept_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = str(self.family).lower() != "gaussian"
        return tags

    def _solve(
        self, problem: Regression, weights: Array, n: float
    ) -> tuple[Fit, Array, float, int]:
        """Search from no predictors and from all, and again whenever the dispersion changes."""
        everything = frozenset(range(problem.n_kept, len(problem.predictors)))
        starts = [problem.fit(everything)] if not problem.price else [problem.fit(frozenset())]
        if problem.price and (self.positive or len(everything) <= min(n / 2, _MOST_BACKWARD)):
            full = problem.fit(everything)
            live = everything & set(np.flatnonzero(full.coefficients.any(axis=0)).tolist())
            if len(live) <= min(problem.cap, n / 2, _MOST_BACKWARD):
                starts.append(full._replace(support=live))
        best, dispersions = starts[-1], np.full(len(problem.responses), problem.family.dispersion)
        low, high = problem.family.dispersion_range
        is_free = self.dispersion is None and low < high
        for rounds in range(1, _MOST_ROUNDS + 1):
            previous = dispersions
            if is_free:
                dispersions = _reweigh(problem, best, weights, n)
                if rounds > 1 and np.allclose(dispersions, previous, rtol=1e-5, atol=0):
                    best = problem.fit(best.support, best.coefficients)
                    break
            fits = [problem.fit(start.support, start.coefficients) for start in starts]
            best = min(map(problem.search, fits) if problem.price else fits, key=problem.objective)
            starts = [best]
            if not is_free:
                break
        return best, dispersions, problem.objective(best), rounds


def _reweigh(problem: Regression, fit: Fit, weights: Array, n: float) -> Array:
    """Set the dispersion at which Pearson's statistic equals its degrees of freedom."""
    family = problem.family
    mean = family.mean_of(fit.coefficients @ problem.predictors)
    mean = np.maximum(mean, 1e-10) if family.power else mean
    squares = weights * (problem.responses - mean) ** 2
    freedom = np.maximum(n - np.count_nonzero(fit.coefficients, axis=1), 1)
    low, high = family.dispersion_range
    if high == np.inf:  # a plain scale, which each response's weights can carry
        shape = family.variance(mean)
        least = 1e-12 * (weights * mean**2 / shape).sum(axis=1) / n + 1e-100
        dispersions: Array = np.maximum((squares / shape).sum(axis=1) / freedom, least)
        problem.weights = weights / dispersions[:, None]
        return dispersions

    def excess(dispersion: float) -> float:
        variance = replace(family, dispersion=dispersion).variance(mean)
        return float((squares / variance).sum() - freedom.sum())

    root = (
        low
        if excess(low) <= 0
        else high
        if excess(high) >= 0
        else optimize.brentq(excess, low, high)
    )
    problem.family = replace(family, dispersion=root)
    return np.full(len(mean), root)


def _checked_weights(sample_weight: Array | None, n_rows: int) -> Array:
    if sample_weight is None:
        return np.ones(n_rows)
    weights: Array = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != (n_rows,):
        raise InputError(f"There are {n_rows} rows, but sample weights of shape {weights.shape}.")
    if weights.min() < 0 or not weights.any():
        raise InputError("Sample weights must not be negative, nor all zero.")
    return weights

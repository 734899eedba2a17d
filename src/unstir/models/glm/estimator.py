"""`SparseGLM`: the estimator."""

import math
import warnings
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from unstir.engine.arrays import Array
from unstir.engine.likelihood.families import family_named
from unstir.engine.parallel.blocks import use_threads
from unstir.engine.row_solver.criteria import price
from unstir.errors import InputError
from unstir.models.glm.rounds import MOST_FITTED, solve
from unstir.models.glm.support import Regression

_USUAL_LINKS = {"gaussian": "identity", "binomial": "logit"}
_MOST_ENTRIES = 10**9  # the fit holds three copies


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
        if (size := math.prod(getattr(X, "shape", ()))) > _MOST_ENTRIES:
            raise InputError(f"X has {size:,} entries; the limit is {_MOST_ENTRIES:,}.")
        X, y = validate_data(self, X, y, dtype=np.float64, multi_output=True, y_numeric=True)
        weights = _checked_weights(sample_weight, len(X))
        used = weights > 0
        responses, weights = np.array(y, float).reshape(len(y), -1)[used].T, weights[used]
        kind = family_named(self.family)
        link = self.link or _USUAL_LINKS.get(kind.name, "log")
        self._family = kind(1.0 if self.dispersion is None else self.dispersion, link)
        self._family.check(responses)
        n = weights.sum() if (weights == np.rint(weights)).all() else len(weights)
        self.penalty_ = price(self.penalty, n, X.shape[1])
        if not self.penalty_ and X.shape[1] > MOST_FITTED:
            raise InputError(f"More than {MOST_FITTED:,} predictors need a penalty above 0.")

        is_bounded = self.positive and link == "identity" and kind.power > 0
        X, centre, scale = _standardised(X[used], weights, self.fit_intercept and not is_bounded)
        # Beside a large offset, the signal would pass for rounding error.
        offsets = np.average(responses, 1, weights) * (
            self._family.is_linear and self.fit_intercept
        )
        is_free = self.dispersion is None and kind.has_dispersion()
        with use_threads():
            problems = self._problems(X, responses - offsets[:, None], weights, n, is_bounded)
            outcomes = [solve(problem, n, is_free) for problem in problems]
        fits, dispersions, objectives, rounds = zip(*outcomes, strict=True)
        coefficients, n_kept = (
            np.vstack([fit.coefficients for fit in fits]),
            int(self.fit_intercept),
        )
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

    def _problems(
        self, X: Array, responses: Array, weights: Array, n: float, is_bounded: bool
    ) -> Iterator[Regression]:
        """One for each group of responses, from standardised predictors."""
        n_kept, n_candidates = int(self.fit_intercept), X.shape[1]
        predictors = np.vstack([np.ones((n_kept, len(X))), X.T])
        is_signed = np.array([not is_bounded] * n_kept + [not self.positive] * n_candidates)
        cap = n_candidates if n_candidates < n - n_kept else int(n // 2)
        if self._family.is_linear and len(X) > 2 * (len(predictors) + len(responses)):
            # A few rotated rows have all the same sums of squares.
            stacked = np.vstack([predictors, responses]) * np.sqrt(weights)
            root = np.transpose(np.linalg.qr(stacked.T, "r"))
            predictors, responses = np.split(root, [len(predictors)])
            weights = np.ones(len(root))
        for group in [responses] if self.grouped else responses[:, None]:
            yield Regression(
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


def _standardised(X: Array, weights: Array, is_centred: bool) -> tuple[Array, Array, Array]:
    """The predictors, their centres and their scales."""
    centre = np.average(X, 0, weights) * is_centred
    X = X - centre
    scale = np.sqrt(np.einsum("np,np,n->p", X, X, weights) / weights.sum())
    scale[scale <= 1e-12 * np.abs(centre)] = np.inf  # a constant adds nothing to an intercept
    X /= scale
    return X, centre, scale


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

"""`SparseGLM`: the estimator."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import r2_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from unstir.engine.arrays import Array, Matrix
from unstir.engine.likelihood.families import Binomial, family_named
from unstir.engine.parallel.blocks import use_threads
from unstir.engine.row_solver.criteria import price
from unstir.errors import InputError, listing
from unstir.models.glm.predictors import Predictors, standardised
from unstir.models.glm.regression import Regression
from unstir.models.glm.restraint import Steps, can_run_off
from unstir.models.glm.rounds import MOST_FITTED, Outcome, solve
from unstir.models.glm.rows import count_distinct, per_row, weights_and_repeats
from unstir.models.glm.search import POOLED

_USUAL_LINKS = {"gaussian": "identity", "binomial": "logit"}
_MOST_ENTRIES = 10**9  # the fit holds three copies
_MOST_SPARSE_SIDE = 20_000_000


class SparseGLM(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A generalised linear model that keeps only the predictors that earn their price.

    It minimises deviance / dispersion + penalty * (number of coefficients). The coefficients that
    are kept are not shrunk, unless they would run off, as where two classes separate.

    Parameters
    ----------
    family
        "gaussian", "poisson", "quasipoisson", "negative_binomial", "poisson_lognormal", "gamma",
        "inverse_gaussian" or "binomial" (y is a share of successes, `repeats` its trials).
    link
        "identity", "log", "sqrt", "inverse" or "logit". By default the identity for Gaussian
        noise, logit for binomial, and else log.
    penalty
        The price of a coefficient: a number, or "aic", "bic", "gic", "ebic" or "mbic".
    positive
        Keep coefficients nonnegative. Under the identity link and any noise but Gaussian, the
        intercept is kept so too.
    always_keep
        Predictors that are in every model, for free: positions, column names or a mask.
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
        always_keep: Sequence[int | str] | Array | None = None,
        grouped: bool = False,
        dispersion: float | None = None,
        max_iter: int = 200,
    ) -> None:
        self.family = family
        self.link = link
        self.penalty = penalty
        self.positive = positive
        self.fit_intercept = fit_intercept
        self.always_keep = always_keep
        self.grouped = grouped
        self.dispersion = dispersion
        self.max_iter = max_iter

    def fit(
        self,
        X: Matrix,
        y: Array,
        sample_weight: Array | None = None,
        *,
        repeats: Array | None = None,
        offset: Array | None = None,
    ) -> Self:
        """Choose the predictors and fit them.

        Parameters
        ----------
        X : (n_rows, n_predictors), dense or sparse
        y : (n_rows,) or (n_rows, n_responses)
        sample_weight : (n_rows,)
            Relative precisions: only their ratios matter. A row of weight 0 is left out.
        repeats : (n_rows,)
            How many observations each row stands for; under the binomial family, its trials.
        offset : (n_rows,)
            A known term of the link of the mean, such as the log of an exposure.
        """
        _check_size(X)
        X, y = validate_data(
            self, X, y, accept_sparse="csr", dtype=np.float64, multi_output=True, y_numeric=True
        )
        weights, counts = weights_and_repeats(sample_weight, repeats, len(y))
        offset = per_row("offset", offset, len(y), 0.0)
        responses = np.array(y, float).reshape(len(y), -1)
        if not (used := weights > 0).all():
            X, responses, weights, counts, offset = (
                rows[used] for rows in (X, responses, weights, counts, offset)
            )
        kind = family_named(self.family)
        link = self.link or _USUAL_LINKS.get(kind.name, "log")
        self._family = kind(1.0 if self.dispersion is None else self.dispersion, link)
        self._family.check(responses)
        if kind is Binomial and repeats is None and (responses % 1).any():
            message = "y holds shares, and each counts as one trial. Give the trials as `repeats`."
            warnings.warn(message, stacklevel=2)
        outcomes, slopes, intercepts = self._solve(X, responses.T, weights, counts, offset)
        fits, dispersions, objectives, rounds = zip(*outcomes, strict=True)
        shown = slice(None) if y.ndim == 2 else 0
        self.coef_, self.intercept_ = slopes[shown], intercepts[shown]
        self.dispersion_ = np.concatenate(dispersions)[shown]
        self.objective_, self.n_iter_ = float(sum(objectives)), max(rounds)
        if not all(fit.converged for fit in fits):
            message = "The fit did not converge: a mean may lie at the edge of the family's range."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def predict(self, X: Matrix, *, offset: Array | None = None) -> Array:
        """The mean of each response; without an `offset`, at an offset of 0."""
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=False)
        linked = X @ self.coef_.T + self.intercept_
        return self._family.mean_of((linked.T + per_row("offset", offset, len(linked), 0.0)).T)

    @available_if(lambda self: family_named(self.family) is Binomial)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Matrix, *, offset: Array | None = None) -> Array:
        """The chances of failure and of success, along a last axis. Binomial models only."""
        success = np.clip(self.predict(X, offset=offset), 0, 1)
        return np.stack([1 - success, success], axis=-1)

    def score(
        self,
        X: Matrix,
        y: Array,
        sample_weight: Array | None = None,
        *,
        offset: Array | None = None,
    ) -> float:
        """The coefficient of determination of the predicted means."""
        return float(r2_score(y, self.predict(X, offset=offset), sample_weight=sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = str(self.family).lower() != "gaussian"
        return tags

    def _kept_columns(self) -> list[int]:
        n_columns, names = self.n_features_in_, getattr(self, "feature_names_in_", ())
        given = np.array([] if self.always_keep is None else self.always_keep, object).ravel()
        if len(given) and all(isinstance(entry, bool | np.bool_) for entry in given):
            if len(given) != n_columns:
                raise InputError(f"X has {n_columns} columns, the mask `always_keep` {len(given)}.")
            return np.flatnonzero(given).tolist()
        places = {name: j for j, name in enumerate(names)}
        columns = [places.get(entry, entry) for entry in given]
        if unknown := [j for j in columns if j not in range(-n_columns, n_columns)]:
            raise InputError(f"`always_keep` holds {listing(unknown)}, but X has no such column.")
        return sorted({int(j) % n_columns for j in columns})

    def _solve(
        self, X: Matrix, responses: Array, weights: Array, counts: Array, offset: Array
    ) -> tuple[list[Outcome], Array, Array]:
        """The outcome of each group of responses, and all slopes and intercepts in X's units."""
        family, first = self._family, int(self.fit_intercept)
        kept = [*range(first), *(first + j for j in self._kept_columns())]
        n_candidates = first + X.shape[1] - len(kept)
        if self.penalty == 0 and X.shape[1] > MOST_FITTED:
            raise InputError(f"More than {MOST_FITTED:,} predictors need a penalty above 0.")
        if len(kept) - first > MOST_FITTED:
            raise InputError(f"At most {MOST_FITTED:,} predictors can be always kept.")
        is_bounded = self.positive and family.link == "identity" and family.power > 0
        is_centred = self.fit_intercept and not is_bounded
        predictors, centre, scale = standardised(X, weights, self.fit_intercept, is_centred)
        is_signed = np.full(len(predictors), not self.positive)
        is_signed[:first] = not is_bounded
        n, is_free = counts.sum(), self.dispersion is None and family.has_dispersion()
        if is_free and (n_distinct := count_distinct(predictors, responses)) < len(predictors):
            # Copies of a row could all be fitted exactly, which says nothing of the noise.
            n, weights = n_distinct, weights * n_distinct / n
        self.penalty_ = price(self.penalty, n, n_candidates)
        levels = np.zeros(len(responses))
        if family.is_linear:
            responses, offset = responses - offset, np.zeros(len(offset))
            # Beside a large level, the signal would pass for rounding error.
            levels = np.average(responses, 1, weights) * self.fit_intercept
            responses = responses - levels[:, None]
        whole = Regression(
            predictors=predictors,
            responses=responses,
            weights=weights[None],
            offset=offset,
            n=n,
            family=family,
            is_signed=is_signed,
            kept=kept,
            steps=Steps(counts) if can_run_off(family) else None,
            price=self.penalty_,
            cap=n_candidates if len(predictors) < n else int(min(n // 2, n - len(kept) - 1)),
            max_iter=self.max_iter,
        )
        with use_threads():
            outcomes = [solve(group, is_free) for group in _groups(whole, self.grouped)]
        coefficients = np.vstack([outcome.fit.coefficients for outcome in outcomes]) / scale
        intercepts = levels + coefficients[:, :first].sum(axis=1) - coefficients @ centre
        return outcomes, coefficients[:, first:], intercepts


def _groups(whole: Regression, is_grouped: bool) -> Iterator[Regression]:
    """A problem for each set of responses that share a support."""
    predictors, size = whole.predictors, len(whole.predictors)
    is_tall = len(whole.offset) > 2 * (size + len(whole.responses)) and size <= POOLED
    if whole.family.is_linear and is_tall and not sparse.issparse(predictors.matrix):
        # A few rotated rows have all the same sums of squares.
        stacked = np.vstack([predictors.matrix, whole.responses]) * np.sqrt(whole.weights)
        root = np.transpose(np.linalg.qr(stacked.T, "r"))
        whole = replace(
            whole,
            predictors=Predictors(root[:size], predictors.shift),
            responses=root[size:],
            weights=np.ones((1, len(root))),
            offset=np.zeros(len(root)),
        )
    for group in [whole.responses] if is_grouped else whole.responses[:, None]:
        weights = np.tile(whole.weights, (len(group), 1))
        yield replace(whole, responses=group, weights=weights, price=whole.price * len(group))


def _check_size(X: Matrix) -> None:
    if sparse.issparse(X) and max(X.shape) > _MOST_SPARSE_SIDE:
        raise InputError(f"X has the shape {X.shape}; the limit is {_MOST_SPARSE_SIDE:,} a side.")
    size = X.nnz if sparse.issparse(X) else math.prod(getattr(X, "shape", ()))
    if size > _MOST_ENTRIES:
        raise InputError(f"X has {size:,} entries; the limit is {_MOST_ENTRIES:,}.")

"""A mixture model whose points carry weights and, if they stand for bins, covariances."""

import math
import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from unstir.engine.arrays import Array
from unstir.engine.clustering.kmeans import nearest_centres, refine_centres, seed_centres
from unstir.engine.clustering.mixture import (
    Mixture,
    MixtureFit,
    Points,
    Shrinkage,
    block_rows,
    fit_mixture,
    maximise,
    moments,
    n_moments,
    normalise,
)
from unstir.engine.clustering.ordering import row_order
from unstir.engine.parallel.blocks import map_blocks, use_threads
from unstir.errors import InputError


class WeightedGaussianMixture(DensityMixin, BaseEstimator):  # type: ignore[misc]
    """A mixture of Gaussian or Student-t components with full covariances, fitted by EM.

    A whole-number weight gives the same fit as repeating the row. A row may also carry the
    covariance of the events that it stands for, which every step then accounts for exactly.

    Parameters
    ----------
    n_components
        How many components to fit.
    dof
        Degrees of freedom of Student-t components; None for Gaussian ones.
    covariance_floor
        The share of each feature's variance that is added to every component's. That variance
        ignores the outer 1% on each side, so that a few extreme rows do not raise it.
    tol, max_iter
        EM stops when the mean log-likelihood moves by less than `tol`, or after `max_iter` steps.
    n_init
        How many k-means starts to try. The most likely fit is kept.
    weights_init, means_init, covariances_init
        A start of your own. What is not given comes from the rows nearest to each mean.
    random_state
        Seed of the starts.

    Attributes
    ----------
    weights_, means_, covariances_
        Shapes (k,), (k, d) and (k, d, d). With `dof`, `covariances_` holds the scale matrices.
    converged_, n_iter_, history_
        Whether EM met `tol`, its number of steps, and the mean log-likelihood before each.
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        dof: float | None = None,
        covariance_floor: float = 1e-6,
        tol: float = 1e-3,
        max_iter: int = 200,
        n_init: int = 1,
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        covariances_init: ArrayLike | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.dof = dof
        self.covariance_floor = covariance_floor
        self.tol = tol
        self.max_iter = max_iter
        self.n_init = n_init
        self.weights_init = weights_init
        self.means_init = means_init
        self.covariances_init = covariances_init
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: None = None,
        sample_weight: ArrayLike | None = None,
        sample_covariance: ArrayLike | None = None,
    ) -> Self:
        """Fit rows (n, d), with weights (n,) and covariances (n, d, d) that divide by the count."""
        self._check_settings()
        values = validate_data(self, X, dtype=float)
        weights, spreads = _weights(sample_weight, values), _spreads(sample_covariance, values)
        if len(values) < self.n_components:
            raise InputError(
                f"{self.n_components} components need as many rows, but n_samples={len(values)}."
            )
        self._origin, variances = _centre_and_variance(values, weights, spreads)
        order = row_order(values, np.argsort(variances, kind="stable"))
        order = order[weights[order] > 0]
        values, weights = values[order], weights[order]
        spreads = None if spreads is None else spreads[order]
        points = Points(values - self._origin, weights, spreads)
        fit = self._best_fit(points, Shrinkage(self.covariance_floor * variances))
        self.weights_, self.covariances_ = fit.mixture.weights, fit.mixture.covariances
        self.means_ = fit.mixture.means + self._origin
        self.history_, self.converged_ = np.array(fit.history), fit.converged
        self.n_iter_ = len(fit.history)
        if not fit.converged:
            message = f"EM did not converge in {self.max_iter} steps; raise max_iter or tol."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def fit_predict(
        self,
        X: ArrayLike,
        y: None = None,
        sample_weight: ArrayLike | None = None,
        sample_covariance: ArrayLike | None = None,
    ) -> Array:
        return self.fit(X, y, sample_weight, sample_covariance).predict(X, sample_covariance)

    def predict(self, X: ArrayLike, sample_covariance: ArrayLike | None = None) -> Array:
        """The most probable component of each row."""
        return self._per_row(X, sample_covariance, lambda joint: joint.argmax(axis=0))

    def predict_proba(self, X: ArrayLike, sample_covariance: ArrayLike | None = None) -> Array:
        """The probability of each component, (n, k)."""
        return self._per_row(X, sample_covariance, lambda joint: np.exp(_log_shares(joint)).T)

    def score_samples(self, X: ArrayLike, sample_covariance: ArrayLike | None = None) -> Array:
        """The log density of each row; for a bin, a lower bound on its events' mean."""
        return self._per_row(X, sample_covariance, normalise)

    def score(
        self,
        X: ArrayLike,
        y: None = None,
        sample_weight: ArrayLike | None = None,
        sample_covariance: ArrayLike | None = None,
    ) -> float:
        """The weighted mean log density."""
        densities = self.score_samples(X, sample_covariance)
        return float(np.average(densities, weights=_weights(sample_weight, densities)))

    def bic(
        self,
        X: ArrayLike,
        sample_weight: ArrayLike | None = None,
        sample_covariance: ArrayLike | None = None,
    ) -> float:
        """The Bayesian information criterion, with weights as counts. Lower is better."""
        return self._criterion(self.score_samples(X, sample_covariance), sample_weight)

    def icl(
        self,
        X: ArrayLike,
        sample_weight: ArrayLike | None = None,
        sample_covariance: ArrayLike | None = None,
    ) -> float:
        """The integrated completed likelihood: BIC plus a price for components that overlap."""
        best = self._per_row(X, sample_covariance, lambda joint: joint.max(axis=0))
        return self._criterion(best, sample_weight)

    def _criterion(self, log_densities: Array, sample_weight: ArrayLike | None) -> float:
        weights = _weights(sample_weight, log_densities)
        n_parameters = self.n_components * n_moments(self.n_features_in_) - 1
        return float(n_parameters * math.log(weights.sum()) - 2 * weights @ log_densities)

    def _per_row(
        self, X: ArrayLike, sample_covariance: ArrayLike | None, reduce: Callable[[Array], Array]
    ) -> Array:
        check_is_fitted(self)
        values = validate_data(self, X, dtype=float, reset=False)
        spreads = _spreads(sample_covariance, values)
        means = self.means_ - self._origin
        mixture = Mixture(self.weights_, means, self.covariances_, self.dof or math.inf)

        def work(rows: slice) -> Array:
            block = moments(values[rows] - self._origin, None if spreads is None else spreads[rows])
            return reduce(mixture.log_joint(mixture.distances(block)))

        with use_threads():
            return np.concatenate(map_blocks(work, len(values), block_rows(values.shape[1])))

    def _best_fit(self, points: Points, shrinkage: Shrinkage) -> MixtureFit:
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        n_starts = self.n_init if self.means_init is None else 1
        try:
            with use_threads():
                starts = [self._start(points, shrinkage, rng) for _ in range(n_starts)]
                fits = [
                    fit_mixture(points, start, shrinkage, max_iter=self.max_iter, tol=self.tol)
                    for start in starts
                ]
        except np.linalg.LinAlgError as error:
            raise InputError(
                "A covariance is not positive definite; check those given, or raise "
                "covariance_floor."
            ) from error
        return max(fits, key=lambda fit: round(fit.history[-1], 9))

    def _start(self, points: Points, shrinkage: Shrinkage, rng: np.random.Generator) -> Mixture:
        k, d = self.n_components, points.n_features
        if self.means_init is None:
            centres = seed_centres(points.values, points.weights, k, rng)
            centres = refine_centres(points.values, points.weights, centres, 20)
        else:
            centres = _shaped(self.means_init, (k, d), "means_init") - self._origin
        sums = points.sums(nearest_centres(points.values, centres), k)
        found = maximise(sums, sums[:, 0], shrinkage)
        weights, covariances = found.weights, found.covariances
        if self.weights_init is not None:
            weights = _weights(self.weights_init, weights, "weights_init")
        if self.covariances_init is not None:
            covariances = _shaped(self.covariances_init, (k, d, d), "covariances_init")
        means = found.means if self.means_init is None else centres
        return Mixture(weights / weights.sum(), means, covariances, self.dof or math.inf)

    def _check_settings(self) -> None:
        for name in ("n_components", "max_iter", "n_init"):
            if not isinstance(value := getattr(self, name), Integral) or int(value) < 1:
                raise InputError(f"{name} must be a whole number from 1, not {value!r}.")
        for name in ("covariance_floor", "tol"):
            if not 0 <= (value := getattr(self, name)) < math.inf:
                raise InputError(f"{name} must be 0 or more, not {value!r}.")
        if self.dof is not None and not self.dof > 0:
            raise InputError(f"dof must be positive or None, not {self.dof!r}.")


def _log_shares(log_joint: Array) -> Array:
    return np.asarray(log_joint - normalise(log_joint.copy()))


def _shaped(given: ArrayLike, shape: tuple[int, ...], name: str) -> Array:
    values = np.asarray(given, float)
    if values.shape != shape:
        raise InputError(f"{name} must have the shape {shape}, not {values.shape}.")
    if not np.isfinite(values).all():
        raise InputError(f"{name} holds NaN or infinity.")
    return values


def _weights(given: ArrayLike | None, rows: Array, name: str = "sample_weight") -> Array:
    weights = np.ones(len(rows)) if given is None else _shaped(given, (len(rows),), name)
    if weights.min() < 0 or not weights.any():
        raise InputError(f"{name} must not be negative, and not all weights may be zero.")
    return weights


def _spreads(given: ArrayLike | None, rows: Array) -> Array | None:
    if given is None:
        return None
    spreads = _shaped(given, (*rows.shape, rows.shape[1]), "sample_covariance")
    if np.diagonal(spreads, axis1=1, axis2=2).min() < 0:
        raise InputError("sample_covariance holds a negative variance.")
    return spreads


def _centre_and_variance(
    values: Array, weights: Array, spreads: Array | None
) -> tuple[Array, Array]:
    """Each feature's median, and its variance without the tails where that is not zero."""
    low, centre, high = np.quantile(
        values, [0.01, 0.5, 0.99], axis=0, weights=weights, method="inverted_cdf"
    )
    trimmed = np.where(high > low, np.clip(values, low, high), values) - centre
    shares = weights / weights.sum()
    variances = shares @ (trimmed - shares @ trimmed) ** 2
    if spreads is not None:
        variances += shares @ np.diagonal(spreads, axis1=1, axis2=2)
    return centre, np.where(variances > 0, variances, variances.max() or 1.0)

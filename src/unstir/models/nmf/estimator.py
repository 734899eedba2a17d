"""`BestRankNMF`: the estimator."""

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from unstir.engine.arrays import Array, Matrix
from unstir.engine.likelihood.families import Poisson, QuasiPoisson
from unstir.engine.matrices.products import precision
from unstir.engine.parallel.blocks import use_threads
from unstir.engine.parallel.scheduler import inputs_unchanged
from unstir.engine.row_solver.rows import BestSubset
from unstir.errors import InputError
from unstir.models.nmf.data.factors import Factors, unit_rows
from unstir.models.nmf.data.known import aligned, in_order
from unstir.models.nmf.data.limits import MOST_MADE_DENSE, check_shape
from unstir.models.nmf.data.matrices import mapped, unmasked
from unstir.models.nmf.data.observed import Observed
from unstir.models.nmf.data.weighted_rows import Rows, rows_of
from unstir.models.nmf.fit.descent import Objective
from unstir.models.nmf.fit.noise import predictive_score
from unstir.models.nmf.fit.purest import Room, room
from unstir.models.nmf.inputs import checked_factor
from unstir.models.nmf.plan import Plan
from unstir.models.nmf.rank.evidence import Evidence, weigh
from unstir.models.nmf.rank.search import Search
from unstir.models.nmf.rank.survey import Survey, survey

_MOST_AFRESH = 100_000  # entries; up to here W is found just as `transform` finds it


class BestRankNMF(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Nonnegative factors X ~ W H, with the rank and the noise model chosen from the data.

    The objective is deviance / dispersion, plus a price for each component and, if asked for,
    for each non-zero entry of W and H. NaN and masked entries are missing.

    Parameters
    ----------
    n_components
        A fixed rank, counting any fixed components. By default the rank is searched.
    max_components
        The highest rank to consider.
    minor
        Whether to return the minor components too, where some lie below the main parts.
    purest
        Whether parts that vary from row to row are moved to the mean of their purest rows, at a
        little cost in fit. By default they are if the rank is searched, without entry weights.
    family
        "auto", "gaussian", "poisson", "quasipoisson", "negative_binomial", "poisson_lognormal",
        "gamma", "inverse_gaussian" or "binomial".
    link
        "identity", "log", "sqrt", "inverse" or "logit": the function of the mean that W H is.
    dispersion
        That of a named family, if it is known.
    component_penalty
        The grouped L0 price of a row of H. "noise" is a little more than a component would gain on
        noise alone; a criterion's name charges its price for each of the component's entries.
        "auto" is "noise", but keeps only the main parts if a tail of minor components follows.
    penalty_w, penalty_h
        The L0 price of each entry: a number, or "aic", "bic", "gic", "ebic" or "mbic".
    fixed_components : (n_fixed, n_features)
        Known rows of H. They come first in `components_`, and are never changed or dropped. A
        data frame is matched to the columns of a data frame X by name.
    sum_to_one
        Each row's weights sum to one. The rows of H then carry the data's scale.
    one_peak
        Down the rows of each run, each component's weights rise once and fall once.
    tol
        A descent ends when a sweep gains less than this for each entry of W and H.
    max_iter
        The most sweeps of one descent.

    Attributes
    ----------
    components_ : (n_components_, n_features)
        H, with rows of unit length, the largest contribution first. At a fixed rank, one that
        an entry penalty has emptied is all zeros.
    n_components_, family_, dispersion_
        The rank, the name of the noise family, and its dispersion in the data's units.
    rank_rule_, n_minor_
        What set the rank: "noise", "gap", "shapes" or "given"; and how many minor components
        are left out.
    singular_values_, gaps_
        The sizes of the leading directions, and by rank from 1 the weighted gap to the next.
    wild_entries_, copied_rows_, copied_columns_
        What was set aside: the places (n, 2) of entries, and those of rows and columns.
    objective_, objective_trace_
        The objective, and its values since the last change of noise model, prices or rotation.
    moves_
        The accepted moves: kind, rank reached, and the objective before and after.
    component_penalty_, penalty_w_, penalty_h_
        The prices in force; the first is that of the last component.
    n_iter_, converged_
        All sweeps, those of trials too, and whether the last descent met `tol`.
    noise_, unit_
        The engine's family, which describes X / `unit_`.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        max_components: int | None = None,
        minor: bool = False,
        purest: bool | None = None,
        family: str = "auto",
        link: str = "identity",
        dispersion: float | None = None,
        component_penalty: str | float = "auto",
        penalty_w: str | float = 0.0,
        penalty_h: str | float = 0.0,
        fixed_components: Array | None = None,
        sum_to_one: bool = False,
        one_peak: bool = False,
        tol: float = 1e-3,
        max_iter: int = 500,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.max_components = max_components
        self.minor = minor
        self.purest = purest
        self.family = family
        self.link = link
        self.dispersion = dispersion
        self.component_penalty = component_penalty
        self.penalty_w = penalty_w
        self.penalty_h = penalty_h
        self.fixed_components = fixed_components
        self.sum_to_one = sum_to_one
        self.one_peak = one_peak
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(
        self,
        X: Matrix,
        y: None = None,
        *,
        W: Array | None = None,
        H: Array | None = None,
        entry_weights: Array | None = None,
        runs: Array | None = None,
    ) -> Self:
        """Learn the components. The arguments are those of `fit_transform`."""
        self._fit(self._rows(X, entry_weights, reset=True), *_by_name(X, W, H), runs)
        return self

    def fit_transform(
        self,
        X: Matrix,
        y: None = None,
        *,
        W: Array | None = None,
        H: Array | None = None,
        entry_weights: Array | None = None,
        runs: Array | None = None,
    ) -> Array:
        """Learn the components, and return W.

        Parameters
        ----------
        X : (n_samples, n_features), dense or sparse
        W, H
            Either or both, to start the components that are not fixed. They may be too many.
            Columns of a W alone that explain X as they are keep their shape.
        entry_weights : broadcast to X's shape
            Each entry's precision relative to the others, or its number of binomial trials.
        runs : (n_samples,)
            For `one_peak`, the run that each row belongs to. By default all are one run.
        """
        rows = self._rows(X, entry_weights, reset=True)
        rows, start = self._fit(rows, *_by_name(X, W, H), runs)
        is_kept = np.prod(rows.values.shape) > _MOST_AFRESH or self.one_peak
        return self._weights(rows, start if is_kept else None, runs)

    def transform(
        self, X: Matrix, *, entry_weights: Array | None = None, runs: Array | None = None
    ) -> Array:
        """The weights of the learned components in each row."""
        check_is_fitted(self)
        return self._weights(self._rows(X, entry_weights, reset=False), None, runs)

    def score(self, X: Matrix, y: None = None, *, entry_weights: Array | None = None) -> float:
        """How well the components and the noise model predict these rows; higher is better.

        It is a row's mean log-likelihood, less one for each weight that was fitted to it. So it
        compares ranks, and families, on held-out rows.
        """
        check_is_fitted(self)
        rows = self._rows(X, entry_weights, reset=False)
        factors = Factors(self._weights(rows), self.components_)
        return predictive_score(rows, factors, self.noise_, self.unit_)

    def inverse_transform(self, W: Array) -> Array:
        """The mean that these weights predict."""
        check_is_fitted(self)
        return self.noise_.mean_of(np.asarray(W) @ self.components_)

    def variance(self, mean: Array) -> Array:
        """That of an entry of weight 1 with this mean, under the fitted noise model."""
        check_is_fitted(self)
        return np.asarray(self.unit_**2 * self.noise_.variance(np.asarray(mean) / self.unit_))

    def evidence(
        self,
        X: Matrix,
        *,
        W: Array | None = None,
        entry_weights: Array | None = None,
        nearby: bool = True,
    ) -> Evidence:
        """The objective at nearby ranks and each component's worth, for the X that was fitted.

        Its weights `W` are found again unless they are given. Without `nearby`, no other rank is
        tried.
        """
        with use_threads(), inputs_unchanged():
            observed, factors, varying = self._as_fitted(X, W, entry_weights)
            sweeps = 8 if observed.is_large else 40
            prices = self.penalty_w_, self.penalty_h_
            objective = Objective(
                observed, self.noise_, self._price.n_fixed, self.tol, sweeps, prices
            )
            if self.sum_to_one or self.one_peak:  # the free fit set the rank
                factors = objective.descend(factors).factors
            found = weigh(objective, self._price, factors, self._plan().generator(), nearby)
        worth = np.full(self.n_components_, np.nan)
        worth[varying] = found.worth
        return Evidence(found.ranks + (~varying).sum(), found.objectives, worth)

    def survey(self, X: Matrix, *, entry_weights: Array | None = None) -> Survey:
        """Quick fits at nearby ranks, for the X that was fitted: misfit, stability and splits."""
        with use_threads():
            observed = self._plan().observed(self._fitted_rows(X, entry_weights))
            n_beside = int(observed.background.any() and self.rank_rule_ != "gap")
            rank, power = self.n_components_ - n_beside, self.noise_.power
            found = survey(observed, power, rank, self._plan().generator())
        return found._replace(ranks=found.ranks + n_beside)

    def rotation_range(
        self, X: Matrix, *, W: Array | None = None, entry_weights: Array | None = None
    ) -> Room:
        """How far each component can turn while the fit of X stays as good.

        It allows for nonnegativity alone. The arguments are those of `evidence`.
        """
        with use_threads():
            observed, factors, varying = self._as_fitted(X, W, entry_weights)
            found = room(observed, self.noise_, factors, self._price.n_fixed)
        lengths = np.linalg.norm(factors.parts, axis=1, keepdims=True)
        whole = Room(np.zeros(len(varying)), self.components_.copy(), self.components_.copy())
        whole.degrees[varying] = found.degrees
        for band, edge in zip(whole[1:], found[1:], strict=True):
            band[np.ix_(varying, observed.used_columns)] = edge * lengths
            observed.copies[1].fill_in(band.T)
        return whole

    def _fitted_rows(self, X: Matrix, entry_weights: Array | None) -> Rows:
        check_is_fitted(self)
        rows = self._rows(X, entry_weights, reset=False)
        return rows.without(self.wild_entries_) if len(self.wild_entries_) else rows

    def _as_fitted(
        self, X: Matrix, W: Array | None, entry_weights: Array | None
    ) -> tuple[Observed, Factors, Array]:
        """The matrix and the factors as the search had them, and which components these are."""
        observed = self._plan().observed(rows := self._fitted_rows(X, entry_weights))
        varying = (self.components_ @ observed.background == 0) | (self.rank_rule_ == "gap")
        W = self._weights(rows) if W is None else checked_factor(W, "W", 0, rows.values.shape[0])
        return observed, observed.taken(Factors(W, self.components_).only(varying)), varying

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _plan(self) -> Plan:
        return Plan(self, self._fixed())

    def _rows(self, X: Matrix, entry_weights: Array | None, reset: bool) -> Rows:
        check_shape(getattr(X, "shape", ()))
        if self.link != "identity" and sparse.issparse(X) and np.prod(X.shape) > MOST_MADE_DENSE:
            raise InputError(
                f"A link makes the matrix dense, which limits it to {MOST_MADE_DENSE:,} entries."
            )
        if reset:
            self._columns = X.columns if isinstance(X, pd.DataFrame) else None
        if isinstance(X, pd.DataFrame) and isinstance(entry_weights, pd.DataFrame):
            by_row = in_order(entry_weights, X.index, "The entry weights")
            entry_weights = in_order(by_row.T, X.columns, "The entry weights").to_numpy().T
        X = validate_data(
            self,
            unmasked(X),
            reset=reset,
            accept_sparse="csr",
            dtype="numeric",
            ensure_all_finite=False,  # `rows_of` looks, on all threads
        )
        return rows_of(X.astype(np.uint8) if X.dtype == bool else X, entry_weights)

    def _fixed(self) -> Array:
        if (given := self.fixed_components) is None:
            return np.zeros((0, self.n_features_in_))
        given = given.to_frame().T if isinstance(given, pd.Series) else given
        if isinstance(given, pd.DataFrame) and self._columns is not None:
            given = aligned(given, self._columns)
        fixed = checked_factor(np.atleast_2d(given), "The fixed components", 1, self.n_features_in_)
        if not fixed.any(axis=1).all():
            raise InputError("A fixed component is all zeros.")
        return unit_rows(fixed)

    def _fit(
        self, rows: Rows, W: Array | None, H: Array | None, runs: Array | None
    ) -> tuple[Rows, Array]:
        """Returns the rows as they were fitted, and W."""
        with use_threads(), inputs_unchanged():
            rows, self.wild_entries_, spectrum, search, decision = self._plan().run(
                rows, W, H, runs
            )
        self.rank_rule_, self.n_minor_ = decision.rule, decision.n_minor
        self.singular_values_ = spectrum.sizes / spectrum.sizes[0] if spectrum else np.zeros(0)
        self.gaps_ = spectrum.gaps[: decision.last_gap] if spectrum else np.zeros(0)
        copies = search.observed.copies
        self.copied_rows_, self.copied_columns_ = (np.sort(x.places) for x in copies)
        return rows, self._record(search)

    def _record(self, search: Search) -> Array:
        """Set the fitted attributes, and return W."""
        observed, objective = search.observed, search.objective
        factors = observed.restored(search.factors, is_shared=self.rank_rule_ == "gap")
        if self.sum_to_one:
            factors = Factors(factors.weights / observed.unit, factors.parts * observed.unit)
        weights, self.components_ = factors.in_order(objective.n_fixed, self.sum_to_one)
        self.n_components_ = len(self.components_)
        self.noise_, self.unit_ = objective.noise, observed.unit
        shown = self.noise_
        if isinstance(shown, Poisson) and self.unit_ != 1:
            shown = QuasiPoisson()
        scale = self.unit_ ** (2 - shown.power) if shown.is_scale_free() else 1
        self.family_, self.dispersion_ = shown.name, shown.dispersion * scale
        self.objective_, self.objective_trace_ = search.trace[-1], np.array(search.trace)
        self.moves_, self.converged_ = search.moves, search.converged
        self.n_iter_ = objective.n_sweeps
        self.penalty_w_, self.penalty_h_ = objective.entry_prices
        self.component_penalty_ = search.price.of(search.factors.rank)
        self._price, self._dtype = search.price, precision(observed.rows.values)
        if not self.converged_:
            message = f"The fit was still improving after {self.max_iter} sweeps; raise max_iter."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        return weights

    def _weights(self, rows: Rows, start: Array | None = None, runs: Array | None = None) -> Array:
        values = rows.values
        if self.unit_ != 1 or precision(values) != self._dtype:
            values = mapped(values, lambda x: np.divide(x, self.unit_, dtype=float), self._dtype)
        # Weights that sum to one cannot take on the unit, so the parts do.
        scale = 1 if self.sum_to_one else self.unit_
        rows, parts = replace(rows, values=values), self.components_ * (scale / self.unit_)
        weights = None if start is None else start / scale
        constraints = self._plan().constraints(runs, rows, np.arange(values.shape[0]))
        if weights is None or not constraints:
            weights = rows.solve(
                parts,
                self.noise_,
                weights,
                subset=BestSubset(self.penalty_w_) if self.penalty_w_ else None,
                tolerance=1e-2 if self._dtype == np.float32 else 1e-4,
            ).weights
        if constraints:
            weights = constraints.weights(rows, self.noise_, weights, parts)
        return weights * scale


def _by_name(X: Matrix, W: Any, H: Any) -> tuple[Any, Any]:
    """Starts that are data frames, in the order of a data frame X."""
    if isinstance(X, pd.DataFrame):
        W = in_order(W, X.index, "The starting weights") if isinstance(W, pd.DataFrame) else W
        H = aligned(H, X.columns, "starting") if isinstance(H, pd.DataFrame) else H
    return W, H

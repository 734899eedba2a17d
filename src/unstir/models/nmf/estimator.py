"""`BestRankNMF`: the estimator."""

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from unstir.engine.arrays import Array, Matrix
from unstir.engine.likelihood.families import Family, Poisson, QuasiPoisson, family_named
from unstir.engine.matrices.products import precision
from unstir.engine.parallel.blocks import use_threads
from unstir.engine.parallel.scheduler import inputs_unchanged
from unstir.engine.row_solver.criteria import price
from unstir.engine.row_solver.rows import BestSubset
from unstir.errors import InputError
from unstir.models.nmf.data.factors import Factors, unit_rows
from unstir.models.nmf.data.limits import MOST_COMPONENTS, MOST_MADE_DENSE, check_shape
from unstir.models.nmf.data.matrices import by_chunks, mapped, stored, unmasked
from unstir.models.nmf.data.observed import Observed
from unstir.models.nmf.data.weighted_rows import Rows, rows_of
from unstir.models.nmf.fit.descent import Objective
from unstir.models.nmf.fit.noise import NoiseChoice
from unstir.models.nmf.fit.start import given_start
from unstir.models.nmf.rank.evidence import Evidence, weigh
from unstir.models.nmf.rank.price import RankPrice
from unstir.models.nmf.rank.search import Search

_MOST_NEGATIVE = 0.3  # share of the sum of squares; noise around zero alone would hold a half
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
    family
        "auto", "gaussian", "poisson", "quasipoisson", "negative_binomial", "poisson_lognormal",
        "gamma", "inverse_gaussian" or "binomial".
    link
        "identity", "log", "sqrt", "inverse" or "logit": the function of the mean that W H is.
    dispersion
        That of a named family, if it is known.
    component_penalty
        The grouped L0 price of a row of H. "auto" is a little more than a component would gain on
        noise alone; a criterion's name charges its price for each of the component's entries.
    penalty_w, penalty_h
        The L0 price of each entry: a number, or "aic", "bic", "gic", "ebic" or "mbic".
    fixed_components : (n_fixed, n_features)
        Known rows of H. They come first in `components_`, and are never changed or dropped.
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
        family: str = "auto",
        link: str = "identity",
        dispersion: float | None = None,
        component_penalty: str | float = "auto",
        penalty_w: str | float = 0.0,
        penalty_h: str | float = 0.0,
        fixed_components: Array | None = None,
        tol: float = 1e-3,
        max_iter: int = 500,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.max_components = max_components
        self.family = family
        self.link = link
        self.dispersion = dispersion
        self.component_penalty = component_penalty
        self.penalty_w = penalty_w
        self.penalty_h = penalty_h
        self.fixed_components = fixed_components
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
    ) -> Self:
        """Learn the components. The arguments are those of `fit_transform`."""
        self._fit(self._rows(X, entry_weights, reset=True), W, H)
        return self

    def fit_transform(
        self,
        X: Matrix,
        y: None = None,
        *,
        W: Array | None = None,
        H: Array | None = None,
        entry_weights: Array | None = None,
    ) -> Array:
        """Learn the components, and return W.

        Parameters
        ----------
        X : (n_samples, n_features), dense or sparse
        W, H
            Either or both, to start the components that are not fixed. They may be too many.
        entry_weights : broadcast to X's shape
            Each entry's precision relative to the others, or its number of binomial trials.
        """
        rows = self._rows(X, entry_weights, reset=True)
        start = self._fit(rows, W, H)
        return self._weights(rows, start if np.prod(rows.values.shape) > _MOST_AFRESH else None)

    def transform(self, X: Matrix, *, entry_weights: Array | None = None) -> Array:
        """The weights of the learned components in each row."""
        check_is_fitted(self)
        return self._weights(self._rows(X, entry_weights, reset=False))

    def inverse_transform(self, W: Array) -> Array:
        """The mean that these weights predict."""
        check_is_fitted(self)
        return self.noise_.mean_of(np.asarray(W) @ self.components_)

    def variance(self, mean: Array) -> Array:
        """That of an entry of weight 1 with this mean, under the fitted noise model."""
        check_is_fitted(self)
        return np.asarray(self.unit_**2 * self.noise_.variance(np.asarray(mean) / self.unit_))

    def evidence(
        self, X: Matrix, *, W: Array | None = None, entry_weights: Array | None = None
    ) -> Evidence:
        """The objective at nearby ranks and each component's worth, for the X that was fitted.

        Its weights `W` are found again unless they are given.
        """
        check_is_fitted(self)
        rows = self._rows(X, entry_weights, reset=False)
        with use_threads(), inputs_unchanged():
            observed, n_fixed = self._observed(rows), self._price.n_fixed
            varying = self.components_ @ observed.background == 0
            W = self._weights(rows) if W is None else _factor(W, "W", 0, observed.given_shape[0])
            factors = observed.taken(Factors(W, self.components_).only(varying))
            sweeps = 8 if observed.is_large else 40
            objective = Objective(
                observed, self.noise_, n_fixed, self.tol, sweeps, (self.penalty_w_, self.penalty_h_)
            )
            found = weigh(objective, self._price, factors, self._generator())
        worth = np.full(self.n_components_, np.nan)
        worth[varying] = found.worth
        return Evidence(found.ranks + (~varying).sum(), found.objectives, worth)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _generator(self) -> np.random.Generator:
        return np.random.default_rng(check_random_state(self.random_state).randint(1 << 31))

    def _rows(self, X: Matrix, entry_weights: Array | None, reset: bool) -> Rows:
        check_shape(getattr(X, "shape", ()))
        if self.link != "identity" and sparse.issparse(X) and np.prod(X.shape) > MOST_MADE_DENSE:
            raise InputError(
                f"A link makes the matrix dense, which limits it to {MOST_MADE_DENSE:,} entries."
            )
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
        if self.fixed_components is None:
            return np.zeros((0, self.n_features_in_))
        fixed = _factor(
            np.atleast_2d(self.fixed_components), "The fixed components", 1, self.n_features_in_
        )
        if not fixed.any(axis=1).all():
            raise InputError("A fixed component is all zeros.")
        return unit_rows(fixed)

    def _observed(self, rows: Rows) -> Observed:
        _refuse_centred(stored(rows.values))
        is_scale_free = True
        if self.family != "auto":
            kind = family_named(self.family)
            kind(link=self.link).check(rows.present())
            is_scale_free = kind.is_scale_free()
        is_plain, fixed = self.link == "identity", self._fixed()
        is_searched = self.n_components is None and self.max_components != 1
        return Observed(
            rows,
            rescale=is_plain and is_scale_free,
            drop_empty=is_plain,
            drop_constant=is_plain and is_searched and not len(fixed),
            kept_columns=np.asarray(fixed.any(axis=0)),
        )

    def _choice(self, observed: Observed) -> NoiseChoice:
        if self.family == "auto":
            if self.dispersion is not None:
                raise InputError("A dispersion needs the name of its family.")
            return NoiseChoice.automatic(observed, self.link)
        kind = family_named(self.family)
        if self.dispersion is None:
            return NoiseChoice((kind,), self.link)
        in_units = kind(self.dispersion).dispersion * observed.unit ** (kind.power - 2)
        return NoiseChoice((kind,), self.link, in_units)

    def _ranks(self, observed: Observed, n_fixed: int, n_started: int) -> range:
        lowest = max(n_fixed, 1)
        for name in ("n_components", "max_components", "max_iter"):
            least, value = 1 if name == "max_iter" else lowest, getattr(self, name)
            if value is not None and not (isinstance(value, int | np.integer) and value >= least):
                raise InputError(
                    f"{name} must be a whole number of at least {least}, not {value!r}."
                )
        if self.n_components is not None:
            lowest = highest = self.n_components
        elif self.max_components is not None:
            highest = self.max_components - int(observed.background.any())
        else:
            highest = max(min(observed.shape) + n_fixed, n_started)
        if lowest > MOST_COMPONENTS:
            raise InputError(f"The rank may be at most {MOST_COMPONENTS:,}, not {lowest:,}.")
        highest = min(highest, MOST_COMPONENTS)
        if n_started > highest:
            raise InputError(
                f"The start has {n_started} components, but at most {highest} are allowed."
            )
        if 0 < n_started < lowest:
            raise InputError(f"The start has {n_started} components, but {lowest} are asked for.")
        return range(lowest, highest + 1)

    def _rank_price(self, observed: Observed, n_fixed: int) -> RankPrice:
        if self.component_penalty == "auto":
            return RankPrice(observed.shape, n_fixed)
        n_entries = sum(observed.shape) - 1
        each = price(self.component_penalty, observed.n_entries, n_entries)
        return RankPrice(
            observed.shape,
            n_fixed,
            each * n_entries if isinstance(self.component_penalty, str) else each,
        )

    def _start(
        self, observed: Observed, noise: Family, W: Array | None, H: Array | None, fixed: Array
    ) -> Factors | None:
        if W is not None:
            W = _factor(W, "W", 0, observed.given_shape[0])[observed.used_rows] / observed.unit
        if H is not None:
            H = _factor(H, "H", 1, self.n_features_in_)[:, observed.used_columns]
        if W is not None and H is not None and W.shape[1] != len(H):
            raise InputError(f"W has {W.shape[1]} components, but H has {len(H)}.")
        return None if W is None and H is None else given_start(observed, noise, W, H, fixed)

    def _fit(self, rows: Rows, W: Array | None, H: Array | None) -> Array:
        with use_threads(), inputs_unchanged():
            observed = self._observed(rows)
            choice, fixed = self._choice(observed), self._fixed()[:, observed.used_columns]
            start = self._start(observed, choice.first, W, H, fixed)
            ranks = self._ranks(observed, len(fixed), 0 if start is None else start.rank)
            objective = Objective(observed, choice.first, len(fixed), self.tol, self.max_iter)
            search = Search(
                objective, choice, self._rank_price(observed, len(fixed)), ranks, self._generator()
            )
            search.run(search.pilot(fixed) if start is None else start)
            search.break_ties()
            n_rows, n_columns = observed.shape
            rank = search.factors.rank
            search.thin(
                (price(self.penalty_w, n_columns, rank), price(self.penalty_h, n_rows, rank))
            )
        return self._record(search)

    def _record(self, search: Search) -> Array:
        """Set the fitted attributes, and return W."""
        observed, objective = search.observed, search.objective
        weights, self.components_ = observed.restored(search.factors).in_order(objective.n_fixed)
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

    def _weights(self, rows: Rows, start: Array | None = None) -> Array:
        values = rows.values
        if self.unit_ != 1 or precision(values) != self._dtype:
            values = mapped(values, lambda x: np.divide(x, self.unit_, dtype=float), self._dtype)
        is_quadratic = self.noise_.is_linear and not self.penalty_w_
        fit = replace(rows, values=values).solve(
            self.components_,
            self.noise_,
            None if start is None else start / self.unit_,
            subset=BestSubset(self.penalty_w_) if self.penalty_w_ else None,
            max_iter=1 if is_quadratic and self._dtype == np.float64 else 100,
            tolerance=1e-2 if self._dtype == np.float32 else 1e-4,
        )
        return fit.weights * self.unit_


def _refuse_centred(values: Array) -> None:
    def squares(chunk: Array) -> tuple[float, float]:
        chunk = chunk.astype(float, copy=False)
        below = np.minimum(chunk, 0)
        return float(below @ below), float(chunk @ chunk)

    if (lowest := by_chunks(np.min, values).min(initial=0)) < 0:
        below, whole = by_chunks(squares, values).sum(axis=0)
        if below > _MOST_NEGATIVE * whole:
            raise InputError(
                f"Negative values in data hold {below / whole:.0%} of the sum of squares, too much "
                f"to be noise (the lowest is {lowest:g}); give the values as measured, not "
                "centred or as log ratios, and leave missing ones empty."
            )


def _factor(values: Array, name: str, axis: int, length: int) -> Array:
    factor: Array = check_array(values, dtype=float, input_name=name)
    if factor.shape[axis] != length:
        what = ("rows", "columns")[axis]
        raise InputError(f"{name} must have the data's {length} {what}, not {factor.shape[axis]}.")
    if factor.min() < 0:
        raise InputError(f"{name} must not hold negative values.")
    return factor

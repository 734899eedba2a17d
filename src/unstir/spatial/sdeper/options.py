"""SDePER's settings, under the names and with the defaults of its flags."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any

import numpy as np

from unstir.errors import InputError, listing
from unstir.spatial.data.settings import Settings

log = logging.getLogger(__name__)


def _option(default: Any, step: str, about: str, low: float = 0, high: float = math.inf) -> Any:
    return field(default=default, metadata={"step": step, "about": about, "range": (low, high)})


@dataclass(frozen=True)
class Options:
    """Each belongs to one step of the estimator. None leaves the choice to that step."""

    threshold: float = _option(0.0, "output", "smaller proportions become 0", high=1)
    filter_cell: bool = _option(True, "cells", "drop cells with fewer than 200 genes")
    filter_gene: bool = _option(True, "genes", "drop genes in under 3 spots or 10 cells")

    n_marker_per_cmp: int = _option(30, "markers", "markers for each pair of types", 1)
    use_fdr: bool = _option(True, "markers", "adjust p-values within each pair")
    p_val_cutoff: float = _option(0.05, "markers", "a marker's largest p-value", high=1)
    fc_cutoff: float = _option(1.2, "markers", "a marker's least fold change")
    pct1_cutoff: float = _option(0.3, "markers", "its least detection in its own type", high=1)
    pct2_cutoff: float = _option(0.1, "markers", "its most detection in the other type", high=1)
    sortby_fc: bool = _option(True, "markers", "rank by fold change, not by p-value")

    use_cvae: bool | None = _option(None, "platform", "use the CVAE; by default, if installed")
    n_hv_gene: int = _option(500, "cvae", "variable genes that the CVAE sees beside the markers")
    n_pseudo_spot: int = _option(100_000, "cvae", "the most pseudo-spots", high=1_000_000)
    pseudo_spot_min_cell: int = _option(2, "cvae", "the fewest cells in one", 1, 100)
    pseudo_spot_max_cell: int = _option(8, "cvae", "the most cells in one", 1, 100)
    seq_depth_scaler: float = _option(10_000, "cvae", "the depth of a decoded spot", 1, 1e8)
    cvae_input_scaler: float = _option(10, "cvae", "genes are scaled from 0 to this", 1, 1000)
    cvae_init_lr: float = _option(0.01, "cvae", "the highest learning rate", 5e-4, 1)
    num_hidden_layer: int = _option(1, "cvae", "of the encoder, and of the decoder", 1, 10)
    use_batch_norm: bool = _option(False, "cvae", "normalise batches after each layer")
    cvae_train_epoch: int = _option(500, "cvae", "the most epochs; at least 30 are allowed", 1)
    use_spatial_pseudo: bool = _option(False, "cvae", "also train on means of real spots")
    redo_de: bool = _option(True, "cvae", "search for markers again in the decoded cells")

    lambda_r: float | None = _option(None, "lambda_r", "the lasso's strength; by default chosen")
    lambda_r_range_min: float = _option(0.1, "lambda_r range", "its weakest candidate", 1e-3)
    lambda_r_range_max: float = _option(50, "lambda_r range", "its strongest candidate", 1e-3)
    lambda_r_range_k: int = _option(6, "lambda_r range", "its number of candidates", 1, 1000)
    lambda_g: float | None = _option(None, "lambda_g", "the smoothing's; by default chosen")
    lambda_g_range_min: float = _option(0.1, "lambda_g range", "its weakest candidate", 1e-3)
    lambda_g_range_max: float = _option(50, "lambda_g range", "its strongest candidate", 1e-3)
    lambda_g_range_k: int = _option(6, "lambda_g range", "its number of candidates", 1, 1000)

    def __post_init__(self) -> None:
        for name in FIELDS:
            object.__setattr__(self, name, parsed(name, getattr(self, name)))
        if self.pseudo_spot_min_cell > self.pseudo_spot_max_cell:
            raise InputError("pseudo_spot_min_cell must not be above pseudo_spot_max_cell.")

    def candidates(self, penalty: str) -> list[float]:
        """The strengths of "lambda_r" or "lambda_g" to choose from, in rising order."""
        if (given := getattr(self, penalty)) is not None:
            return [given]
        low, high, n = (getattr(self, f"{penalty}_range_{end}") for end in ("min", "max", "k"))
        if n == 1 or high <= low:
            return [low]
        return [0.0, *np.geomspace(low, high, n).round(3).tolist()]

    def explain_skipped(self, reason: str, *steps: str) -> None:
        """Warn of the settings that were changed in vain, as their `steps` do not run."""
        if changed := [
            name
            for name, option in FIELDS.items()
            if option.metadata["step"] in steps and getattr(self, name) != option.default
        ]:
            log.warning("Without effect, as %s: %s.", reason, ", ".join(changed))


FIELDS = {option.name: option for option in fields(Options)}


def sdeper_options(
    method: str,
    given: Mapping[str, Any] | None,
    settings: Settings,
    reference: Any,
    more_labels: tuple[Any, ...],
) -> Options | None:
    """Those of a call of `deconvolve`, or None for the default method. Each refuses the other's."""
    if method not in ("unstir", "sdeper"):
        raise InputError(f"method must be 'unstir' or 'sdeper', not {method!r}.")
    if method != "sdeper":
        if given:
            raise InputError("SDePER's settings are for its estimator; choose the method 'sdeper'.")
        return None
    if reference is None:
        raise InputError("SDePER's estimator needs a reference; give one with --reference.")
    if any(labels is not None for labels in more_labels):
        raise InputError("SDePER's estimator takes neither batches nor groups of types.")
    plain = vars(Settings(genes=settings.genes, seed=settings.seed))
    if foreign := [name for name, value in vars(settings).items() if value != plain[name]]:
        raise InputError(
            f"{listing(foreign)} is for the default method; steer SDePER's with --sdeper, as in "
            "use_cvae=false, lambda_r=0 (no selection) or lambda_g=0 (no smoothing)."
        )
    if unknown := [name for name in given or {} if name not in FIELDS]:
        raise InputError(f"SDePER has no setting {listing(unknown)}, only {', '.join(FIELDS)}.")
    return Options(**given or {})


def is_switch(name: str) -> bool:
    return FIELDS[name].type in (bool, bool | None)


def parsed(name: str, value: Any) -> Any:
    """The value of a setting, from itself or from its text."""
    option, text = FIELDS[name], str(value).strip().lower()
    if text == "none" and option.default is None:
        return None
    if is_switch(name):
        if text not in ("true", "false"):
            raise InputError(f"{name} must be true or false, not {value!r}.")
        return text == "true"
    try:
        number = float(value if isinstance(value, Real) else text)
    except ValueError:
        number = math.nan
    (low, high), is_whole = option.metadata["range"], option.type is int
    if not (low <= number <= high and number < math.inf) or (is_whole and number % 1):
        span = f"from {low:g} to {high:,.0f}" if high < math.inf else f"of {low:g} or more"
        raise InputError(f"{name} must be a {'whole ' * is_whole}number {span}, not {value!r}.")
    return int(number) if is_whole else number

"""Cell types in the spots of a spatial transcriptomics slide, finer maps, and niches."""

from importlib import import_module
from typing import Any

from unstir.spatial.api import deconvolve, read_slide
from unstir.spatial.downstream.expression import expression_by_type
from unstir.spatial.downstream.imputation import Imputation, impute
from unstir.spatial.downstream.niches import Niches, find_niches
from unstir.spatial.downstream.type_rates import TypeRates, rates_by_type
from unstir.spatial.result import Deconvolution
from unstir.spatial.simulate import simulate

__all__ = [
    "Deconvolution",
    "Imputation",
    "Niches",
    "TypeRates",
    "deconvolve",
    "expression_by_type",
    "find_niches",
    "impute",
    "rates_by_type",
    "read_slide",
    "simulate",
]


def __getattr__(name: str) -> Any:
    if name in ("plots", "map_plots"):  # matplotlib is slow to import
        return import_module(f"unstir.spatial.{name}")
    raise AttributeError(f"module 'unstir.spatial' has no attribute {name!r}")

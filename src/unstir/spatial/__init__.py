"""Cell-type proportions in the spots of a spatial transcriptomics slide."""

from importlib import import_module
from typing import Any

from unstir.spatial.api import deconvolve
from unstir.spatial.result import Deconvolution
from unstir.spatial.simulate import simulate

__all__ = ["Deconvolution", "deconvolve", "plots", "simulate"]


def __getattr__(name: str) -> Any:
    if name == "plots":  # matplotlib is slow to import
        return import_module("unstir.spatial.plots")
    raise AttributeError(f"module 'unstir.spatial' has no attribute {name!r}")

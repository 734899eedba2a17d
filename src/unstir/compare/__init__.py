"""What differs between groups of samples, for the results of any workflow."""

from importlib import import_module
from typing import Any

from unstir.compare.analysis import Comparison, compare

__all__ = ["Comparison", "compare"]


def __getattr__(name: str) -> Any:
    if name == "plots":  # matplotlib is slow to import
        return import_module("unstir.compare.plots")
    raise AttributeError(f"module 'unstir.compare' has no attribute {name!r}")

"""Find the parts of a nonnegative matrix, and how many there are."""

from importlib import import_module
from typing import Any

from unstir.factor.analysis import factorise
from unstir.factor.reading import Labelled, read_matrix
from unstir.factor.result import Factorisation
from unstir.factor.simulation import simulate, simulate_spike_train

__all__ = [
    "Factorisation",
    "Labelled",
    "factorise",
    "plot_component",
    "plot_rank",
    "plot_weights",
    "plot_worth",
    "read_matrix",
    "simulate",
    "simulate_spike_train",
]


def __getattr__(name: str) -> Any:
    if name.startswith("plot_") and name in __all__:  # matplotlib is slow to import, and large
        return getattr(import_module(f"{__name__}.plots"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""Find the parts of a nonnegative matrix, and how many there are."""

from unstir.factor.analysis import Factorisation, factorise
from unstir.factor.plots import plot_component, plot_rank, plot_weights, plot_worth
from unstir.factor.reading import Labelled, read_matrix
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

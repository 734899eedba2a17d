"""Plots of a fitted model. Each draws on the axes given, or on new ones, and returns them."""

from unstir.cytometry.plots.cleanup import gates
from unstir.cytometry.plots.populations import (
    abundance,
    abundance_size,
    event_map,
    heat_map,
    heat_map_size,
    marker_densities,
    marker_maps,
    population_map,
    population_names,
    profiles,
    profiles_size,
    scatter,
)

__all__ = [
    "abundance",
    "abundance_size",
    "event_map",
    "gates",
    "heat_map",
    "heat_map_size",
    "marker_densities",
    "marker_maps",
    "population_map",
    "population_names",
    "profiles",
    "profiles_size",
    "scatter",
]

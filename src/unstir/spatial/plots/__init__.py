"""Plots of a `Deconvolution`. Each draws on `ax`, or on new axes, and returns them."""

from unstir.spatial.plots.deconvolution import (
    categories,
    composition,
    cvae_guess,
    cvae_latent,
    cvae_profiles,
    cvae_training,
    dominant_type,
    fit_quality,
    has_map,
    markers,
    observed_markers,
    proportion,
    spot_map,
    tuning,
)

__all__ = [
    "categories",
    "composition",
    "cvae_guess",
    "cvae_latent",
    "cvae_profiles",
    "cvae_training",
    "dominant_type",
    "fit_quality",
    "has_map",
    "markers",
    "observed_markers",
    "proportion",
    "spot_map",
    "tuning",
]

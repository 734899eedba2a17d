"""Generalised linear models with an L0 penalty."""

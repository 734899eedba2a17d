"""Weighted k-means and mixtures."""

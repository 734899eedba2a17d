"""The matrix and its factors, laid out for the fit."""

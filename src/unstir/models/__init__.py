"""Estimators on arrays, in the style of scikit-learn."""

"""The estimator that users hold, its names for populations, and its stored form."""

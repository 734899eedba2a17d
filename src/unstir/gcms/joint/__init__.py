"""One model for all runs: shared spectra and shapes, and each run's own areas and shifts."""

"""From one run's fitted peaks to its compounds and their areas."""

"""The reports and files of the spatial results."""

"""What a fit works on: counts, spots, genes, the reference and the settings."""

"""The steps that follow a deconvolution: finer maps, expression by type and niches."""

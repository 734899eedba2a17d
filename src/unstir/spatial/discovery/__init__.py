"""Parts of a slide that no reference describes."""

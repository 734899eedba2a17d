"""The HTML page and the look of plots. Nothing here knows a workflow."""

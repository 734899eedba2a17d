"""Reading tables and writing results. Nothing here knows a workflow."""

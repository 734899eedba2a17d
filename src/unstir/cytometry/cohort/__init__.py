"""Many files as one set of events."""

"""Which events are single live cells."""

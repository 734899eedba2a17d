"""The fit at one rank: its start, descent and noise, and the choice among equal fits."""

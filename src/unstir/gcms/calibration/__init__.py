"""What a run shows of its instrument: noise, peak widths and shapes."""

"""The fit of overlapping peaks to a stretch of scans."""

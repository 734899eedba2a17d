"""Names for compounds: libraries, their search, and retention indices."""
